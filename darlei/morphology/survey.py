"""Measures the creature in a MuJoCo model at rest, whatever its parts are called.

A floor, lights, cameras, sites, sensors and the simulator's options belong to the task, and are
passed over.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import mujoco
import numpy as np

_FREE, _HINGE = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_HINGE)
_SPHERE, _CAPSULE = int(mujoco.mjtGeom.mjGEOM_SPHERE), int(mujoco.mjtGeom.mjGEOM_CAPSULE)
_ON_A_JOINT = int(mujoco.mjtTrn.mjTRN_JOINT)


class Misfit(Exception):
    """A part of a model that no UNIMAL has."""

    def __init__(self, part: str, problem: str) -> None:
        super().__init__(f"{part} {problem}.")


class Hinge(NamedTuple):
    """`quantities` is all that decides how it moves, under names fit for a message."""

    name: str
    anchor: np.ndarray
    axis: np.ndarray
    range: np.ndarray
    gear: float
    quantities: dict[str, Any]


class Solid(NamedTuple):
    """The head or a limb. `extent` runs from its `start` to its far end, and is 0 for the head."""

    name: str
    start: np.ndarray
    extent: np.ndarray
    density: float
    hinges: list[Hinge]
    children: list[Solid]
    quantities: dict[str, Any]


def survey(model: mujoco.MjModel) -> Solid:
    """The head, with the tree of limbs below it."""
    heads = model.jnt_bodyid[model.jnt_type == _FREE]
    if len(heads) != 1:
        raise Misfit("the model", f"has {len(heads)} free joints, but needs one, on the head")
    if model.neq or model.ntendon:
        raise Misfit("the model", "has tendons or equality constraints")
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    return _solid(model, data, int(heads[0]), parent_start=None)


def _solid(
    model: mujoco.MjModel, data: mujoco.MjData, id: int, parent_start: np.ndarray | None
) -> Solid:
    body, is_head = model.body(id), parent_start is None
    name = repr(body.name) if body.name else f"body number {id}"
    geoms, joints = np.flatnonzero(model.geom_bodyid == id), np.flatnonzero(model.jnt_bodyid == id)
    if model.geom_type[geoms].tolist() != [_SPHERE if is_head else _CAPSULE]:
        raise Misfit(name, f"must be one {'sphere' if is_head else 'capsule'}")
    if not is_head and set(model.jnt_type[joints].tolist()) != {_HINGE}:
        raise Misfit(name, "must have hinges, and no other joint")

    geom, centre = model.geom(geoms[0]), data.geom_xpos[geoms[0]]
    radius, half_length = geom.size[0], 0 if is_head else geom.size[1]
    half_axis = half_length * data.geom_xmat[geom.id, 2::3]
    if half_axis @ (centre - data.xanchor[joints[0]]) < 0:
        half_axis = -half_axis
    start, dofs = centre - half_axis, model.dof_bodyid == id
    density = body.mass[0] / (np.pi * radius**2 * (2 * half_length + 4 / 3 * radius))
    quantities = {
        "radius": radius,
        "extent": 2 * half_axis,
        "position on its parent": start - (start if parent_start is None else parent_start),
        "density": density,
        "centre of mass": data.xipos[id] - centre,
        "radii of gyration": np.sqrt(np.sort(body.inertia) / max(body.mass[0], mujoco.mjMINVAL)),
        "gravcomp": model.body_gravcomp[id],
        "friction": geom.friction,
        **{key: getattr(geom, key) for key in ("condim", "contype", "conaffinity", "margin")},
        **{key: getattr(geom, key) for key in ("solref", "solimp")},
        "damping": model.dof_damping[dofs],
        "armature": model.dof_armature[dofs],
        "frictionloss": model.dof_frictionloss[dofs],
        "stiffness": model.jnt_stiffness[joints],
    }
    hinges = [] if is_head else [_hinge(model, data, int(joint), name, start) for joint in joints]
    below = np.flatnonzero(model.body_parentid == id)
    children = [_solid(model, data, int(child), start) for child in below]
    return Solid(name, start, 2 * half_axis, density, hinges, children, quantities)


def _hinge(
    model: mujoco.MjModel, data: mujoco.MjData, id: int, limb: str, start: np.ndarray
) -> Hinge:
    joint = model.joint(id)
    name = f"the hinge {joint.name!r} of {limb}" if joint.name else f"a hinge of {limb}"
    drives = (model.actuator_trntype == _ON_A_JOINT) & (model.actuator_trnid[:, 0] == id)
    if drives.sum() != 1:
        raise Misfit(name, f"has {drives.sum()} motors, but needs one")
    motor = model.actuator(int(drives.argmax()))
    if motor.dyntype or motor.gaintype or motor.biastype or motor.forcelimited:
        raise Misfit(name, "is driven by something other than a plain motor")
    anchor, axis, degrees = data.xanchor[id], data.xaxis[id], np.degrees(joint.range)
    gear = motor.gear[0] * motor.gainprm[0]
    quantities = {
        "hinge position": anchor - start,
        "hinge axis": axis,
        "range": degrees if joint.limited else (-np.inf, np.inf),
        "gear": gear,
        "control range": motor.ctrlrange if motor.ctrllimited else (-np.inf, np.inf),
        "ref and springref": (joint.qpos0, joint.qpos_spring),
        "solimplimit": joint.solimp,
        "solreflimit": joint.solref,
    }
    return Hinge(name, anchor, axis, degrees, gear, quantities)
