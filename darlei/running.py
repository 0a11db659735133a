"""A whole run, from settings to its report. Where the folder holds its beginning, it goes on."""

from collections.abc import Sequence
from pathlib import Path

from darlei.config import from_gin
from darlei.run_files import SYSTEM
from darlei.settings import Experiment
from lerl.experiment.resuming import GinFiles, over_stored
from lerl.experiment.settings import listed


def run_experiment(experiment: Experiment, base_dir: str | Path) -> Path:
    """Evolves a population in `base_dir`, or continues it, and returns the path of its report.

    Workers are spawned, so a script must call this under `if __name__ == "__main__":`.
    """
    # These take seconds to import, which a mistake in the settings should not wait for.
    from darlei.analysis.report import write_report
    from darlei.training import coordinator

    return coordinator.train(experiment, base_dir, write_report)


def run_gin(
    base_dir: str | Path,
    gin_files: GinFiles,
    gin_bindings: Sequence[str] = (),
    *,
    seed: int | None = None,
) -> Path:
    """What `darlei train` does."""
    folder = Path(base_dir).expanduser()
    bindings = [*listed(gin_bindings), *([] if seed is None else [f"Run.seed = {seed}"])]
    experiment = over_stored(
        folder, SYSTEM, listed(gin_files), lambda files: from_gin(files, bindings)
    )
    return run_experiment(experiment, folder)
