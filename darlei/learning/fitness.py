"""Measures a trained policy on whole, fresh episodes.

Averaging the episodes that happen to end late in training would be biased, since all the long
ones time out together.
"""

import collections
import math
from typing import NamedTuple

import jax
import numpy as np

from darlei.learning.agent import Agent
from darlei.learning.job import Measures
from darlei.learning.rollout import rollout, start_episodes
from darlei.physics.world import CONTROL_STEP
from darlei.settings import Lifetime, Upbringing
from darlei.tasks.environment import Environment

LAST_STEPS = 100_000
RECORDED_EPISODES = 32


class Played(NamedTuple):
    """One number for each episode. `terms`, with `forfeit`, add up to `total_reward`.

    `walk` is the `qpos` at each step of a typical episode: of the first few, the median by return.
    """

    total_reward: np.ndarray
    terms: dict[str, np.ndarray]
    length: np.ndarray
    advance: np.ndarray
    blew_up: np.ndarray
    walk: np.ndarray | None = None

    @property
    def speed(self) -> np.ndarray:
        """Toward the target, in m/s."""
        return np.where(self.blew_up, 0, self.advance / (self.length * CONTROL_STEP))


def play_episodes(
    agent: Agent, environment: Environment, key: jax.Array, count: int, settings: Upbringing
) -> Played:
    """`count` episodes with the policy's mean action, at most one for each creature at a time."""
    num_envs = settings.lifetime.num_envs
    rounds = [
        _play_round(agent, environment, jax.random.fold_in(key, done), count - done, settings)
        for done in range(0, count, num_envs)
    ]
    tallies = [played._replace(walk=None) for played in rounds]
    joined = jax.tree.map(lambda *parts: np.concatenate(parts), *tallies)
    return joined._replace(walk=rounds[0].walk)


def measure(played: Played, step_rewards: np.ndarray, lifetime: Lifetime) -> Measures:
    """`step_rewards` has the mean over environments at each step of learning."""
    by_name = {
        "episode_return": float(played.total_reward.mean()),
        "step_reward": float(played.total_reward.sum() / played.length.sum()),
        "last_steps": float(step_rewards[-math.ceil(LAST_STEPS / lifetime.num_envs) :].mean()),
    }
    return Measures(
        fitness=by_name[lifetime.fitness],
        episode_return=by_name["episode_return"],
        mean_step_reward=by_name["step_reward"],
        last_steps_reward=by_name["last_steps"],
        speed=float(played.speed.mean()),
        episode_length=float(played.length.mean()),
        collisions=0.0,  # Each creature is alone in its world.
        fitness_blow_ups=int(played.blew_up.sum()),
    )


def _play_round(
    agent: Agent, environment: Environment, key: jax.Array, count: int, settings: Upbringing
) -> Played:
    """The first episode of the first `count` creatures, or of all if there are fewer."""
    num_envs, horizon = settings.lifetime.num_envs, settings.lifetime.horizon
    key, start_key = jax.random.split(key)
    episodes = start_episodes(environment, start_key, num_envs)
    playing = (np.arange(num_envs) < count).reshape(episodes.length.shape)
    totals: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(playing.shape))
    poses = []
    while playing.any():
        awake = playing.any(axis=1)
        episodes, steps, key = rollout(
            agent, environment, episodes, key, False, awake, settings.ppo, horizon
        )
        outcome = jax.device_get(steps.outcome)
        poses.append(np.asarray(steps.qpos)[:, : min(count, RECORDED_EPISODES), 0].copy())
        ended_earlier = np.cumsum(outcome.ended, axis=0) > outcome.ended
        counts = playing & ~ended_earlier
        tallies = {"length": 1, "advance": outcome.advance, "blew_up": outcome.blew_up}
        for name, value in (outcome.terms | {"forfeit": -outcome.forfeit} | tallies).items():
            totals[name] += np.where(counts, value, 0).sum(axis=0, dtype=float)
        playing = playing & ~outcome.ended.any(axis=0)
    terms = {name: total.ravel()[:count] for name, total in totals.items()}
    length, advance, blew_up = map(terms.pop, ("length", "advance", "blew_up"))
    returns, recorded = np.sum(list(terms.values()), axis=0), poses[0].shape[1]
    median = np.argsort(returns[:recorded], kind="stable")[(recorded - 1) // 2]
    walk = np.concatenate(poses)[: int(length[median]), median]
    return Played(returns, terms, length, advance, blew_up > 0, walk)
