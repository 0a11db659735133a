"""Finds the mirror twin of each part of a robot, or the part that has none."""

import mujoco
import numpy as np

from darlei.morphology.mechanism import HINGE, Motors, joint_ranges, joints_of

Twins = dict[str, dict[str, str]]
"""By "body", "joint" or "actuator", each name's twin. A part in the middle is its own."""

_FLIP = np.array([1, -1, 1])
# Real robots' files are rounded, and their two sides were weighed apart.
_METRES, _SHARE = 0.003, 0.02


class NoTwinError(Exception):
    """Names a part whose mirror image is missing or differs."""


def mirror_twins(model: mujoco.MjModel) -> Twins:
    """Pairs the parts of a lone creature, by their places, masses, ranges and gears."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)

    def mirrored(points: np.ndarray) -> np.ndarray:
        return points * _FLIP + (0, 2 * data.xpos[1, 1], 0)

    bodies, joints, signs = {1: 1}, {}, np.ones(model.njnt)
    ranges = joint_ranges(model, np.arange(model.njnt))
    for id in range(1, model.nbody):  # Parents come first.
        if id > 1:
            options = np.flatnonzero(model.body_parentid == bodies[model.body_parentid[id]])
            apart = np.linalg.norm(
                data.subtree_com[options] - mirrored(data.subtree_com[id]), axis=1
            )
            bodies[id] = int(options[apart.argmin()]) if len(options) else 0
        own, theirs = (np.flatnonzero(model.jnt_bodyid == each) for each in (id, bodies[id]))
        is_alike = (
            len(own) == len(theirs)
            and _near(data.xipos[bodies[id]], mirrored(data.xipos[id]))
            and _equal(model.body_mass[bodies[id]], model.body_mass[id])
            and _near(_sizes(model, bodies[id]), _sizes(model, id))
        )
        if not is_alike:
            raise NoTwinError(f"the body {model.body(id).name!r} has no mirror image")
        for joint, twin in zip(own.tolist(), theirs.tolist(), strict=True) if id > 1 else ():
            # A mirror reverses the sense of a turn.
            axis = data.xaxis[joint] * _FLIP * (-1 if model.jnt_type[joint] == HINGE else 1)
            joints[joint], signs[joint] = twin, np.sign(axis @ data.xaxis[twin])
            is_alike = (
                _equal(data.xaxis[twin], signs[joint] * axis)
                and _near(data.xanchor[twin], mirrored(data.xanchor[joint]))
                and _equal(ranges[twin], np.sort(signs[joint] * ranges[joint]))
            )
            if not is_alike:
                raise NoTwinError(f"the joint {model.joint(joint).name!r} has no mirror image")
    pairs = {"body": bodies, "joint": joints, "actuator": _twin_motors(model, joints)}
    return {
        kind: {getattr(model, kind)(a).name: getattr(model, kind)(b).name for a, b in ids.items()}
        for kind, ids in pairs.items()
    }


def _twin_motors(model: mujoco.MjModel, joints: dict[int, int]) -> dict[int, int]:
    motors = Motors.of(model, joints_of(model))
    coupling = np.diag(motors.ratio) if motors.coupling is None else motors.coupling
    rows = motors.rows[: model.nu]
    torques = (coupling[rows, : len(joints)] != 0) * motors.gear[rows, None]
    twins = {}
    for id, wanted in enumerate(torques[:, [joints[joint] - 1 for joint in sorted(joints)]]):
        alike = [other for other in range(model.nu) if _equal(torques[other], wanted)]
        if not alike:
            raise NoTwinError(f"the motor {model.actuator(id).name!r} has no mirror image")
        twins[id] = id if id in alike else alike[0]
    return twins


def _sizes(model: mujoco.MjModel, id: int) -> np.ndarray:
    """Returns the greatest extents of a body's geoms, which a mirror leaves as they are."""
    return np.sort(model.geom_aabb[model.geom_bodyid == id, 3:]).max(axis=0, initial=0)


def _near(a: np.ndarray, b: np.ndarray) -> bool:
    return np.allclose(a, b, rtol=0, atol=_METRES)


def _equal(a: np.ndarray, b: np.ndarray) -> bool:
    return np.allclose(a, b, rtol=0, atol=_SHARE * np.abs([a, b]).max())
