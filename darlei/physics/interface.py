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

from darlei.morphology import mechanism
from darlei.morphology.genotype import MAX_JOINTS, MAX_LIMBS
from darlei.morphology.mechanism import Motors
from darlei.physics.world import control_step, creature_joints, heads

HEAD_POSITIONS, HEAD_VELOCITIES = 7, 6
POSITIONS, VELOCITIES = HEAD_POSITIONS + MAX_JOINTS, HEAD_VELOCITIES + MAX_JOINTS
FOOT_SENSORS = 6 * MAX_LIMBS
SENSORS = FOOT_SENSORS + 3
GRAVITY = 9.81  # By which a cost of transport is defined.


def where_chosen(chosen: jax.Array, new: Any, old: Any) -> Any:
    """Takes each `chosen` creature's arrays from the tree `new`, and the others' from `old`."""

    def choose(new: jax.Array, old: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(chosen, range(chosen.ndim, old.ndim)), new, old)

    return jax.tree.map(choose, new, old)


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
        return where_chosen(chosen, initial, self)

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
        own = creature_joints(model)
        joints, motors = np.array(list(map(len, own))), [Motors.of(model, ids) for ids in own]
        on_feet = model.sensor_objid[model.sensor_type == mujoco.mjtSensor.mjSENS_FORCE]
        feet = _count_by_creature(model, model.site_bodyid[on_feet])
        counts = np.arange(FOOT_SENSORS, SENSORS if len(joints) > 1 else FOOT_SENSORS)

        def columns(own: Iterable[np.ndarray], padded: int, total: int) -> np.ndarray:
            theirs = np.concatenate([each + place * padded for place, each in enumerate(own)])
            return np.r_[theirs, padded + np.arange(total - len(theirs))].astype(np.int32)

        return cls(
            columns(map(np.arange, HEAD_POSITIONS + joints), POSITIONS, model.nq),
            columns(map(np.arange, HEAD_VELOCITIES + joints), VELOCITIES, model.nv),
            columns((each.rows[: each.count] for each in motors), MAX_JOINTS, model.nu),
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

    Attributes:
        reach: The radius of the patch of ground that it covers at rest, around its head.
        is_limited: Whether each joint has limits. One that turns freely is given the range ±π.
        shake: How far from its rest each joint may start.
        mass: In kilograms.
        control_step: The seconds from one action to the next.
        fall_height: The height of its head below which it has fallen.
        least_upright: The cosine of the tilt at which it has fallen, however high its head is.
    """

    at_rest: Creatures
    joint_low: jax.Array
    joint_high: jax.Array
    reach: jax.Array
    is_limited: jax.Array
    shake: jax.Array
    motors: Motors
    mass: jax.Array
    control_step: jax.Array
    fall_height: jax.Array
    least_upright: jax.Array

    @classmethod
    def of(cls, model: mujoco.MjModel) -> Body:
        """Reads the constants of the model's first creature."""
        layout, everyones, head = Layout.of(model), creature_joints(model), heads(model)[0]
        joints, copies = everyones[0], len(everyones)
        padding = sum(MAX_JOINTS - len(each) for each in everyones)

        def padded(values: np.ndarray) -> np.ndarray:
            return np.pad(values, (0, MAX_JOINTS - len(joints)))

        qpos = np.zeros(model.nq + padding)
        qpos[layout.qpos] = model.qpos0
        qpos[HEAD_POSITIONS:POSITIONS] = padded(mechanism.rest_pose(model, joints))
        still = np.zeros((model.nv + padding) // copies)
        sensors = np.zeros(SENSORS + (np.sum(layout.sensors >= SENSORS) if copies == 1 else 0))
        fields: Any = (
            Creatures(qpos[: len(qpos) // copies], still, still, sensors),  # type: ignore[arg-type]
            *map(padded, mechanism.joint_ranges(model, joints).T),
            _reach(model, head),
            padded(model.jnt_limited[joints]),
            padded(mechanism.shake(model, joints)),
            Motors.of(model, joints),
            model.body_subtreemass[head],
            control_step(model),
            mechanism.numeric(model, mechanism.FALL_HEIGHT, qpos[2] / 2)[0],
            mechanism.numeric(model, mechanism.LEAST_UPRIGHT, -np.inf)[0],
        )
        return jax.device_put(jax.tree.map(np.asarray, cls(*fields)))

    @property
    def start_height(self) -> jax.Array:
        return self.at_rest.head_position[2]

    @property
    def has_joint(self) -> jax.Array:
        return self.joint_high > self.joint_low

    @property
    def has_motor(self) -> jax.Array:
        return self.motors.exists

    @property
    def gear(self) -> jax.Array:
        """Each motor's torque at full action, in N m."""
        return self.motors.gear

    def controls(self, action: jax.Array) -> jax.Array:
        """Returns MuJoCo's `ctrl` for actions from -1 to 1."""
        low, idle, high = self.motors.controls.T
        return idle + action * jnp.where(action < 0, idle - low, high - idle)

    def torques(self, creatures: Creatures, action: jax.Array) -> jax.Array:
        """Returns the torque that the motors put on each joint under `action`, in N m."""
        motors, forces = self.motors, self._forces(creatures, action)
        return motors.ratio * forces if motors.coupling is None else forces @ motors.coupling

    def power(self, before: Creatures, after: Creatures, action: jax.Array) -> jax.Array:
        """Returns the motors' mechanical power in a step, in watts. Braking counts as driving."""
        ends = (
            jnp.abs(self._forces(now, action) * self._at_motors(now.joint_velocities))
            for now in (before, after)
        )
        return jnp.sum(sum(ends), axis=-1) / 2

    def _forces(self, creatures: Creatures, action: jax.Array) -> jax.Array:
        motors = self.motors
        force = motors.gain * self.controls(action)
        if motors.bias is not None:
            constant, stiffness, damping = motors.bias.T
            force += constant + stiffness * self._at_motors(creatures.joint_positions)
            force += damping * self._at_motors(creatures.joint_velocities)
        return force if motors.limits is None else jnp.clip(force, *motors.limits.T)

    def _at_motors(self, of_joints: jax.Array) -> jax.Array:
        motors = self.motors
        return (
            motors.ratio * of_joints if motors.coupling is None else of_joints @ motors.coupling.T
        )


def _reach(model: mujoco.MjModel, head: int) -> float:
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    is_capsule = model.geom_type == mujoco.mjtGeom.mjGEOM_CAPSULE
    half_axes = data.geom_xmat[:, 2:6:3] * (is_capsule * model.geom_size[:, 1])[:, None]
    ends = data.geom_xpos[:, :2] + np.stack([half_axes, -half_axes])
    radii = np.where(is_capsule, model.geom_size[:, 0], model.geom_rbound)
    reaches = np.linalg.norm(ends, axis=-1) + radii
    return reaches[:, model.body_rootid[model.geom_bodyid] == head].max()


def _count_by_creature(model: mujoco.MjModel, bodies: np.ndarray) -> np.ndarray:
    return np.sum(heads(model)[:, None] == model.body_rootid[bodies], axis=1)


class Backend(Protocol):
    """A pytree that advances creatures. It keeps no state, so any creature can be reset alone."""

    def with_buffers(self, worlds: int, copies: int) -> Backend:
        """Returns a back end that keeps its scratch memory between a compiled function's steps."""

    def step(self, creatures: Creatures, actions: jax.Array, awake: jax.Array) -> Creatures:
        """Returns the state one control step later, which is not finite after a blow-up.

        `actions` are what `Body.controls` gives. A world that is not `awake` may be skipped, and
        what is returned for it means nothing.
        """
