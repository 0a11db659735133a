"""Section 2.2: one body learns to move, and is then given its fitness."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable

import jax
import numpy as np

from darlei.learning import fitness, lesson, loops
from darlei.learning.agent import Agent
from darlei.learning.job import OK, Job, Result
from darlei.learning.promise import promise
from darlei.physics.mujoco_backend import MujocoBackend
from darlei.tasks.building import open_environment
from lerl.experiment.compilation import keep_compiled_code


def live(job: Job, threads: int = 1, report: Callable[[int], None] = lambda steps: None) -> Result:
    """Trains and measures the job's body.

    `report` is told the steps taken now and then, unless the whole lifetime is one compiled call.
    """
    started = time.perf_counter()
    keep_compiled_code()
    lifetime = job.settings.lifetime if job.start is None else job.settings.lifetime.of_heir()
    settings = dataclasses.replace(job.settings, lifetime=lifetime)
    bar = -math.inf if job.bar is None else job.bar
    with open_environment(job.genotype, settings, threads) as environment:
        learning_key, fitness_key = lifetime_keys(job)
        state = lesson.init(environment, learning_key, settings)
        if job.start is not None:
            inherited = Agent.from_arrays(job.start, settings.ppo)
            state = state._replace(learner=state.learner._replace(agent=inherited))
        if isinstance(environment.backend, MujocoBackend):
            state, lessons, play = loops.lesson_by_lesson(state, environment, settings, report, bar)
        else:
            state, lessons, play = loops.in_one_call(state, environment, settings, bar)
        curve = [
            {"steps": (index + 1) * lifetime.batch_size}
            | {name: column[index].item() for name, column in lessons.metrics.items()}
            for index in range(len(lessons.step_rewards))
        ]
        result = functools.partial(
            Result,
            steps=len(curve) * lifetime.batch_size,
            blow_ups=int(lessons.metrics["blow_ups"].sum()),
            curve=curve,
        )
        if not lesson.is_sound(state):
            return result("diverged: the weights are not finite", time.perf_counter() - started)
        played = fitness.play_episodes(
            play, environment, fitness_key, lifetime.fitness_episodes, lifetime.num_envs
        )
    measures = fitness.measure(played, np.ravel(lessons.step_rewards), job)
    if not np.isfinite(measures.fitness or 0):
        return result(f"its fitness is {measures.fitness}", time.perf_counter() - started)
    return result(
        status=OK,
        seconds=time.perf_counter() - started,
        measures=dataclasses.replace(measures, promise=float(promise(lessons.metrics, settings))),
        reward_terms={name: float(term.mean()) for name, term in played.terms.items()},
        policy=state.learner.agent.to_arrays(),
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
