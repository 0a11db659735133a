"""Reads a genotype from MJCF: the files of DERL and MetaMorph, and our own.

MuJoCo reads the file, so names, default classes and units do not matter. Each value is moved to
the nearest in the design space. The body that results is then built and held against the original,
and any difference is the part that does not fit.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import mujoco
import numpy as np

from darlei.morphology import anatomy
from darlei.morphology import genotype as space
from darlei.morphology.genotype import Direction, Genotype, Joint, Limb
from darlei.morphology.homology import Place
from darlei.morphology.measuring import (
    Hinge,
    ModelFile,
    Solid,
    UnsupportedBodyError,
    can_touch,
    measure_body,
)
from darlei.morphology.mjcf import body_spec
from lerl.common.errors import InputError, in_one_line
from lerl.common.files import user_path

_T = TypeVar("_T")
_EXACT = 2e-4
_SLACK = {"hinge axis": 0.005}  # For an axis written with two decimals.
# A slanted limb has coordinates on the half centimetre, which a file may round in a way of its own.
# That moves its end by 1 cm, its child by 2 cm, and its hinge axes by 3°.
_SLACK_IF_PARENT_SLANTS = _SLACK | {"position on its parent": 0.021}
_SLACK_IF_SLANTED = _SLACK_IF_PARENT_SLANTS | {
    "extent": 0.011,
    "hinge position": 0.011,
    "radii of gyration": 0.005,
    "hinge axis": 0.06,
}


def read_body(path: str | Path) -> Genotype:
    """Reads the UNIMAL in an MJCF file. An `InputError` names what is outside the design space."""
    file = ModelFile(path)
    try:
        head = measure_body(file.model)
        genotype = _nearest_genotype(head)
        theirs = _by_place(head)
        _check_layout(theirs)
        genotype = _rounded_as(genotype, theirs)
        return _with_overlaps(genotype, theirs, file.model)
    except UnsupportedBodyError as unsupported:
        raise InputError(
            f"{file.place(unsupported.element)}: not a UNIMAL: {unsupported}"
        ) from None


def read_founder(given: str) -> Genotype:
    """Reads an item of `Founders.files`, which is a path or a genotype's JSON text."""
    if not is_genotype_text(given):
        return read_body(given)
    try:
        genotype = Genotype.from_dict(json.loads(given))
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"Founders.files has a damaged genotype: {in_one_line(error)}") from None
    anatomy.check_body(genotype)
    return genotype


def is_genotype_text(given: str) -> bool:
    return given.startswith('{"head_density"')


def body_files_in(given: str | Path) -> list[Path]:
    """Returns a file's absolute path, or those of a folder's bodies in the order of their names."""
    path = user_path(given).absolute()
    if not path.is_dir():
        return [path]
    files = (file for file in path.iterdir() if not file.name.startswith("."))
    bodies = sorted((file for file in files if file.suffix.lower() == ".xml"), key=str)
    if not bodies:
        raise InputError(f"Bodies were sought in the folder {given}, which has no .xml file.")
    return bodies


def _nearest_genotype(head: Solid) -> Genotype:
    if not head.children:
        raise head.unsupported("has no limbs")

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
        raise solid.unsupported("must turn about its own x, its own y, or x and then y")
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


def _check_layout(theirs: Mapping[Place, Solid]) -> None:
    """Refuses a limb that points astray, or that has no twin."""
    for solid in list(theirs.values())[1:]:
        _check_direction(solid)
    for place, solid in theirs.items():
        if tuple((site, direction.mirrored()) for site, direction in place) not in theirs:
            raise solid.unsupported("has no twin on the other side of the x-z plane")


def _rounded_as(genotype: Genotype, theirs: Mapping[Place, Solid]) -> Genotype:
    """Returns `genotype` with the rounding, ours or DERL's, that gives the file's body exactly.

    If neither does, it keeps ours, and the file must agree with it within the slacks.
    """

    def check(body: Genotype, slacks: Callable[[Place], Mapping[str, float]]) -> Genotype:
        ours = _by_place(measure_body(body_spec(body).compile()))
        for place, solid in theirs.items():
            _compare(solid, ours[place], slacks(place))
        return body

    if any(gene.limb.direction.is_slanted for gene in genotype.genes()):
        for candidate in (genotype, dataclasses.replace(genotype, derl_rounding=True)):
            with contextlib.suppress(UnsupportedBodyError):
                return check(candidate, lambda _: {})
    return check(genotype, _slacks)


def _with_overlaps(
    genotype: Genotype, theirs: Mapping[Place, Solid], model: mujoco.MjModel
) -> Genotype:
    """Returns `genotype` with the file's harmless overlaps allowed, and refuses any other.

    DERL lets a limb fold back along its parent, or lengthen into a part that it then ignores.
    """

    def place(part: anatomy.Part | None) -> Place:
        return () if part is None else (*place(part.parent), (part.limb.site, part.direction))

    pairs = list(anatomy.overlaps(anatomy.express(genotype)))
    for pair in pairs:
        solid, other = (theirs[place(part)] for part in pair)
        if anatomy.hides(*pair) or can_touch(model, solid, other):
            raise solid.unsupported(f"cuts through {other.name} at rest")
    return dataclasses.replace(genotype, allowed_overlaps=len(pairs))


def _check_direction(solid: Solid) -> None:
    """Refuses a limb that points astray.

    This comes before twins are sought, or the limb would be blamed for lacking one.
    """
    pointing = solid.extent / np.linalg.norm(solid.extent)
    if pointing @ anatomy.unit(_direction(solid)) < np.cos(np.radians(5)):
        raise solid.unsupported(
            f"points along {_shown(pointing)}, but limbs are level, 45° down or straight down, "
            "and turn in steps of 45°",
        )


def _by_place(solid: Solid, place: Place = ()) -> dict[Place, Solid]:
    """Returns `solid` and all that grows from it, each under its place in the tree."""
    found = {place: solid}
    for child in solid.children:
        below = (*place, (_site(child, solid), _direction(child)))
        if below in found:
            raise child.unsupported(f"lies inside {found[below].name}")
        found |= _by_place(child, below)
    return found


def _compare(theirs: Solid, ours: Solid, slacks: Mapping[str, float]) -> None:
    """Refuses the file's part where it differs from the one that we built, beyond the `slacks`."""
    if len(theirs.hinges) != len(ours.hinges):
        raise theirs.unsupported("does not have the same hinges as its twin")
    pairs: list[tuple[Solid | Hinge, Solid | Hinge]] = [(theirs, ours)]
    for their, our in (*pairs, *zip(theirs.hinges, ours.hinges, strict=True)):
        for quantity, (expected, _) in our.quantities.items():
            found, element = their.quantities[quantity]
            if not np.allclose(found, expected, rtol=_EXACT, atol=slacks.get(quantity, _EXACT)):
                raise UnsupportedBodyError(
                    their.name,
                    f"has the {quantity} {_shown(found)}, where the nearest body in the design "
                    f"space has {_shown(expected)}",
                    element,
                )


def _slacks(place: Place) -> Mapping[str, float]:
    slants = [direction.is_slanted for _, direction in place]
    if any(slants[-1:]):
        return _SLACK_IF_SLANTED
    return _SLACK_IF_PARENT_SLANTS if any(slants[-2:]) else _SLACK


def _shown(value: Any) -> str:
    return " ".join(f"{number:g}" for number in np.ravel(value).astype(float).round(4) + 0.0)
