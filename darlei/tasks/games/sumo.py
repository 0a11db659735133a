"""In a ring. A creature loses when it falls or its head leaves the ring."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from darlei.physics.interface import Body, Creatures
from darlei.physics.world import CONTROL_STEP
from darlei.tasks.games.base import CLEARANCE, Game, paint_line

RING = 2.5  # Its radius, in metres.
ALIVE_PAY, PUSH_WEIGHT = 0.5, 2.0
_SIDES = 24


class Sumo(Game):
    """Each creature sees itself start on the same side, so neither side has an advantage."""

    most_reach = RING - CLEARANCE

    def furnish(self, world: mujoco.MjSpec) -> None:
        for angle in np.linspace(0, 2 * np.pi, _SIDES, endpoint=False):
            middle = RING * np.cos(angle), RING * np.sin(angle)
            paint_line(world, middle, 2 * np.pi * RING / _SIDES, np.degrees(angle))

    def arrange(
        self,
        pair: tuple[Creatures, Creatures],
        reaches: tuple[jax.Array, jax.Array],
        key: jax.Array,
    ) -> tuple[Creatures, Creatures]:
        back = (sum(reaches) / 2 + CLEARANCE) * np.array([-1, 0])
        return pair[0].moved(back), self.from_other_side(pair[1].moved(back))

    def from_other_side(self, creatures: Creatures) -> Creatures:
        """Half a turn about the middle of the ring."""
        w, x, y, z = jnp.unstack(creatures.head_orientation, axis=-1)
        qpos = creatures.qpos.at[..., 3:7].set(jnp.stack([-z, -y, x, w], axis=-1))
        qpos, qvel, qacc = (each.at[..., :2].multiply(-1) for each in (qpos, *creatures[1:3]))
        return creatures._replace(qpos=qpos, qvel=qvel, qacc=qacc)

    def target(self, creatures: Creatures) -> jax.Array:
        return creatures.task_state.opponent.head_position[..., :2]

    def reward_terms(
        self, body: Body, before: Creatures, after: Creatures, action: jax.Array
    ) -> dict[str, jax.Array]:
        near, far = (jnp.linalg.norm(self.target(now), axis=-1) for now in (before, after))
        return super().reward_terms(body, before, after, action) | {
            "alive": jnp.full_like(near, ALIVE_PAY),
            "push": PUSH_WEIGHT * (far - near) / CONTROL_STEP,
        }

    def is_out(self, creatures: Creatures) -> jax.Array:
        return jnp.linalg.norm(creatures.head_position[..., :2], axis=-1) > RING

    def has_fallen(self, body: Body, creatures: Creatures) -> jax.Array:
        return super().has_fallen(body, creatures) | self.is_out(creatures)
