"""MJCF to a genotype: the files of DERL and MetaMorph, and our own.

MuJoCo reads the file, so names, default classes and units do not matter. Each value is moved to
the nearest in the design space. The body that results is then built and held against the original,
and any difference is the part that does not fit.
"""

from __future__ import annotations

import codecs
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import mujoco
import numpy as np

from darlei.morphology import anatomy
from darlei.morphology import genotype as space
from darlei.morphology.genotype import Direction, Genotype, Joint, Limb
from darlei.morphology.mjcf import body_spec
from darlei.morphology.survey import Hinge, Misfit, Solid, survey
from darlei.morphology.traits import Place
from lerl.experiment.errors import InputError

_T = TypeVar("_T")
_EXACT = 2e-4
_SLACK = {"hinge axis": 0.005}  # For an axis written with two decimals.
# A limb that slants along all three axes has coordinates on the half centimetre, which a file may
# round either way. That moves its end by 1 cm, its child by 2 cm, and its hinge axes by 3°.
_SLACK_IF_PARENT_SLANTS = _SLACK | {"position on its parent": 0.021}
_SLACK_IF_SLANTED = _SLACK_IF_PARENT_SLANTS | {
    "extent": 0.011,
    "hinge position": 0.011,
    "radii of gyration": 0.005,
    "hinge axis": 0.06,
}


def read_body(path: str | Path) -> Genotype:
    """The UNIMAL in an MJCF file. An `InputError` names what lies outside the design space."""
    model = _load(Path(path).expanduser())
    try:
        head = survey(model)
        genotype = _nearest_genotype(head)
        _check(genotype, head)
    except Misfit as misfit:
        raise InputError(f"{path} is not a UNIMAL: {misfit}") from None
    return genotype


def _load(path: Path) -> mujoco.MjModel:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the body {path}: {error.strerror}.") from None
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    try:
        return mujoco.MjSpec.from_string(text).compile()
    except ValueError as error:
        raise InputError(f"MuJoCo cannot load {path}: {' '.join(str(error).split())}") from None


def _nearest_genotype(head: Solid) -> Genotype:
    if not head.children:
        raise Misfit(head.name, "has no limbs")

    def genes(parent: Solid, is_twin: bool) -> tuple[Limb, ...]:
        return tuple(
            _nearest_limb(solid, parent, genes(solid, is_twin or _direction(solid).leaves_plane))
            for solid in parent.children
            if is_twin or _direction(solid).azimuth <= 180  # The left twin stands for both.
        )

    head_density = _nearest(space.DENSITIES, head.density)
    limb_density = _nearest(space.DENSITIES, head.children[0].density)
    return Genotype(head_density, limb_density, genes(head, is_twin=False))


def _nearest_limb(solid: Solid, parent: Solid, children: tuple[Limb, ...]) -> Limb:
    direction = _direction(solid)
    joints = tuple(
        Joint(
            axis=max("xy", key=lambda name: abs(anatomy.own_axis(direction, name) @ hinge.axis)),
            range=_nearest(space.JOINT_RANGES, hinge.range),
            gear=_nearest(space.GEARS, hinge.gear),
        )
        for hinge in solid.hinges
    )
    if tuple(joint.axis for joint in joints) not in space.AXIS_SETS:
        raise Misfit(solid.name, "must turn about its own x, its own y, or x and then y")
    length = _nearest(space.LENGTHS, np.linalg.norm(solid.extent) - space.LIMB_RADIUS)
    return Limb(_site(solid, parent), length, direction, joints, children)


def _direction(solid: Solid) -> Direction:
    return _nearest(space.DIRECTIONS, solid.extent / np.linalg.norm(solid.extent), anatomy.unit)


def _site(solid: Solid, parent: Solid) -> str:
    if not parent.extent.any():
        return "head"
    along = (
        (solid.hinges[0].anchor - parent.start) @ parent.extent / (parent.extent @ parent.extent)
    )
    return "middle" if along < 0.8 else "end"


def _nearest(options: Sequence[_T], value: Any, measure: Callable[[_T], Any] = np.asarray) -> _T:
    return min(options, key=lambda option: float(np.linalg.norm(measure(option) - value)))


def _check(genotype: Genotype, original: Solid) -> None:
    theirs = _by_place(original)
    if len(theirs) - 1 > space.MAX_LIMBS:
        raise Misfit(original.name, f"has {len(theirs) - 1} limbs, of at most {space.MAX_LIMBS}")
    for solid in list(theirs.values())[1:]:
        _check_direction(solid)
    for place, solid in theirs.items():
        if tuple((site, direction.mirrored()) for site, direction in place) not in theirs:
            raise Misfit(solid.name, "has no twin on the other side of the x-z plane")
    ours = _by_place(survey(body_spec(genotype).compile()))
    for place, solid in theirs.items():
        _compare(solid, ours[place], _slacks(place))
    names = [theirs[place].name for place in ours]  # The head, then the order of `express`.
    for part, other in anatomy.overlaps(anatomy.express(genotype)):
        cut = names[0 if other is None else other.index + 1]
        raise Misfit(names[part.index + 1], f"cuts through {cut} at rest")


def _check_direction(solid: Solid) -> None:
    """Before twins are sought, since a limb that points astray would be blamed for lacking one."""
    pointing = solid.extent / np.linalg.norm(solid.extent)
    if pointing @ anatomy.unit(_direction(solid)) < np.cos(np.radians(5)):
        raise Misfit(
            solid.name,
            f"points along {_shown(pointing)}, but limbs are level, 45° down or straight down, "
            "and turn in steps of 45°",
        )


def _by_place(solid: Solid, place: Place = ()) -> dict[Place, Solid]:
    found = {place: solid}
    for child in solid.children:
        below = (*place, (_site(child, solid), _direction(child)))
        if below in found:
            raise Misfit(child.name, f"lies inside {found[below].name}")
        found |= _by_place(child, below)
    return found


def _compare(theirs: Solid, ours: Solid, slacks: Mapping[str, float]) -> None:
    if len(theirs.hinges) != len(ours.hinges):
        raise Misfit(theirs.name, "does not have the same hinges as its twin")
    pairs: list[tuple[Solid | Hinge, Solid | Hinge]] = [(theirs, ours)]
    for their, our in (*pairs, *zip(theirs.hinges, ours.hinges, strict=True)):
        for quantity, expected in our.quantities.items():
            found = their.quantities[quantity]
            if not np.allclose(found, expected, rtol=_EXACT, atol=slacks.get(quantity, _EXACT)):
                raise Misfit(
                    their.name,
                    f"has the {quantity} {_shown(found)}, where the nearest body in the design "
                    f"space has {_shown(expected)}",
                )


def _slacks(place: Place) -> Mapping[str, float]:
    slants = [anatomy.unit(direction).all() for _, direction in place]
    if any(slants[-1:]):
        return _SLACK_IF_SLANTED
    return _SLACK_IF_PARENT_SLANTS if any(slants[-2:]) else _SLACK


def _shown(value: Any) -> str:
    return " ".join(f"{number:g}" for number in np.ravel(value).astype(float).round(4) + 0.0)
