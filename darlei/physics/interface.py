"""What a task sees of the physics, and what a back end must offer.

Every array is padded with zeros to the largest body, so that code compiled for one body serves all.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from darlei.morphology.genotype import MAX_JOINTS, MAX_LIMBS
from darlei.physics.world import heads

HEAD_POSITIONS, HEAD_VELOCITIES = 7, 6
POSITIONS, VELOCITIES = HEAD_POSITIONS + MAX_JOINTS, HEAD_VELOCITIES + MAX_JOINTS
FOOT_SENSORS = 6 * MAX_LIMBS
SENSORS = FOOT_SENSORS + 3


class Creatures(NamedTuple):
    """The whole physical state, in MuJoCo's coordinates, shaped (world, creature, ...).

    Attributes:
        qpos: The positions of the head, the joints, and then the task's props, which are things
            that can move, such as a box.
        qvel: Their velocities, in the same order.
        qacc: Their last accelerations, which only start the solver near its answer.
        sensors: The feet's forces and torques. Then, in an arena, three counts of the creature's
            contacts: all, those with the floor, and those with itself. Then its `touches`.
        task_state: What the task remembers. No back end reads it.
    """

    qpos: jax.Array
    qvel: jax.Array
    qacc: jax.Array
    sensors: jax.Array
    task_state: Any = None

    def reset(self, chosen: jax.Array, initial: Creatures) -> Creatures:
        """Puts the `chosen` creatures in their `initial` state, and leaves the others alone."""

        def choose(new: jax.Array, old: jax.Array) -> jax.Array:
            return jnp.where(jnp.expand_dims(chosen, range(chosen.ndim, old.ndim)), new, old)

        return jax.tree.map(choose, initial, self)

    def moved(self, offset: jax.Array) -> Creatures:
        """Returns the creatures shifted over the ground by (x, y). Their props stay."""
        return self._replace(qpos=self.qpos.at[..., :2].add(offset))

    @property
    def head_position(self) -> jax.Array:
        return self.qpos[..., :3]

    @property
    def head_orientation(self) -> jax.Array:
        """The head's orientation, as a unit quaternion with the scalar first."""
        return self.qpos[..., 3:HEAD_POSITIONS]

    @property
    def joint_positions(self) -> jax.Array:
        return self.qpos[..., HEAD_POSITIONS:POSITIONS]

    @property
    def prop_positions(self) -> jax.Array:
        return self.qpos[..., POSITIONS:]

    @property
    def linear_velocity(self) -> jax.Array:
        """The head's velocity, in the world's frame."""
        return self.qvel[..., :3]

    @property
    def angular_velocity(self) -> jax.Array:
        """The head's angular velocity, in its own frame."""
        return self.qvel[..., 3:HEAD_VELOCITIES]

    @property
    def joint_velocities(self) -> jax.Array:
        return self.qvel[..., HEAD_VELOCITIES:VELOCITIES]

    @property
    def prop_velocities(self) -> jax.Array:
        return self.qvel[..., VELOCITIES:]

    @property
    def foot_wrenches(self) -> jax.Array:
        """The force and then the torque on each foot."""
        return self.sensors[..., :FOOT_SENSORS]

    @property
    def is_colliding(self) -> jax.Array:
        """Whether each creature touches another creature."""
        contacts, with_floor, with_itself = jnp.unstack(
            self.sensors[..., FOOT_SENSORS:SENSORS], axis=-1
        )
        return contacts > with_floor + with_itself

    @property
    def touches(self) -> jax.Array:
        """For each of the task's `sensed_geoms`, whether a part of the creature touches it."""
        return self.sensors[..., SENSORS:] > 0


class Layout(NamedTuple):
    """Maps a MuJoCo model's flat arrays to the padded arrays of `Creatures`.

    For each number of the model, it has the column in one world's padded arrays, with the creatures
    end to end. What the model has beyond its creatures' own numbers comes after those.
    """

    qpos: Any
    qvel: Any
    ctrl: Any
    sensors: Any

    @classmethod
    def of(cls, model: mujoco.MjModel) -> Layout:
        joints = joint_counts(model)
        on_feet = model.sensor_objid[model.sensor_type == mujoco.mjtSensor.mjSENS_FORCE]
        feet = _count_by_creature(model, model.site_bodyid[on_feet])
        counts = np.arange(FOOT_SENSORS, SENSORS if len(joints) > 1 else FOOT_SENSORS)

        def columns(own: Iterable[np.ndarray], padded: int, total: int) -> np.ndarray:
            theirs = np.concatenate([each + place * padded for place, each in enumerate(own)])
            return np.r_[theirs, padded + np.arange(total - len(theirs))].astype(np.int32)

        return cls(
            columns(map(np.arange, HEAD_POSITIONS + joints), POSITIONS, model.nq),
            columns(map(np.arange, HEAD_VELOCITIES + joints), VELOCITIES, model.nv),
            columns(map(np.arange, joints), MAX_JOINTS, model.nu),
            columns((np.r_[: 6 * each, counts] for each in feet), SENSORS, model.nsensordata),
        )

    @property
    def inputs(self) -> tuple[Any, ...]:
        """The columns of `qpos`, `qvel`, `qacc` and the actions."""
        return self.qpos, self.qvel, self.qvel, self.ctrl

    @property
    def outputs(self) -> Creatures:
        """The columns of what a step returns."""
        return Creatures(self.qpos, self.qvel, self.qvel, self.sensors)


class Body(NamedTuple):
    """The constants of one body. A padded joint has the range (0, 0).

    `reach` is the radius of the patch of ground that it covers at rest, around its head.
    """

    at_rest: Creatures
    joint_low: jax.Array
    joint_high: jax.Array
    reach: jax.Array

    @classmethod
    def of(cls, model: mujoco.MjModel) -> Body:
        """Reads the constants of the model's first creature."""
        layout, data, counts = Layout.of(model), mujoco.MjData(model), joint_counts(model)
        joints, is_alone = counts[0], len(counts) == 1
        qpos = np.zeros(model.nq + np.sum(MAX_JOINTS - counts))
        qpos[layout.qpos] = model.qpos0
        qpos = qpos[: len(qpos) // len(counts)]
        still = np.zeros((model.nv + np.sum(MAX_JOINTS - counts)) // len(counts))
        sensors = np.zeros(SENSORS + is_alone * np.sum(layout.sensors >= SENSORS))
        ranges = np.zeros((MAX_JOINTS, 2))
        ranges[:joints] = model.jnt_range[model.actuator_trnid[:joints, 0]]
        mujoco.mj_kinematics(model, data)
        half_axes = data.geom_xmat[:, 2:6:3] * model.geom_size[:, 1:2]
        ends = data.geom_xpos[:, :2] + np.stack([half_axes, -half_axes])
        reaches = np.linalg.norm(ends, axis=-1) + model.geom_size[:, 0]
        reach = reaches[:, model.body_rootid[model.geom_bodyid] == heads(model)[0]].max()
        fields: Any = Creatures(qpos, still, still, sensors), *ranges.T, reach  # type: ignore[arg-type]
        return jax.device_put(jax.tree.map(np.float32, cls(*fields)))

    @property
    def start_height(self) -> jax.Array:
        return self.at_rest.head_position[2]

    @property
    def has_joint(self) -> jax.Array:
        return self.joint_high > self.joint_low


def joint_counts(model: mujoco.MjModel) -> np.ndarray:
    """Returns the number of joints of each creature."""
    return _count_by_creature(model, model.jnt_bodyid[model.actuator_trnid[:, 0]])


def _count_by_creature(model: mujoco.MjModel, bodies: np.ndarray) -> np.ndarray:
    return np.sum(heads(model)[:, None] == model.body_rootid[bodies], axis=1)


class Backend(Protocol):
    """A pytree that advances creatures. It keeps no state, so any creature can be reset alone."""

    def with_buffers(self, worlds: int, copies: int) -> Backend:
        """Returns a back end that keeps its scratch memory between a compiled function's steps."""

    def step(self, creatures: Creatures, actions: jax.Array, awake: jax.Array) -> Creatures:
        """Returns the state one control step later, which is not finite after a blow-up.

        A world that is not `awake` may be skipped, and what is returned for it means nothing.
        """
