"""A lifetime's PPO iterations, each a rollout and then an update.

The two are compiled apart. So one update serves every body, and JAX's cache can keep it. One
rollout serves both learning and the fitness episodes.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from darlei.learning import ppo
from darlei.learning.rollout import COMPILER_OPTIONS, Trajectory, counted, rollout, start_episodes
from darlei.morphology.joints import Joints
from darlei.settings import PPO, LifetimeConfig
from darlei.tasks.environment import Environment, Episodes, TimeStep


class LifetimeState(NamedTuple):
    learner: ppo.Learner
    episodes: Episodes
    key: jax.Array


class IterationInfo(NamedTuple):
    """What one update saw: a row of the learning curve, and the mean reward at each step."""

    metrics: ppo.Metrics
    step_rewards: jax.Array


def init(
    environment: Environment, key: jax.Array, settings: LifetimeConfig, joints: Joints | None = None
) -> LifetimeState:
    key, start_key, weights_key = jax.random.split(key, 3)
    episodes = start_episodes(environment, start_key, settings.lifetime.num_envs)
    learner = ppo.init(weights_key, episodes.observation.shape[-1], settings.ppo, joints)
    return LifetimeState(learner, episodes, key)


@functools.partial(jax.jit, static_argnames="settings", compiler_options=COMPILER_OPTIONS)
def learn(
    state: LifetimeState, trajectory: Trajectory, has_joint: jax.Array, settings: PPO
) -> tuple[LifetimeState, IterationInfo, jax.Array]:
    """Makes one PPO update on `trajectory`, whose rollout ended in `state`.

    It also says whether the weights are still finite.
    """
    key, shuffle_key = jax.random.split(state.key)
    timestep = trajectory.timestep
    last = counted(state.episodes.observation, timestep.reward.shape[1])
    learner, metrics = ppo.update(state.learner, trajectory, last, has_joint, shuffle_key, settings)
    step_rewards = jnp.mean(timestep.reward - timestep.forfeit, axis=1)
    info = IterationInfo(_summarise(timestep) | metrics, step_rewards)
    state = LifetimeState(learner, state.episodes, key)
    return state, info, is_finite(state)


@jax.jit
def is_finite(state: LifetimeState) -> jax.Array:
    """Whether the weights are still finite."""
    return jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves(state.learner.agent)]).all()


def _summarise(timestep: TimeStep) -> ppo.Metrics:
    """Means per step, and over the episodes that ended: NaN if none did."""
    return {
        "step_reward": timestep.reward.mean(),
        "episodes": timestep.ended.sum(),
        "episode_return": jnp.mean(timestep.total_reward, where=timestep.ended),
        "episode_length": jnp.mean(timestep.length, where=timestep.ended),
        "termination_rate": timestep.terminated.mean(),
        "blow_ups": timestep.blew_up.sum(),
        "collisions": timestep.collided.sum(),
        **{f"reward/{name}": term.mean() for name, term in timestep.terms.items()},
    }


def train(
    state: LifetimeState,
    environment: Environment,
    settings: LifetimeConfig,
    report: Callable[[int], None] = lambda steps: None,
    threshold: float = -math.inf,
    updates: int | None = None,
    learner_device: Any = None,
) -> tuple[LifetimeState, IterationInfo]:
    """Makes that many `updates`, or a whole lifetime's. Returns their infos along a first axis.

    Learning stops early if the weights diverge, or if the predicted return is below `threshold`.
    `report` is told the steps that are done. Updates run on the `learner_device`, if one is given.
    """
    infos: list[IterationInfo] = []
    all_worlds, has_joint = np.ones(len(state.episodes.length), bool), environment.body.has_joint

    def collect(state: LifetimeState) -> tuple[LifetimeState, Trajectory]:
        learner, episodes, key = state
        episodes, trajectory, key = rollout(
            learner.agent, environment, episodes, key, True, all_worlds, settings
        )
        return LifetimeState(learner, episodes, key), trajectory

    updates = updates or settings.lifetime.num_updates
    collected = collect(state)
    for done in range(1, updates + 1):
        with jax.default_device(learner_device) if learner_device else contextlib.nullcontext():
            state, info, is_sound = learn(*collected, has_joint, settings.ppo)
        if done < updates:  # A device gets its next work before the host waits for this.
            collected = collect(state)
        infos.append(jax.device_get(info))
        report(done * settings.lifetime.batch_size)
        is_checked = done == early_stop_update(settings)
        if not is_sound or (
            is_checked and predicted_return(_stacked(infos).metrics, settings) < threshold
        ):
            break
    return state, _stacked(infos)


def _stacked(infos: list[IterationInfo]) -> IterationInfo:
    return jax.tree.map(lambda *rows: np.stack(rows), *infos)


def early_stop_update(settings: LifetimeConfig) -> int:
    """The update after which a lifetime may stop early: a third of the way through."""
    return max(settings.lifetime.num_updates // 3, 1)


def predicted_return(metrics: Mapping[str, Any], settings: LifetimeConfig) -> jax.Array:
    """An episode's expected return, from the last third of the updates before the early stop.

    It is the reward per step times the length that the rate of terminations implies. The episodes
    that happened to end would mislead, since all the long ones time out together.
    """
    end = early_stop_update(settings)
    recent = slice(end - max(end // 3, 1), end)
    hazard = jnp.clip(jnp.mean(metrics["termination_rate"][recent]), 1e-9, 1)
    length = -jnp.expm1(settings.task.episode_steps * jnp.log1p(-hazard)) / hazard
    return jnp.mean(metrics["step_reward"][recent]) * length
