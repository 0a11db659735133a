"""The paper's task, to reach a far target over flat ground: what is observed, and what is paid.

Every other task is a subclass of its `Rules`, and shares the functions below that class.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from darlei.morphology.genotype import MAX_JOINTS, MAX_LIMBS
from darlei.physics.interface import Body, Creatures

JOINT_VELOCITY_SCALE = 0.2
WRENCH_SCALE = 0.1

# Where each part of an observation starts. What a task adds comes after them all.
ANGLES = 12
SPEEDS = ANGLES + MAX_JOINTS
WRENCHES = SPEEDS + MAX_JOINTS
ACTIONS = WRENCHES + 6 * MAX_LIMBS
OBSERVATION_SIZE = ACTIONS + MAX_JOINTS

# What the network is given of it, for each value of `PPO.observation`.
SEEN_PARTS = {
    "full": [slice(None)],
    "kinematic": [slice(WRENCHES), slice(OBSERVATION_SIZE, None)],
    "proprioceptive": [slice(WRENCHES)],
}

# The points at which a task may sense the ground, in metres ahead of the head and to its left.
HEIGHT_SAMPLES = np.stack(np.meshgrid(np.linspace(-0.8, 2.4, 9), np.linspace(-0.8, 0.8, 5)), -1)


class Rules:
    """The flat task, and the base class of every other. Override the methods that differ.

    They are compiled, so they must be pure JAX. `creatures`, `before` and `after` hold the physical
    state, in arrays shaped (world, creature, ...), and `body` holds the body's constants. Each
    creature starts at the origin of its own coordinates, also in an arena.

    Attributes:
        fall_reward: The reward of the step in which a creature falls, in place of all other terms.
        sensed_geoms: Names of geoms. `creatures.touches` tells which of them a creature touches.
    """

    fall_reward: float = -2.0
    sensed_geoms: tuple[str, ...] = ()

    def furnish(self, world: mujoco.MjSpec) -> None:
        """Adds scenery to the floor. A body with joints of its own becomes a prop."""

    def ground(self, points: jax.Array) -> jax.Array:
        """Returns the height of the ground at `points`, whose last axis is (x, y)."""
        return jnp.zeros(points.shape[:-1])

    def start(self, body: Body, creatures: Creatures, key: jax.Array) -> Creatures:
        """Rearranges creatures, or their props, at the start of an episode.

        A task that remembers sets their `task_state` here, to any tree of arrays whose first axes
        are (world, creature).
        """
        return creatures

    def next_state(self, body: Body, before: Creatures, after: Creatures) -> Any:
        """Returns the `task_state` after a step. The methods below see it in `after`."""
        return before.task_state

    def target(self, creatures: Creatures) -> jax.Array:
        """Returns the (x, y) to head for: one for all, or shaped (world, creature, 2)."""
        return jnp.array([1000.0, 0.0])

    def observe(self, body: Body, creatures: Creatures, last_action: jax.Array) -> jax.Array:
        """Returns the policy's input, shaped (world, creature, feature).

        It has twelve numbers about the head, and then the joints' angles and speeds, the feet's
        forces and `last_action`, each padded to the largest body. `last_action` has 20 numbers.
        """
        height, target = self.head_height(creatures), self.target(creatures)
        parts = [
            height[..., None],
            jnp.sum(head_axes(creatures) * creatures.linear_velocity[..., None, :], axis=-1),
            creatures.angular_velocity,
            jnp.stack(bearing_to(creatures, target), axis=-1),
            scaled_joint_positions(body, creatures),
            JOINT_VELOCITY_SCALE * creatures.joint_velocities,
            WRENCH_SCALE * creatures.foot_wrenches,
            last_action,
        ]
        return jnp.concatenate(parts, axis=-1)

    def advance(self, before: Creatures, after: Creatures) -> jax.Array:
        """Returns the metres gained in a step, which `progress` pays for and `speed` reports."""
        return approach(before.head_position, after.head_position, self.target(before))

    def reward_terms(
        self, body: Body, before: Creatures, after: Creatures, action: jax.Array
    ) -> dict[str, jax.Array]:
        """Returns the terms of Equation 1 for a step survived, each shaped (world, creature)."""
        bearing = bearing_to(after, self.target(after))
        at_limit = (scaled_joint_positions(body, after) > 0.99) & body.is_limited
        return {
            "progress": self.advance(before, after) / body.control_step,
            "alive": jnp.full_like(bearing.up, 0.5),
            "upright": 0.1 * (bearing.up > 0.93),
            "heading": 0.5 * jnp.minimum(bearing.heading / 0.8, 1),
            "action": -0.005 * jnp.sum(action**2, axis=-1),
            "effort": -effort(after, action),
            "joint_limit": -0.1 * jnp.sum(at_limit, axis=-1),
        }

    def has_fallen(self, body: Body, creatures: Creatures) -> jax.Array:
        """Says whether each creature's episode ends in a fall, shaped (world, creature)."""
        is_overturned = head_axes(creatures)[..., 2, 2] < body.least_upright
        return (self.head_height(creatures) < body.fall_height) | is_overturned

    def has_succeeded(self, body: Body, creatures: Creatures) -> jax.Array:
        """Says whether each creature's episode ends well. It keeps that step's reward."""
        return jnp.zeros(creatures.qpos.shape[:-1], bool)

    def marked_goal(self, creatures: Creatures) -> jax.Array | None:
        """Returns an (x, y) to mark in the video: one for all, or shaped (world, creature, 2)."""
        return None

    def head_height(self, creatures: Creatures) -> jax.Array:
        """Returns the head's height above the ground beneath it, shaped (world, creature)."""
        return creatures.head_position[..., 2] - self.ground(creatures.head_position[..., :2])


def effort(after: Creatures, action: jax.Array) -> jax.Array:
    """Returns the cost of Equation 1's effort term, which is measured on every task."""
    power = action * JOINT_VELOCITY_SCALE * after.joint_velocities
    return 0.05 * jnp.sum(jnp.abs(power), axis=-1)


def approach(start: jax.Array, end: jax.Array, target: jax.Array) -> jax.Array:
    """Returns how much nearer to `target` a move from `start` to `end` comes, seen from above."""
    start, end = start[..., :2], end[..., :2]
    far, near = target - start, target - end
    # |far| - |near|, rearranged: float32 cannot subtract two kilometres to a micrometre.
    distances = jnp.linalg.norm(far, axis=-1) + jnp.linalg.norm(near, axis=-1)
    return jnp.sum((end - start) * (far + near), axis=-1) / jnp.maximum(distances, 1e-9)


class Bearing(NamedTuple):
    """How the head is turned. `up` and `heading` are cosines, and the rest radians."""

    yaw: jax.Array
    roll: jax.Array
    angle_to_target: jax.Array
    up: jax.Array
    heading: jax.Array


def head_axes(creatures: Creatures) -> jax.Array:
    """Returns the head's x, y and z axes in the world's frame, as the rows of (..., 3, 3)."""
    # jax.scipy's Rotation does this too, but takes only one batch axis.
    w, x, y, z = jnp.unstack(creatures.head_orientation, axis=-1)
    rows = (
        (1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)),
        (2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)),
        (2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)),
    )
    return jnp.stack([jnp.stack(row, axis=-1) for row in rows], axis=-2)


def level_axes(creatures: Creatures) -> jax.Array:
    """Returns the directions ahead of the head and to its left, as the rows of (..., 2, 2)."""
    forward = head_axes(creatures)[..., 0, :]
    yaw = jnp.arctan2(forward[..., 1], forward[..., 0])
    cos, sin = jnp.cos(yaw), jnp.sin(yaw)
    return jnp.stack([jnp.stack([cos, sin], axis=-1), jnp.stack([-sin, cos], axis=-1)], axis=-2)


def in_level_axes(creatures: Creatures, way: jax.Array) -> jax.Array:
    """Turns the (x, y) vector `way` into metres ahead of the head and to its left."""
    return jnp.sum(level_axes(creatures) * way[..., None, :], axis=-1)


def around(creatures: Creatures, offsets: np.ndarray) -> jax.Array:
    """Returns the (x, y) of the points that lie ahead of the head and to its left by `offsets`."""
    return creatures.head_position[..., None, :2] + offsets.reshape(-1, 2) @ level_axes(creatures)


def bearing_to(creatures: Creatures, target: jax.Array) -> Bearing:
    """Measures how the head is turned, also toward `target`, an (x, y) on the ground."""
    forward, left, upward = jnp.unstack(head_axes(creatures), axis=-2)
    to_target = target - creatures.head_position[..., :2]
    course = jnp.arctan2(to_target[..., 1], to_target[..., 0])
    yaw = jnp.arctan2(forward[..., 1], forward[..., 0])
    return Bearing(
        yaw=yaw,
        roll=jnp.arctan2(left[..., 2], upward[..., 2]),
        angle_to_target=(course - yaw + jnp.pi) % (2 * jnp.pi) - jnp.pi,
        up=upward[..., 2],
        heading=forward[..., 0] * jnp.cos(course) + forward[..., 1] * jnp.sin(course),
    )


def scaled_joint_positions(body: Body, creatures: Creatures) -> jax.Array:
    """Scales each joint's angle to run from -1 to 1 over its range. Padding gives 0."""
    span = jnp.where(body.has_joint, body.joint_high - body.joint_low, 1)
    scaled = (2 * creatures.joint_positions - body.joint_high - body.joint_low) / span
    return jnp.where(body.is_limited, scaled, scaled - 2 * jnp.round(scaled / 2))  # Whole turns.
