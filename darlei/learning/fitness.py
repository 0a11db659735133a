"""Measures a trained policy on whole evaluation episodes.

Averaging the episodes that happen to end late in training would be biased, since all the long
ones time out together.
"""

import collections
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from darlei.learning.agent import Agent
from darlei.learning.job import Job, Measures
from darlei.learning.rollout import Trajectory, rollout, start_episodes
from darlei.physics.world import CONTROL_STEP
from darlei.settings import LifetimeConfig
from darlei.tasks.environment import Environment, Episodes, Scene

LAST_STEPS = 100_000

Play = Callable[[Episodes, jax.Array, np.ndarray], tuple[Episodes, Trajectory, jax.Array]]
"""A `rollout` with the mean action, given the episodes, a key and the worlds that are awake."""


class EpisodeResults(NamedTuple):
    """One number for each episode. `terms`, with `forfeit`, add up to `total_reward`.

    `walk` is the `qpos` at each step of a typical episode: of the first few, the median by return.
    `scene` is what else was in that one.
    """

    total_reward: np.ndarray
    terms: dict[str, np.ndarray]
    length: np.ndarray
    advance: np.ndarray
    collisions: np.ndarray
    blew_up: np.ndarray
    effort: np.ndarray
    walk: np.ndarray | None = None
    scene: Scene | None = None

    @property
    def speed(self) -> np.ndarray:
        """Toward the target, in m/s."""
        return self.distance / (self.length * CONTROL_STEP)

    @property
    def distance(self) -> np.ndarray:
        """The metres that it gained by itself."""
        return np.where(self.blew_up, 0, self.advance)

    @property
    def scene_arrays(self) -> dict[str, np.ndarray]:
        parts = self.scene._asdict() if self.scene else {}
        return {name: part for name, part in parts.items() if part is not None}


def policy_rollout(agent: Agent, environment: Environment, settings: LifetimeConfig) -> Play:
    return lambda now, key, awake: rollout(agent, environment, now, key, False, awake, settings)


def play_episodes(
    play: Play, environment: Environment, key: jax.Array, count: int, num_envs: int
) -> EpisodeResults:
    """`count` episodes, at most one for each of `num_envs` creatures at a time."""
    rounds = []
    for done in range(0, count, num_envs):
        round_key, start_key = jax.random.split(jax.random.fold_in(key, done))
        episodes = start_episodes(environment, start_key, num_envs)
        rounds.append(_play_round(play, episodes, round_key, min(count - done, num_envs)))
    return _joined(rounds)


def play_in_each(
    plays: Sequence[Play],
    environments: Sequence[Environment],
    key: jax.Array,
    count: int,
    num_envs: int,
) -> EpisodeResults:
    """`count` episodes in all, shared evenly. The recorded one is in the first environment."""
    shares = map(len, np.array_split(np.arange(count), len(environments)))
    keys = [key, *jax.random.split(key, len(environments) - 1)]
    parts = zip(plays, environments, keys, shares, strict=True)
    return _joined([play_episodes(*part, num_envs) for part in parts if part[-1]])


def _joined(parts: Sequence[EpisodeResults]) -> EpisodeResults:
    sums = [results._replace(walk=None, scene=None) for results in parts]
    joined = jax.tree.map(lambda *columns: np.concatenate(columns), *sums)
    return joined._replace(walk=parts[0].walk, scene=parts[0].scene)


def measure(results: EpisodeResults, step_rewards: np.ndarray, job: Job) -> Measures:
    """`step_rewards` has the mean over environments at each step of learning."""
    lifetime = job.settings.lifetime
    last_rewards = step_rewards[-math.ceil(LAST_STEPS / lifetime.num_envs) :]
    by_name = {
        "episode_return": float(results.total_reward.mean()),
        "step_reward": float(results.total_reward.sum() / results.length.sum()),
        "last_steps": float(last_rewards.mean()) if last_rewards.size else 0.0,
    }
    chosen = lifetime.fitness
    return Measures(
        fitness=by_name[chosen]
        if isinstance(chosen, str)
        else float(chosen(results, job.genotype)),
        episode_return=by_name["episode_return"],
        mean_step_reward=by_name["step_reward"],
        last_steps_reward=by_name["last_steps"],
        speed=float(results.speed.mean()),
        episode_length=float(results.length.mean()),
        collisions=float(results.collisions.mean()),
        fitness_blow_ups=int(results.blew_up.sum()),
        distance=float(results.distance.mean()),
        effort=float(results.effort.sum() / results.length.sum()),
    )


def _play_round(play: Play, episodes: Episodes, key: jax.Array, count: int) -> EpisodeResults:
    """The first episode of the first `count` creatures."""
    worlds, copies = episodes.length.shape
    unfinished = np.ones(count, bool)
    terms: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(count))
    sums, poses = np.zeros((5, count)), []
    while unfinished.any():
        awake = np.isin(np.arange(worlds), np.flatnonzero(unfinished) // copies)
        episodes, steps, key = play(episodes, key, awake)
        fetched = jax.device_get((steps.timestep, (steps.qpos, steps.scene)))
        timestep, recording = jax.tree.map(lambda array: array[:, :count], fetched)
        poses.append(jax.tree.map(np.copy, recording))
        counts = unfinished & (np.cumsum(timestep.ended, axis=0) == timestep.ended)
        for name, term in (timestep.terms | {"forfeit": -timestep.forfeit}).items():
            terms[name] += np.sum(term, axis=0, where=counts, dtype=float)
        measured = [counts, timestep.advance, timestep.collided, timestep.blew_up, timestep.effort]
        sums += np.sum(measured, axis=1, where=counts, dtype=float)
        unfinished &= ~timestep.ended.any(axis=0)
    length, advance, collisions, blew_up, effort = sums
    returns, recorded = np.sum(list(terms.values()), axis=0), poses[0][0].shape[1]
    median = np.argsort(returns[:recorded], kind="stable")[(recorded - 1) // 2]
    episode = np.s_[: int(length[median]), median]
    shown = jax.tree.map(lambda *parts: np.concatenate(parts)[episode], *poses)
    return EpisodeResults(
        returns, dict(terms), length, advance, collisions, blew_up > 0, effort, *shown
    )
