"""A whole run, from settings to its report."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from darlei.config import from_gin
from darlei.settings import Experiment
from lerl.experiment.errors import InputError


def run_experiment(experiment: Experiment, base_dir: str | Path) -> Path:
    """Evolves a population in `base_dir`, and returns the path of its report.

    Workers are spawned, so a script must call this under `if __name__ == "__main__":`.
    """
    # These take seconds to import, which a mistake in the settings should not wait for.
    from darlei.analysis.report import write_report
    from darlei.training import coordinator

    try:
        coordinator.train(experiment, base_dir)
    except InputError:
        raise  # Nothing was written, and the folder may hold another run.
    except BaseException:
        # The finished lifetimes get their report, and a failure of that must not hide this one.
        with contextlib.suppress(Exception):
            write_report(base_dir)
        raise
    return write_report(base_dir)


def run_gin(
    base_dir: str | Path,
    gin_files: Sequence[str | Path],
    gin_bindings: Sequence[str] = (),
    seed: int | None = None,
) -> Path:
    """What `darlei train` does."""
    seeding = [] if seed is None else [f"Run.seed = {seed}"]
    return run_experiment(from_gin(gin_files, [*gin_bindings, *seeding]), base_dir)
