"""What the games share. A game's rules see one creature, and its opponent in its `task_state`."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco

from darlei.physics.interface import Body, Creatures
from darlei.physics.world import CONTROL_STEP
from darlei.tasks import observations
from darlei.tasks.rules import Rules

EFFORT_COST = 0.001
CLEARANCE = 0.25  # Metres between each body's reach and the middle, at the start.


class Bout(NamedTuple):
    """`clock` runs from 0 to 1 over the time limit."""

    opponent: Creatures
    opponent_action: jax.Array | None
    clock: jax.Array


class Game(Rules):
    """`has_fallen` loses a bout, and `has_succeeded` wins it. Otherwise `lead` decides."""

    most_reach = math.inf  # Of a body that has room to start, in metres.

    def arrange(
        self,
        pair: tuple[Creatures, Creatures],
        reaches: tuple[jax.Array, jax.Array],
        key: jax.Array,
    ) -> tuple[Creatures, Creatures]:
        """Two creatures at the origin, moved to where they start."""
        raise NotImplementedError

    def from_other_side(self, creatures: Creatures) -> Creatures:
        """In the opponent's coordinates, which may differ so that both sides look alike."""
        return creatures

    def is_out(self, creatures: Creatures) -> jax.Array:
        """Whether it has lost by where it is."""
        return jnp.zeros(creatures.qpos.shape[:-1], bool)

    def lead(self, creatures: Creatures) -> jax.Array:
        """Positive if it is ahead. At 0 the bout is a draw."""
        return jnp.zeros(creatures.qpos.shape[:-1])

    def swapped(self, creatures: Creatures) -> Creatures:
        """The bout as the opponent sees it."""
        opponent, _, clock = creatures.task_state
        own = self.from_other_side(creatures._replace(task_state=None))
        return self.from_other_side(opponent)._replace(task_state=Bout(own, None, clock))

    def reward_terms(
        self, body: Body, before: Creatures, after: Creatures, action: jax.Array
    ) -> dict[str, jax.Array]:
        return {
            "progress": self.advance(before, after) / CONTROL_STEP,
            "effort": -EFFORT_COST * jnp.sum(action**2, axis=-1),
        }

    def observe(self, body: Body, creatures: Creatures, last_action: jax.Array) -> jax.Array:
        """Adds the opponent's place, velocity, height and tilt, a touch, the origin, a clock."""
        opponent, _, clock = creatures.task_state
        here = creatures.head_position[..., :2]
        ways = opponent.head_position[..., :2] - here, opponent.linear_velocity[..., :2], -here
        up = observations.head_axes(opponent)[..., 2, 2]
        seen = [
            super().observe(body, creatures, last_action),
            *(observations.in_level_axes(creatures, way) for way in ways),
            jnp.stack([opponent.head_position[..., 2], up, creatures.is_colliding, clock], -1),
        ]
        return jnp.concatenate(seen, axis=-1)


def paint_line(
    world: mujoco.MjSpec, middle: tuple[float, float], length: float, degrees: float
) -> None:
    """A mark on the floor, which runs along y before it is turned."""
    world.worldbody.add_geom(
        type=mujoco.mjtGeom.mjGEOM_BOX,
        pos=(*middle, 0),
        euler=(0, 0, degrees),
        size=(0.04, length / 2, 0.002),
        contype=0,
        conaffinity=0,
        rgba=(0.84, 0.37, 0, 1),
    )
