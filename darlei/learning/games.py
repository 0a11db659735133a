"""All that a game changes in a lifetime: the body meets opponents, which do not learn meanwhile."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from flax import struct

from darlei.learning import fitness
from darlei.learning.agent import Agent, with_feedback
from darlei.learning.job import Job, Opponent
from darlei.learning.loop import LifetimeState, Trainer, UpdateInfo
from darlei.physics.interface import Body, Creatures
from darlei.settings import PPO, Contest, LifetimeConfig
from darlei.tasks.building import open_environment
from darlei.tasks.environment import Environment, start_episodes


@dataclasses.dataclass(frozen=True, kw_only=True)
class GameTrainer(Trainer):
    """Trains a policy in rounds against each opponent in turn, and evaluates it against them all.

    Attributes:
        matches: An environment for each opponent. The first is also `environment`.
    """

    matches: Sequence[Environment]

    def train(
        self,
        state: LifetimeState,
        updates: int,
        report: Callable[[int], None],
        threshold: float | None = None,
    ) -> tuple[LifetimeState, list[UpdateInfo]]:
        lifetime = self.settings.lifetime
        infos: list[UpdateInfo] = []

        def report_all_rounds(steps: int) -> None:
            report(len(infos) * lifetime.batch_size + steps)

        for match, share in rounds(self.matches, updates, self.settings.contest):
            key, start_key = jax.random.split(state.key)
            episodes = start_episodes(match, start_key, lifetime.num_envs)
            state = LifetimeState(state.learner, episodes, key)
            state, new = self._in(match).train(state, share, report_all_rounds, threshold)
            infos += new
        return state, infos

    def evaluate(self, agent: Agent, key: jax.Array, count: int) -> fitness.EpisodeResults:
        """Shares `count` bouts evenly among the opponents. One against the first is recorded."""
        shares = map(len, np.array_split(np.arange(count), len(self.matches)))
        keys = [key, *jax.random.split(key, len(self.matches) - 1)]
        parts = zip(self.matches, keys, shares, strict=True)
        return fitness.joined(
            [self._in(match).evaluate(agent, key, share) for match, key, share in parts if share]
        )

    def _in(self, match: Environment) -> Trainer:
        return Trainer(match, self.settings, self.learner_device)


@contextlib.contextmanager
def open_game(
    job: Job, settings: LifetimeConfig, threads: int, learner_device: Any
) -> Iterator[GameTrainer]:
    """Opens the game against the job's opponents, or without any against a dummy of its body."""
    with contextlib.ExitStack() as stack:

        def against(opponent: Opponent | None) -> Environment:
            other = opponent.genotype if opponent else None
            opened = stack.enter_context(open_environment(job.genotype, settings, threads, other))
            if opponent is None:
                return opened
            policy = MeanPolicy(Agent.from_arrays(opponent.policy, settings.ppo), settings.ppo)
            return dataclasses.replace(opened, opponent_policy=policy)  # type: ignore[call-arg]

        matches = [against(opponent) for opponent in job.opponents or [None]]
        yield GameTrainer(matches[0], settings, learner_device, matches=matches)


def rounds(
    matches: Sequence[Environment], updates: int, settings: Contest
) -> Iterator[tuple[Environment, int]]:
    """Yields each round's environment and its share of the `updates`.

    The shaping rewards fade from round to round, and the first opponent has the last round.
    """
    parts = np.array_split(np.arange(updates), min(settings.rounds, updates))
    shaping = np.linspace(settings.final_shaping, 1, len(parts), dtype=np.float32)
    for left in reversed(range(len(parts))):
        match, weight = matches[left % len(matches)], jax.device_put(shaping[left])
        yield dataclasses.replace(match, shaping=weight), len(parts[left])  # type: ignore[call-arg]


@struct.dataclass
class MeanPolicy:
    """An opponent's policy, which takes its mean action."""

    agent: Agent
    settings: PPO = struct.field(pytree_node=False)

    def __call__(self, observation: jax.Array, body: Body, creatures: Creatures) -> jax.Array:
        policy, _ = self.agent.predict(observation, self.settings)
        return with_feedback(policy.mean, body, creatures, self.settings)
