"""Which of a child's joints and feet its parent had too."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from darlei.morphology.anatomy import Part, express
from darlei.morphology.genotype import Genotype, Joint


class Match(NamedTuple):
    """A joint's place among the motors of each body, and what it is like there."""

    old_place: int
    new_place: int
    old: Joint
    new: Joint


def matching_joints(parent: Genotype, child: Genotype) -> list[Match]:
    before, after = express(parent), express(child)
    old, new = _motors(before), _motors(after)
    return [
        Match(old[was.index, a.axis], new[now.index, b.axis], a, b)
        for was, now in _matching_limbs(before, after)
        for a in was.limb.joints
        for b in now.limb.joints
        if a.axis == b.axis
    ]


def matching_feet(parent: Genotype, child: Genotype) -> list[tuple[int, int]]:
    """Each foot's place among the parent's feet, and among the child's."""
    before, after = express(parent), express(child)
    old, new = ([part for part in parts if part.is_foot] for parts in (before, after))
    pairs = _matching_limbs(before, after)
    return [(old.index(was), new.index(now)) for was, now in pairs if was.is_foot and now.is_foot]


def _motors(parts: Sequence[Part]) -> dict[tuple[int, str], int]:
    joints = ((part.index, joint.axis) for part in parts for joint in part.limb.joints)
    return {joint: place for place, joint in enumerate(joints)}


def _matching_limbs(
    before: Sequence[Part], after: Sequence[Part], was: Part | None = None, now: Part | None = None
) -> Iterator[tuple[Part, Part]]:
    """Those on `was` and `now`, and beyond. Where none grew or was lost, one may have turned."""
    old = [part for part in before if part.parent is was]
    new = [part for part in after if part.parent is now]
    pairs = list(zip(old, new, strict=False))
    if len(old) != len(new):
        pairs = [(a, b) for a in old for b in new if _footing(a) == _footing(b)]
    for pair in pairs:
        yield pair
        yield from _matching_limbs(before, after, *pair)


def _footing(part: Part) -> tuple[object, ...]:
    return part.limb.site, part.direction
