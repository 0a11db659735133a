"""A user's robot with some of its numbers set free, and the mutations of those numbers."""

from __future__ import annotations

import dataclasses
import functools
import math
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

import mujoco
import numpy as np
from numpy.random import Generator

from darlei.morphology import mechanism
from darlei.morphology.mechanism import ROOT, joints_of
from darlei.morphology.resizing import Factors, resize
from darlei.settings.design import ParameterKind
from lerl.common.errors import InputError, suggestion

# A mutation's steps, as shares of a parameter's range in logarithms.
_STEP, _OWN_STEP = 0.2, 0.1
_SHAKEN_POSES = 64
_START_CLEARANCE, _LOWEST_STANDING = 0.02, 0.75  # Shares of the standing height.
_DEEPEST_AT_REST = 0.001
_HIGH_UP = 100.0


class Parameter(NamedTuple):
    """One number that evolves: a factor from `low` to `high`, which all of its `parts` share."""

    kind: str
    parts: tuple[str, ...]
    low: float
    high: float

    @property
    def name(self) -> str:
        return f"{self.kind} of {', '.join(self.parts)}"


@dataclasses.dataclass(frozen=True)
class Robot:
    """A body in the design space of a robot. `read_robot` gives the unchanged one.

    Attributes:
        mjcf: The unchanged robot, as one text that needs no other file.
        parameters: What evolves. Each has a `name`, a `kind`, its `parts`, `low` and `high`.
        values: The factor of each parameter.
    """

    mjcf: str = dataclasses.field(repr=False)
    parameters: tuple[Parameter, ...] = dataclasses.field(repr=False)
    values: tuple[float, ...]

    @property
    def factors(self) -> dict[str, float]:
        """Each parameter's factor, by a name such as `'length of thigh'`."""
        return {one.name: value for one, value in zip(self.parameters, self.values, strict=True)}

    def with_factors(self, factors: Mapping[str, float]) -> Robot:
        """Returns a copy with those `factors` in place of its own, each held within its range."""
        known = self.factors
        for name in factors.keys() - known.keys():
            raise InputError(f"The robot has no parameter {name!r}.{suggestion(name, known)}")
        pairs = zip(self.parameters, (known | dict(factors)).values(), strict=True)
        values = (min(max(round(float(value), 4), one.low), one.high) for one, value in pairs)
        return dataclasses.replace(self, values=tuple(values))

    @property
    def unchanged(self) -> Robot:
        return dataclasses.replace(self, values=(1.0,) * len(self.values))

    @property
    def num_limbs(self) -> int:
        """The number of its bodies, without the root."""
        return _original(self.mjcf).nbody - 2

    def to_dict(self) -> dict[str, Any]:
        """Returns it as plain data for JSON."""
        parameters = [one._asdict() for one in self.parameters]
        return {"values": list(self.values), "parameters": parameters, "mjcf": self.mjcf}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Robot:
        """Returns the robot whose `to_dict` gave `data`."""
        parameters = tuple(
            Parameter(one["kind"], tuple(one["parts"]), float(one["low"]), float(one["high"]))
            for one in data["parameters"]
        )
        robot = cls(sys.intern(data["mjcf"]), parameters, tuple(map(float, data["values"])))
        model = _original(robot.mjcf)
        for one, value in zip(parameters, robot.values, strict=True):
            if one.kind not in get_args(ParameterKind) or not 0 < one.low <= value <= one.high:
                raise ValueError(f"the {one.name} cannot be {value}")
            for part in one.parts:
                getattr(model, element_of(one.kind))(part)
        return robot


def element_of(kind: str) -> str:
    """Returns what a parameter of that kind names: a "body", a "joint" or an "actuator"."""
    return {"range": "joint", "gear": "actuator", "gear_share": "actuator"}.get(kind, "body")


def robot_spec(robot: Robot) -> mujoco.MjSpec:
    """Builds the robot on its floor, just high enough for any pose that an episode starts in."""
    spec, start = _resized(robot), _start_height(robot)
    spec.joint(ROOT).parent.pos = 0, 0, start
    # A long, low robot starts at several times the height at which it lies.
    lowest = min(start / 2, _LOWEST_STANDING * standing_height(robot))
    mechanism.set_numeric(spec, mechanism.FALL_HEIGHT, lowest)
    return spec


@functools.lru_cache(maxsize=64)
def at_rest(robot: Robot) -> tuple[mujoco.MjModel, mujoco.MjData]:
    """Returns the robot's model, and its rest pose far above the floor. Both are shared."""
    model = _resized(robot).compile()
    return model, _posed(model, mechanism.rest_pose(model, joints_of(model)))


def standing_height(robot: Robot) -> float:
    """Returns the height of the root when the robot stands on the floor in its rest pose."""
    return _depth(*at_rest(robot))


def has_new_overlap(robot: Robot) -> bool:
    """Says whether parts cut through each other at rest that do not in the unchanged robot."""

    def overlaps(body: Robot) -> set[tuple[int, ...]]:
        model, data = at_rest(body)
        mujoco.mj_collision(model, data)
        return set(map(tuple, np.sort(data.contact.geom[data.contact.dist < -_DEEPEST_AT_REST])))

    return not overlaps(robot) <= overlaps(robot.unchanged)


def by_part(robot: Robot) -> Factors:
    factors: dict[str, dict[str, float]] = {}
    for one, value in zip(robot.parameters, robot.values, strict=True):
        factors.setdefault(one.kind, {}).update(dict.fromkeys(one.parts, value))
    return factors


def places(robot: Robot) -> np.ndarray:
    """Returns where each factor lies in its range, from 0 to 1 in logarithms."""
    low, high = _log_ranges(robot)
    return (np.log(robot.values) - low) / (high - low)


def random_robot(robot: Robot, rng: Generator) -> Robot:
    """Draws a founder. The parameters of a kind lie around one place, or most would be lopsided."""
    kinds = dict.fromkeys(one.kind for one in robot.parameters)
    shared = {kind: rng.random() for kind in kinds}
    middles = np.array([shared[one.kind] for one in robot.parameters])
    return _moved(robot, middles + rng.normal(0, _OWN_STEP, len(middles)) - places(robot))


def change(kind: str, robot: Robot, rng: Generator) -> Robot:
    """Changes one parameter of a kind, or with equal chance all of them, largely alike."""
    chosen = np.flatnonzero([one.kind == kind for one in robot.parameters])
    steps, step = np.zeros(len(robot.values)), rng.normal(0, _STEP)
    if rng.random() < 0.5:
        steps[rng.choice(chosen)] = step
    else:
        steps[chosen] = step + rng.normal(0, _OWN_STEP, len(chosen))
    return _moved(robot, steps)


def _moved(robot: Robot, steps: np.ndarray) -> Robot:
    low, high = _log_ranges(robot)
    values = robot.values * np.exp(steps * (high - low))
    return robot.with_factors(dict(zip(robot.factors, values, strict=True)))


def _log_ranges(robot: Robot) -> np.ndarray:
    return np.log([(one.low, one.high) for one in robot.parameters]).T


@functools.lru_cache(maxsize=8)
def _original(mjcf: str) -> mujoco.MjModel:
    return mujoco.MjSpec.from_string(mjcf).compile()


def _resized(robot: Robot) -> mujoco.MjSpec:
    spec = mujoco.MjSpec.from_string(robot.mjcf)
    resize(spec, _original(robot.mjcf), by_part(robot))
    return spec


@functools.lru_cache(maxsize=4096)
def _start_height(robot: Robot) -> float:
    model, _ = at_rest(robot)
    joints, standing = joints_of(model), standing_height(robot)
    signs = np.random.default_rng(0).choice((-1, 1), (_SHAKEN_POSES, len(joints)))
    poses = mechanism.rest_pose(model, joints) + signs * mechanism.shake(model, joints)
    poses = poses.clip(*mechanism.joint_ranges(model, joints).T)
    deepest = max(standing, *(_depth(model, _posed(model, pose)) for pose in poses))
    margins = model.geom("floor").margin[0] + model.geom_margin[model.geom_bodyid > 0].max()
    return math.ceil(1000 * (deepest + margins + _START_CLEARANCE * abs(standing))) / 1000


def _posed(model: mujoco.MjModel, angles: np.ndarray) -> mujoco.MjData:
    data = mujoco.MjData(model)
    data.qpos[2], data.qpos[7:] = _HIGH_UP, angles
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    return data


def _depth(model: mujoco.MjModel, data: mujoco.MjData) -> float:
    """Returns how far the lowest solid point lies below the root."""
    floor, geoms = model.geom("floor").id, np.flatnonzero(mechanism.solid_geoms(model))
    gaps = (mujoco.mj_geomDistance(model, data, floor, id, 2 * _HIGH_UP, None) for id in geoms)
    return _HIGH_UP - min(gaps)
