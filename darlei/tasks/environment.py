"""A task on a back end: episodes, deaths, resets, and the guard against blow-ups.

Every array is shaped (world, creature, ...).
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from flax import struct

from darlei.morphology import Genotype
from darlei.morphology.genotype import MAX_JOINTS
from darlei.physics.backends import open_backend
from darlei.physics.interface import HEAD_VELOCITIES, Backend, Body, Creatures
from darlei.physics.world import CONTROL_STEP, world_spec
from darlei.settings import Physics, Task, Upbringing
from darlei.tasks.flat import FlatTask

DEATH_REWARD = -2.0
RESET_ANGLE = 0.2
RESET_SPEED = 0.1

# Beyond these, the simulator moved the body and its motors did not. In m/s, rad/s and m.
MAX_SPEED = 40.0
MAX_SPIN = 300.0
MAX_HEIGHT = 15.0


class Rules(Protocol):
    """A task, as pure functions. It must be hashable, since compiled code is looked up by it."""

    def observe(self, body: Body, creatures: Creatures, last_action: jax.Array) -> jax.Array:
        """What the policy is given."""

    def advance(self, before: Creatures, after: Creatures) -> jax.Array:
        """Metres gained toward the goal."""

    def reward_terms(
        self, body: Body, before: Creatures, after: Creatures, action: jax.Array
    ) -> dict[str, jax.Array]:
        """What a creature that survives the step is paid, by name."""

    def has_fallen(self, body: Body, creatures: Creatures) -> jax.Array:
        """Whether the creature dies."""


TASKS: Mapping[str, Callable[[], Rules]] = {"flat": FlatTask}


class Episodes(NamedTuple):
    """The episode that each creature is in."""

    creatures: Creatures
    observation: jax.Array
    length: jax.Array
    total_reward: jax.Array


class Outcome(NamedTuple):
    """What one step brought. `length` and `total_reward` are the episode's, with this step.

    `forfeit` is all that an episode had gained when it blew up. Fitness takes that back, since a
    blow-up builds over steps that each look plausible.
    """

    reward: jax.Array
    terms: dict[str, jax.Array]
    advance: jax.Array
    died: jax.Array
    timed_out: jax.Array
    blew_up: jax.Array
    forfeit: jax.Array
    length: jax.Array
    total_reward: jax.Array

    @property
    def ended(self) -> jax.Array:
        return self.died | self.timed_out


@struct.dataclass
class Environment:
    backend: Backend
    body: Body
    rules: Rules = struct.field(pytree_node=False)
    episode_steps: int = struct.field(pytree_node=False)

    def reset(self, key: jax.Array, shape: tuple[int, int]) -> Episodes:
        creatures = self._newborn(key, shape)
        observation = self.rules.observe(self.body, creatures, jnp.zeros((*shape, MAX_JOINTS)))
        return Episodes(creatures, observation, jnp.zeros(shape, jnp.int32), jnp.zeros(shape))

    def step(
        self, episodes: Episodes, action: jax.Array, key: jax.Array, awake: jax.Array
    ) -> tuple[Episodes, Outcome]:
        """One control step. A creature whose episode ends is returned at the start of its next."""
        action = jnp.where(self.body.has_joint, jnp.clip(action, -1, 1), 0)
        after = self.backend.step(episodes.creatures, action, awake)
        outcome = self._judge(episodes, after, action)
        ended = outcome.ended
        creatures = after.reset(ended, self._newborn(key, ended.shape))
        last_action = jnp.where(ended[..., None], 0, action)
        following = Episodes(
            creatures,
            self.rules.observe(self.body, creatures, last_action),
            jnp.where(ended, 0, outcome.length),
            jnp.where(ended, 0, outcome.total_reward),
        )
        return following, outcome

    def _judge(self, episodes: Episodes, after: Creatures, action: jax.Array) -> Outcome:
        before = episodes.creatures
        blew_up = ~is_plausible(before, after)
        died = blew_up | self.rules.has_fallen(self.body, after)
        alive = self.rules.reward_terms(self.body, before, after, action)
        terms = {name: jnp.where(died, 0.0, term) for name, term in alive.items()}
        terms["death"] = jnp.where(died, DEATH_REWARD, 0.0)
        reward = jnp.sum(jnp.stack(list(terms.values())), axis=0)
        forfeit = jnp.where(blew_up, jnp.maximum(episodes.total_reward, 0), 0)
        length = episodes.length + 1
        return Outcome(
            reward=reward,
            terms=terms,
            advance=jnp.where(blew_up, 0, self.rules.advance(before, after)),
            died=died,
            timed_out=~died & (length >= self.episode_steps),
            blew_up=blew_up,
            forfeit=forfeit,
            length=length,
            total_reward=episodes.total_reward + reward - forfeit,
        )

    def _newborn(self, key: jax.Array, shape: tuple[int, ...]) -> Creatures:
        body = self.body
        angle, speed = jax.random.uniform(key, (2, *shape, MAX_JOINTS), minval=-1, maxval=1)
        head = jnp.array([0, 0, body.start_height, 1, 0, 0, 0])
        joints = jnp.clip(RESET_ANGLE * angle, body.joint_low, body.joint_high)
        qpos = jnp.concatenate([jnp.broadcast_to(head, (*shape, head.size)), joints], axis=-1)
        still = jnp.zeros((*shape, HEAD_VELOCITIES))
        qvel = jnp.concatenate([still, RESET_SPEED * speed * body.has_joint], axis=-1)
        return Creatures.placed(qpos, qvel)


def is_plausible(before: Creatures, after: Creatures) -> jax.Array:
    """Whether a body could have made this step by itself."""
    travel = jnp.linalg.norm(after.head_position - before.head_position, axis=-1)
    return (
        jnp.isfinite(jnp.concatenate(after, axis=-1)).all(axis=-1)
        & (travel < MAX_SPEED * CONTROL_STEP)
        & (jnp.linalg.norm(after.linear_velocity, axis=-1) < MAX_SPEED)
        & (jnp.abs(after.angular_velocity) < MAX_SPIN).all(axis=-1)
        & (jnp.abs(after.joint_velocities) < MAX_SPIN).all(axis=-1)
        & (after.head_position[..., 2] < MAX_HEIGHT)
    )


def model_xml(genotype: Genotype, settings: Upbringing) -> str:
    """One creature in its surroundings, as MJCF."""
    return world_spec(genotype).to_xml()


@contextlib.contextmanager
def open_environment(
    genotype: Genotype, task: Task, physics: Physics, threads: int = 1
) -> Iterator[Environment]:
    """The task for one body. Fetch every result before leaving the block."""
    world = world_spec(genotype)
    with open_backend(physics.backend, world, threads) as backend:
        body = Body.of(world.compile())
        yield Environment(backend, body, TASKS[task.name](), task.episode_steps)
