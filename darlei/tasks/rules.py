"""The paper's task: reach a far target over flat ground. Every other task is a subclass."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco

from darlei.physics.interface import Body, Creatures
from darlei.physics.world import CONTROL_STEP
from darlei.tasks import observations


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
        """The height of the ground at `points`, whose last axis is (x, y)."""
        return jnp.zeros(points.shape[:-1])

    def start(self, body: Body, creatures: Creatures, key: jax.Array) -> Creatures:
        """Rearranges creatures, or their props, at the start of an episode.

        A task that remembers sets their `task_state` here, to any tree of arrays whose first axes
        are (world, creature).
        """
        return creatures

    def next_state(self, body: Body, before: Creatures, after: Creatures) -> Any:
        """The `task_state` after a step. The methods below see it in `after`."""
        return before.task_state

    def target(self, creatures: Creatures) -> jax.Array:
        """The (x, y) to head for: one for all, or shaped (world, creature, 2)."""
        return jnp.array([1000.0, 0.0])

    def observe(self, body: Body, creatures: Creatures, last_action: jax.Array) -> jax.Array:
        """The policy's input, shaped (world, creature, feature). `last_action` is padded to 20."""
        height, target = self.head_height(creatures), self.target(creatures)
        return observations.observe(body, creatures, last_action, height, target)

    def advance(self, before: Creatures, after: Creatures) -> jax.Array:
        """Metres gained in one step. `progress` pays for them, and `speed` reports them."""
        return approach(before.head_position, after.head_position, self.target(before))

    def reward_terms(
        self, body: Body, before: Creatures, after: Creatures, action: jax.Array
    ) -> dict[str, jax.Array]:
        """Equation 1: the reward for surviving a step, by term, each shaped (world, creature)."""
        bearing = observations.bearing(after, self.target(after))
        at_limit = observations.scaled_joint_positions(body, after) > 0.99
        return {
            "progress": self.advance(before, after) / CONTROL_STEP,
            "alive": jnp.full_like(bearing.up, 0.5),
            "upright": 0.1 * (bearing.up > 0.93),
            "heading": 0.5 * jnp.minimum(bearing.heading / 0.8, 1),
            "action": -0.005 * jnp.sum(action**2, axis=-1),
            "effort": -effort(after, action),
            "joint_limit": -0.1 * jnp.sum(at_limit, axis=-1),
        }

    def has_fallen(self, body: Body, creatures: Creatures) -> jax.Array:
        """Whether each creature's episode ends, shaped (world, creature)."""
        return self.head_height(creatures) < body.start_height / 2

    def has_succeeded(self, body: Body, creatures: Creatures) -> jax.Array:
        """Whether each creature's episode ends well. It keeps that step's reward."""
        return jnp.zeros(creatures.qpos.shape[:-1], bool)

    def marked_goal(self, creatures: Creatures) -> jax.Array | None:
        """An (x, y) to mark in the video: one for all, or shaped (world, creature, 2)."""
        return None

    def head_height(self, creatures: Creatures) -> jax.Array:
        """The head's height above the ground beneath it, shaped (world, creature)."""
        return creatures.head_position[..., 2] - self.ground(creatures.head_position[..., :2])


def effort(after: Creatures, action: jax.Array) -> jax.Array:
    """Returns the cost of Equation 1's effort term, which is measured on every task."""
    power = action * observations.JOINT_VELOCITY_SCALE * after.joint_velocities
    return 0.05 * jnp.sum(jnp.abs(power), axis=-1)


def approach(start: jax.Array, end: jax.Array, target: jax.Array) -> jax.Array:
    """How much nearer to `target` a move from `start` to `end` comes, seen from above."""
    start, end = start[..., :2], end[..., :2]
    far, near = target - start, target - end
    # |far| - |near|, rearranged: float32 cannot subtract two kilometres to a micrometre.
    distances = jnp.linalg.norm(far, axis=-1) + jnp.linalg.norm(near, axis=-1)
    return jnp.sum((end - start) * (far + near), axis=-1) / jnp.maximum(distances, 1e-9)
