"""Runs a study's sweep, and writes each cell's row as soon as it has finished."""

import csv
import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path

from lerl.common import files, stopping
from lerl.common.conditions import read_sweep
from lerl.common.sweep import System, run_sweep

GIN = Path(__file__).parent / "gin"


@dataclasses.dataclass(frozen=True)
class Study:
    sweep: str  # A file in `GIN`.
    system: System
    measures: Callable[[Path], dict]  # A finished run's `steps`, `score` and any others.
    task: str  # Where the sweep has no grid of tasks.
    pairs: list[tuple[str, str]] | None = None  # By default, each condition against the first.
    beside: str | None = None  # Another study, whose rows the pairs may name.
    published: Mapping[str, float] | None = None  # By task. The IQM is of scores divided by these.

    def identity(self, cell):
        condition, _, point = cell.condition.name.partition(" ")
        task = point.rpartition("=")[2] or self.task
        return {"task": task, "condition": condition, "seed": str(cell.seed)}


def read_rows(table):
    return list(csv.DictReader(table.read_text().splitlines())) if table.exists() else []


def run_study(study, out, table, keep_rows=False, parallel=None):
    """With `keep_rows`, a cell that `table` has is not run again, even if its folder is gone."""
    rows = read_rows(table) if keep_rows else []

    def is_wanted(cell):
        return not any(study.identity(cell).items() <= row.items() for row in rows)

    def record(cell):
        rows.append(study.identity(cell) | study.measures(cell.path))
        files.write_csv(table, rows)

    sweep = read_sweep(GIN / study.sweep, parallel=parallel)
    with stopping.deferring_signals():
        run_sweep(sweep, study.system, out, is_wanted=is_wanted, when_done=record)
