"""The paper's task: reach a far target over flat ground. The reward is its Equation 1."""

import dataclasses

import jax
import jax.numpy as jnp

from darlei.physics.interface import Body, Creatures
from darlei.physics.world import CONTROL_STEP
from darlei.tasks import senses


@dataclasses.dataclass(frozen=True)
class FlatTask:
    target: tuple[float, float] = (1000.0, 0.0)

    def observe(self, body: Body, creatures: Creatures, last_action: jax.Array) -> jax.Array:
        return senses.observe(body, creatures, last_action, jnp.array(self.target))

    def advance(self, before: Creatures, after: Creatures) -> jax.Array:
        """The fall in distance to the target, in metres."""
        start, end = before.head_position[..., :2], after.head_position[..., :2]
        far, near = jnp.array(self.target) - start, jnp.array(self.target) - end
        # |far| - |near|, rearranged: float32 cannot subtract two kilometres to a micrometre.
        distances = jnp.linalg.norm(far, axis=-1) + jnp.linalg.norm(near, axis=-1)
        return jnp.sum((end - start) * (far + near), axis=-1) / distances

    def reward_terms(
        self, body: Body, before: Creatures, after: Creatures, action: jax.Array
    ) -> dict[str, jax.Array]:
        bearing = senses.bearing(after, jnp.array(self.target))
        power = action * senses.JOINT_VELOCITY_SCALE * after.joint_velocities
        at_limit = senses.scaled_joint_positions(body, after) > 0.99
        return {
            "progress": self.advance(before, after) / CONTROL_STEP,
            "alive": jnp.full_like(bearing.up, 0.5),
            "upright": 0.1 * (bearing.up > 0.93),
            "heading": 0.5 * jnp.minimum(bearing.heading / 0.8, 1),
            "action": -0.005 * jnp.sum(action**2, axis=-1),
            "effort": -0.05 * jnp.sum(jnp.abs(power), axis=-1),
            "joint_limit": -0.1 * jnp.sum(at_limit, axis=-1),
        }

    def has_fallen(self, body: Body, creatures: Creatures) -> jax.Array:
        return creatures.head_position[..., 2] < body.start_height / 2
