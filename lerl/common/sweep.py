"""Runs a sweep's cells side by side, here or on Ray.

A cell is one condition on one seed, in a process of its own.
"""

import collections
import dataclasses
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from lerl.common import files, stopping
from lerl.common.conditions import (
    Condition,
    Sweep,
    name_from,
    read_executor,
    significant_settings,
    split_executor,
)
from lerl.common.errors import InputError, RunError
from lerl.common.files import read_text
from lerl.common.machine import available_cores
from lerl.common.runs.directory import CONFIG, RunDirectory, holds_run, locked
from lerl.common.runs.outputs import Outputs
from lerl.common.runs.resources import duration
from lerl.common.runs.resuming import changes, settings_of, updated_settings, with_unrecorded
from lerl.common.stopping import exit_status
from lerl.common.terminal import say
from lerl.common.workers.executor import Executor
from lerl.common.workers.pool import Pool, launcher
from lerl.common.workers.processes import Failure, WorkerContext

SWEEP_LOCK = ".sweep.lock"
_SECONDS_TO_STOP = 60
_MOST_CELLS_ON_RAY = 256


class CellPlan(NamedTuple):
    config: str  # The text that the run's `config.gin` will have, but for its seed.
    steps: int
    notes: tuple[str, ...] = ()
    unused: frozenset[str] = frozenset()  # The Gin names whose values cannot change the results.
    length: str = ""  # The Gin name that extends the run.


@dataclasses.dataclass(frozen=True)
class System:
    """Holds what a sweep needs of LERL or DARLEI.

    `plan` checks Gin files and bindings. `train` takes a folder, those two, and `seed`, and
    continues any run that the folder holds. `comparison` is what the sweep writes at its end.
    Cells are processes, so each function must be a module's own.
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


def run_cell(cell: Cell, _context: WorkerContext) -> int:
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


def run_sweep(
    sweep: Sweep,
    system: System,
    base_dir: Path,
    dry_run: bool = False,
    is_wanted: Callable[[Cell], bool] = lambda _: True,
    when_done: Callable[[Cell], None] = lambda _: None,
) -> list[Path]:
    """Checks every cell, says what is left to do, does it, and returns the cells' folders.

    `when_done` is told of each wanted cell that has finished, now or earlier.
    """
    system.comparison.check(base_dir, "--base_dir")
    plans, executor = _plans(system, sweep.expand())
    # Seed by seed, so that a sweep that is cut short has some of every condition.
    cells = [
        Cell(
            system,
            condition,
            seed,
            base_dir,
            plan.steps,
            (plan.length, settings_of(plan.config).get(plan.length)),
        )
        for seed in sweep.seeds
        for condition, plan in plans.items()
    ]
    for cell in cells:
        _refuse_changed(cell, plans[cell.condition])
    waiting = []
    for cell in filter(is_wanted, cells):
        if cell.is_done:
            # A grid may have named the condition otherwise when the cell ran.
            if not dry_run:
                RunDirectory(cell.path).update(**cell.condition.description)
            when_done(cell)
        else:
            waiting.append(cell)
    on_ray = executor.executor == "ray"
    most = sweep.parallel or (_MOST_CELLS_ON_RAY if on_ray else available_cores())
    parallel = min(most, max(len(waiting), 1))
    pace = f"on Ray, up to {parallel}" if on_ray else parallel
    say(
        f"{len(plans)} conditions on {len(sweep.seeds)} seeds make {len(cells)} cells. "
        f"{len(waiting)} are left to run, {pace} at a time.\n{_cost(waiting)}"
    )
    if waiting and not dry_run:
        with (
            launcher(executor, "lerl.common.sweep:run_cell", parallel) as launch,
            locked(base_dir, SWEEP_LOCK, "running a sweep"),
            Pool(launch, parallel, executor.tries, reuse=False, grace=_SECONDS_TO_STOP) as pool,
        ):
            _run_cells(waiting, pool, when_done)
    return [cell.path for cell in cells]


def _cost(cells: Sequence[Cell]) -> str:
    """Returns a line on the steps that are left to train, and on their time at two speeds."""
    untrained = [cell for cell in cells if not cell.is_trained]
    steps = sum(cell.steps for cell in untrained)
    bound = "at most " if any(holds_run(cell.path) for cell in untrained) else ""
    return (
        f"Cost: {bound}{steps:,} steps. That is {duration(steps / 1_000)} at 1,000 steps a second, "
        f"or {duration(steps / 100_000)} at 100,000."
    )


def _plans(
    system: System, conditions: Sequence[Condition]
) -> tuple[dict[Condition, CellPlan], Executor]:
    """Checks and plans each condition, and returns the plans and where the cells run.

    Two conditions with the same settings are refused: they would read as "this makes no
    difference".
    """
    plans: dict[Condition, CellPlan] = {}
    executors = set()
    for given in conditions:
        stopping.raise_if_stopped()
        try:
            condition, plan, executor = _plan(system, given)
        except InputError as error:
            raise InputError(f"In the condition {given.name!r}: {error}") from None
        plans[condition] = plan
        executors.add(executor)
        if len(executors) > 1:
            raise InputError(
                f"The conditions {conditions[0].name!r} and {given.name!r} differ in "
                "Workers.executor, .cpus, .gpus or .tries, which hold for a whole sweep."
            )
    plans, by_config = _without_repeats(plans), dict[object, Condition]()
    for condition, plan in plans.items():
        settings = significant_settings(settings_of(plan.config))
        twin = by_config.setdefault(frozenset(settings.items()), condition)
        if twin is not condition:
            same = f"The conditions {twin.name!r} and {condition.name!r} have the same settings."
            raise InputError(" ".join([same, *plan.notes]))
    for note in dict.fromkeys(note for plan in plans.values() for note in plan.notes):
        say(note)
    return plans, executors.pop()


def _without_repeats(plans: dict[Condition, CellPlan]) -> dict[Condition, CellPlan]:
    """Keeps a condition that ignores an axis of the grid once, in its first value's folder."""

    def are_alike(line: Sequence[Condition], exactly: bool = False) -> bool:
        settings = [significant_settings(settings_of(plans[each].config)) for each in line]
        unused = set() if exactly else frozenset.intersection(*(plans[c].unused for c in line))
        used = [{k: v for k, v in each.items() if k not in unused} for each in settings]
        return len(line) > 1 and all(each == used[0] for each in used)

    kept = {condition: list(condition.labels) for condition in plans}
    for axis in range(1, len(next(iter(plans)).labels)):
        lines = collections.defaultdict(list)
        for condition, labels in kept.items():
            lines[*labels[:axis], *labels[axis + 1 :]].append(condition)
        if all(are_alike(line, exactly=True) for line in lines.values()):
            continue  # An axis that changes nothing at all is a mistake, and is refused.
        for first, *others in filter(are_alike, lines.values()):
            setting, kept[first][axis] = kept[first][axis].partition("=")[0], ""
            say(f"{name_from(kept[first])} does not use {setting}, so it runs once for all values.")
            kept = {
                condition: labels for condition, labels in kept.items() if condition not in others
            }
    return {c.relabelled(labels): plans[c] for c, labels in kept.items()}


def _plan(system: System, condition: Condition) -> tuple[Condition, CellPlan, Executor]:
    """Returns the condition as its cells are to run it, its plan, and where they run."""
    ours, theirs = split_executor(condition.gin_bindings)
    read_executor(ours).check_installed()
    plan = system.plan(condition.gin_files, theirs)
    # A system with workers of its own has these names too, so its Gin files may bind them.
    from_files, _ = split_executor(plan.config.splitlines())
    executor = read_executor([*from_files, *ours])
    executor.check_installed()
    if from_files and (ours or executor.executor == "ray"):
        plan = system.plan(condition.gin_files, condition.gin_bindings)
        # Cells that waited for Ray's CPUs while they held them all would wait for ever.
        theirs = [*condition.gin_bindings, "Workers.executor = 'local'"]
    return dataclasses.replace(condition, gin_bindings=tuple(theirs)), plan, executor


def _refuse_changed(cell: Cell, plan: CellPlan) -> None:
    """Refuses other settings for a cell that has begun, but for its length and its workers."""
    if not (cell.path / "run.json").exists():
        return
    config, asked = cell.path / CONFIG, settings_of(plan.config)
    stored = updated_settings(
        settings_of(read_text(config)), [asked], lambda: cell.system.plan([str(config)], []).config
    )
    stored = with_unrecorded(RunDirectory(cell.path), stored, asked)
    before, after = significant_settings(stored), significant_settings(asked)
    if changed := list(changes(before, after, plan.length, ("Workers.",))):
        raise InputError(
            f"{cell.path} was run with other settings: {'; '.join(changed)}. "
            "Choose another --base_dir, or another name for the condition."
        )


def _run_cells(cells: Sequence[Cell], pool: Pool, when_done: Callable[[Cell], None]) -> None:
    left = {cell.name: cell for cell in cells}
    for name, cell in left.items():
        pool.submit(name, cell)
    failures = []
    while left:
        stopping.raise_if_stopped()
        files.check_pinned()
        for name, status in pool.collect(timeout=0.2).items():
            cell, outcome = left.pop(name), "finished"
            if status:
                why = status.reason if isinstance(status, Failure) else f"see {cell.log}"
                outcome = f"failed; {why}"
                failures.append(why)
            else:
                when_done(cell)
            say(f"[{len(cells) - len(left)}/{len(cells)}] {name}: {outcome}")
    if failures:
        raise RunError(
            f"{len(failures)} of {len(cells)} cells failed. For one: {failures[0]}. "
            "The same command continues them; `compare` sets the others side by side."
        )
