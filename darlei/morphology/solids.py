"""Stands capsules in for any geom, since the pictures and videos draw nothing else of a body."""

import itertools
import math
from typing import NamedTuple

import mujoco
import numpy as np

_ROUND = mujoco.mjtGeom.mjGEOM_SPHERE.value, mujoco.mjtGeom.mjGEOM_CAPSULE.value
_MOST_SIDE_BY_SIDE = 4
_RIM_SIDES = 8


class Capsule(NamedTuple):
    """A line with a radius. A ball is one of no length."""

    start: np.ndarray
    end: np.ndarray
    radius: float
    is_head: bool = False


def capsules_of(model: mujoco.MjModel, geom: int) -> list[Capsule]:
    """Returns capsules that fill a geom, in its own frame. For a ball or a capsule it is exact."""
    size, kind = model.geom_size[geom], model.geom_type[geom]
    if kind in _ROUND:
        half = np.array([0, 0, size[1] if kind == _ROUND[1] else 0])
        return [Capsule(half, -half, size[0])]
    if kind == mujoco.mjtGeom.mjGEOM_CYLINDER and size[0] > 2 * size[1]:
        return _wheel(size[0], size[1])
    centre, halves = model.geom_aabb[geom, :3], model.geom_aabb[geom, 3:]
    thin, wide, long = np.argsort(halves)
    count = min(math.ceil(halves[wide] / halves[thin] - 0.2), _MOST_SIDE_BY_SIDE)
    radius = max(halves[thin], halves[wide] / count)
    along, across = (np.eye(3)[axis] * (halves[axis] - radius) for axis in (long, wide))
    middles = (centre + side * across for side in np.linspace(-1, 1, count))
    return [Capsule(middle + along, middle - along, radius) for middle in middles]


def _wheel(radius: float, half_width: float) -> list[Capsule]:
    angles = np.linspace(0, 2 * np.pi, _RIM_SIDES + 1)
    rim = (radius - half_width) * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    spoke = rim[0], rim[_RIM_SIDES // 2]
    return [Capsule(a, b, half_width) for a, b in (*itertools.pairwise(rim), spoke)]
