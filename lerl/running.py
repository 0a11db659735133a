"""A whole run, from settings to its report."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from lerl import records, training
from lerl.agents import Gapls
from lerl.agents.gapls import reuse_perceptions
from lerl.analysis.comparison import compare
from lerl.analysis.report import write_report
from lerl.config import load_gin, load_tasks, to_gin
from lerl.config.tasks import Tasks
from lerl.experiment.errors import InputError
from lerl.experiment.run_directory import refuse_occupied
from lerl.play import Setup, set_up
from lerl.settings import Experiment


def run_experiment(experiment: Experiment, base_dir: str | Path) -> Path:
    """Trains a population in `base_dir`, and returns the path of its report.

    Bad settings raise `InputError` before anything is written.
    """
    return _run(checked(experiment), Path(base_dir).expanduser(), notes=())


def run_gin(
    base_dir: str | Path,
    gin_files: Sequence[str | Path],
    gin_bindings: Sequence[str] = (),
    seed: int | None = None,
) -> Path:
    """What `lerl train` does."""
    folder = Path(base_dir).expanduser()
    refuse_occupied(folder, records.ALL_FILES)
    tasks = load_tasks(gin_files, gin_bindings)
    if tasks.bindings:
        return _run_tasks(tasks, folder, gin_files, gin_bindings, seed)
    loaded = load_gin(gin_files, gin_bindings, seed)
    return _run(checked(loaded.experiment), folder, loaded.notes)


def checked(experiment: Experiment) -> Setup:
    """The experiment, set up, once all that it will read is known to fit."""
    setup, agent = set_up(experiment), experiment.agent
    if isinstance(agent, Gapls) and agent.perceptions_from is not None:
        donor = records.load_weights(agent.perceptions_from)
        reuse_perceptions(setup.learner.weight_shapes(), donor, agent.perceptions_from)
    return setup


def _run(setup: Setup, base_dir: Path, notes: Sequence[str]) -> Path:
    run = training.open_run(setup, base_dir, to_gin(setup.experiment))
    try:
        training.train(setup, run, notes)
    except BaseException:
        # What was finished is still worth a report, but the first error is the one to show.
        with contextlib.suppress(Exception):
            write_report(run.path)
        raise
    return write_report(run.path)


def _run_tasks(
    tasks: Tasks,
    base_dir: Path,
    gin_files: Sequence[str | Path],
    gin_bindings: Sequence[str],
    seed: int | None,
) -> Path:
    """A population for each task, in turn. All are checked before the first is trained."""
    plans: list[tuple[Setup, Path, Sequence[str]]] = []
    for name, bindings in tasks.bindings.items():
        refuse_occupied(base_dir / name, records.ALL_FILES)
        loaded = load_gin(gin_files, [*gin_bindings, *bindings], seed)
        experiment = loaded.experiment
        if not (tasks.reuse_perceptions and plans):
            plans.append((checked(experiment), base_dir / name, loaded.notes))
            continue
        earlier, source, _ = plans[-1]
        if not isinstance(experiment.agent, Gapls):
            raise InputError("Tasks.reuse_perceptions needs create_agent.agent_name = 'gapls'.")
        agent = dataclasses.replace(experiment.agent, perceptions_from=str(source.resolve()))
        setup = set_up(dataclasses.replace(experiment, agent=agent))
        reuse_perceptions(
            setup.learner.weight_shapes(),
            earlier.learner.weight_shapes(),
            f"the task {source.name!r}",
        )
        plans.append((setup, base_dir / name, loaded.notes))
    for plan in plans:
        _run(*plan)
    return compare([folder for _, folder, _ in plans], base_dir, baseline_set="none")
