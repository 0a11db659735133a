"""One cell of a sweep: a condition on one seed, in a process of its own."""

import dataclasses
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from lerl.common import stopping
from lerl.common.errors import RunError
from lerl.common.exit_status import exit_status
from lerl.common.runs.directory import RunDirectory, holds_run
from lerl.common.runs.outputs import Outputs
from lerl.common.sweep.conditions import Condition
from lerl.common.workers.processes import WorkerContext

SWEEP_LOCK = ".sweep.lock"


class CellPlan(NamedTuple):
    config: str  # The text that the run's `config.gin` will have, but for its seed.
    steps: int
    notes: tuple[str, ...] = ()
    unused: frozenset[str] = frozenset()  # The Gin names whose values cannot change the results.
    length: str = ""  # The Gin name that extends the run.


@dataclasses.dataclass(frozen=True)
class System:
    """What a sweep is handed. Cells are processes, so each must be a module's own function.

    `plan` checks Gin files and bindings. `train` takes a folder, those two, and `seed`, and
    continues any run that the folder holds. `comparison` is what the sweep writes at its end.
    """

    plan: Callable[[Sequence[str], Sequence[str]], CellPlan]
    train: Callable[..., object]
    is_evaluated: Callable[[Path], bool]
    evaluate: Callable[[Path], object]
    comparison: Outputs = dataclasses.field(default_factory=lambda: Outputs("compare"))


@dataclasses.dataclass(frozen=True)
class Cell:
    system: System
    condition: Condition
    seed: int
    base_dir: Path
    steps: int
    length: tuple[str, str | None] = ("", None)  # The plan's `length`, and its value.

    @property
    def name(self) -> str:
        return f"{self.condition.name}, seed {self.seed}"

    @property
    def path(self) -> Path:
        return self.base_dir / self.condition.folder_name / f"seed_{self.seed}"

    @property
    def log(self) -> Path:
        return self.path.with_suffix(".log")

    @property
    def is_trained(self) -> bool:
        description = RunDirectory(self.path).describe() if holds_run(self.path) else {}
        (name, value), stored = self.length, description.get("settings", {})
        return description.get("status") == "finished" and stored.get(name) == value

    @property
    def is_done(self) -> bool:
        return self.is_trained and self.system.is_evaluated(self.path)


def run(cell: Cell, _context: WorkerContext) -> int:
    """Does what the cell still lacks, and returns the exit status that a command would have."""
    if not (cell.base_dir / SWEEP_LOCK).exists():
        raise RunError(f"its node does not see {cell.base_dir}, and cells need a shared disk")
    cell.path.parent.mkdir(exist_ok=True)
    with cell.log.open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())

    def work() -> None:
        condition = cell.condition
        if not cell.is_trained:
            with stopping.deferring_signals():
                cell.system.train(
                    cell.path, condition.gin_files, condition.gin_bindings, seed=cell.seed
                )
        RunDirectory(cell.path).update(**condition.description)
        cell.system.evaluate(cell.path)

    status = exit_status(work)
    sys.stdout.flush()
    if status > 128:  # A signal is no fault of the cell's. As a death, it earns another try.
        sys.exit(status)
    return status
