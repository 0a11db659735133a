"""Sets two bodies side by side: which of their limbs correspond, and how those differ."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from darlei.morphology.anatomy import Part, express
from darlei.morphology.genotype import Direction, Genotype, Joint, Limb

Place = tuple[tuple[str, Direction], ...]
"""The site and direction of each limb on the way from the head. No two genes share a place."""

_BEARINGS = (
    *("forward", "forward-left", "left", "back-left"),
    *("back", "back-right", "right", "forward-right"),
)
_T = TypeVar("_T")


class Drive(NamedTuple):
    """What gives a joint's angle and its action their meaning."""

    range: tuple[float, ...]
    gear: float


class Match(NamedTuple):
    """A joint that two bodies share: its place among the motors of each, and its drive in each."""

    old_place: int
    new_place: int
    old: Drive
    new: Drive


def matching_joints(parent: Genotype, child: Genotype) -> list[Match]:
    """Lists the child's joints that its parent had too."""
    before, after = express(parent), express(child)
    old, new = _motors(before), _motors(after)
    return [
        Match(old[was.index, a.axis], new[now.index, b.axis], _drive(a), _drive(b))
        for was, now in _matching_limbs(before, after)
        for a in was.limb.joints
        for b in now.limb.joints
        if a.axis == b.axis
    ]


def _drive(joint: Joint) -> Drive:
    return Drive(joint.range, joint.gear)


def matching_feet(parent: Genotype, child: Genotype) -> list[tuple[int, int]]:
    """Lists the feet that both have, by their place among the parent's and among the child's."""
    before, after = express(parent), express(child)
    old, new = ([part for part in parts if part.is_foot] for parts in (before, after))
    pairs = _matching_limbs(before, after)
    return [(old.index(was), new.index(now)) for was, now in pairs if was.is_foot and now.is_foot]


def counterparts(
    old: Sequence[_T], new: Sequence[_T], footing: Callable[[_T], object]
) -> list[tuple[_T, _T]]:
    """Pairs each of some `old` siblings with the one that it has become among the `new`.

    Two limbs correspond if they have the same `footing`, which is their site and direction. Where
    none grew or was lost, the limbs that are left over correspond too, and have turned.
    """
    before, after = ({footing(limb): limb for limb in limbs} for limbs in (old, new))
    pairs = [(limb, after[key]) for key, limb in before.items() if key in after]
    if len(old) == len(new):
        turned_from = [limb for key, limb in before.items() if key not in after]
        turned_to = [limb for key, limb in after.items() if key not in before]
        pairs += zip(turned_from, turned_to, strict=False)
    return pairs


def _motors(parts: Sequence[Part]) -> dict[tuple[int, str], int]:
    """Numbers the motors, by each one's limb and axis."""
    joints = ((part.index, joint.axis) for part in parts for joint in part.limb.joints)
    return {joint: place for place, joint in enumerate(joints)}


def _matching_limbs(
    before: Sequence[Part], after: Sequence[Part], was: Part | None = None, now: Part | None = None
) -> Iterator[tuple[Part, Part]]:
    """Yields the corresponding limbs that descend from `was` in one body and `now` in the other.

    None stands for the head.
    """
    old = [part for part in before if part.parent is was]
    new = [part for part in after if part.parent is now]
    for pair in counterparts(old, new, lambda part: (part.limb.site, part.direction)):
        yield pair
        yield from _matching_limbs(before, after, *pair)


def traits(body: Genotype) -> dict[tuple[Place, str], Any]:
    """Returns a genotype as named values, over which the distance between bodies is measured.

    They are the two densities, and each gene's presence, length, and hinges' ranges and gears.
    """
    found: dict[tuple[Place, str], Any] = {((), name): v for name, v in _densities(body).items()}
    for place, limb in _places(body.children, ()):
        found |= {(place, name): v for name, v in ({"limb": True} | _values(limb)).items()}
    return found


def differences(parent: Genotype, child: Genotype) -> list[str]:
    """Says in words what one mutation changed. Where a limb has a twin, the left one is named."""
    found = _changed(_densities(parent), _densities(child))

    def compare(before: Sequence[Limb], after: Sequence[Limb], place: Place) -> None:
        pairs = counterparts(before, after, lambda limb: (limb.site, limb.direction))
        for side, (verb, limbs) in enumerate((("lost", before), ("grew", after))):
            unpaired = [limb for limb in limbs if all(limb != pair[side] for pair in pairs)]
            found.extend(f"{verb} {_name(_below(place, limb))}" for limb in unpaired)
        for old, new in pairs:
            changes = _changed(*(_values(x) | {"direction": _way(x.direction)} for x in (old, new)))
            if changes:
                found.append(f"{_name(_below(place, old))}: {', '.join(changes)}")
            compare(old.children, new.children, _below(place, new))

    compare(parent.children, child.children, ())
    return found


def _places(limbs: Sequence[Limb], place: Place) -> Iterator[tuple[Place, Limb]]:
    for limb in limbs:
        yield _below(place, limb), limb
        yield from _places(limb.children, _below(place, limb))


def _below(place: Place, limb: Limb) -> Place:
    return (*place, (limb.site, limb.direction))


def _densities(body: Genotype) -> dict[str, Any]:
    return {"head density": body.head_density, "limb density": body.limb_density}


def _values(limb: Limb) -> dict[str, Any]:
    values: dict[str, Any] = {"length": limb.length}
    for joint in limb.joints:
        values |= {f"{joint.axis} range": joint.range, f"{joint.axis} gear": joint.gear}
    return values


def _changed(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    names = [name for name in old | new if old.get(name) != new.get(name)]
    return [f"{name} {old.get(name, 'none')} → {new.get(name, 'none')}" for name in names]


def _way(direction: Direction) -> str:
    bearing = _BEARINGS[direction.azimuth // 45]
    return {90: bearing, 135: f"{bearing}-down", 180: "down"}[direction.polar]


def _name(place: Place) -> str:
    """Names a limb, such as `the down limb on the end of the left limb`."""
    site, direction = place[-1]
    support = "the head" if site == "head" else f"the {site} of the {_way(place[-2][1])} limb"
    return f"the {_way(direction)} limb on {support}"
