"""A population for each of several tasks, in turn. Each is a run in a folder of its own."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from lerl import records
from lerl.common import files
from lerl.common.gin.bind import gin_names, gin_values
from lerl.common.gin.parse import PARSED
from lerl.common.gin.read import GinFiles
from lerl.common.gin.write import format_gin
from lerl.common.reporting.progress import Callback
from lerl.common.runs import resuming
from lerl.common.runs.checkpoints import Checkpoints
from lerl.common.runs.directory import RunDirectory, check_unoccupied, holds_run, locked
from lerl.common.runs.lifecycle import RunPlan, Train
from lerl.config import Loaded, Tasks, in_force, load_tasks
from lerl.settings import Experiment, Runner
from lerl.training.plan import LENGTH, plan_run
from lerl.training.run import prepare
from lerl.training.setup import Setup, set_up

_TASKS = "tasks.gin"
_MARK = "# The tasks of the run in this folder."


@dataclasses.dataclass(frozen=True)
class TaskPlan:
    """`founded_after` has the `_end_settings` of each task whose perceptions this one reuses."""

    setup: Setup
    plan: RunPlan
    notes: Sequence[str]
    founded_after: list[Any]

    @contextlib.contextmanager
    def prepare(self, callbacks: Sequence[Callback] = ()) -> Iterator[Train]:
        folder = self.plan.folder
        resumes = _has_same_founders(RunDirectory(folder), self.founded_after)
        notes = list(self.notes)
        if not resumes:
            notes.append("An earlier task has a new result, so this one starts again from it.")
        with prepare(self.setup, folder, notes, resumes, callbacks) as train:

            def train_task(run: RunDirectory, estimate: str) -> None:
                if not resumes:
                    files.write_text(folder / records.METRICS, "")
                    Checkpoints(folder / records.CHECKPOINTS).remove_after(0)
                run.update(founded_after=self.founded_after)
                train(run, estimate)

            yield train_task


def tasks_for(folder: Path, gin_files: GinFiles, gin_bindings: Sequence[str]) -> Tasks:
    """Returns the tasks asked for, over those of the run in `folder`."""
    if not _holds_tasks(folder):
        return load_tasks([PARSED, *gin_files], gin_bindings)
    stored = load_tasks([folder / _TASKS], ())
    asked = load_tasks([folder / _TASKS, PARSED, *gin_files], gin_bindings)
    if found := list(resuming.changes(_outline(stored), _outline(asked), LENGTH, free=())):
        raise resuming.refusal(folder, found, LENGTH)
    return asked


def plan_tasks(
    tasks: Tasks,
    folder: Path,
    load: Callable[[Path, Sequence[str]], Loaded],
    validated_setup: Callable[[Experiment, Path], Setup],
) -> list[TaskPlan]:
    """Checks every task, and writes nothing. `load` takes a task's folder and bindings."""
    if not _holds_tasks(folder):
        check_unoccupied(folder, (_TASKS, *records.ALL_FILES))
    plans: list[TaskPlan] = []
    for name, bindings in tasks.bindings.items():
        loaded = load(folder / name, bindings)
        with in_force(loaded.experiment):
            if tasks.reuse_perceptions and plans:
                plans.append(_following(plans[-1], loaded, folder / name))
            else:
                setup = validated_setup(loaded.experiment, folder / name)
                plans.append(TaskPlan(setup, plan_run(setup, folder / name), loaded.notes, []))
        plans[-1].plan.check()
    return plans


@contextlib.contextmanager
def claiming(tasks: Tasks, folder: Path, plans: Sequence[TaskPlan]) -> Iterator[None]:
    """Locks `folder`, and stores the settings of every task, so that those that wait keep them."""
    with locked(folder), files.explaining_disk_errors():
        files.remove_partials(folder)
        for plan in plans:
            if not holds_run(plan.plan.folder):
                plan.plan.open().update(status="stopped")
        text = format_gin(gin_values(tasks, gin_names(Tasks, "Tasks")))
        files.write_text(folder / _TASKS, f"{_MARK}\n{text}", durable=True)
        yield


def _following(earlier: TaskPlan, loaded: Loaded, folder: Path) -> TaskPlan:
    experiment, source = loaded.experiment, earlier.plan.folder
    agent = experiment.agent.with_donor(str(source.resolve()))
    setup = set_up(dataclasses.replace(experiment, agent=agent))
    donor = earlier.setup.algorithm.weight_shapes()
    agent.borrow(setup.algorithm.weight_shapes(), donor, f"the task {source.name!r}")
    endings = [*earlier.founded_after, _end_settings(earlier.setup.experiment.runner)]
    alone = plan_run(setup, folder)
    plan = dataclasses.replace(
        alone,
        free=(*alone.free, "GaplsAgent.perceptions_from"),  # The folder may have moved.
        is_complete=lambda run: alone.is_complete(run) and _has_same_founders(run, endings),
    )
    return TaskPlan(setup, plan, loaded.notes, endings)


def _end_settings(runner: Runner) -> int | list[Any]:
    """Returns the settings that may change in a finished task, and so change its champion."""
    if runner.target_return is not None:
        return [runner.num_iterations, runner.playoff_episodes, runner.target_return]
    if runner.playoff_episodes != 0:
        return [runner.num_iterations, runner.playoff_episodes]
    return runner.num_iterations


def _has_same_founders(run: RunDirectory, endings: list[Any]) -> bool:
    return run.describe().get("founded_after", endings) == endings


def _holds_tasks(folder: Path) -> bool:
    return files.whole_lines(folder / _TASKS)[:1] == [_MARK]


def _outline(tasks: Tasks) -> dict[str, str]:
    """Returns what `tasks.gin` must keep. Each task's own settings are compared in its folder."""
    return {
        "The list of Tasks.bindings": repr(list(tasks.bindings)),
        "Tasks.reuse_perceptions": repr(tasks.reuse_perceptions),
    }
