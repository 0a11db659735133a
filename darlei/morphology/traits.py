"""A genotype as named values, by which two bodies can be set side by side."""

from collections.abc import Iterator, Sequence
from typing import Any

from darlei.morphology.genotype import Direction, Genotype, Limb
from darlei.morphology.homology import counterparts

Place = tuple[tuple[str, Direction], ...]
"""The site and direction of each limb on the way from the head. No two genes share a place."""

_BEARINGS = (
    *("forward", "forward-left", "left", "back-left"),
    *("back", "back-right", "right", "forward-right"),
)


def traits(body: Genotype) -> dict[tuple[Place, str], Any]:
    """The two densities, and each gene's presence, its length, and its hinges' ranges and gears."""
    found: dict[tuple[Place, str], Any] = {((), name): v for name, v in _densities(body).items()}
    for place, limb in _places(body.children, ()):
        found |= {(place, name): v for name, v in ({"limb": True} | _values(limb)).items()}
    return found


def differences(parent: Genotype, child: Genotype) -> list[str]:
    """What one mutation changed, in words. Where a limb has a twin, the left one is named."""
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
    """Such as `the down limb on the end of the left limb`."""
    site, direction = place[-1]
    support = "the head" if site == "head" else f"the {site} of the {_way(place[-2][1])} limb"
    return f"the {_way(direction)} limb on {support}"
