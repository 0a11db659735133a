"""Section 2.2: one body learns to move from scratch, and is then given its fitness."""

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from darlei.learning import fitness, ppo
from darlei.learning.job import OK, Job, Result
from darlei.learning.rollout import Trajectory, rollout, start_episodes
from darlei.physics.interface import Body
from darlei.settings import PPO, Upbringing
from darlei.tasks.environment import Environment, Episodes, Outcome, open_environment

# The host waits for the device only this often, to report progress and to look for divergence.
_CHECKS_PER_LIFETIME = 20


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


def step(
    state: LifetimeState, environment: Environment, settings: Upbringing
) -> tuple[LifetimeState, Lesson]:
    """One rollout and one update. They are compiled apart, so all bodies share the update."""
    learner, episodes, key = state
    everyone = np.ones(len(episodes.length), bool)
    horizon = settings.lifetime.horizon
    episodes, trajectory, key = rollout(
        learner.agent, environment, episodes, key, True, everyone, settings.ppo, horizon
    )
    return _learn(LifetimeState(learner, episodes, key), trajectory, environment.body, settings.ppo)


def live(job: Job, threads: int = 1, report: Callable[[int], None] = lambda steps: None) -> Result:
    """Trains and measures the job's body. `report` is told the steps taken, now and then."""
    started = time.perf_counter()
    settings, lifetime = job.settings, job.settings.lifetime
    with open_environment(job.genotype, settings.task, settings.physics, threads) as environment:
        learning_key, fitness_key = lifetime_keys(job)
        state = init(environment, learning_key, settings)
        state, lessons = _learn_for_life(state, environment, settings, report)
        curve = [
            {"steps": (index + 1) * lifetime.batch_size}
            | {name: value.item() for name, value in lesson.metrics.items()}
            for index, lesson in enumerate(lessons)
        ]
        result = functools.partial(
            Result,
            steps=len(curve) * lifetime.batch_size,
            blow_ups=int(sum(row["blow_ups"] for row in curve)),
            curve=curve,
        )
        if _has_diverged(state):
            return result("diverged: the weights are not finite", time.perf_counter() - started)
        agent = state.learner.agent
        played = fitness.play_episodes(
            agent, environment, fitness_key, lifetime.fitness_episodes, settings
        )
    step_rewards = np.concatenate([lesson.step_rewards for lesson in lessons])
    return result(
        status=OK,
        seconds=time.perf_counter() - started,
        measures=fitness.measure(played, step_rewards, lifetime),
        reward_terms={name: float(term.mean()) for name, term in played.terms.items()},
        policy=agent.to_arrays(),
        walk=played.walk,
    )


def lifetime_keys(job: Job) -> tuple[jax.Array, jax.Array]:
    """The keys of the job's learning and of its fitness episodes."""
    learning_key, fitness_key = jax.random.split(jax.random.key(job.seed))
    return learning_key, fitness_key


def fresh_key(job: Job, seed: int) -> jax.Array:
    """A key for episodes that the job has neither learned from nor been selected on."""
    *_, unused = jax.random.split(jax.random.key(job.seed), 3)
    return jax.random.fold_in(unused, seed)


def _learn_for_life(
    state: LifetimeState,
    environment: Environment,
    settings: Upbringing,
    report: Callable[[int], None],
) -> tuple[LifetimeState, list[Lesson]]:
    lessons = []
    updates_per_check = max(settings.lifetime.num_updates // _CHECKS_PER_LIFETIME, 1)
    for done in range(1, settings.lifetime.num_updates + 1):
        state, lesson = step(state, environment, settings)
        lessons.append(lesson)
        if done % updates_per_check == 0:
            if _has_diverged(state):
                break
            report(done * settings.lifetime.batch_size)
    return state, jax.device_get(lessons)


def _has_diverged(state: LifetimeState) -> bool:
    return not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.learner.agent))


@functools.partial(jax.jit, static_argnames="settings")
def _learn(
    state: LifetimeState, trajectory: Trajectory, body: Body, settings: PPO
) -> tuple[LifetimeState, Lesson]:
    key, shuffle_key = jax.random.split(state.key)
    learner, metrics = ppo.update(
        state.learner, trajectory, state.episodes.observation, body.has_joint, shuffle_key, settings
    )
    outcome = trajectory.outcome
    step_rewards = jnp.mean(outcome.reward - outcome.forfeit, axis=(1, 2))
    lesson = Lesson(_summarise(outcome) | metrics, step_rewards)
    return LifetimeState(learner, state.episodes, key), lesson


def _summarise(outcome: Outcome) -> ppo.Metrics:
    """Means per step, and over the episodes that ended: NaN if none did."""
    return {
        "step_reward": outcome.reward.mean(),
        "episodes": outcome.ended.sum(),
        "episode_return": jnp.mean(outcome.total_reward, where=outcome.ended),
        "episode_length": jnp.mean(outcome.length, where=outcome.ended),
        "blow_ups": outcome.blew_up.sum(),
        **{f"reward/{name}": term.mean() for name, term in outcome.terms.items()},
    }
