"""The entry points of training: a whole run, from its settings to its report."""

from collections.abc import Sequence
from pathlib import Path

from darlei.config import from_gin, in_force, with_parsed_gin
from darlei.run_files import SYSTEM
from darlei.settings import Experiment, Lifetime
from lerl.common.errors import InputError
from lerl.common.gin.read import GinFiles
from lerl.common.reporting.progress import Callback, checked_callbacks
from lerl.common.runs.directory import holds_run
from lerl.common.runs.lifecycle import has_finished
from lerl.common.runs.resuming import load_over_stored
from lerl.common.settings import as_list
from lerl.common.workers.processes import exit_if_unguarded


def run_experiment(
    experiment: Experiment, base_dir: str | Path, *, callbacks: Sequence[Callback] = ()
) -> Path:
    """Trains the `experiment` in `base_dir`, or resumes it there. Returns the report's path.

    Workers are spawned, so a script must call this under `if __name__ == "__main__":`.

    Each of `callbacks` is called after each lifetime, in this process, with a dictionary of its
    line in `individuals.jsonl`. Its `place` is its index in the order of finishing.

    Raises:
        InputError: The settings cannot work. Nothing has been written.
        RunError: The run started, but cannot go on.
    """
    exit_if_unguarded()
    return _run(with_parsed_gin(experiment), base_dir, callbacks)


def run_gin(
    base_dir: str | Path,
    gin_files: GinFiles = (),
    gin_bindings: Sequence[str] = (),
    *,
    seed: int | None = None,
    callbacks: Sequence[Callback] = (),
) -> Path:
    """Does what `run_experiment` does, with the settings in Gin. This is the `train` command.

    Args:
        base_dir: The run's folder. The stored settings of a run there lie beneath the given ones.
        gin_files: Paths, which win over `gin.parse_config`, and of which the later wins.
            `gin_configs/...` finds the shipped files.
        gin_bindings: Strings such as `'Name.parameter=1'`, which win over the files.
        seed: Replaces the seed in Gin.
        callbacks: As for `run_experiment`.
    """
    exit_if_unguarded()
    folder = Path(base_dir).expanduser()
    experiment = _load(folder, gin_files, gin_bindings, seed)
    if not (as_list(gin_files) or holds_run(folder)):
        _refuse_the_papers_run_on_a_cpu(experiment)
    return _run(experiment, folder, callbacks)


def dry_run(
    folder: Path, gin_files: GinFiles, gin_bindings: Sequence[str], seed: int | None
) -> list[str]:
    """Checks the run that `run_gin` would train, and returns its cost. It writes nothing."""
    experiment = _load(folder, gin_files, gin_bindings, seed)
    from darlei.training import coordinator

    with in_force(experiment):
        return coordinator.dry_run(experiment, folder)


def _load(
    folder: Path, gin_files: GinFiles, gin_bindings: Sequence[str], seed: int | None
) -> Experiment:
    bindings = [*as_list(gin_bindings), *([] if seed is None else [f"Run.seed = {seed}"])]
    return load_over_stored(
        folder, SYSTEM, as_list(gin_files), lambda files: from_gin(files, bindings)
    )


def _refuse_the_papers_run_on_a_cpu(experiment: Experiment) -> None:
    """Refuses the default lifetime on a CPU, where a forgotten file would start weeks of work."""
    from darlei.training.checks import resolve_defaults

    if experiment.lifetime.num_steps == Lifetime.num_steps:
        with in_force(experiment):
            _, device = resolve_defaults(experiment)
        if device == "cpu":
            raise InputError(
                f"With no Gin file, each body learns for the paper's {Lifetime.num_steps:,} steps. "
                f"That is {experiment.total_steps:,} in all, on a CPU. Give --gin_files, such as "
                "gin_configs/darlei/demo.gin, or bind Lifetime.num_steps."
            )


def _run(experiment: Experiment, base_dir: str | Path, callbacks: Sequence[Callback]) -> Path:
    callbacks = checked_callbacks(callbacks)
    # This takes seconds to import, which a mistake in the settings should not wait for.
    from darlei.training import coordinator

    with in_force(experiment):
        return coordinator.train(experiment, base_dir, _score_and_report, callbacks)


def _score_and_report(run: Path) -> None:
    """Ends a run. One that was stopped or has failed gets its report at once, without a score."""
    from darlei.analysis.report import refresh_report
    from darlei.analysis.scoring import score
    from darlei.training.repair import keep_a_copy

    try:
        if has_finished(run) and (best := score(run).champion):
            keep_a_copy(run, best)
    finally:
        refresh_report(run)
