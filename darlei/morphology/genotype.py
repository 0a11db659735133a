"""The UNIMAL design space, and the immutable tree that names one body in it.

A pair of twins is one gene. A limb that leaves the x-z plane is expressed on both sides, with all
that grows from it, so a body that is not symmetric cannot be written down.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

HEAD_RADIUS = 0.1
LIMB_RADIUS = 0.05
MAX_LIMBS = 10
MAX_JOINTS = 2 * MAX_LIMBS

LENGTHS = (0.2, 0.3, 0.4)
AZIMUTHS = tuple(range(0, 360, 45))
POLAR_ANGLES = (90, 135, 180)
LIMB_SITES = ("middle", "end")
DENSITIES = tuple(range(500, 1001, 100))
AXIS_SETS = (("x",), ("y",), ("x", "y"))
GEARS = (150, 200, 250, 300)
JOINT_RANGES = (
    (-30, 0), (0, 30), (-30, 30), (-45, 45), (-45, 0), (0, 45), (-60, 0),
    (0, 60), (-60, 60), (-90, 0), (0, 90), (-60, 30), (-30, 60),
)  # fmt: skip

Address = tuple[int, ...]
"""The child indices that lead from the head to a gene. The head's own address is empty."""


def _require(name: str, value: object, allowed: Collection[object]) -> None:
    if value not in allowed:
        raise ValueError(f"A UNIMAL's {name} must be one of {allowed}, not {value!r}.")


class Direction(NamedTuple):
    """Where a limb points at rest.

    Attributes:
        azimuth: Degrees around from +x, in steps of 45.
        polar: Degrees down from straight up: 90, 135 or 180.
    """

    azimuth: int
    polar: int

    @property
    def leaves_plane(self) -> bool:
        """Whether it leaves the x-z plane, so that a limb that points this way has a twin."""
        return self.azimuth % 180 != 0

    @property
    def is_slanted(self) -> bool:
        """Whether it has a part along each of x, y and z."""
        return self.azimuth % 90 != 0 and self.polar % 90 != 0

    def mirrored(self) -> Direction:
        """Returns its mirror image in the x-z plane."""
        return Direction(-self.azimuth % 360, self.polar)


DOWN = Direction(0, 180)
DIRECTIONS = (*(Direction(azimuth, polar) for polar in (90, 135) for azimuth in AZIMUTHS), DOWN)


@dataclasses.dataclass(frozen=True)
class Joint:
    """A motorised hinge.

    Attributes:
        axis: The limb's own `'x'` or `'y'`.
        range: Its limits in degrees, one of `JOINT_RANGES`.
        gear: The motor's strength: 150, 200, 250 or 300.
    """

    axis: str
    range: tuple[int, int]
    gear: int

    def __post_init__(self) -> None:
        _freeze(self, "range")
        _require("joint range", self.range, JOINT_RANGES)
        _require("gear", self.gear, GEARS)


@dataclasses.dataclass(frozen=True)
class Limb:
    """One gene: a limb, or the left one of two twins.

    Attributes:
        site: Where it is attached: to the `'head'`, or to its parent's `'middle'` or `'end'`.
        length: 0.2, 0.3 or 0.4 metres. Its capsule's axis in MJCF is longer by one radius, 0.05.
        direction: Where it points. One that leaves the x-z plane has a mirrored twin.
        joints: Its hinges, about x, y, or x and then y.
        children: The limbs that grow from it.
    """

    site: str
    length: float
    direction: Direction
    joints: tuple[Joint, ...]
    children: tuple[Limb, ...] = ()

    def __post_init__(self) -> None:
        _require("limb length", self.length, LENGTHS)
        _freeze(self, "direction", "joints", "children")
        _require("limb direction", self.direction, DIRECTIONS)
        object.__setattr__(self, "direction", Direction(*self.direction))
        _require("set of joint axes", tuple(joint.axis for joint in self.joints), AXIS_SETS)
        for child in self.children:
            _require("site on a limb", child.site, LIMB_SITES)


class Gene(NamedTuple):
    """A limb in its place in the tree. It is `twinned` if it is expressed on both sides."""

    address: Address
    limb: Limb
    twinned: bool


@dataclasses.dataclass(frozen=True)
class Genotype:
    """A body in the UNIMAL design space: a head, and the tree of limbs that grows from it.

    Attributes:
        head_density: From 500 to 1000 kg/m³, in steps of 100.
        limb_density: The same, for all limbs.
        children: The limbs on the head.
        derl_rounding: Whether slanted limbs are rounded as in the DERL file that it came from.
        allowed_overlaps: How many pairs of its parts may overlap at rest, as in that file.
    """

    head_density: int
    limb_density: int
    children: tuple[Limb, ...] = ()
    derl_rounding: bool = False
    allowed_overlaps: int = dataclasses.field(default=0, compare=False)

    def __post_init__(self) -> None:
        _freeze(self, "children")
        _require("head density", self.head_density, DENSITIES)
        _require("limb density", self.limb_density, DENSITIES)
        for child in self.children:
            _require("site on the head", child.site, ("head",))
        if self.derl_rounding and not any(gene.limb.direction.is_slanted for gene in self.genes()):
            object.__setattr__(self, "derl_rounding", False)  # So that a body has one genotype.

    def genes(self) -> list[Gene]:
        """Lists every gene, parents before their children."""
        return list(_walk(self.children, (), twinned=False))

    @property
    def num_limbs(self) -> int:
        """The number of limbs in the expressed body. Both twins count, and the head does not."""
        return sum(2 if gene.twinned else 1 for gene in self.genes())

    def spliced(self, address: Address, *limbs: Limb) -> Genotype:
        """Returns a copy with `limbs` in place of the gene at `address`.

        No limbs deletes the gene, and an address just past the last child appends.
        """
        return dataclasses.replace(self, children=_splice(self.children, address, limbs))

    def to_dict(self) -> dict[str, Any]:
        """Returns the tree as plain data for JSON."""
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Genotype:
        """Returns the genotype whose `to_dict` gave `data`."""
        children = tuple(map(_limb_from_dict, data["children"]))
        inherited = bool(data.get("derl_rounding")), int(data.get("allowed_overlaps", 0))
        return cls(data["head_density"], data["limb_density"], children, *inherited)


def _freeze(instance: object, *fields: str) -> None:
    """Turns those of the `fields` that are lists into tuples, since bodies are hashed."""
    for field in fields:
        if isinstance(value := getattr(instance, field), list):
            object.__setattr__(instance, field, tuple(value))


def _walk(limbs: tuple[Limb, ...], parent: Address, twinned: bool) -> Iterator[Gene]:
    for index, limb in enumerate(limbs):
        gene = Gene((*parent, index), limb, twinned or limb.direction.leaves_plane)
        yield gene
        yield from _walk(limb.children, gene.address, gene.twinned)


def _splice(limbs: tuple[Limb, ...], address: Address, new: tuple[Limb, ...]) -> tuple[Limb, ...]:
    index, below = address[0], address[1:]
    if below:
        children = _splice(limbs[index].children, below, new)
        new = (dataclasses.replace(limbs[index], children=children),)
    return limbs[:index] + new + limbs[index + 1 :]


def _limb_from_dict(data: Mapping[str, Any]) -> Limb:
    return Limb(
        site=data["site"],
        length=data["length"],
        direction=Direction(*data["direction"]),
        joints=tuple(Joint(j["axis"], tuple(j["range"]), j["gear"]) for j in data["joints"]),
        children=tuple(map(_limb_from_dict, data["children"])),
    )
