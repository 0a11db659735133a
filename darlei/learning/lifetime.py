"""Section 2.2: one body learns to move, and is then given its fitness."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from darlei.learning import bouts, fitness, pausing, training_loop
from darlei.learning.agent import Agent
from darlei.learning.gait import measure_gait
from darlei.learning.job import OK, STILLBORN, Job, Result
from darlei.learning.rollout import rollout, start_episodes
from darlei.learning.training_loop import IterationInfo, LifetimeState, predicted_return
from darlei.morphology.joints import Joints
from darlei.settings import LifetimeConfig
from darlei.tasks.environment import Environment
from lerl.common.runs.compilation_cache import enable_compilation_cache


def train_lifetime(
    job: Job, threads: int = 1, report: Callable[[int], None] = lambda steps: None
) -> Result:
    """Trains and measures the job's body, for a whole lifetime or for the job's stage of one.

    `report` is told the steps taken, after each update.
    """
    started = time.perf_counter()
    enable_compilation_cache()
    settings, stage = job.settings, job.stage
    if job.start is not None:
        settings = dataclasses.replace(settings, lifetime=settings.lifetime.with_inheritance())
    lifetime = settings.lifetime
    # Asked here, since physics on the host makes the CPU the default device.
    learner_device = jax.device_put(0).device if settings.fills_an_accelerator else None
    with bouts.open_environments(job, settings, threads) as environments:
        state, earlier = _first_state(job, environments[0], settings)
        cost = 0
        if stage and stage.min_episode_steps:
            survives, cost = _survives(state, environments[0], settings, stage.min_episode_steps)
            if not survives:
                return Result(STILLBORN, time.perf_counter() - started, cost=cost)
        state, infos = _learn(job, state, environments, settings, report, learner_device)
        cost += len(infos.step_rewards) * lifetime.batch_size if infos else 0
        infos = _joined(earlier, infos)
        metrics, step_rewards = infos or ({}, np.zeros(0))  # A stage may only play.
        curve = [
            {"steps": (index + 1) * lifetime.batch_size}
            | {name: column[index].item() for name, column in metrics.items()}
            for index in range(len(step_rewards))
        ]
        result = functools.partial(
            Result,
            steps=len(curve) * lifetime.batch_size,
            blow_ups=sum(row["blow_ups"] for row in curve),
            curve=curve,
            cost=cost,
        )
        if not training_loop.is_finite(state):
            return result("diverged: the weights are not finite", time.perf_counter() - started)
        episodes = stage.episodes if stage else lifetime.fitness_episodes
        agent = state.learner.agent
        plays = [fitness.policy_rollout(agent, each, settings) for each in environments]
        results = fitness.play_in_each(
            plays, environments, lifetime_keys(job)[1], episodes, lifetime.num_envs
        )
    result = functools.partial(result, cost=cost + int(results.length.sum()))
    measures = fitness.measure(results, np.ravel(step_rewards), job)
    if not np.isfinite(measures.fitness or 0):
        return result(f"its fitness is {measures.fitness}", time.perf_counter() - started)
    promise = None if stage else float(predicted_return(metrics, settings))
    assert results.walk is not None
    return result(
        status=OK,
        seconds=time.perf_counter() - started,
        measures=dataclasses.replace(measures, promise=promise, **measure_gait(job, results.walk)),
        reward_terms={name: float(term.mean()) for name, term in results.terms.items()},
        policy=state.learner.agent.to_arrays(),
        walk=results.walk,
        paused=pausing.pause(state, infos) if stage and infos else {},
        scene=results.scene_arrays,
        episodes={"advance": results.distance, **results.terms},
    )


def lifetime_keys(job: Job) -> tuple[jax.Array, jax.Array]:
    """The keys of the job's learning and of its fitness episodes. Each stage plays new ones."""
    learning_key, fitness_key = jax.random.split(jax.random.key(job.seed))
    if job.stage and job.stage.number:
        # From the top, since rounds of fitness episodes fold in small numbers.
        fitness_key = jax.random.fold_in(fitness_key, 2**31 - job.stage.number)
    return learning_key, fitness_key


def evaluation_key(job: Job, seed: int) -> jax.Array:
    """A key for episodes that the job has neither learned from nor been selected on."""
    *_, unused = jax.random.split(jax.random.key(job.seed), 3)
    return jax.random.fold_in(unused, seed)


def _first_state(
    job: Job, environment: Environment, settings: LifetimeConfig
) -> tuple[LifetimeState, IterationInfo | None]:
    """With what the earlier stages saw, if there were any."""
    joints = Joints.of(job.genotype) if settings.ppo.network else None
    state = training_loop.init(environment, lifetime_keys(job)[0], settings, joints)
    if job.paused is not None:
        return pausing.resume(job.paused, state)
    if job.start is not None:
        inherited = Agent.from_arrays(job.start, settings.ppo)
        state = state._replace(learner=state.learner._replace(agent=inherited))
    return state, None


def _survives(
    state: LifetimeState, environment: Environment, settings: LifetimeConfig, steps: int
) -> tuple[bool, int]:
    """Whether any copy stays up for `steps` under the untrained policy, and the steps that took."""
    (agent, _), episodes, key = state
    all_worlds, lifetime = np.ones(len(episodes.length), bool), settings.lifetime
    rollouts, longest = math.ceil(steps / lifetime.horizon), 0
    for _ in range(rollouts):
        episodes, seen, key = rollout(agent, environment, episodes, key, True, all_worlds, settings)
        longest = max(longest, int(np.max(seen.timestep.length - seen.timestep.died)))
    return longest >= steps, rollouts * lifetime.batch_size


def _learn(
    job: Job,
    state: LifetimeState,
    environments: Sequence[Environment],
    settings: LifetimeConfig,
    report: Callable[[int], None],
    learner_device: Any,
) -> tuple[LifetimeState, IterationInfo | None]:
    threshold = -math.inf if job.threshold is None else job.threshold
    lifetime, stage = settings.lifetime, job.stage
    updates = (stage.end - stage.start) // lifetime.batch_size if stage else lifetime.num_updates
    parts: list[IterationInfo] = []

    def report_all(steps: int) -> None:
        report(steps + sum(len(part.step_rewards) for part in parts) * lifetime.batch_size)

    for environment, share in bouts.rounds(environments, updates, settings) if updates else ():
        if settings.task.is_game:
            key, start_key = jax.random.split(state.key)
            episodes = start_episodes(environment, start_key, lifetime.num_envs)
            state = LifetimeState(state.learner, episodes, key)
        state, infos = training_loop.train(
            state, environment, settings, report_all, threshold, share, learner_device
        )
        parts.append(infos)
    return state, _joined(*parts)


def _joined(*parts: IterationInfo | None) -> IterationInfo | None:
    known = list(filter(None, parts))
    return jax.tree.map(lambda *rows: np.concatenate(rows), *known) if known else None
