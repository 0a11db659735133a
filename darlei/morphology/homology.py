"""Which of a child's joints and feet its parent had too."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from darlei.morphology.anatomy import Part, express
from darlei.morphology.genotype import Genotype, Joint

_T = TypeVar("_T")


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


def counterparts(
    old: Sequence[_T], new: Sequence[_T], footing: Callable[[_T], object]
) -> list[tuple[_T, _T]]:
    """Siblings with the same footing. Where none grew or was lost, the others have turned."""
    before, after = ({footing(limb): limb for limb in limbs} for limbs in (old, new))
    pairs = [(limb, after[key]) for key, limb in before.items() if key in after]
    if len(old) == len(new):
        turned_from = [limb for key, limb in before.items() if key not in after]
        turned_to = [limb for key, limb in after.items() if key not in before]
        pairs += zip(turned_from, turned_to, strict=False)
    return pairs


def _motors(parts: Sequence[Part]) -> dict[tuple[int, str], int]:
    joints = ((part.index, joint.axis) for part in parts for joint in part.limb.joints)
    return {joint: place for place, joint in enumerate(joints)}


def _matching_limbs(
    before: Sequence[Part], after: Sequence[Part], was: Part | None = None, now: Part | None = None
) -> Iterator[tuple[Part, Part]]:
    """Those on `was` and `now`, and beyond."""
    old = [part for part in before if part.parent is was]
    new = [part for part in after if part.parent is now]
    for pair in counterparts(old, new, lambda part: (part.limb.site, part.direction)):
        yield pair
        yield from _matching_limbs(before, after, *pair)
