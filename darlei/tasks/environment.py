"""Runs a task on a back end: its episodes, falls and resets, and the guard against blow-ups.

Every array is shaped (world, creature, ...). A world has several creatures only in an arena.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from darlei.morphology.genotype import MAX_JOINTS
from darlei.physics.interface import (
    GRAVITY,
    HEAD_POSITIONS,
    HEAD_VELOCITIES,
    POSITIONS,
    VELOCITIES,
    Backend,
    Body,
    Creatures,
    where_chosen,
)
from darlei.physics.world import CONTROL_STEP
from darlei.settings import Arena, Task
from darlei.tasks.catalogue import rules_of
from darlei.tasks.rules import Rules, effort
from lerl.common.settings import name_of

POSTURE_TERMS = ("alive", "upright", "heading")
RESET_SPEED = 0.1
_FEW_CREATURES = 128
# Metres left between the rest poses of a creature that is reset and its neighbours.
SPAWN_MARGIN = 0.1

# Beyond these, the simulator moved the body and its motors did not. In m/s, rad/s and m.
MAX_SPEED = 40.0
MAX_SPIN = 300.0
MAX_HEIGHT = 15.0


class Draws(NamedTuple):
    """What each episode draws from: the `delays`, and that many `variants` of the world."""

    delays: tuple[int, ...] = (0,)
    variants: int = 1


_NO_DRAWS = Draws()


class Drawn(NamedTuple):
    """What an episode has drawn. `pending` has the actions on their way, with the newest first."""

    variant: jax.Array
    delay: jax.Array
    pending: jax.Array

    def delayed(self, action: jax.Array) -> tuple[Drawn, jax.Array]:
        """Takes a new action in, and returns the one that reaches the motors now."""
        queue = jnp.concatenate([action[..., None, :], self.pending], axis=-2)
        is_due = jnp.arange(queue.shape[-2])[:, None] == self.delay[..., None, None]
        return self._replace(pending=queue[..., :-1, :]), jnp.sum(queue, axis=-2, where=is_due)


class Episodes(NamedTuple):
    """The episode that each creature is in."""

    creatures: Creatures
    observation: jax.Array
    length: jax.Array
    total_reward: jax.Array
    drawn: Drawn | None = None


class TimeStep(NamedTuple):
    """What one step brought. `length` and `total_reward` are the episode's, with this step.

    `forfeit` is all that an episode had gained when it blew up. Fitness takes that back, since a
    blow-up builds over steps that each look plausible.
    """

    reward: jax.Array
    terms: dict[str, jax.Array]
    advance: jax.Array
    effort: jax.Array
    power: jax.Array
    peak_torque: jax.Array
    collided: jax.Array
    died: jax.Array
    succeeded: jax.Array
    timed_out: jax.Array
    blew_up: jax.Array
    forfeit: jax.Array
    length: jax.Array
    total_reward: jax.Array

    @property
    def ended(self) -> jax.Array:
        return self.terminated | self.timed_out

    @property
    def terminated(self) -> jax.Array:
        return self.died | self.succeeded


class Scene(NamedTuple):
    """What a video shows beside each creature, in that creature's coordinates.

    Attributes:
        others: The `qpos` of each other creature in its world, or None.
        goal: The (x, y) of its goal, or None.
    """

    others: Any
    goal: Any


class Trajectory(NamedTuple):
    """The steps of one rollout, shaped (time, creature, ...).

    `action` is as drawn, before any feedback or clipping. `qpos` is the pose in which each step
    began. It and `scene` are kept for the first few creatures only.
    """

    observation: jax.Array
    action: jax.Array
    timestep: TimeStep
    qpos: jax.Array
    scene: Scene | None = None


@struct.dataclass
class Environment:
    """One body's task on a back end, as a pytree that compiled code can take.

    `homes` has the (x, y) of each creature of a world, from which its own coordinates are measured.
    """

    backend: Backend
    body: Body
    homes: Any
    task: Task = struct.field(pytree_node=False)
    draws: Draws = struct.field(pytree_node=False, default=_NO_DRAWS, kw_only=True)

    @property
    def rules(self) -> Rules:
        return rules_of(self.task)

    def with_buffers(self, worlds: int) -> Environment:
        """Returns it with scratch memory, for a compiled function that steps `worlds` often."""
        backend = self.backend.with_buffers(worlds, len(self.homes))
        return dataclasses.replace(self, backend=backend)

    def reset(self, key: jax.Array, worlds: int) -> Episodes:
        """Starts an episode for every creature of that many `worlds`."""
        everyone = jnp.ones((worlds, len(self.homes)), bool)
        creatures = self._initial_state(key, everyone)
        observation = self.observe(creatures, jnp.zeros((*everyone.shape, MAX_JOINTS)))
        nothing = jnp.zeros(everyone.shape)
        drawn = self._draw(key, everyone.shape)
        return Episodes(creatures, observation, nothing.astype(jnp.int32), nothing, drawn)

    def step(
        self, episodes: Episodes, action: jax.Array, key: jax.Array, awake: jax.Array
    ) -> tuple[Episodes, TimeStep]:
        """Takes one control step, and starts a new episode for each creature whose own has ended.

        A world that is not `awake` may be skipped, and what is returned for it means nothing.
        """
        drawn, arriving = episodes.drawn.delayed(action) if episodes.drawn else (None, action)
        after, timestep = self.play(episodes, arriving, awake)
        ended = timestep.ended

        def restarted() -> tuple[Creatures, Drawn | None]:
            creatures = after.reset(ended, self._initial_state(key, ended, after))
            return creatures, drawn and where_chosen(ended, self._draw(key, ended.shape), drawn)

        # Among few creatures most steps end no episode, and drawing new starts is costly.
        if ended.size <= _FEW_CREATURES:
            creatures, drawn = jax.lax.cond(ended.any(), restarted, lambda: (after, drawn))
        else:
            creatures, drawn = restarted()
        following = Episodes(
            creatures,
            self.observe(creatures, jnp.where(ended[..., None], 0, action)),
            jnp.where(ended, 0, timestep.length),
            jnp.where(ended, 0, timestep.total_reward),
            drawn,
        )
        return following, timestep

    def play(
        self, episodes: Episodes, action: jax.Array, awake: jax.Array
    ) -> tuple[Creatures, TimeStep]:
        """Takes one control step, and leaves a creature whose episode ends where it is."""
        rules, body = self.rules, self.body
        before, action = episodes.creatures, applied(body, action)
        placed = before.moved(self.homes)._replace(task_state=None)
        after = self._backend_of(episodes).step(placed, body.controls(action), awake)
        after = after.moved(-self.homes)._replace(task_state=before.task_state)
        after = after._replace(task_state=rules.next_state(body, before, after))
        ground = rules.ground(after.head_position[..., :2])
        blew_up = ~is_plausible(before, after, ground, body.control_step)
        died = blew_up | rules.has_fallen(body, after)
        alive = self._reward_terms(before, after, action)
        terms = {name: jnp.where(died, 0.0, term) for name, term in alive.items()}
        terms["death"] = jnp.where(died, rules.fall_reward - self.task.fall_penalty, 0.0)
        succeeded = ~died & rules.has_succeeded(body, after)
        return after, self._time_step(episodes, after, action, terms, blew_up, died, succeeded)

    def observe(self, creatures: Creatures, last_action: jax.Array) -> jax.Array:
        return self.rules.observe(self.body, creatures, applied(self.body, last_action))

    def scene(self, creatures: Creatures) -> Scene:
        """Returns what a video shows beside each of the `creatures`."""
        copies, others = len(self.homes), None
        if copies > 1:
            neighbours = (np.arange(copies)[:, None] + np.arange(1, copies)) % copies
            offsets = self.homes[neighbours] - self.homes[:, None]
            others = creatures.qpos[:, neighbours].at[..., :2].add(offsets)
        if (goal := self.rules.marked_goal(creatures)) is not None:
            goal = jnp.broadcast_to(goal, (*creatures.qpos.shape[:-1], 2))
        return Scene(others, goal)

    def _draw(self, key: jax.Array, shape: tuple[int, ...]) -> Drawn | None:
        if self.draws == _NO_DRAWS:
            return None
        delays, variants = self.draws
        first, second = jax.random.split(jax.random.fold_in(key, 2))
        return Drawn(
            jax.random.randint(first, shape, 0, variants),
            jax.random.choice(second, np.array(delays), shape),
            jnp.zeros((*shape, max(delays), MAX_JOINTS)),
        )

    def _backend_of(self, episodes: Episodes) -> Backend:
        """Returns the back end that steps each world in the variant that its episode has drawn."""
        backend: Any = self.backend
        if episodes.drawn is None or self.draws.variants == 1:
            return backend
        return backend.choosing(episodes.drawn.variant[:, 0])

    def _reward_terms(
        self, before: Creatures, after: Creatures, action: jax.Array
    ) -> dict[str, jax.Array]:
        step = self.body, before, after, action
        terms = dict(self.rules.reward_terms(*step))
        for name in POSTURE_TERMS:  # In a fixed order, or JAX's cache would miss the program.
            if name in terms:
                terms[name] *= self.task.posture_weight
        if self.task.speed_limit is not None:
            speed = self.rules.advance(before, after) / self.body.control_step
            terms["speeding"] = -jnp.maximum(speed - self.task.speed_limit, 0)
        if self.task.power_cost:
            weight = GRAVITY * self.body.mass
            terms["power"] = -self.task.power_cost * self.body.power(*step[1:]) / weight
        terms |= {name_of(f): f(*step) for f in self.task.rewards}
        for name, term in terms.items():
            if jnp.shape(term) not in ((), action.shape[:-1]):
                raise ValueError(f"the reward term {name} must have one value for each creature")
        return terms

    def _time_step(
        self,
        episodes: Episodes,
        after: Creatures,
        action: jax.Array,
        terms: dict[str, jax.Array],
        blew_up: jax.Array,
        died: jax.Array,
        succeeded: jax.Array,
    ) -> TimeStep:
        reward = jnp.sum(jnp.stack(list(terms.values())), axis=0)
        forfeit = jnp.where(blew_up, jnp.maximum(episodes.total_reward, 0), 0)
        length, body, before = episodes.length + 1, self.body, episodes.creatures
        torques = jnp.maximum(*(jnp.abs(body.torques(now, action)) for now in (before, after)))
        return TimeStep(
            reward=reward,
            terms=terms,
            advance=jnp.where(blew_up, 0, self.rules.advance(episodes.creatures, after)),
            effort=jnp.where(died, 0, effort(after, action)),
            power=jnp.where(blew_up, 0, body.power(before, after, action)),
            peak_torque=jnp.where(blew_up, 0, torques.max(axis=-1)),
            collided=~blew_up & after.is_colliding,
            died=died,
            succeeded=succeeded,
            timed_out=~died & ~succeeded & (length >= self.task.episode_steps),
            blew_up=blew_up,
            forfeit=forfeit,
            length=length,
            total_reward=episodes.total_reward + reward - forfeit,
        )

    def _initial_state(
        self, key: jax.Array, chosen: jax.Array, others: Creatures | None = None
    ) -> Creatures:
        """Returns creatures at the start of an episode. The `chosen` stand clear of `others`."""
        body, shaken = self.body, self._shaken(self.body, key, chosen.shape)
        if len(self.homes) > 1:
            positions = (others or shaken).head_position[..., :2] + self.homes
            place = jax.vmap(spawn_positions, (None, 0, 0, None))
            shaken = shaken.moved(place(self.homes, positions, chosen, body.reach) - self.homes)
        return self.rules.start(body, shaken, jax.random.fold_in(key, 1))

    def _shaken(self, body: Body, key: jax.Array, shape: tuple[int, ...]) -> Creatures:
        """Returns creatures at the origin, with each joint a little off its rest."""
        angle, speed = jax.random.uniform(key, (2, *shape, MAX_JOINTS), minval=-1, maxval=1)
        rest = jax.tree.map(lambda x: jnp.broadcast_to(x, (*shape, x.size)), body.at_rest)
        joints = jnp.clip(
            rest.joint_positions + body.shake * angle, body.joint_low, body.joint_high
        )
        speeds = RESET_SPEED * speed * body.has_joint
        qpos = rest.qpos.at[..., HEAD_POSITIONS:POSITIONS].set(joints)
        if self.task.drop_height is not None:
            qpos = qpos.at[..., 2].max(self.task.drop_height)
        qvel = rest.qvel.at[..., HEAD_VELOCITIES:VELOCITIES].set(speeds)
        return rest._replace(qpos=qpos, qvel=qvel)


@functools.partial(jax.jit, static_argnames="num_envs")
def start_episodes(environment: Environment, key: jax.Array, num_envs: int) -> Episodes:
    """Resets as many worlds as are needed to hold `num_envs` creatures."""
    return environment.reset(key, math.ceil(num_envs / len(environment.homes)))


def applied(body: Body, action: jax.Array) -> jax.Array:
    """Returns `action` as the motors apply it: clipped to ±1, and 0 where there is no motor."""
    return jnp.where(body.has_motor, jnp.clip(action, -1, 1), 0)


def is_plausible(
    before: Creatures, after: Creatures, ground: Any = 0.0, seconds: Any = CONTROL_STEP
) -> jax.Array:
    """Says whether a body could have made this step by itself. If not, the physics blew up."""
    travel = jnp.linalg.norm(after.head_position - before.head_position, axis=-1)
    prop_travel = jnp.abs(after.prop_positions - before.prop_positions)
    return (
        jnp.isfinite(jnp.concatenate(after[:4], axis=-1)).all(axis=-1)
        & (travel < MAX_SPEED * seconds)
        & (prop_travel < MAX_SPEED * seconds).all(axis=-1)
        & (jnp.linalg.norm(after.linear_velocity, axis=-1) < MAX_SPEED)
        & (jnp.abs(after.qvel) < MAX_SPIN).all(axis=-1)
        & (after.head_position[..., 2] - ground < MAX_HEIGHT)
    )


def homes(arena: Arena) -> np.ndarray:
    """Returns the (x, y) of each creature of an arena (section 3.2): a grid, 2 × radius apart."""
    copies = arena.creatures_per_world
    places = np.divmod(np.arange(copies), math.ceil(math.sqrt(copies)))
    return (2 * (arena.radius or 0) * np.transpose(places)).astype(np.float32)


def spawn_positions(
    homes: jax.Array, positions: jax.Array, is_reset: jax.Array, reach: jax.Array
) -> jax.Array:
    """Returns where one world's creatures stand, once those that are reset have been placed.

    Each starts at home, or at a clear place behind it. Placed inside a neighbour, it would be
    thrown out faster than it could ever walk.
    """
    spacing = 2 * reach + SPAWN_MARGIN
    # Each neighbour blocks two of these at most, so one is always clear.
    retreats = spacing * jnp.arange(2 * len(homes))[:, None] * jnp.array([-1.0, 0.0])

    def place(index: jax.Array, taken: jax.Array) -> jax.Array:
        options = homes[index] + retreats
        gaps = jnp.linalg.norm(options[:, None] - taken, axis=-1)
        chosen = options[jnp.argmax((gaps >= spacing).all(axis=-1))]
        return taken.at[index].set(jnp.where(is_reset[index], chosen, taken[index]))

    return jax.lax.fori_loop(0, len(homes), place, jnp.where(is_reset[:, None], jnp.inf, positions))
