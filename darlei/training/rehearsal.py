"""Estimates a run's time, by having its workers train some founders for a moment."""

import dataclasses
import math
import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

from darlei.learning.job import OK, Job, Result
from darlei.settings import EVALUATION_EPISODES, Experiment, LifetimeConfig, Stage
from darlei.standings import FINALISTS
from darlei.training.pool import LifetimePool
from darlei.training.schedule import Schedule
from lerl.common import stopping
from lerl.common.errors import RunError

_BODIES, _STEPS = 8, 16_000
_LARGEST_BATCH_ON_A_CPU = 4096  # A larger one costs about as much for each step.
_SECONDS_OF_A_REPORT = 10
_COST_OF_A_PLAYED_STEP = 0.5  # Roughly, beside one that is learned from.


class Pace(NamedTuple):
    """The seconds that a worker takes to start and compile, for each job, and for each step."""

    start: float
    job: float
    step: float


def measure_pace(
    experiment: Experiment, schedule: Schedule, workers: LifetimePool, count: int, device: str
) -> Pace:
    """Times a job of one update and a longer one for each body, on `count` busy workers."""
    settings = (
        _smaller(experiment.lifetime_config) if device == "cpu" else experiment.lifetime_config
    )
    batch = settings.lifetime.batch_size
    births = (
        schedule.birth(id, []) for id in range(min(_BODIES, experiment.tournament.population_size))
    )
    bodies = [birth.genotype for birth in births if birth]

    def jobs(updates: int, number: int) -> list[Job]:
        stage = Stage(0, 0, 0, updates * batch, 1)
        return [
            Job(id, id, bodies[id % len(bodies)], settings, stage=stage) for id in range(number)
        ]

    started = time.perf_counter()
    _run(jobs(1, count), workers)
    start, number = time.perf_counter() - started, max(len(bodies), count)
    short, long = (_run(jobs(n, number), workers) for n in (1, 2 + _STEPS // batch))
    seconds, steps = (
        [statistics.mean(getattr(result, name) for result in results) for results in (short, long)]
        for name in ("seconds", "steps")
    )
    step = (seconds[1] - seconds[0]) / (steps[1] - steps[0])
    # MJX and Warp compile for a body in its first job, which the second is then spared.
    if step <= 0 or experiment.physics.backend != "mujoco":
        step = seconds[1] / steps[1]
    return Pace(start, max(seconds[0] - step * steps[0], 0), step)


def seconds_left(experiment: Experiment, steps: int, pace: Pace, count: int) -> float:
    """Returns the time of the run's last `steps`, with `count` workers that do not share a core."""
    spend = _seconds_of_a_race if experiment.tournament.has_budget else _seconds_of_generations
    episodes = 2 * EVALUATION_EPISODES  # Those of the champion, and of the best founder.
    if not experiment.racing.final_share:
        episodes += FINALISTS * experiment.tournament.episodes_of_a_finalist
    playing = episodes * experiment.task.episode_steps * pace.step * _COST_OF_A_PLAYED_STEP
    scoring = pace.start + playing
    return pace.start + spend(experiment, steps, pace, count) + scoring + _SECONDS_OF_A_REPORT


def _seconds_of_generations(experiment: Experiment, steps: int, pace: Pace, count: int) -> float:
    settings, lifetime = experiment.tournament, experiment.lifetime
    episodes = lifetime.fitness_episodes * experiment.task.episode_steps
    own, inherited = lifetime.steps_taken, lifetime.with_inheritance().steps_taken
    children = min(settings.num_lifetimes - settings.population_size, steps // inherited)
    founders = (steps - children * inherited) // own
    # Children wait for all the founders, and in a game for the whole last generation.
    at_once = min(count, settings.tournaments_per_generation) if experiment.task.is_game else count
    turns = (math.ceil(founders / count), own), (math.ceil(children / at_once), inherited)
    return sum(number * (pace.job + (each + episodes) * pace.step) for number, each in turns)


def _seconds_of_a_race(experiment: Experiment, steps: int, pace: Pace, count: int) -> float:
    """Only the finalists are busy in the play-off, and only its winner after that."""
    racing = experiment.racing
    alone = min(steps, experiment.steps_of_the_winner)
    playoff = min(steps - alone, experiment.playoff_cost)
    turns = math.ceil(racing.finalists / count)
    shares = [math.prod(racing.promoted_shares[:stage]) for stage in range(racing.playoff)]
    costs = [experiment.cost_of(experiment.stage(0, stage)) for stage in range(racing.playoff)]
    step = pace.step + pace.job / statistics.fmean(costs, shares)
    search = (steps - alone - playoff) * step / count
    return search + (playoff * turns / racing.finalists + alone) * pace.step


def _smaller(settings: LifetimeConfig) -> LifetimeConfig:
    """Shrinks a large batch, so that a rehearsal takes seconds."""
    lifetime, ppo = settings.lifetime, settings.ppo
    fewest = min(lifetime.num_envs, max(settings.arena.creatures_per_world, 16))
    num_envs = min(lifetime.num_envs, max(_LARGEST_BATCH_ON_A_CPU // lifetime.horizon, fewest))
    minibatch = min(ppo.minibatch_size, num_envs * lifetime.horizon)
    return dataclasses.replace(
        settings,
        lifetime=dataclasses.replace(lifetime, num_envs=num_envs),
        ppo=dataclasses.replace(ppo, minibatch_size=minibatch),
    )


def _run(jobs: Sequence[Job], workers: LifetimePool) -> list[Result]:
    """Returns the results of the jobs that succeed."""
    waiting, results = list(jobs), list[Result]()
    while len(results) < len(jobs):
        stopping.raise_if_stopped()
        while waiting and workers.has_room:
            workers.submit(waiting.pop())
        results += [result for _, result in workers.collect(0.05)]
    if succeeded := [result for result in results if result.status == OK]:
        return succeeded
    raise RunError(f"The lifetimes of this run would fail: {results[0].status}")
