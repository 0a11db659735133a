"""The rules of games for two creatures, after Sims (1994) and Bansal and others (2018).

A game's rules see one creature, and find its opponent in its `task_state`.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from darlei.physics.interface import Body, Creatures
from darlei.tasks.rules import Rules, head_axes, in_level_axes

EFFORT_COST = 0.001
CLEARANCE = 0.25  # Metres between each body's reach and the middle, at the start.
FINISH = 10.0  # The race's length, in metres.
RING = 2.5  # The radius of sumo's ring, in metres.
_RING_SIDES = 24
ALIVE_PAY, PUSH_WEIGHT = 0.5, 2.0  # In sumo.


class Bout(NamedTuple):
    """A game's `task_state`. `clock` runs from 0 to 1 over the time limit."""

    opponent: Creatures
    opponent_action: jax.Array | None
    clock: jax.Array


class Game(Rules):
    """The base class of games. `has_fallen` loses a bout, and `has_succeeded` wins it.

    `lead` decides at the time limit, and where a step would both win and lose the bout.
    """

    most_reach = math.inf  # The largest `Body.reach` that has room to start, in metres.

    def arrange(
        self,
        pair: tuple[Creatures, Creatures],
        reaches: tuple[jax.Array, jax.Array],
        key: jax.Array,
    ) -> tuple[Creatures, Creatures]:
        """Moves two creatures from the origin to where they start."""
        raise NotImplementedError

    def from_other_side(self, creatures: Creatures) -> Creatures:
        """Returns `creatures` in the opponent's coordinates, in which both sides look alike."""
        return creatures

    def is_out(self, creatures: Creatures) -> jax.Array:
        """Says whether each creature has lost by where it is, as even a dummy can."""
        return jnp.zeros(creatures.qpos.shape[:-1], bool)

    def lead(self, creatures: Creatures) -> jax.Array:
        """Returns how far each creature is ahead of its opponent. At 0 the bout is a draw."""
        return jnp.zeros(creatures.qpos.shape[:-1])

    def swapped(self, creatures: Creatures) -> Creatures:
        """Returns the bout as the opponent sees it."""
        opponent, _, clock = creatures.task_state
        own = self.from_other_side(creatures._replace(task_state=None))
        return self.from_other_side(opponent)._replace(task_state=Bout(own, None, clock))

    def reward_terms(
        self, body: Body, before: Creatures, after: Creatures, action: jax.Array
    ) -> dict[str, jax.Array]:
        return {
            "progress": self.advance(before, after) / body.control_step,
            "effort": -EFFORT_COST * jnp.sum(action**2, axis=-1),
        }

    def observe(self, body: Body, creatures: Creatures, last_action: jax.Array) -> jax.Array:
        """Adds the opponent's place, velocity, height and tilt to the observation.

        It also adds the way to the origin, whether the two touch, and the clock.
        """
        opponent, _, clock = creatures.task_state
        here = creatures.head_position[..., :2]
        ways = opponent.head_position[..., :2] - here, opponent.linear_velocity[..., :2], -here
        up = head_axes(opponent)[..., 2, 2]
        seen = [
            super().observe(body, creatures, last_action),
            *(in_level_axes(creatures, way) for way in ways),
            jnp.stack([opponent.head_position[..., 2], up, creatures.is_colliding, clock], -1),
        ]
        return jnp.concatenate(seen, axis=-1)


def paint_line(
    world: mujoco.MjSpec, middle: tuple[float, float], length: float, degrees: float
) -> None:
    """Paints a line on the floor. At 0 `degrees` it runs along y."""
    world.worldbody.add_geom(
        type=mujoco.mjtGeom.mjGEOM_BOX,
        pos=(*middle, 0),
        euler=(0, 0, degrees),
        size=(0.04, length / 2, 0.002),
        contype=0,
        conaffinity=0,
        rgba=(0.84, 0.37, 0, 1),
    )


class Race(Game):
    """Two creatures run side by side. The first across the line wins, or else the farther.

    A fall costs nothing but time. Who has the left side is drawn for each bout.
    """

    def furnish(self, world: mujoco.MjSpec) -> None:
        for y in range(-3, 4):
            paint_line(world, (FINISH, y), 1, 0)

    def arrange(
        self,
        pair: tuple[Creatures, Creatures],
        reaches: tuple[jax.Array, jax.Array],
        key: jax.Array,
    ) -> tuple[Creatures, Creatures]:
        side = jax.random.rademacher(key, pair[0].qpos.shape[:-1])[..., None] * np.array([0, 1])
        own, other = (reach + CLEARANCE for reach in reaches)
        return pair[0].moved(own * side), pair[1].moved(-other * side)

    def advance(self, before: Creatures, after: Creatures) -> jax.Array:
        return after.head_position[..., 0] - before.head_position[..., 0]

    def has_fallen(self, body: Body, creatures: Creatures) -> jax.Array:
        return jnp.zeros(creatures.qpos.shape[:-1], bool)

    def has_succeeded(self, body: Body, creatures: Creatures) -> jax.Array:
        return creatures.head_position[..., 0] > FINISH

    def lead(self, creatures: Creatures) -> jax.Array:
        opponent = creatures.task_state.opponent
        return creatures.head_position[..., 0] - opponent.head_position[..., 0]


class Sumo(Game):
    """Two creatures meet in a ring. One loses when it falls, or when its head leaves the ring.

    Each sees itself start on the same side, so neither side has an advantage.
    """

    most_reach = RING - CLEARANCE

    def furnish(self, world: mujoco.MjSpec) -> None:
        for angle in np.linspace(0, 2 * np.pi, _RING_SIDES, endpoint=False):
            middle = RING * np.cos(angle), RING * np.sin(angle)
            paint_line(world, middle, 2 * np.pi * RING / _RING_SIDES, np.degrees(angle))

    def arrange(
        self,
        pair: tuple[Creatures, Creatures],
        reaches: tuple[jax.Array, jax.Array],
        key: jax.Array,
    ) -> tuple[Creatures, Creatures]:
        back = (sum(reaches) / 2 + CLEARANCE) * np.array([-1, 0])
        return pair[0].moved(back), self.from_other_side(pair[1].moved(back))

    def from_other_side(self, creatures: Creatures) -> Creatures:
        """Turns the `creatures` half a turn about the middle of the ring."""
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
            "push": PUSH_WEIGHT * (far - near) / body.control_step,
        }

    def is_out(self, creatures: Creatures) -> jax.Array:
        return jnp.linalg.norm(creatures.head_position[..., :2], axis=-1) > RING

    def has_fallen(self, body: Body, creatures: Creatures) -> jax.Array:
        return super().has_fallen(body, creatures) | self.is_out(creatures)
