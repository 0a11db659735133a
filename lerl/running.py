"""A whole run, from settings to its report."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from lerl import records, training
from lerl.analysis.report import write_report
from lerl.config import load_gin, to_gin
from lerl.experiment.run_directory import refuse_occupied
from lerl.play import set_up
from lerl.settings import Experiment


def run_experiment(experiment: Experiment, base_dir: str | Path) -> Path:
    """Trains a population in `base_dir`, and returns the path of its report.

    Bad settings raise `InputError` before anything is written.
    """
    return _run(experiment, Path(base_dir).expanduser(), notes=())


def run_gin(
    base_dir: str | Path,
    gin_files: Sequence[str | Path],
    gin_bindings: Sequence[str] = (),
    seed: int | None = None,
) -> Path:
    """What `lerl train` does."""
    refuse_occupied(base_dir, records.ALL_FILES)
    loaded = load_gin(gin_files, gin_bindings, seed)
    return _run(loaded.experiment, Path(base_dir).expanduser(), loaded.notes)


def _run(experiment: Experiment, base_dir: Path, notes: Sequence[str]) -> Path:
    setup = set_up(experiment)
    run = training.open_run(setup, base_dir, to_gin(setup.experiment))
    try:
        training.train(setup, run, notes)
    except BaseException:
        # What was finished is still worth a report, but the first error is the one to show.
        with contextlib.suppress(Exception):
            write_report(run.path)
        raise
    return write_report(run.path)
