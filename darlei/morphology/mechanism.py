"""Reads a creature's joints and motors from a compiled model, whatever its design space.

A joint's row is its place among the creature's hinges and slides. A motor's row is that of the
joint that it drives, so that an action lines up with its joint's angle.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import mujoco
import numpy as np

from darlei.morphology.genotype import MAX_JOINTS

ROOT = "root"  # The name of each creature's free joint.
REST_POSE = "rest_pose"  # A model's `numeric` with its joints' angles at rest, unless all are 0.
LEAST_UPRIGHT = "least_upright"  # Another, with the cosine of the tilt at which it has fallen.
FALL_HEIGHT = "fall_height"  # And one with the height below which it has, unless that is usual.
RESET_ANGLE = 0.2
_MOST_RESET_SHARE = 0.4  # Of a joint's range, so that a short slide is not thrown to its ends.

FREE, HINGE = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_HINGE)
ON_A_JOINT = int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)
ON_A_TENDON = int(mujoco.mjtTrn.mjTRN_TENDON)


class Motors(NamedTuple):
    """A creature's motors, in arrays that are padded with zeros to 20 rows.

    A motor's length is its `ratio` times its joint's angle, or its row of `coupling` times all the
    angles. Its force is `gain` × control + `bias` · (1, length, speed), as in MuJoCo.

    Attributes:
        exists: Whether the row has a motor.
        rows: The row of each of the model's actuators, in the model's order.
        coupling: None, unless a motor pulls a tendon or shares a joint.
        bias: None, unless there is a servo.
        limits: The lowest and the highest force, or None if no motor has any.
        controls: What the actions -1, 0 and 1 mean. At 0 a motor is idle in the rest pose.
        gear: The torque at full action.
        feedback: The sign with which a joint's angle is fed back to its motor. It is 0 for a servo,
            which has its own feedback.
    """

    exists: Any
    rows: Any
    ratio: Any
    coupling: Any
    gain: Any
    bias: Any
    limits: Any
    controls: Any
    gear: Any
    feedback: Any

    @classmethod
    def of(cls, model: mujoco.MjModel, joints: np.ndarray) -> Motors:
        """Reads the motors that drive the `joints` with those ids."""
        moments = _moments(model)[:, joints]
        ids = np.flatnonzero(moments.any(axis=1))
        moments, rest = moments[ids], rest_pose(model, joints)
        is_direct = np.isin(model.actuator_trntype[ids], ON_A_JOINT)
        rows = _rows(moments, is_direct)
        coupling = np.zeros((MAX_JOINTS, MAX_JOINTS))
        coupling[rows, : len(joints)] = moments
        ratio, arm = coupling.diagonal().copy(), np.abs(moments).max(axis=1)

        gain = model.actuator_gainprm[ids, 0]
        bias = model.actuator_biasprm[ids, :3] * (model.actuator_biastype[ids, None] != 0)
        limits = _force_limits(model, ids, is_direct)
        lengths = np.sort(moments @ joint_ranges(model, joints), axis=1)
        # Without limits of its own, a servo may ask for any length, and another motor for ±1.
        usual = np.where(bias[:, 1:2] != 0, lengths, (-1, 1))
        is_limited = model.actuator_ctrllimited[ids, None]
        ends = np.where(is_limited, model.actuator_ctrlrange[ids], usual)
        idle = np.clip(-(bias[:, 0] + bias[:, 1] * (moments @ rest)) / gain, *ends.T)
        strongest = np.clip(gain[:, None] * (ends - idle[:, None]), limits[:, :1], limits[:, 1:])
        is_plain = is_direct & ~bias.any(axis=1)

        def padded(values: np.ndarray) -> np.ndarray:
            array = np.zeros((MAX_JOINTS, *values.shape[1:]), values.dtype)
            array[rows] = values
            return array

        return cls(
            exists=padded(np.ones(len(ids), bool)),
            rows=np.pad(rows, (0, MAX_JOINTS - len(rows))),
            ratio=ratio,
            coupling=None if np.array_equal(coupling, np.diag(ratio)) else coupling,
            gain=padded(gain),
            bias=padded(bias) if bias.any() else None,
            limits=padded(limits) if np.isfinite(limits).any() else None,
            controls=padded(np.column_stack([ends[:, 0], idle, ends[:, 1]])),
            gear=padded(arm * np.abs(strongest).max(axis=1)),
            feedback=padded(np.sign(ratio[rows] * gain) * is_plain),
        )

    @property
    def count(self) -> int:  # type: ignore[override]
        return int(np.asarray(self.exists).sum())


def _moments(model: mujoco.MjModel) -> np.ndarray:
    """Returns how far each actuator lengthens as each joint turns, shaped (actuator, joint)."""
    moments = np.zeros((model.nu, model.njnt))
    for id, target in enumerate(model.actuator_trnid[:, 0]):
        if model.actuator_trntype[id] == ON_A_TENDON:
            path = model.tendon_adr[target] + np.arange(model.tendon_num[target])
            moments[id, model.wrap_objid[path]] = model.wrap_prm[path]
        else:
            moments[id, target] = 1
    return moments * model.actuator_gear[:, :1]


def _rows(moments: np.ndarray, is_direct: np.ndarray) -> np.ndarray:
    """Gives each motor the row of a joint that it moves, or where all are taken a free one."""
    rows = np.full(len(moments), -1, np.int32)
    for motor in np.argsort(~is_direct, kind="stable"):
        wanted = (*np.flatnonzero(moments[motor]), *reversed(range(MAX_JOINTS)))
        rows[motor] = next(row for row in wanted if row not in rows)
    return rows


def _force_limits(model: mujoco.MjModel, ids: np.ndarray, is_direct: np.ndarray) -> np.ndarray:
    """Returns the range of each actuator's force, within any that its joint has."""
    unlimited = np.array([-np.inf, np.inf])
    own = np.where(
        model.actuator_forcelimited[ids, None], model.actuator_forcerange[ids], unlimited
    )
    joints = np.where(is_direct, model.actuator_trnid[ids, 0], 0)
    applies = (is_direct & model.jnt_actfrclimited[joints])[:, None]
    allowed = np.sort(model.jnt_actfrcrange[joints] / model.actuator_gear[ids, :1], axis=1)
    return np.clip(own, *np.hsplit(np.where(applies, allowed, unlimited), 2))


def joints_of(model: mujoco.MjModel) -> np.ndarray:
    """Returns the ids of the hinges and slides of a model that holds one creature, and no more."""
    return np.arange(1, model.njnt)


def joint_ranges(model: mujoco.MjModel, joints: np.ndarray) -> np.ndarray:
    """Returns each joint's two limits. One that has none is given ±π."""
    return np.where(model.jnt_limited[joints, None], model.jnt_range[joints], (-np.pi, np.pi))


def rest_pose(model: mujoco.MjModel, joints: np.ndarray) -> np.ndarray:
    """Returns the angles around which an episode starts."""
    return numeric(model, REST_POSE, np.zeros(len(joints)))


def shake(model: mujoco.MjModel, joints: np.ndarray) -> np.ndarray:
    """Returns how far from its rest each joint may start."""
    spans = np.ptp(joint_ranges(model, joints), axis=1)
    return np.minimum(RESET_ANGLE, _MOST_RESET_SHARE * spans) * model.jnt_limited[joints]


def numeric(model: mujoco.MjModel, name: str, default: Any) -> np.ndarray:
    """Returns the numbers that the model keeps under `name`, or else the `default`."""
    id = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, name)
    return np.atleast_1d(default) if id < 0 else model.numeric(id).data.copy()


def set_numeric(spec: mujoco.MjSpec, name: str, values: Any) -> None:
    values = np.ravel(values).astype(float).tolist()
    entry = spec.numeric(name) or spec.add_numeric(name=name)
    entry.data, entry.size = values, len(values)


def solid_geoms(model: mujoco.MjModel, ground: int | str = "floor") -> np.ndarray:
    """Marks the geoms that can touch the ground, by their bits or as a pair."""
    floor, pairs = model.geom(ground), np.column_stack([model.pair_geom1, model.pair_geom2])
    by_bits = (model.geom_contype & floor.conaffinity) | (model.geom_conaffinity & floor.contype)
    is_paired = np.isin(np.arange(model.ngeom), pairs[(pairs == floor.id).any(axis=1)])
    return (model.geom_bodyid > 0) & ((by_bits != 0) | is_paired)


def add_foot_sensors(spec: mujoco.MjSpec, body: mujoco.MjsBody, name: str, place: Any) -> None:
    """Adds a site to a foot, and sensors of the force and the torque that its parent exerts."""
    body.add_site(name=name, pos=place)
    for quantity, sensor in (
        ("force", mujoco.mjtSensor.mjSENS_FORCE),
        ("torque", mujoco.mjtSensor.mjSENS_TORQUE),
    ):
        spec.add_sensor(
            name=f"{name}_{quantity}", type=sensor, objtype=mujoco.mjtObj.mjOBJ_SITE, objname=name
        )
