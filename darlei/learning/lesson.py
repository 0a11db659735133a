"""One lesson of a lifetime: a rollout, then an update."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from darlei.learning import ppo
from darlei.learning.rollout import Trajectory, counted, start_episodes
from darlei.settings import PPO, Upbringing
from darlei.tasks.environment import Environment, Episodes, Outcome


class LifetimeState(NamedTuple):
    learner: ppo.Learner
    episodes: Episodes
    key: jax.Array


class Lesson(NamedTuple):
    """What one update saw: a row of the learning curve, and the mean reward at each step."""

    metrics: ppo.Metrics
    step_rewards: jax.Array


def init(environment: Environment, key: jax.Array, settings: Upbringing) -> LifetimeState:
    key, start_key, weights_key = jax.random.split(key, 3)
    episodes = start_episodes(environment, start_key, settings.lifetime.num_envs)
    learner = ppo.init(weights_key, episodes.observation.shape[-1], settings.ppo)
    return LifetimeState(learner, episodes, key)


@functools.partial(jax.jit, static_argnames="settings")
def learn(
    state: LifetimeState, trajectory: Trajectory, has_joint: jax.Array, settings: PPO
) -> tuple[LifetimeState, Lesson]:
    """`state` is as the rollout of `trajectory` left it."""
    key, shuffle_key = jax.random.split(state.key)
    outcome = trajectory.outcome
    last = counted(state.episodes.observation, outcome.reward.shape[1])
    learner, metrics = ppo.update(state.learner, trajectory, last, has_joint, shuffle_key, settings)
    step_rewards = jnp.mean(outcome.reward - outcome.forfeit, axis=1)
    lesson = Lesson(_summarise(outcome) | metrics, step_rewards)
    return LifetimeState(learner, state.episodes, key), lesson


@jax.jit
def is_sound(state: LifetimeState) -> jax.Array:
    """Whether the weights are still finite."""
    return jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves(state.learner.agent)]).all()


def _summarise(outcome: Outcome) -> ppo.Metrics:
    """Means per step, and over the episodes that ended: NaN if none did."""
    return {
        "step_reward": outcome.reward.mean(),
        "episodes": outcome.ended.sum(),
        "episode_return": jnp.mean(outcome.total_reward, where=outcome.ended),
        "episode_length": jnp.mean(outcome.length, where=outcome.ended),
        "blow_ups": outcome.blew_up.sum(),
        "collisions": outcome.collided.sum(),
        **{f"reward/{name}": term.mean() for name, term in outcome.terms.items()},
    }
