"""Trains a body again from scratch, which tells a good body from a lucky lifetime."""

import dataclasses
from pathlib import Path

import numpy as np

from darlei.analysis.history import History
from darlei.analysis.scoring import choose
from darlei.learning.job import Job
from darlei.run_files import retraining_file
from darlei.settings import RETRAINING_LIFETIMES
from darlei.training.driver import InProcess
from lerl.common import files
from lerl.common.reporting.progress import Progress
from lerl.common.reporting.statistics import mean_with_interval
from lerl.common.settings import Count, checked_argument


def retrain(
    run: str | Path, *, individual: int | None = None, times: int = RETRAINING_LIFETIMES
) -> list[float | None]:
    """Trains a body again from scratch, and stores each result in the run, so none is done twice.

    Args:
        run: A run directory.
        individual: The id of the body. By default it is the champion.
        times: The number of lifetimes, each with another seed.

    Returns:
        The fitness of each lifetime, or None for one that failed.
    """
    times = checked_argument("times", times, Count)
    history = History.read(run)
    files.check_writable(history.run.path, "the lifetimes")
    history, id = choose(history, individual)
    job = history.job(id)

    found, steps = list(history.retrained.get(id, [])), job.settings.lifetime.steps_taken
    jobs = [_from_scratch(job, number) for number in range(len(found), times)]
    with (
        Progress(times * steps) as progress,
        history.gin_in_force(),
        files.pinning(history.run.path),
    ):
        progress.resume_at(min(len(found), times) * steps)
        # Without workers, so a script that calls this needs no `__main__` guard.
        ended = InProcess().run_all(jobs, lambda taken: progress.update(len(found) * steps + taken))
        for _, result in ended:
            found.append(result.measures.fitness)
            files.write_json(retraining_file(history.run.path, id), {"fitness": found})
    return found[:times]


def _from_scratch(job: Job, number: int) -> Job:
    """Returns a whole lifetime of the job's body, with a seed for each `number`."""
    seed = int(np.random.default_rng([job.seed, number]).integers(2**31))
    return dataclasses.replace(job, seed=seed, start=None, threshold=None, stage=None)


def describe(fitness: list[float | None]) -> str:
    """Returns the command's sentence on the fitness of the further lifetimes."""
    succeeded = [value for value in fitness if value is not None]
    if not succeeded:
        return "Every lifetime failed."
    mean = mean_with_interval(succeeded)
    interval = "" if mean.low is None else ", with its 95% interval"
    return (
        f"Trained again, its fitness is {mean}{interval}. "
        f"Lifetimes: {len(fitness)}, of which {len(fitness) - len(succeeded)} failed."
    )
