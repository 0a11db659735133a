"""DERL's test of a body: how well, and how soon, it learns tasks that it did not evolve for."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

from darlei.config import from_gin_with_tasks, in_force, to_gin
from darlei.learning.job import Job
from darlei.settings import TRIAL_SEEDS, DerlTaskName, Experiment, GameName, Stage, TaskName
from darlei.settings.user_parts import name_of
from darlei.training.planning import resolve_defaults
from darlei.trials.batch import check_succeeded, checked_seeds, for_trials, open_batch, with_task
from darlei.trials.entrants import Given, read_entrants
from darlei.trials.transfer_report import Trial, write_transfer
from lerl.common.config.settings import as_list
from lerl.common.errors import InputError, suggestion
from lerl.common.files import user_path
from lerl.common.runs.outputs import Outputs
from lerl.common.workers.processes import exit_if_unguarded

_OUTPUTS = Outputs(
    "darlei transfer", "DARLEI: each body learns", ("transfer.csv", "scores.tex", "scores.md")
)


def transfer(
    bodies: Sequence[Given],
    out: str | Path,
    *,
    tasks: Sequence[str | Callable[[], Any]] = get_args(DerlTaskName),
    gin_files: Sequence[str | Path] = (),
    gin_bindings: Sequence[str] = (),
    seeds: Sequence[int] = TRIAL_SEEDS,
    founders: bool = False,
) -> Path:
    """Trains each body from scratch on each task. Writes `transfer.csv`, and returns its report.

    If some lifetimes fail, it writes those of the others, and then raises a `RunError`.
    Workers are spawned, so a script must call this under `if __name__ == "__main__":`.

    Args:
        bodies: Genotypes, MJCF files, folders of those, or runs, which stand for their champions.
        out: The folder for the results. A lifetime that it holds already is not done again.
        tasks: Values of `Task.name`, such as `'patrol'`, `'@my.Task'` or a subclass of `Rules`. By
            default DERL's eight.
        gin_files: The settings of the lifetimes and the workers. By default `transfer.gin`.
        gin_bindings: Strings such as `'Name.parameter=1'`, which win over the files.
        seeds: Each gives each body one lifetime on each task.
        founders: Whether each run also enters the founder that its champion descends from.
    """
    exit_if_unguarded()
    out, seeds = user_path(out), checked_seeds(seeds)
    _OUTPUTS.check(out)
    base, by_task = _read_settings(as_list(tasks), gin_files, gin_bindings)
    entrants = read_entrants(bodies, founders)
    if not (entrants and by_task):
        raise InputError("Give at least one body and one task.")

    # By task, so that a worker compiles each of them once.
    cells, jobs = list(itertools.product(by_task, entrants, seeds)), []
    for task, body, seed in cells:
        job = Job(0, seed, entrants[body], by_task[task].lifetime_config)
        no_learning = Stage(0, 0, 0, 0, base.lifetime.fitness_episodes)
        title = f"{body} on {task}, seed {seed}"
        jobs += [(f"{title}, untrained", dataclasses.replace(job, stage=no_learning)), (title, job)]
    chosen = [experiment.task for experiment in by_task.values()]
    with in_force(base):
        steps = len(cells) * base.lifetime.steps_taken
        with open_batch(base, out, len(cells), steps, chosen) as batch:
            results = batch.run(jobs)
        parts = zip(cells, jobs[1::2], results[::2], results[1::2], strict=True)
        trials = [Trial(body, task, job, *pair) for (task, body, _), (_, job), *pair in parts]
        titles = [title for title, _ in jobs]
        if not any(trial.has_succeeded for trial in trials):
            check_succeeded(titles, results, "so there is nothing to report")
        config = to_gin(base, [task.name for task in chosen])
        with _OUTPUTS.writing(out) as draft:
            report = out / write_transfer(trials, config, draft).name
    check_succeeded(titles, results, f"and {report} has the others")
    return report


def _read_settings(
    tasks: Sequence[Any], gin_files: Sequence[str | Path], gin_bindings: Sequence[str]
) -> tuple[Experiment, dict[str, Experiment]]:
    """Those that all tasks share, and each task's under its name."""
    references = [task for task in tasks if isinstance(task, str) and task.startswith("@")]
    files = as_list(gin_files) or ["gin_configs/darlei/transfer.gin"]
    given, found = from_gin_with_tasks(files, gin_bindings, references)
    base, own, by_task = for_trials(given), dict(zip(references, found, strict=True)), {}
    for task in tasks:
        name = task.removeprefix("@") if isinstance(task, str) else name_of(task)
        if name in by_task:
            raise InputError(f"--tasks has {name} twice. Give each task a name of its own.")
        experiment = with_task(base, task if callable(task) else own.get(task) or _checked(task))
        with in_force(experiment):
            by_task[name], _ = resolve_defaults(experiment)
    return base, by_task


def _checked(task: str) -> str:
    known = [name for name in get_args(TaskName) if name not in get_args(GameName)]
    if task in get_args(GameName):
        raise InputError(f"{task} is a game, which `darlei contest --game {task}` plays.")
    if task not in known:
        raise InputError(
            f"--tasks has {task!r}, which is none of {', '.join(known)}.{suggestion(task, known)}"
        )
    return task
