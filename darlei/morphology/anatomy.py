"""The body that a genotype stands for: where each limb lies at rest, and whether all of them fit.

Positions are in metres from the centre of the head. Offsets are rounded to 1 cm, as in DERL's
files, so that a body means the same in both.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from darlei.morphology.genotype import (
    HEAD_RADIUS,
    LIMB_RADIUS,
    MAX_JOINTS,
    MAX_LIMBS,
    Direction,
    Genotype,
    Limb,
)
from lerl.common.errors import InputError

START_CLEARANCE = 0.2
_TOLERANCE = 1e-6
# A slanted limb has coordinates on the half centimetre. In DERL's files the last bit of these
# values, which are those of Linux, decides which way each one rounds.
_DERL_COS_AND_SIN = {
    45: (0.7071067811865476, 0.7071067811865475),
    135: (-0.7071067811865475, 0.7071067811865476),
    225: (-0.7071067811865477, -0.7071067811865475),
    315: (0.7071067811865474, -0.7071067811865477),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """One expressed limb. `parent` is None for a limb on the head."""

    index: int
    parent: Part | None
    limb: Limb
    direction: Direction
    start: np.ndarray
    derl_rounding: bool = False

    @property
    def axis(self) -> np.ndarray:
        """The vector from the start of the capsule to its end."""
        return _along(self.direction, self.limb.length + LIMB_RADIUS, self.derl_rounding)

    @property
    def end(self) -> np.ndarray:
        return self.start + self.axis

    @property
    def hinge(self) -> np.ndarray:
        """The vector from the start of the capsule to its hinge, one radius inside the parent."""
        backward = Direction((self.direction.azimuth + 180) % 360, 180 - self.direction.polar)
        return _along(backward, LIMB_RADIUS, self.derl_rounding)

    @property
    def is_foot(self) -> bool:
        return not self.limb.children

    def site(self, name: str) -> np.ndarray:
        """Returns the point on this limb's axis where a child attaches: its `end` or `middle`."""
        if name == "end":
            return self.end
        half = self.limb.length / 2 + LIMB_RADIUS
        return self.start + _along(self.direction, half, self.derl_rounding)

    def joint_axis(self, name: str) -> np.ndarray:
        """Returns the unit axis of the limb's `x` or `y` hinge."""
        if self.derl_rounding:  # There the hinges are square to the rounded capsule.
            return _turned(self.axis / np.linalg.norm(self.axis), name)
        return own_axis(self.direction, name)


def own_axis(direction: Direction, name: str) -> np.ndarray:
    """Returns a limb's own x or y: the world's, after the shortest turn from straight down."""
    return _turned(unit(direction), name)


def _turned(pointing: np.ndarray, name: str) -> np.ndarray:
    world_axis = np.eye(3)["xy".index(name)]
    # That turn reflects x and y in the plane normal to the bisector of the two directions.
    bisector = pointing + np.array([0.0, 0.0, -1.0])
    return world_axis - 2 * bisector * (bisector @ world_axis) / (bisector @ bisector)


def express(genotype: Genotype) -> list[Part]:
    """Lays out the body's limbs, depth first and left twin first, which is also MuJoCo's order."""
    parts: list[Part] = []
    as_derl = genotype.derl_rounding

    def grow(limbs: Sequence[Limb], parent: Part | None, parent_side: str) -> None:
        for limb in limbs:
            forks = parent_side == "centre" and limb.direction.leaves_plane
            for side in ("left", "right") if forks else (parent_side,):
                direction = limb.direction.mirrored() if side == "right" else limb.direction
                if parent is None:
                    start = _along(direction, HEAD_RADIUS, as_derl)
                else:
                    start = parent.site(limb.site) + _along(direction, LIMB_RADIUS, as_derl)
                parts.append(Part(len(parts), parent, limb, direction, start, as_derl))
                grow(limb.children, parts[-1], side)

    grow(genotype.children, None, "centre")
    return parts


class Joints(NamedTuple):
    """A body's joints as arrays, for a network that is told the body.

    There is a row for each action, in the order of the actions and padded with zeros to 20.

    Attributes:
        exists: Whether the row is a joint, and not padding.
        parent: The row of the next joint toward the head, or -1 if there is none.
        position: The hinge at rest, in metres from the centre of the head, as (x, y, z).
        axis: The hinge's unit axis at rest.
        limb: From the start of the limb that it moves to its end, at rest.
        range: Its two limits, in radians.
        gear: The motor's strength.
    """

    exists: Any
    parent: Any
    position: Any
    axis: Any
    limb: Any
    range: Any
    gear: Any

    @classmethod
    def blank(cls) -> Joints:
        widths = [(3,), (3,), (3,), (2,), ()]
        numbers = (np.zeros((MAX_JOINTS, *width), np.float32) for width in widths)
        return cls(np.zeros(MAX_JOINTS, bool), np.full(MAX_JOINTS, -1, np.int32), *numbers)

    @classmethod
    def of(cls, genotype: Genotype) -> Joints:
        joints, last_joint, row = cls.blank(), dict[int, int](), 0
        for part in express(genotype):
            parent = -1 if part.parent is None else last_joint[part.parent.index]
            for joint in part.limb.joints:
                hinge = part.start + part.hinge, part.joint_axis(joint.axis)
                values = True, parent, *hinge, part.axis, np.radians(joint.range), joint.gear
                for column, value in zip(joints, values, strict=True):
                    column[row] = value
                parent = last_joint[part.index] = row
                row += 1
        return joints


def start_height(parts: Sequence[Part]) -> float:
    """Returns the height of the head's centre when an episode starts."""
    lowest = min([-HEAD_RADIUS, *(part.end[2] - LIMB_RADIUS for part in parts)])
    return round(START_CLEARANCE - float(lowest), 2)


def mass(genotype: Genotype) -> float:
    """Returns the mass of the head and the limbs, in kilograms."""
    lengths = [np.linalg.norm(part.axis) + 4 / 3 * LIMB_RADIUS for part in express(genotype)]
    head, limbs = 4 / 3 * HEAD_RADIUS**3, LIMB_RADIUS**2 * sum(lengths)
    return float(np.pi * (head * genotype.head_density + limbs * genotype.limb_density))


def always_touching(parts: Sequence[Part]) -> list[tuple[Part | None, Part]]:
    """Lists the pairs to exclude from contact: siblings whose roots meet, and all overlaps."""
    siblings = [
        (a, b)
        for a, b in itertools.combinations(parts, 2)
        # Siblings on a limb turn about one point. The head is wide enough to hold some apart.
        if _share_site(a, b) and (a.parent is not None or _gap(a, b) < _TOLERANCE)
    ]
    overlapping = [(other, part) for part, other in overlaps(parts) if other is not part.parent]
    return list(dict.fromkeys([*siblings, *overlapping]))


def is_valid(genotype: Genotype) -> bool:
    """Says whether the body has one to ten limbs, and no more overlaps than it is allowed."""
    if not 0 < genotype.num_limbs <= MAX_LIMBS:
        return False
    pairs = enumerate(overlaps(express(genotype)))
    return all(count < genotype.allowed_overlaps and not hides(*pair) for count, pair in pairs)


def check_body(genotype: Genotype) -> None:
    """Raises an `InputError` that says why a body is not valid, if it is not."""
    if is_valid(genotype):
        return
    if not 0 < genotype.num_limbs <= MAX_LIMBS:
        raise InputError(
            f"The body has {genotype.num_limbs} limbs, and may have 1 to {MAX_LIMBS}. A limb that "
            "leaves the x-z plane counts twice, with all that grows from it, since it has a twin."
        )
    pairs = [
        f"limb {part.index} and {'the head' if other is None else f'limb {other.index}'}"
        for part, other in overlaps(express(genotype))
    ]
    raise InputError(
        f"Parts of the body overlap at rest: {'; '.join(pairs)}. Limbs are counted from 0, depth "
        "first, with each left twin before its right."
    )


def hides(part: Part, other: Part | None) -> bool:
    """Says whether `part` lies inside `other`, its parent or a sibling, and points the same way."""
    if other is None or part.direction != other.direction:
        return False
    return _share_site(part, other) or (other is part.parent and part.limb.site == "middle")


def overlaps(parts: Sequence[Part]) -> Iterator[tuple[Part, Part | None]]:
    """Yields each limb that cuts through another at rest, with that one, or None for the head."""
    for part in parts:
        if part.parent is not None and _cuts_parent(part, part.parent):
            yield part, part.parent
        if part.parent is not None and _cuts_head(part):
            yield part, None
    for earlier, later in itertools.combinations(parts, 2):
        if _cut_each_other(earlier, later):
            yield later, earlier


def _cuts_parent(part: Part, parent: Part) -> bool:
    alignment = unit(part.direction) @ unit(parent.direction)
    folds_back = alignment < _TOLERANCE - 1
    runs_inside = alignment > 1 - _TOLERANCE and part.limb.site == "middle"
    return bool(folds_back or runs_inside)


def _cuts_head(part: Part) -> bool:
    return _distance_to_axis(np.zeros(3), part) - HEAD_RADIUS - LIMB_RADIUS < -_TOLERANCE


def _cut_each_other(earlier: Part, later: Part) -> bool:
    if later.parent is earlier:
        return False
    if _share_site(earlier, later):
        return earlier.direction == later.direction
    return _gap(earlier, later) < -_TOLERANCE


def _share_site(a: Part, b: Part) -> bool:
    return a.parent is b.parent and a.limb.site == b.limb.site


def _gap(a: Part, b: Part) -> float:
    """Returns the distance between two capsules' surfaces, which is negative where they overlap."""
    # The axes are closest either at an end of one of them, or where their lines are closest.
    candidates = [(a.start, b), (a.end, b), (b.start, a), (b.end, a)]
    u, v, w = a.axis, b.axis, b.start - a.start
    determinant = (u @ u) * (v @ v) - (u @ v) ** 2
    if determinant > _TOLERANCE**2:
        fraction = ((u @ w) * (v @ v) - (v @ w) * (u @ v)) / determinant
        candidates.append((a.start + min(max(fraction, 0), 1) * u, b))
    return min(itertools.starmap(_distance_to_axis, candidates)) - 2 * LIMB_RADIUS


def _distance_to_axis(point: np.ndarray, part: Part) -> float:
    axis, offset = part.axis, point - part.start
    fraction = min(max(offset @ axis / (axis @ axis), 0), 1)
    return float(np.linalg.norm(offset - fraction * axis))


def unit(direction: Direction) -> np.ndarray:
    """Returns the unit vector of `direction`."""
    azimuth, polar = np.radians(direction)
    vector = [np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)]
    # Without the last bits, twins round to the same centimetre.
    return np.round(vector, 12)


@functools.cache
def _along(direction: Direction, distance: float, as_derl: bool) -> np.ndarray:
    """Returns the offset of `distance` along `direction`, rounded to the centimetre."""
    offset = round(distance, 2) * unit(direction)
    if as_derl and direction.is_slanted:
        level = distance * _DERL_COS_AND_SIN[direction.polar][1]
        offset[:2] = level * np.array(_DERL_COS_AND_SIN[direction.azimuth])
    offset = np.round(offset, 2) + 0.0  # Adding 0 clears -0.
    offset.flags.writeable = False
    return offset
