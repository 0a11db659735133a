"""Runs lifetimes on workers, and keeps each result under a digest of all that it depends on.

So a command that is given again, perhaps with more bodies or seeds, does only what is new.
"""

import collections
import contextlib
import dataclasses
import hashlib
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from darlei.config import to_gin
from darlei.learning.job import OK, Job, Measures, Result
from darlei.run_files import LOG, naming, read_arrays, write_arrays
from darlei.settings import Experiment, Task
from darlei.training import driver
from darlei.training.checks import resolve_defaults
from darlei.training.costs import estimate_resources
from darlei.training.driver import Driver, Shared, count_workers, pickled_main_parts, pickled_part
from lerl.common import files, stopping
from lerl.common.errors import InputError, RunError
from lerl.common.gin.registry import unscoped
from lerl.common.gin.runs import parts_of
from lerl.common.reporting.progress import Progress
from lerl.common.runs.directory import locked, version_of
from lerl.common.runs.resources import check_resources
from lerl.common.settings import Natural, checked_argument

LIFETIMES = "lifetimes"
_GROUPS = ("policy", "scene", "episodes")  # The fields of a result that hold named arrays.


def for_trials(given: Experiment) -> Experiment:
    """Keeps the settings of lifetimes and workers, and drops those that only a run has."""
    settings = given.lifetime_config
    lifetime = dataclasses.replace(settings.lifetime, inherited_steps=None, early_stop=0)
    groups: dict[str, Any] = vars(settings) | {"lifetime": lifetime}
    return Experiment(**groups, workers=given.workers, bindings=given.bindings)


def with_task(experiment: Experiment, name: Any) -> Experiment:
    return dataclasses.replace(experiment, task=experiment.task.renamed(name))


def checked_seeds(seeds: Sequence[int]) -> tuple[int, ...]:
    seeds = checked_argument("seeds", list(seeds), tuple[Natural, ...])
    if not 0 < len(seeds) == len(set(seeds)):
        raise InputError("--seeds must list at least one seed, and none twice.")
    return tuple(seeds)


class Batch:
    """Runs the jobs whose results its folder lacks, and stores each as it comes."""

    def __init__(
        self, experiment: Experiment, folder: Path, workers: Driver, progress: Progress
    ) -> None:
        self._bindings, self._folder = experiment.bindings, folder
        self._workers, self._progress, self._steps = workers, progress, 0

    def run(self, jobs: Sequence[tuple[str, Job]]) -> list[Result]:
        """Returns the result of each job, which comes with a title for the log.

        A failure is not kept, so the next command tries it again.
        """
        paths = [self._folder / f"{self._digest(job)}.npz" for _, job in jobs]
        distinct = {path: id for id, path in enumerate(paths)}
        waiting = [id for path, id in distinct.items() if not path.exists()]
        self._steps += sum(_steps(job) for id, (_, job) in enumerate(jobs) if id not in waiting)
        self._progress.resume_at(self._steps)
        if kept := len(distinct) - len(waiting):
            self._progress.say(f"{kept} of {len(distinct)} results are in {self._folder} already.")
        numbered, failures = (dataclasses.replace(jobs[id][1], id=id) for id in waiting), {}
        for job, result in self._workers.run_all(numbered, self._show_progress):
            title = jobs[job.id][0]
            self._steps += _steps(job)
            if result.status == OK:
                _save(result, paths[job.id])
                self._progress.say(f"{title}: return {result.measures.episode_return:.4g}")
            else:
                failures[paths[job.id]] = result
                self._progress.say(f"Failed: {title}: {result.status}")
        return [failures.get(path) or _load(path) for path in paths]

    def _show_progress(self, steps_under_way: int) -> None:
        self._progress.update(self._steps + steps_under_way)

    def _digest(self, job: Job) -> str:
        """Returns a name for all that a job's result depends on, with the user's own code."""
        stage = job.stage and job.stage._replace(id=0)
        described = dataclasses.replace(job, id=0, stage=stage, opponents=()).to_dict()
        bodies = [opponent.genotype.to_dict() for opponent in job.opponents]
        digest = hashlib.sha256(json.dumps([described, bodies, version_of("lineage-rl")]).encode())
        for part in parts_of(job.settings):
            digest.update(json.dumps(self._bindings).encode() + _code_of(unscoped(part)[1]))
        for policy in (job.start or {}, *(opponent.policy for opponent in job.opponents)):
            for name in sorted(policy):
                digest.update(policy[name].tobytes())
        return digest.hexdigest()[:20]


def check_succeeded(titles: Sequence[str], results: Sequence[Result], outcome: str) -> None:
    """Raises an error that names the first failure, if there is one."""
    failed = [pair for pair in zip(titles, results, strict=True) if pair[1].status != OK]
    if failed:
        title, result = failed[0]
        raise RunError(f"{len(failed)} failed, {outcome}. The first is {title}: {result.status}")


def _code_of(part: Any) -> bytes:
    """Returns the code of a user's part, which is its module's file.

    A notebook has none, so its part is taken as workers are sent it.
    """
    file = getattr(sys.modules[part.__module__], "__file__", None)
    return Path(file).read_bytes() if file else pickled_part(part)


@contextlib.contextmanager
def open_batch(
    experiment: Experiment, out: Path, jobs: int, steps: int, tasks: Sequence[Task] = ()
) -> Iterator[Batch]:
    """Checks and starts workers for at most `jobs` at once, and `steps` of learning in all."""
    experiment, device = resolve_defaults(experiment)
    count = min(count_workers(experiment.workers, device), jobs)
    workers = dataclasses.replace(experiment.workers, count=count)
    needs = estimate_resources(dataclasses.replace(experiment, workers=workers), device)
    check_resources([need for need in needs if need.resource != "disk"])
    driver.check_workers(workers)
    parts = pickled_main_parts(experiment, tasks)
    shared = Shared(workers.timeout, to_gin(experiment), parts, device != "cpu")
    with (
        stopping.deferring_signals(),
        locked(out / LIFETIMES),
        Progress(steps, out / LIFETIMES / LOG) as progress,
        driver.open_workers(workers, count, shared) as pool,
    ):
        files.remove_partials(out / LIFETIMES)
        progress.say(f"Steps of learning: {steps:,}. Workers: {count}, on {device}.")
        yield Batch(experiment, out / LIFETIMES, pool, progress)


def _steps(job: Job) -> int:
    return job.stage.end - job.stage.start if job.stage else job.settings.lifetime.steps_taken


def _save(result: Result, path: Path) -> None:
    summary = {"seconds": result.seconds, "steps": result.steps, "measures": vars(result.measures)}
    arrays = {"summary": np.array(json.dumps(summary)), "walk": np.asarray(result.walk)}
    groups = {group: getattr(result, group) for group in _GROUPS} | {"curve": columns_of(result)}
    for group, named in groups.items():
        arrays |= {f"{group}/{name}": array for name, array in named.items()}
    write_arrays(path, arrays)


def _load(path: Path) -> Result:
    contents = "a lifetime, so delete it"
    arrays = read_arrays(path, contents)
    groups: Mapping[str, Any] = collections.defaultdict(dict)
    for key, array in arrays.items():
        group, _, name = key.partition("/")
        groups[group][name] = array
    with naming(path, contents):
        summary, curve = json.loads(arrays["summary"].item()), groups["curve"]
        return Result(
            OK,
            **summary | {"measures": Measures(**summary["measures"])},
            curve=[dict(zip(curve, row, strict=True)) for row in zip(*curve.values(), strict=True)],
            walk=arrays["walk"],
            **{group: groups[group] for group in _GROUPS},
        )


def columns_of(result: Result) -> dict[str, np.ndarray]:
    """Returns a result's learning curve, with an array for each column."""
    names = result.curve[0] if result.curve else ()
    return {name: np.array([row[name] for row in result.curve]) for name in names}
