"""The seam between evolution and the ways of making bodies: UNIMAL, and a user's robot.

The rest of DARLEI asks `space_of(genotype)` for all that it needs to know of a body.
"""

from __future__ import annotations

import abc
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import mujoco
import numpy as np
from numpy.random import Generator

from darlei.morphology import anatomy, homology, mechanism, mutations, robot
from darlei.morphology.anatomy import Joints, express
from darlei.morphology.genotype import HEAD_RADIUS, LIMB_RADIUS, MAX_JOINTS, MAX_LIMBS, Genotype
from darlei.morphology.homology import Drive, Match
from darlei.morphology.mechanism import Motors, joints_of
from darlei.morphology.mirror import NoTwinError, mirror_twins
from darlei.morphology.mjcf import body_spec
from darlei.morphology.mutations import Operator
from darlei.morphology.robot import Robot
from darlei.morphology.solids import Capsule, capsules_of
from darlei.settings import CONTROL_STEP, Design, Tournament
from darlei.settings.lifetime import Part
from lerl.common.errors import InputError
from lerl.common.settings import name_of

AnyGenotype = Genotype | Robot
_G = TypeVar("_G", Genotype, Robot)
_LEVELS = 8  # Of a robot's factor, as a trait.


class DesignSpace(abc.ABC, Generic[_G]):
    """One way of making bodies.

    Attributes:
        has_own_physics: Whether `spec` brings its own floor, timestep and integrator.
    """

    has_own_physics: bool

    @abc.abstractmethod
    def sample(self, rng: Generator, design: Design) -> _G:
        """Draws a body that may be a founder. It need not meet the limits, but should be apt to."""

    @abc.abstractmethod
    def founders(self, count: int, given: Sequence[_G], drawn: Iterator[_G]) -> list[_G]:
        """Returns `count` founders: the `given` ones, and then some of the `drawn`."""

    @abc.abstractmethod
    def operators(self, choices: Sequence[str | Part]) -> dict[str, Operator]:
        """Returns the mutations that `Tournament.mutations` asks for, by name."""

    @abc.abstractmethod
    def check(self, body: _G) -> None:
        """Raises an `InputError` that says why a body is not valid, if it is not."""

    @abc.abstractmethod
    def is_valid(self, body: _G) -> bool: ...

    @abc.abstractmethod
    def spec(self, body: _G) -> mujoco.MjSpec:
        """Builds the creature at its start, with a free joint called `root` and sensors on feet."""

    @abc.abstractmethod
    def control_step(self, body: _G) -> float:
        """Returns the seconds from one of its actions to the next."""

    @abc.abstractmethod
    def mass(self, body: _G) -> float: ...

    @abc.abstractmethod
    def count_motors(self, body: _G) -> int: ...

    @abc.abstractmethod
    def count_joints(self, body: _G) -> int: ...

    @abc.abstractmethod
    def standing_height(self, body: _G) -> float:
        """Returns the height of its head when it stands on the floor at rest."""

    @abc.abstractmethod
    def is_symmetric(self, body: _G) -> bool:
        """Says whether the mirror image of any of its motions is one of its motions too."""

    @abc.abstractmethod
    def joints(self, body: _G) -> Joints: ...

    @abc.abstractmethod
    def capsules(self, body: _G) -> list[Capsule]:
        """Returns its shape at rest, in metres from its head."""

    @abc.abstractmethod
    def traits(self, body: _G) -> Mapping[Any, Any]:
        """Returns the named values over which the distance between bodies is measured."""

    @abc.abstractmethod
    def differences(self, parent: _G, child: _G) -> list[str]:
        """Says in words what changed."""

    @abc.abstractmethod
    def matches(self, parent: _G, child: _G) -> tuple[list[Match], list[tuple[int, int]]]:
        """Lists the joints that both have, and then the feet."""


class Unimals(DesignSpace[Genotype]):
    """The paper's space, in which limbs grow and are lost."""

    has_own_physics = False

    def sample(self, rng: Generator, design: Design) -> Genotype:
        def fits(body: Genotype) -> bool:
            most_mass, most_motors = design.max_mass or math.inf, design.max_motors or math.inf
            return self.count_motors(body) <= most_motors and self.mass(body) <= most_mass

        body = mutations.random_body(rng, fits if design.max_mass or design.max_motors else None)
        return mutations.symmetrised(body) if design.symmetric else body

    def founders(
        self, count: int, given: Sequence[Genotype], drawn: Iterator[Genotype]
    ) -> list[Genotype]:
        return mutations.distinct_founders(count, given, drawn)

    def operators(self, choices: Sequence[str | Part]) -> dict[str, Operator]:
        return _chosen(choices, mutations.OPERATORS, "a UNIMAL")

    def check(self, body: Genotype) -> None:
        anatomy.check_body(body)

    def is_valid(self, body: Genotype) -> bool:
        return anatomy.is_valid(body)

    def spec(self, body: Genotype) -> mujoco.MjSpec:
        return body_spec(body)

    def control_step(self, body: Genotype) -> float:
        return CONTROL_STEP

    def mass(self, body: Genotype) -> float:
        return anatomy.mass(body)

    def count_motors(self, body: Genotype) -> int:
        return sum((1 + gene.twinned) * len(gene.limb.joints) for gene in body.genes())

    def count_joints(self, body: Genotype) -> int:
        return self.count_motors(body)

    def standing_height(self, body: Genotype) -> float:
        return round(100 * (anatomy.start_height(express(body)) - anatomy.START_CLEARANCE)) / 100

    def is_symmetric(self, body: Genotype) -> bool:
        return mutations.symmetrised(body) == body

    def joints(self, body: Genotype) -> Joints:
        return Joints.of(body)

    def capsules(self, body: Genotype) -> list[Capsule]:
        head = Capsule(np.zeros(3), np.zeros(3), HEAD_RADIUS, is_head=True)
        return [head, *(Capsule(part.start, part.end, LIMB_RADIUS) for part in express(body))]

    def traits(self, body: Genotype) -> Mapping[Any, Any]:
        return homology.traits(body)

    def differences(self, parent: Genotype, child: Genotype) -> list[str]:
        return homology.differences(parent, child)

    def matches(
        self, parent: Genotype, child: Genotype
    ) -> tuple[list[Match], list[tuple[int, int]]]:
        return homology.matching_joints(parent, child), homology.matching_feet(parent, child)


class Robots(DesignSpace[Robot]):
    """The variants of one robot, which all have its tree of limbs."""

    has_own_physics = True

    def __init__(self, unchanged: Robot) -> None:
        self._unchanged = unchanged

    def sample(self, rng: Generator, design: Design) -> Robot:
        return robot.random_robot(self._unchanged, rng)

    def founders(self, count: int, given: Sequence[Robot], drawn: Iterator[Robot]) -> list[Robot]:
        return list(itertools.islice(itertools.chain(given, drawn), count))

    def operators(self, choices: Sequence[str | Part]) -> dict[str, Operator]:
        kinds = (one.kind for one in self._unchanged.parameters)
        ours = {kind: functools.partial(robot.change, kind) for kind in kinds}
        return _chosen(
            list(ours) if choices == Tournament.mutations else choices, ours, "this robot"
        )

    def check(self, body: Robot) -> None:
        if not self.is_valid(body):
            raise InputError("Parts of the robot overlap at rest that do not in the unchanged one.")

    def is_valid(self, body: Robot) -> bool:
        return not robot.has_new_overlap(body)

    def spec(self, body: Robot) -> mujoco.MjSpec:
        return robot.robot_spec(body)

    def control_step(self, body: Robot) -> float:
        timestep = self._model.opt.timestep
        return timestep * max(round(CONTROL_STEP / timestep), 1)

    def mass(self, body: Robot) -> float:
        return float(robot.at_rest(body)[0].body_subtreemass[1])

    def count_motors(self, body: Robot) -> int:
        return self._model.nu

    def count_joints(self, body: Robot) -> int:
        return len(joints_of(self._model))

    def standing_height(self, body: Robot) -> float:
        return robot.standing_height(body)

    def is_symmetric(self, body: Robot) -> bool:
        try:
            twins = mirror_twins(self._model)
        except NoTwinError:
            return False
        return all(
            factors.get(twins[robot.element_of(kind)][part], 1) == factor
            for kind, factors in robot.by_part(body).items()
            for part, factor in factors.items()
        )

    def joints(self, body: Robot) -> Joints:
        (model, data), table = robot.at_rest(body), Joints.blank()
        ids = joints_of(model)
        motors, rows = Motors.of(model, ids), np.s_[: len(ids)]
        above = model.dof_jntid[model.dof_parentid[model.jnt_dofadr[ids]]]
        table.exists[rows], table.parent[rows] = True, above - 1
        table.position[rows], table.axis[rows] = data.xanchor[ids] - data.xpos[1], data.xaxis[ids]
        table.limb[rows] = 2 * (data.xipos[model.jnt_bodyid[ids]] - data.xanchor[ids])
        table.range[rows], table.gear[:] = mechanism.joint_ranges(model, ids), motors.gear
        return table._replace(exists=table.exists | motors.exists)

    def capsules(self, body: Robot) -> list[Capsule]:
        model, data = robot.at_rest(body)

        def placed(geom: int, point: np.ndarray) -> np.ndarray:
            return data.geom_xpos[geom] - data.xpos[1] + data.geom_xmat[geom].reshape(3, 3) @ point

        return [
            Capsule(placed(id, start), placed(id, end), radius, model.geom_bodyid[id] == 1)
            for id in np.flatnonzero(model.geom_bodyid).tolist()
            for start, end, radius, _ in capsules_of(model, id)
        ]

    def traits(self, body: Robot) -> Mapping[Any, Any]:
        # Whether a factor is above each of some levels, so that near values share most traits.
        levels = (np.arange(_LEVELS) + 0.5) / _LEVELS
        return dict(np.ndenumerate(robot.places(body)[:, None] > levels))

    def differences(self, parent: Robot, child: Robot) -> list[str]:
        return [
            f"{name} × {old:.3g} → {child.factors[name]:.3g}"
            for name, old in parent.factors.items()
            if old != child.factors[name]
        ]

    def matches(self, parent: Robot, child: Robot) -> tuple[list[Match], list[tuple[int, int]]]:
        def drives(body: Robot) -> Iterator[Drive]:
            model, _ = robot.at_rest(body)
            ids, ranges = joints_of(model), np.tile((-1.0, 1.0), (MAX_JOINTS, 1))
            motors, ranges[: len(ids)] = Motors.of(model, ids), mechanism.joint_ranges(model, ids)
            # A servo's action is a pose, whatever its strength.
            is_servo = motors.bias is not None and motors.bias.any(axis=1)
            gears = np.where(is_servo | ~motors.exists, 1, motors.gear)
            return map(Drive, map(tuple, ranges), gears)

        pairs = enumerate(zip(drives(parent), drives(child), strict=True))
        feet = [(foot, foot) for foot in range(MAX_LIMBS)]
        return [Match(row, row, *pair) for row, pair in pairs], feet

    @property
    def _model(self) -> mujoco.MjModel:
        return robot.at_rest(self._unchanged)[0]


UNIMALS: DesignSpace[Any] = Unimals()


def space_of(genotype: AnyGenotype) -> DesignSpace[Any]:
    return Robots(genotype.unchanged) if isinstance(genotype, Robot) else UNIMALS


def genotype_from(data: Mapping[str, Any]) -> AnyGenotype:
    """Returns the genotype, of any space, whose `to_dict` gave `data`."""
    return Robot.from_dict(data) if "mjcf" in data else Genotype.from_dict(data)


def check_body(genotype: Any) -> None:
    """Raises an `InputError` unless this is a valid body of some space."""
    if not isinstance(genotype, AnyGenotype):
        raise InputError(f"genotype must be a Genotype or a Robot, not {genotype!r}.")
    space_of(genotype).check(genotype)


@functools.lru_cache(maxsize=4096)
def mass_of(genotype: AnyGenotype) -> float:
    """Returns a body's mass in kilograms."""
    return space_of(genotype).mass(genotype)


def _chosen(
    choices: Sequence[str | Part], ours: Mapping[str, Operator], owner: str
) -> dict[str, Operator]:
    for choice in choices:
        if isinstance(choice, str) and choice not in ours:
            raise InputError(
                f"Tournament.mutations has {choice!r}, and those of {owner} are {', '.join(ours)}."
            )
    return {name_of(each): ours[each] if isinstance(each, str) else each for each in choices}
