"""The entry points of training: a whole run, from its settings to its report."""

import functools
from collections.abc import Sequence
from pathlib import Path

from lerl import records, training
from lerl.analysis.comparison import compare
from lerl.analysis.report import write_report
from lerl.common.config.settings import as_list
from lerl.common.reporting.callbacks import Callback, check_wandb, checked_callbacks
from lerl.common.runs.directory import holds_run
from lerl.common.runs.lifecycle import train_or_resume
from lerl.common.runs.stored_gin import GinFiles, load_over_stored
from lerl.config import Loaded, in_force, load_gin, with_parsed_gin
from lerl.config.setup import Setup, set_up
from lerl.envs.adapt import closing_environments
from lerl.settings import Experiment
from lerl.training import tasks
from lerl.training.founders import misfit_layers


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
    return _run(Loaded(with_parsed_gin(experiment), ()), Path(base_dir).expanduser(), callbacks)


def run_gin(
    base_dir: str | Path,
    gin_files: GinFiles = (),
    gin_bindings: Sequence[str] = (),
    *,
    seed: int | None = None,
    callbacks: Sequence[Callback] = (),
) -> Path:
    """As `run_experiment`, with the settings in Gin. This is the `train` command.

    Args:
        base_dir: The run's folder. The stored settings of a run there lie beneath the given ones.
        gin_files: Paths, which win over `gin.parse_config`, and of which the later wins.
            `gin_configs/...` finds the shipped files.
        gin_bindings: Strings such as `'Name.parameter=1'`, which win over the files.
        seed: Replaces the seed in Gin.
        callbacks: As for `run_experiment`.
    """
    gin_files, gin_bindings = as_list(gin_files), as_list(gin_bindings)
    callbacks = checked_callbacks(callbacks)

    def load(folder: Path, more: Sequence[str] = ()) -> Loaded:
        bindings = [*gin_bindings, *more]
        return load_over_stored(
            folder, "lerl", gin_files, lambda files: load_gin(files, bindings, seed)
        )

    folder = Path(base_dir).expanduser()
    asked = tasks.tasks_for(folder, gin_files, gin_bindings)
    if not asked.bindings:
        return _run(load(folder), folder, callbacks)
    with closing_environments():
        plans = tasks.plan_tasks(asked, folder, load, validated_setup)
    with tasks.claiming(asked, folder, plans):
        for plan in plans:
            with in_force(plan.setup.experiment), closing_environments():
                train_or_resume(plan.plan, functools.partial(plan.prepare, callbacks), write_report)
        return compare([plan.plan.folder for plan in plans], folder, baseline_set="none")


def validated_setup(experiment: Experiment, folder: Path | None = None) -> Setup:
    """The experiment, set up, once all that it will read is known to fit."""
    setup, agent, runner = set_up(experiment), experiment.agent, experiment.runner
    check_wandb(runner.wandb_project, "Runner.wandb_project")
    if runner.init_from is not None and not (folder and holds_run(folder)):
        misfit_layers(runner.init_from, setup.algorithm)
    if agent.donor is not None:
        agent.borrow(
            setup.algorithm.weight_shapes(), records.load_weights(agent.donor), agent.donor
        )
    return setup


def _run(loaded: Loaded, folder: Path, callbacks: Sequence[Callback]) -> Path:
    with in_force(loaded.experiment), closing_environments():
        setup = validated_setup(loaded.experiment, folder)
        return train_or_resume(
            training.plan_run(setup, folder),
            lambda: training.prepare(setup, folder, loaded.notes, callbacks=callbacks),
            write_report,
        )
