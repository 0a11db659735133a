"""Runs a game on a back end. The learner sees a task for one, of which the opponent is a part."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from darlei.morphology.genotype import MAX_JOINTS
from darlei.morphology.spaces import AnyGenotype
from darlei.physics.interface import Body, Creatures
from darlei.physics.world import world_spec
from darlei.tasks.environment import Environment, Episodes, Scene, TimeStep, applied, is_plausible
from darlei.tasks.games import Bout, Game
from lerl.common.errors import InputError

OUTCOME_PAY = {"win": 200.0, "draw": -100.0, "loss": -200.0}

Policy = Callable[[jax.Array, Body, Creatures], jax.Array]
"""A callable pytree that maps an observation to what the motors are given."""


@struct.dataclass
class GameEnvironment(Environment):
    """An environment in which each episode is a bout against one opponent.

    Attributes:
        opponent_policy: None for a dummy, which lies limp and loses only by where it is.
        shaping: Multiplies every reward term but those of `OUTCOME_PAY`.
    """

    opponent_body: Body
    opponent_policy: Policy | None
    shaping: Any

    @classmethod
    def of(cls, alone: Environment, opponent: AnyGenotype, shaping: float) -> GameEnvironment:
        """Returns the game against a dummy of `opponent`, whom `alone`'s back end simulates too."""
        parts = alone.backend, alone.body, alone.homes, alone.task
        theirs = Body.of(world_spec(opponent).compile())
        match = cls(*parts, theirs, None, np.float32(shaping), draws=alone.draws)
        if (reach := match.body.reach) > (most := match.game.most_reach):
            raise InputError(
                f"This body reaches {reach:.2f} m from its head, and {match.task.name} has "
                f"room for {most:g} m."
            )
        return match

    @property
    def game(self) -> Game:
        assert isinstance(self.rules, Game)
        return self.rules

    def with_buffers(self, worlds: int) -> GameEnvironment:
        return dataclasses.replace(self, backend=self.backend.with_buffers(worlds, 2))

    def play(
        self, episodes: Episodes, action: jax.Array, awake: jax.Array
    ) -> tuple[Creatures, TimeStep]:
        before = episodes.creatures
        action, reply = applied(self.body, action), self._reply(before)
        own = before._replace(task_state=None), self.body.controls(action)
        other = before.task_state.opponent, self.opponent_body.controls(reply)
        both, controls = jax.tree.map(lambda *pair: jnp.concatenate(pair, axis=1), own, other)
        stepped = self._backend_of(episodes).step(both, controls, awake)
        after, opponent = (jax.tree.map(lambda x, n=n: x[:, n, None], stepped) for n in (0, 1))
        clock = (episodes.length + 1) / self.task.episode_steps
        after = after._replace(task_state=Bout(opponent, reply, clock))
        blew_up = ~is_plausible(both, stepped, 0, self.body.control_step).all(axis=1, keepdims=True)
        return after, self._judged(episodes, after, action, blew_up)

    def scene(self, creatures: Creatures) -> Scene:
        return Scene(creatures.task_state.opponent.qpos[..., None, :], None)

    def _reply(self, creatures: Creatures) -> jax.Array:
        """Returns the opponent's action, from the bout as it sees it."""
        last, body = creatures.task_state.opponent_action, self.opponent_body
        if self.opponent_policy is None:
            return last
        seen = self.game.swapped(creatures)
        return applied(body, self.opponent_policy(self.game.observe(body, seen, last), body, seen))

    def _judged(
        self, episodes: Episodes, after: Creatures, action: jax.Array, blew_up: jax.Array
    ) -> TimeStep:
        """Decides whether the bout is over and who has won, and pays for the step.

        A blow-up is a draw. The clock is observed, so the time limit is a true end.
        """
        game, theirs, length = self.game, self.game.swapped(after), episodes.length + 1
        is_beaten = game.is_out(theirs)
        if self.opponent_policy is not None:
            is_beaten = game.has_fallen(self.opponent_body, theirs)
        wins = is_beaten | game.has_succeeded(self.body, after)
        loses = game.has_fallen(self.body, after) | game.has_succeeded(self.opponent_body, theirs)
        is_over = wins | loses | blew_up | (length >= self.task.episode_steps)
        margin = jnp.where(wins == loses, game.lead(after), jnp.where(wins, 1, -1))
        margin = jnp.where(blew_up, 0, margin)
        outcomes = {"win": margin > 0, "draw": margin == 0, "loss": margin < 0}
        shaped = self._reward_terms(episodes.creatures, after, action)
        terms = {name: jnp.where(blew_up, 0, self.shaping * term) for name, term in shaped.items()}
        terms |= {name: OUTCOME_PAY[name] * (is_over & holds) for name, holds in outcomes.items()}
        has_won = is_over & outcomes["win"]
        return self._time_step(episodes, after, action, terms, blew_up, is_over & ~has_won, has_won)

    def _initial_state(
        self, key: jax.Array, chosen: jax.Array, others: Creatures | None = None
    ) -> Creatures:
        first, second, third = jax.random.split(key, 3)
        pair = (
            self._shaken(self.body, first, chosen.shape),
            self._shaken(self.opponent_body, second, chosen.shape),
        )
        own, opponent = self.game.arrange(pair, (self.body.reach, self.opponent_body.reach), third)
        idle = jnp.zeros((*chosen.shape, MAX_JOINTS))
        return own._replace(task_state=Bout(opponent, idle, jnp.zeros(chosen.shape)))
