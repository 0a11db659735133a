"""Terrain and boxes in the video, as shaded quadrilaterals that are painted from back to front."""

from collections.abc import Callable

import numpy as np
from PIL import Image, ImageDraw

from darlei.analysis.motion import Terrain

_SUN = np.array([-0.45, -0.3, 0.84])
_SEEN = np.array([(-9, -5), (9, 8)])  # Metres around the creature, beyond which is haze.
_GROUND = np.array([214, 220, 229])
_NEAREST = 0.2

Projection = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From points to their pixels and depths."""


def ground_faces(terrain: Terrain, around: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cells near (x, y) = `around`, shaped (face, 4, xyz), and their chequered colours."""
    first, last = np.floor((around + _SEEN - terrain.corner) / terrain.cell)
    cells = np.stack(np.meshgrid(*map(np.arange, first, last), indexing="ij"), axis=-1)
    points = terrain.corner + terrain.cell * cells
    grid = np.dstack([points, terrain.under(points)])
    corners = grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]
    faces = np.stack(corners, axis=2).reshape(-1, 4, 3)
    is_dark = np.floor(faces.mean(axis=1)[:, :2]).sum(axis=1) % 2
    return faces, _GROUND * (1.05 - 0.1 * is_dark[:, None])


def shaded(faces: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """`colours` in the sun, such that a level face keeps its own."""
    normals = np.cross(faces[:, 2] - faces[:, 0], faces[:, 3] - faces[:, 1])
    facing = np.abs(normals @ _SUN) / np.linalg.norm(normals, axis=-1)
    return colours * (0.55 + 0.45 * facing / _SUN[2])[:, None]


def painted(
    image: np.ndarray, faces: np.ndarray, colours: np.ndarray, project: Projection
) -> np.ndarray:
    if not len(faces):
        return image
    places, depths = project(faces)
    in_view = (places.max(axis=1) >= 0) & (places.min(axis=1) < image.shape[1::-1])
    shown = np.flatnonzero(in_view.all(axis=1) & (depths.min(axis=1) > _NEAREST))
    order = shown[np.argsort(-depths[shown].mean(axis=1))]
    canvas = Image.fromarray(image.clip(0, 255).astype(np.uint8))
    pen, fills = ImageDraw.Draw(canvas), colours[order].clip(0, 255).astype(int).tolist()
    for outline, fill in zip(places[order].reshape(-1, 8).tolist(), fills, strict=True):
        pen.polygon(outline, tuple(fill))
    return np.asarray(canvas, np.float32)
