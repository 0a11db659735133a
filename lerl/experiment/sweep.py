"""Runs a sweep's cells side by side on one machine, then compares them."""

import collections
import contextlib
import dataclasses
import itertools
import multiprocessing
import multiprocessing.connection
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NamedTuple

import filelock

from lerl.experiment import cli, stopping
from lerl.experiment.comparing import SET_ASIDE, refuse_as_output, without_seed
from lerl.experiment.conditions import Condition, Sweep
from lerl.experiment.errors import InputError, RunError
from lerl.experiment.machine import available_cores, keep_to_share
from lerl.experiment.run_directory import RunDirectory

SECONDS_TO_STOP = 60


class Plan(NamedTuple):
    config: str  # The text that the run's `config.gin` will have, but for its seed.
    steps: int
    notes: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class System:
    """What a sweep is handed. Cells are processes, so each must be a module's own function.

    `plan` checks Gin files and bindings. `train` takes a folder, those two, and a seed.
    """

    plan: Callable[[Sequence[str], Sequence[str]], Plan]
    train: Callable[[Path, Sequence[str], Sequence[str], int], object]
    is_evaluated: Callable[[Path], bool]
    evaluate: Callable[[Path], object]


@dataclasses.dataclass(frozen=True)
class _Cell:
    condition: Condition
    seed: int
    path: Path
    steps: int

    @property
    def is_trained(self) -> bool:
        described = (self.path / "run.json").exists()
        return described and RunDirectory(self.path).describe().get("status") == "finished"

    @property
    def log(self) -> Path:
        return self.path.with_suffix(".log")


def run_sweep(sweep: Sweep, system: System, base_dir: Path, dry_run: bool = False) -> list[Path]:
    """Checks every cell, says what is left to do, does it, and returns the cells' folders."""
    refuse_as_output(base_dir, "--base_dir")
    plans = _plans(system, sweep.expand())
    by_condition = [_cells(base_dir, c, plan, sweep.seeds) for c, plan in plans.items()]
    # Seed by seed, so that a sweep that is cut short has some of every condition.
    cells = [cell for same_seed in zip(*by_condition, strict=True) for cell in same_seed]
    waiting = [cell for cell in cells if not (cell.is_trained and system.is_evaluated(cell.path))]
    parallel = min(sweep.parallel or available_cores(), max(len(waiting), 1))
    steps = sum(cell.steps for cell in waiting if not cell.is_trained)
    _say(
        f"{len(by_condition)} conditions on {len(sweep.seeds)} seeds make "
        f"{len(cells)} cells. {len(waiting)} are left to run, {parallel} at a time.\n"
        f"Cost: {steps:,} steps. That is {_duration(steps / 1_000)} at 1,000 steps a second, "
        f"or {_duration(steps / 100_000)} at 100,000."
    )
    if not dry_run:
        try:
            base_dir.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(base_dir / ".sweep.lock").acquire(timeout=0)
        except filelock.Timeout:
            raise InputError(f"Another sweep is running in {base_dir}.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {base_dir}: {error.strerror}.") from None
        with lock:
            _run_cells(waiting, system, parallel)
    return [cell.path for cell in cells]


def _plans(system: System, conditions: Sequence[Condition]) -> dict[Condition, Plan]:
    """Two conditions with the same settings would read as "this makes no difference"."""
    plans: dict[Condition, Plan] = {}
    by_config: dict[str, Condition] = {}
    for condition in conditions:
        stopping.stop_if_asked()
        try:
            plan = plans[condition] = system.plan(condition.gin_files, condition.gin_bindings)
        except InputError as error:
            raise InputError(f"In the condition {condition.name!r}: {error}") from None
        twin = by_config.setdefault(without_seed(plan.config), condition)
        if twin is not condition:
            same = f"The conditions {twin.name!r} and {condition.name!r} have the same settings."
            raise InputError(" ".join([same, *plan.notes]))
    for note in dict.fromkeys(note for plan in plans.values() for note in plan.notes):
        _say(note)
    return plans


def _cells(base_dir: Path, condition: Condition, plan: Plan, seeds: Sequence[int]) -> list[_Cell]:
    """The condition's cells. One that has finished must have had the same settings."""
    folder = base_dir / condition.folder_name
    cells = [_Cell(condition, seed, folder / f"seed_{seed}", plan.steps) for seed in seeds]
    for cell in filter(lambda cell: cell.is_trained, cells):
        stored = without_seed((cell.path / "config.gin").read_text("utf-8")).splitlines()
        changed = [line for line in without_seed(plan.config).splitlines() if line not in stored]
        if changed:
            raise InputError(
                f"{cell.path} was run with other settings than {'; '.join(changed)}. "
                "Choose another --base_dir, or another name for the condition."
            )
    return cells


def _run_cells(cells: Sequence[_Cell], system: System, parallel: int) -> None:
    waiting, failed = collections.deque(cells), []
    running: dict[int, tuple[_Cell, BaseProcess]] = {}  # By their share of the cores.
    try:
        while waiting or running:
            for share in set(range(parallel)) - set(running):
                if waiting:
                    cell = waiting.popleft()
                    process = multiprocessing.get_context("spawn").Process(
                        target=_cell_process, args=(cell, pickle.dumps(system), share, parallel)
                    )
                    process.start()
                    running[share] = cell, process
            multiprocessing.connection.wait([p.sentinel for _, p in running.values()], timeout=0.2)
            stopping.stop_if_asked()
            for share, (cell, ended) in list(running.items()):
                if not ended.is_alive():
                    del running[share]
                    failed += [cell] if ended.exitcode else []
                    count = len(cells) - len(waiting) - len(running)
                    outcome = f"failed; see {cell.log}" if ended.exitcode else "finished"
                    _say(
                        f"[{count}/{len(cells)}] {cell.condition.name}, seed {cell.seed}: {outcome}"
                    )
    finally:
        for _, left in running.values():
            left.terminate()
        for _, left in running.values():
            left.join(SECONDS_TO_STOP)
            left.kill()
    if failed:
        raise RunError(
            f"{len(failed)} of {len(cells)} cells failed, and {failed[0].log} says why one did. "
            "The same command runs them again; `compare` sets the others side by side."
        )


def _cell_process(cell: _Cell, pickled_system: bytes, share: int, shares: int) -> None:
    keep_to_share(share, shares)
    cell.path.parent.mkdir(exist_ok=True)
    with cell.log.open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    threading.Thread(target=_stop_with_parent, daemon=True).start()

    def work() -> None:
        # Not before the cores are set, since importing a system may start JAX.
        system: System = pickle.loads(pickled_system)
        condition = cell.condition
        if not cell.is_trained:
            _set_aside(cell.path)
            with stopping.deferring_signals():
                system.train(cell.path, condition.gin_files, condition.gin_bindings, cell.seed)
        RunDirectory(cell.path).update(condition=condition.name)
        system.evaluate(cell.path)

    sys.exit(cli.exit_status(work))


def _stop_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    signal.raise_signal(signal.SIGTERM)


def _set_aside(path: Path) -> None:
    """An unfinished cell starts again, and what it had written is kept beside it."""
    names = (path.with_name(f"{path.name}{SET_ASIDE}{number}") for number in itertools.count(1))
    with contextlib.suppress(FileNotFoundError):
        path.rename(next(name for name in names if not name.exists()))


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} seconds"


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
