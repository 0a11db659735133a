"""Renders a walk with NumPy and Pillow. MuJoCo's own renderer needs OpenGL, which servers lack.

The camera follows the body without turning, so each pixel's ray is worked out once. The floor's
squares are 1 m wide.
"""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from PIL import Image, ImageDraw

from darlei.analysis.render.motion import FRAMES_PER_SECOND, Motion, Terrain
from darlei.analysis.render.portraits import camera_axes
from lerl.common.reporting.video import video_writer

WIDTH, HEIGHT = 640, 360
_FOCAL_LENGTH = 1.5 * HEIGHT  # In pixels.
_LIGHT = np.array([-0.4, 0.6, 0.69])  # Right, up and toward the camera.
_SKY, _FLOOR = np.array([244, 247, 251]), np.array([214, 220, 229])
_CHECKER_CONTRAST, _SHADOW_DEPTH, _SHADOW_BLUR = 0.05, 0.25, 0.05
_HAZE_DISTANCE = 18.0
_FLAT = 0.02
_NEAREST = 0.5  # A solid that comes closer to the camera, in metres, is not drawn.
_SUN = np.array([-0.45, -0.3, 0.84])
_SEEN = np.array([(-9, -5), (9, 8)])  # Metres around the creature, beyond which is haze.
_GROUND = np.array([214, 220, 229])
_NEAREST_FACE = 0.2

Projection = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From points to their pixels and depths."""


def write_video(motion: Motion, path: Path) -> None:
    """Films a motion in real time."""
    camera = _camera(motion.distance, motion.height, motion.tilt)
    with video_writer(path, FRAMES_PER_SECOND) as show:
        for frame, footing in enumerate(motion.footing):
            show(camera.picture(motion, frame, footing))


def still(motion: Motion, frame: int) -> np.ndarray:
    """Renders one frame of the video."""
    camera = _camera(motion.distance, motion.height, motion.tilt)
    return camera.picture(motion, frame, motion.footing[frame])


@functools.lru_cache(maxsize=1)
def _camera(distance: float, height: float, tilt: float) -> "Camera":
    return Camera(distance, height, tilt)


class Camera:
    """Looks from `distance` at a point `height` above the floor, down by `tilt` degrees."""

    def __init__(self, distance: float, height: float, tilt: float = 14) -> None:
        self._axes = camera_axes(turn=20, tilt=tilt)
        self._haze_distance = max(_HAZE_DISTANCE, 2 * distance)
        self._eye = np.array([0, 0, height]) + distance * self._axes[2]
        self._pixels = np.stack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT)), axis=-1) + 0.5
        right, up = np.moveaxis((self._pixels - (WIDTH / 2, HEIGHT / 2)) * (1, -1), -1, 0)
        rays = np.stack([right, up, np.full_like(up, -_FOCAL_LENGTH)], axis=-1) @ self._axes
        # A ray above the horizon meets the floor so far away that only haze is seen.
        offsets = rays[..., :2] * (self._eye[2] / np.maximum(-rays[..., 2:], 1e-3))
        self._ground = (self._eye[:2] + offsets).astype(np.float32)
        self._pixel_size = np.hypot(*np.gradient(self._ground, axis=(0, 1))) + np.float32(1e-6)
        clarity = np.exp(-((np.linalg.norm(offsets, axis=-1) / self._haze_distance) ** 2))
        self._backdrop = (_SKY + clarity[..., None] * (_FLOOR - _SKY)).astype(np.float32)
        self._contrast = (_CHECKER_CONTRAST * clarity).astype(np.float32)

    def picture(self, motion: Motion, frame: int, footing: np.ndarray) -> np.ndarray:
        """Renders one frame, in which the camera looks at a point above `footing`."""
        ends, faces = motion.ends[frame] - footing, motion.faces[frame] - footing
        middle = ends[: motion.own].mean(axis=(0, 1))
        shown = np.flatnonzero(self._project(ends)[1].min(axis=1) > _NEAREST)
        ends, radii = ends[shown], np.asarray(motion.radii)[shown]
        if motion.terrain is None:
            light = self._checker(footing[:2]) * self._shadows(ends, radii)
            image = self._backdrop * light[..., None]
        else:
            image = self._terrain(motion.terrain, footing, ends)
        paints, colours = (
            shaded(faces, _rgb(motion.face_colours)),
            _rgb(motion.colours)[shown],
        )
        # A box hides the creature if it is nearer, but a mark on the floor never does.
        boxes = faces.reshape(-1, 24, 3)
        is_nearer = (boxes.mean(axis=1) - middle) @ self._axes[2] > 0
        in_front = np.repeat(is_nearer & (boxes[..., 2].max(axis=1) > _FLAT), 6)
        image = painted(image, faces[~in_front], paints[~in_front], self._project)
        nearest = np.full((HEIGHT, WIDTH), np.inf)
        # From back to front, so that each soft edge blends with what lies behind it.
        for solid in np.argsort(ends.mean(axis=1) @ self._axes[2]):
            self._paint(image, nearest, ends[solid], radii[solid], colours[solid])
        image = painted(image, faces[in_front], paints[in_front], self._project)
        return image.clip(0, 255).astype(np.uint8)

    def _terrain(self, terrain: Terrain, footing: np.ndarray, ends: np.ndarray) -> np.ndarray:
        faces, colours = ground_faces(terrain, footing[:2])
        faces = faces - footing
        haze = np.minimum(np.linalg.norm(faces[:, 0, :2], axis=-1, keepdims=True) / 8, 1) ** 3
        colours = (1 - haze) * shaded(faces, colours) + haze * _SKY
        sky = np.broadcast_to(_SKY, (HEIGHT, WIDTH, 3))
        image = painted(sky, faces, colours, self._project)
        ground = terrain.under(ends + footing).mean(axis=1) - footing[2]
        shadows = self._shadows(ends, np.full(len(ends), _SHADOW_BLUR), ground)
        return image * shadows[..., None]

    def _checker(self, over: np.ndarray) -> np.ndarray:
        # The signed distance to the nearest edge, in half pixels, gives edges one pixel wide.
        phase = (self._ground + over.astype(np.float32) + 0.5) / 2
        to_edge = 0.5 - np.abs(2 * (phase - np.floor(phase)) - 1)
        side = np.clip(2 * to_edge / self._pixel_size, -1, 1)
        return 1 + self._contrast * side[..., 0] * side[..., 1]

    def _shadows(self, ends: np.ndarray, radii: np.ndarray, ground: Any = 0.0) -> np.ndarray:
        """Returns the shadows of a light straight above, on `ground` of that height."""
        shade, rise = np.zeros((HEIGHT, WIDTH), np.float32), np.reshape(ground, (-1, 1, 1))
        # A raised shadow looks like a larger one on the floor, along the same rays from the eye.
        from_eye = ends * (1, 1, 0) + rise * (0, 0, 1) - self._eye
        on_floor = self._eye + from_eye * self._eye[2] / np.maximum(self._eye[2] - rise, 0.1)
        for capsule, radius in zip(on_floor, radii, strict=True):
            places, depths = self._project(capsule)
            box = _box(places, 1.5 * (radius + _SHADOW_BLUR) * _FOCAL_LENGTH / depths.min())
            offset, _ = _from_segment(self._ground[box], capsule[:, :2])
            cover = 0.5 + (radius - np.linalg.norm(offset, axis=-1)) / _SHADOW_BLUR
            shade[box] = np.maximum(shade[box], cover.clip(0, 1))
        return 1 - _SHADOW_DEPTH * shade

    def _paint(
        self,
        image: np.ndarray,
        nearest: np.ndarray,
        capsule: np.ndarray,
        radius: float,
        colour: np.ndarray,
    ) -> None:
        """Paints a capsule. Each pixel shows the closest of all the balls that make it up."""
        places, depths = self._project(capsule)
        box = _box(places, radius * _FOCAL_LENGTH / depths.min() + 1)
        offset, fraction = _from_segment(self._pixels[box], places)
        depth = depths[0] + fraction * (depths[1] - depths[0])
        pixel_radius = radius * _FOCAL_LENGTH / depth
        distance = np.linalg.norm(offset, axis=-1)
        bulge = np.sqrt(np.maximum(1 - (distance / pixel_radius) ** 2, 0))
        surface = depth - radius * bulge
        cover = (pixel_radius + 0.5 - distance).clip(0, 1) * (surface < nearest[box])
        facing = offset @ (_LIGHT[0], -_LIGHT[1]) / pixel_radius + bulge * _LIGHT[2]
        lit = facing.clip(0, 1)[..., None]
        shaded = colour * (0.55 + 0.5 * lit) + 60 * lit**24
        image[box] += cover[..., None] * (shaded - image[box])
        nearest[box] = np.where(cover > 0.5, surface, nearest[box])

    def _project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each point's (column, row), and its depth in metres."""
        seen = (points - self._eye) @ self._axes.T
        depths = np.maximum(-seen[..., 2], 0.1)
        places = seen[..., :2] * (_FOCAL_LENGTH, -_FOCAL_LENGTH) / depths[..., None]
        return np.add(places, (WIDTH / 2, HEIGHT / 2)), depths


def _rgb(colours: Sequence[str]) -> np.ndarray:
    return 255 * np.reshape([to_rgb(colour) for colour in colours], (-1, 3))


def _box(places: np.ndarray, margin: float) -> tuple[slice, slice]:
    """Returns the rows and columns of the image around `places`."""
    left, top = np.maximum(places.min(axis=0) - margin, 0).astype(int)
    right, bottom = np.maximum(places.max(axis=0) + margin + 1, 0).astype(int)
    return slice(top, bottom), slice(left, right)


def _from_segment(points: np.ndarray, segment: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each point's offset from the segment, and how far along that it lies."""
    axis, offset = segment[1] - segment[0], points - segment[0]
    fraction = (offset @ axis / max(axis @ axis, 1e-12)).clip(0, 1)
    return offset - fraction[..., None] * axis, fraction


def ground_faces(terrain: Terrain, around: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ground's cells near `around`, shaped (face, 4, xyz), and their colours."""
    first, last = np.floor((around + _SEEN - terrain.corner) / terrain.cell)
    cells = np.stack(np.meshgrid(*map(np.arange, first, last), indexing="ij"), axis=-1)
    points = terrain.corner + terrain.cell * cells
    grid = np.dstack([points, terrain.under(points)])
    corners = grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]
    faces = np.stack(corners, axis=2).reshape(-1, 4, 3)
    is_dark = np.floor(faces.mean(axis=1)[:, :2]).sum(axis=1) % 2
    return faces, _GROUND * (1.05 - 0.1 * is_dark[:, None])


def shaded(faces: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Returns the faces' `colours` in the sun, such that a level face keeps its own."""
    normals = np.cross(faces[:, 2] - faces[:, 0], faces[:, 3] - faces[:, 1])
    facing = np.abs(normals @ _SUN) / np.linalg.norm(normals, axis=-1)
    return colours * (0.55 + 0.45 * facing / _SUN[2])[:, None]


def painted(
    image: np.ndarray, faces: np.ndarray, colours: np.ndarray, project: Projection
) -> np.ndarray:
    """Returns the image with the faces painted over it, from back to front."""
    if not len(faces):
        return image
    places, depths = project(faces)
    in_view = (places.max(axis=1) >= 0) & (places.min(axis=1) < image.shape[1::-1])
    shown = np.flatnonzero(in_view.all(axis=1) & (depths.min(axis=1) > _NEAREST_FACE))
    order = shown[np.argsort(-depths[shown].mean(axis=1))]
    canvas = Image.fromarray(image.clip(0, 255).astype(np.uint8))
    pen, fills = ImageDraw.Draw(canvas), colours[order].clip(0, 255).astype(int).tolist()
    for outline, fill in zip(places[order].reshape(-1, 8).tolist(), fills, strict=True):
        pen.polygon(outline, tuple(fill))
    return np.asarray(canvas, np.float32)
