"""Loads an MJCF file, and measures its creature at rest, whatever the parts are called.

A floor, loose objects, lights, cameras, sites, sensors and the simulator's options belong to the
task, and are ignored.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from darlei.morphology.genotype import MAX_LIMBS
from darlei.morphology.mjcf import HEAD_ARMATURE
from lerl.common.errors import InputError
from lerl.common.files import line_at, read_text, user_path

_FREE, _HINGE = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_HINGE)
_SPHERE, _CAPSULE = int(mujoco.mjtGeom.mjGEOM_SPHERE), int(mujoco.mjtGeom.mjGEOM_CAPSULE)
_ON_A_JOINT = int(mujoco.mjtTrn.mjTRN_JOINT)
# These bring in other files, or make any number of bodies from one line.
_EXPANDING = re.compile(r"<!--.*?(?:-->|\Z)|<(include|attach|replicate|composite|flexcomp)\b", re.S)
# MuJoCo would warn of this in a log file of its own, in the working directory.
_NOT_A_NUMBER = re.compile(r"""(?<!name)="[-+.\de\s]*\bnan\b""", re.I)

Element = tuple[str, int]
"""One of a model's "bodies", "geoms", "joints" or "actuators", by its number."""
Quantities = dict[str, tuple[Any, Element]]
"""Values under names fit for a message, each with the element that sets it."""


class ModelFile:
    """An MJCF file as MuJoCo reads it, which knows the line of each element."""

    def __init__(self, path: str | Path) -> None:
        self._path = path
        # XML may declare any encoding, and only names and comments can be outside ASCII.
        text = read_text(user_path(path), errors="replace")
        for match in _EXPANDING.finditer(text):
            if match[1]:
                line = line_at(text, match.start())
                raise InputError(
                    f"{path}:{line}: a body must be written out, without <{match[1]}>."
                )
        if nan := _NOT_A_NUMBER.search(text):
            raise InputError(f"{path}:{line_at(text, nan.start())}: a number is NaN.")
        try:
            self._spec = mujoco.MjSpec.from_string(text)
            self.model = self._spec.compile()
        except (ValueError, mujoco.FatalError) as error:
            cause = " ".join(str(error).split())
            raise InputError(f"{self._at(cause)}: MuJoCo cannot load it: {cause}") from None

    def place(self, element: Element | None) -> str:
        """Returns the element's `file:line`, or the file alone for a fault of the whole model."""
        if element is None:
            return str(self._path)
        kind, id = element
        return self._at(next((e.info for e in getattr(self._spec, kind) if e.id == id), ""))

    def _at(self, message: str) -> str:
        lines = re.findall(r"(?:\bline |Line number=)([1-9]\d*)", message)
        return ":".join([str(self._path), *lines[-1:]])


class UnsupportedBodyError(Exception):
    """A part of a model that no UNIMAL has."""

    def __init__(self, part: str, problem: str, element: Element | None = None) -> None:
        super().__init__(f"{part} {problem}.")
        self.element = element


class Hinge(NamedTuple):
    """A hinge as a file has it, with its motor. `quantities` is all that decides how it moves."""

    name: str
    anchor: np.ndarray
    axis: np.ndarray
    range: np.ndarray
    gear: float
    quantities: Quantities


class Solid(NamedTuple):
    """The head or a limb. `extent` runs from its `start` to its far end, and is 0 for the head."""

    id: int
    name: str
    start: np.ndarray
    extent: np.ndarray
    density: float
    hinges: list[Hinge]
    children: list[Solid]
    quantities: Quantities

    def unsupported(self, problem: str) -> UnsupportedBodyError:
        return UnsupportedBodyError(self.name, problem, ("bodies", self.id))


def measure_body(model: mujoco.MjModel) -> Solid:
    """Measures the model's creature, and returns its head, with the tree of limbs below it."""
    free = model.jnt_bodyid[model.jnt_type == _FREE]
    with_limbs = free[np.isin(free, model.body_parentid)]
    heads = with_limbs if len(with_limbs) else free
    if len(heads) != 1:
        second = ("bodies", int(heads[1])) if len(heads) else None
        raise UnsupportedBodyError(
            "the model", f"has {len(heads)} free joints, but needs one, on the head", second
        )
    if model.neq or model.ntendon:
        raise UnsupportedBodyError("the model", "has tendons or equality constraints")
    head = int(heads[0])
    limbs = np.flatnonzero(model.body_rootid == head)[1:]
    if len(limbs) > MAX_LIMBS:
        problem = f"has {len(limbs)} limbs, of at most {MAX_LIMBS}"
        raise UnsupportedBodyError(_name(model, head), problem, ("bodies", int(limbs[MAX_LIMBS])))
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    return _solid(model, data, head, parent_start=None)


def can_touch(model: mujoco.MjModel, a: Solid, b: Solid) -> bool:
    """Says whether two parts collide. A parent and its child do not, nor does an excluded pair."""
    first, second = sorted((a.id, b.id))
    is_excluded = (first << 16) + second in model.exclude_signature
    return not is_excluded and model.body_parentid[second] != first


def _name(model: mujoco.MjModel, id: int) -> str:
    return repr(model.body(id).name) if model.body(id).name else f"body number {id}"


def _set_by(kind: str, id: int, values: dict[str, Any]) -> Quantities:
    return {name: (value, (kind, int(id))) for name, value in values.items()}


def _solid(
    model: mujoco.MjModel, data: mujoco.MjData, id: int, parent_start: np.ndarray | None
) -> Solid:
    body, name, is_head = model.body(id), _name(model, id), parent_start is None
    geoms, joints = np.flatnonzero(model.geom_bodyid == id), np.flatnonzero(model.jnt_bodyid == id)
    if model.geom_type[geoms].tolist() != [_SPHERE if is_head else _CAPSULE]:
        raise UnsupportedBodyError(
            name, f"must be one {'sphere' if is_head else 'capsule'}", ("bodies", id)
        )
    if not is_head and set(model.jnt_type[joints].tolist()) != {_HINGE}:
        raise UnsupportedBodyError(name, "must have hinges, and no other joint", ("bodies", id))

    geom, centre = model.geom(geoms[0]), data.geom_xpos[geoms[0]]
    radius, half_length = geom.size[0], 0 if is_head else geom.size[1]
    half_axis = half_length * data.geom_xmat[geom.id, 2::3]
    if half_axis @ (centre - data.xanchor[joints[0]]) < 0:
        half_axis = -half_axis
    start, dofs = centre - half_axis, model.dof_bodyid == id
    density = body.mass[0] / (np.pi * radius**2 * (2 * half_length + 4 / 3 * radius))
    of_geom = {
        "radius": radius,
        "extent": 2 * half_axis,
        "density": density,
        **{key: getattr(geom, key) for key in ("friction", "condim", "contype", "conaffinity")},
        **{key: getattr(geom, key) for key in ("margin", "solref", "solimp")},
    }
    inertia = np.sort(body.inertia)
    if is_head and inertia[0] > HEAD_ARMATURE:  # That belongs to our physics, and not to the body.
        inertia -= HEAD_ARMATURE
    of_body = {
        "position on its parent": start - (start if parent_start is None else parent_start),
        "centre of mass": data.xipos[id] - centre,
        "radii of gyration": np.sqrt(inertia / max(body.mass[0], mujoco.mjMINVAL)),
        "gravcomp": model.body_gravcomp[id],
    }
    of_joints = {
        "damping": model.dof_damping[dofs],
        "armature": model.dof_armature[dofs],
        "frictionloss": model.dof_frictionloss[dofs],
        "stiffness": model.jnt_stiffness[joints],
    }
    quantities = _set_by("geoms", geom.id, of_geom) | _set_by("bodies", id, of_body)
    quantities |= _set_by("joints", joints[0], of_joints)
    hinges = [] if is_head else [_hinge(model, data, int(joint), name, start) for joint in joints]
    below = np.flatnonzero(model.body_parentid == id)
    children = [_solid(model, data, int(child), start) for child in below]
    return Solid(id, name, start, 2 * half_axis, density, hinges, children, quantities)


def _hinge(
    model: mujoco.MjModel, data: mujoco.MjData, id: int, limb: str, start: np.ndarray
) -> Hinge:
    joint = model.joint(id)
    name = f"the hinge {joint.name!r} of {limb}" if joint.name else f"a hinge of {limb}"
    drives = (model.actuator_trntype == _ON_A_JOINT) & (model.actuator_trnid[:, 0] == id)
    if drives.sum() != 1:
        raise UnsupportedBodyError(
            name, f"has {drives.sum()} motors, but needs one", ("joints", id)
        )
    motor = model.actuator(int(drives.argmax()))
    if motor.dyntype or motor.gaintype or motor.biastype or motor.forcelimited:
        raise UnsupportedBodyError(
            name, "is driven by something other than a plain motor", ("actuators", motor.id)
        )
    anchor, axis, degrees = data.xanchor[id], data.xaxis[id], np.degrees(joint.range)
    gear = motor.gear[0] * motor.gainprm[0]
    of_joint = {
        "hinge position": anchor - start,
        "hinge axis": axis,
        "range": degrees if joint.limited else (-np.inf, np.inf),
        "ref and springref": (joint.qpos0, joint.qpos_spring),
        "solimplimit": joint.solimp,
        "solreflimit": joint.solref,
    }
    of_motor = {
        "gear": gear,
        "control range": motor.ctrlrange if motor.ctrllimited else (-np.inf, np.inf),
    }
    quantities = _set_by("joints", id, of_joint) | _set_by("actuators", motor.id, of_motor)
    return Hinge(name, anchor, axis, degrees, gear, quantities)
