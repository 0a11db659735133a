"""What a task sees of the physics, and what a back end must offer.

Every array is padded with zeros to the largest body, so that code compiled for one body serves all.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from darlei.morphology.genotype import MAX_JOINTS, MAX_LIMBS

HEAD_POSITIONS = 7
HEAD_VELOCITIES = 6


class Creatures(NamedTuple):
    """The whole physical state, in MuJoCo's coordinates, shaped (world, creature, ...).

    `qacc` only starts the solver near its last answer. `foot_wrenches` holds force, then torque,
    for each foot.
    """

    qpos: jax.Array
    qvel: jax.Array
    qacc: jax.Array
    foot_wrenches: jax.Array

    @classmethod
    def placed(cls, qpos: jax.Array, qvel: jax.Array) -> Creatures:
        """Creatures on which no force has acted yet."""
        wrenches = jnp.zeros((*qpos.shape[:-1], 6 * MAX_LIMBS))
        return cls(qpos, qvel, jnp.zeros_like(qvel), wrenches)

    def reset(self, chosen: jax.Array, fresh: Creatures) -> Creatures:
        """Puts the `chosen` creatures in their `fresh` state, and leaves their neighbours alone."""
        return jax.tree.map(lambda new, old: jnp.where(chosen[..., None], new, old), fresh, self)

    @property
    def head_position(self) -> jax.Array:
        return self.qpos[..., :3]

    @property
    def head_orientation(self) -> jax.Array:
        """A unit quaternion, scalar first."""
        return self.qpos[..., 3:HEAD_POSITIONS]

    @property
    def joint_positions(self) -> jax.Array:
        return self.qpos[..., HEAD_POSITIONS:]

    @property
    def linear_velocity(self) -> jax.Array:
        """Of the head, in the world's frame."""
        return self.qvel[..., :3]

    @property
    def angular_velocity(self) -> jax.Array:
        """Of the head, in its own frame."""
        return self.qvel[..., 3:HEAD_VELOCITIES]

    @property
    def joint_velocities(self) -> jax.Array:
        return self.qvel[..., HEAD_VELOCITIES:]


class Body(NamedTuple):
    """The constants of one body. A padded joint has the range (0, 0)."""

    start_height: jax.Array
    joint_low: jax.Array
    joint_high: jax.Array

    @classmethod
    def of(cls, model: mujoco.MjModel) -> Body:
        ranges = np.zeros((MAX_JOINTS, 2), np.float32)
        ranges[: model.nu] = model.jnt_range[model.actuator_trnid[:, 0]]
        return jax.device_put(cls(np.float32(model.qpos0[2]), *ranges.T))  # type: ignore[arg-type]

    @property
    def has_joint(self) -> jax.Array:
        return self.joint_high > self.joint_low


class Backend(Protocol):
    """A pytree that advances creatures. It keeps no state, so any creature can be reset alone."""

    def step(self, creatures: Creatures, actions: jax.Array, awake: jax.Array) -> Creatures:
        """The state one control step later, which is not finite after a blow-up.

        A world that is not `awake` may be skipped, and what is returned for it means nothing.
        """


def unpadded(array: Any, size: int) -> Any:
    """From (world, creature, padded) to MuJoCo's (world, size)."""
    worlds, creatures, _ = array.shape
    return array[..., : size // creatures].reshape(worlds, size)
