"""The entry points of training: a whole run, from its settings to its report."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lerl import records, training
from lerl.analysis.compare import compare
from lerl.analysis.report import refresh_report
from lerl.analysis.scoring import score_champion
from lerl.common.gin.parse import PARSED
from lerl.common.gin.read import GinFiles
from lerl.common.reporting.progress import Callback, check_wandb, checked_callbacks
from lerl.common.runs.directory import holds_run
from lerl.common.runs.lifecycle import has_finished, train_or_resume
from lerl.common.runs.resources import Requirement, cost_lines
from lerl.common.runs.resuming import load_over_stored
from lerl.common.settings import Count, as_list, checked_argument
from lerl.config import Loaded, in_force, load_gin, with_parsed_gin, with_stored_choices
from lerl.config.fitting import fitted_gin
from lerl.envs.opening import closing_environments
from lerl.playing import Policy
from lerl.policy import load_policy, settle
from lerl.settings import Experiment
from lerl.training import tasks
from lerl.training.estimates import seconds_needed
from lerl.training.founders import misfit_layers
from lerl.training.plan import saved_iterations
from lerl.training.setup import Setup, set_up


def run_experiment(
    experiment: Experiment, base_dir: str | Path, *, callbacks: Sequence[Callback] = ()
) -> Path:
    """Trains the `experiment` in `base_dir`, or resumes it there. Returns the report's path.

    Each of `callbacks` is called after each iteration, with a dictionary of its columns in
    `metrics.csv`. `iteration` and `seconds` are numbers, and the others arrays by member.

    Raises:
        InputError: The settings cannot work. Nothing has been written.
        RunError: The run started, but cannot go on.
    """
    callbacks = checked_callbacks(callbacks)
    folder = Path(base_dir).expanduser()
    experiment = with_parsed_gin(with_stored_choices(experiment, folder))
    return _run(Loaded(experiment, ()), folder, callbacks)


def run_gin(
    base_dir: str | Path,
    gin_files: GinFiles = (),
    gin_bindings: Sequence[str] = (),
    *,
    seed: int | None = None,
    callbacks: Sequence[Callback] = (),
) -> Path:
    """Trains or resumes a run from settings in Gin, as `train` does. Returns the report's path.

    Args:
        base_dir: The run's folder. The stored settings of a run there lie beneath the given ones.
        gin_files: Paths, which win over `gin.parse_config`, and of which the later wins.
            `gin_configs/...` finds the shipped files.
        gin_bindings: Strings such as `'Name.parameter=1'`, which win over the files.
        seed: Replaces the seed in Gin.
        callbacks: As for `run_experiment`.
    """
    gin_files, gin_bindings = as_list(gin_files), as_list(gin_bindings)
    callbacks, folder = checked_callbacks(callbacks), Path(base_dir).expanduser()
    load = functools.partial(_load, gin_files, gin_bindings, seed)
    asked = tasks.tasks_for(folder, gin_files, gin_bindings)
    if not asked.bindings:
        return _run(load(folder), folder, callbacks)
    with closing_environments():
        plans = tasks.plan_tasks(asked, folder, load, validated_setup)
    with tasks.claiming(asked, folder, plans):
        for plan in plans:
            with in_force(plan.setup.experiment), closing_environments():
                _settle_sources(plan.setup, plan.plan.folder)
                prepare = functools.partial(plan.prepare, callbacks)
                train_or_resume(plan.plan, prepare, functools.partial(_finish, plan.setup))
        return compare([plan.plan.folder for plan in plans], folder, baseline_set="none")


def fit(
    create_environment: str | Callable[[], Any],
    steps: int,
    base_dir: str | Path,
    *,
    gin_bindings: Sequence[str] = (),
    seed: int | None = None,
    callbacks: Sequence[Callback] = (),
) -> Policy:
    """Trains a population with settings that are chosen for you, and returns its champion.

    The same call resumes the run, and more `steps` extend it.

    Args:
        create_environment: A Gymnasium id, with `module:` before it if a module registers it, or a
            function that returns a new environment.
        steps: Those of all members together, with the play-off's.
        base_dir: The run's folder. Its `config.gin` shows what was chosen.
        gin_bindings: Strings such as `'PPOAgent.recurrent=True'`, which win over the choices.
        seed: Every random stream of the run follows from it.
        callbacks: As for `run_experiment`.
    """
    callbacks, folder = checked_callbacks(callbacks), Path(base_dir).expanduser()
    steps = checked_argument("steps", steps, Count)
    environment = checked_argument(
        "create_environment", create_environment, str | Callable[..., Any]
    )
    gin_files, bindings = fitted_gin(environment, steps, folder, [], as_list(gin_bindings))
    create = None if isinstance(environment, str) else environment
    _run(load_gin([PARSED, *gin_files], bindings, seed, create), folder, callbacks)
    return load_policy(folder)


def dry_run(
    folder: Path, gin_files: GinFiles, gin_bindings: Sequence[str], seed: int | None
) -> list[str]:
    """Checks the run that `run_gin` would train, and returns its cost. It writes nothing."""
    asked, steps, seconds = tasks.tasks_for(folder, gin_files, gin_bindings), 0, 0.0
    remarks, needs = list[str](), list[Requirement]()
    for name, bindings in (asked.bindings or {"": ()}).items():
        loaded = _load(gin_files, gin_bindings, seed, folder / name, bindings)
        with in_force(loaded.experiment), closing_environments():
            setup = validated_setup(loaded.experiment, folder / name)
            plan, done = training.plan_run(setup, folder / name), saved_iterations(folder / name)
            remarks += [*loaded.notes, *setup.warnings, *setup.remarks]
            # Tasks take turns in memory, and all stay on the disk.
            needs = [need for need in needs if need.resource == "disk"] + list(plan.needs)
            if plan.check() is not None:
                steps += (setup.experiment.runner.num_iterations - done) * setup.steps_per_iteration
                seconds += seconds_needed(setup, done)
    return [*dict.fromkeys(remarks), *cost_lines(steps, seconds, needs)]


def validated_setup(experiment: Experiment, folder: Path | None = None) -> Setup:
    """Returns the experiment, set up, once all that it will read is known to fit."""
    setup, agent, runner = set_up(experiment), experiment.agent, experiment.runner
    check_wandb(runner.wandb_project, "Runner.wandb_project")
    if runner.init_from is not None and not (folder and holds_run(folder)):
        misfit_layers(runner.init_from, setup.algorithm)
    if agent.donor is not None:
        donated = records.champions_weights(agent.donor)
        agent.borrow(setup.algorithm.weight_shapes(), donated, agent.donor)
    return setup


def _load(
    gin_files: GinFiles,
    gin_bindings: Sequence[str],
    seed: int | None,
    folder: Path,
    more: Sequence[str] = (),
) -> Loaded:
    bindings = [*gin_bindings, *more]
    return load_over_stored(
        folder, "lerl", gin_files, lambda files: load_gin(files, bindings, seed)
    )


def _run(loaded: Loaded, folder: Path, callbacks: Sequence[Callback]) -> Path:
    with in_force(loaded.experiment), closing_environments():
        setup = validated_setup(loaded.experiment, folder)
        _settle_sources(setup, folder)
        return train_or_resume(
            training.plan_run(setup, folder),
            lambda: training.prepare(setup, folder, loaded.notes, callbacks=callbacks),
            functools.partial(_finish, setup),
        )


def _settle_sources(setup: Setup, folder: Path) -> None:
    """Has play choose the champion of each unfinished run that the founders take weights from."""
    if not saved_iterations(folder):
        for source in filter(None, [setup.experiment.runner.init_from, setup.algorithm.donor]):
            settle(records.Run.read(source))


def _finish(setup: Setup, folder: Path) -> None:
    """Writes the report. A run that was stopped or has failed gets it at once, without a score."""
    try:
        if has_finished(folder):
            score_champion(setup, folder)
    finally:
        refresh_report(folder)
