"""Checks that both systems work on this machine's GPU, and then measures how fast they are.

Each result is written as it comes, in order of worth, and what the time does not reach is named.
Without a GPU the same parts run at a small size, and their rates are held to no target. It fails
if a check does or does not end, if a part cannot run, or if every check was skipped. A rate below
its target is only recorded.
"""

import argparse
import concurrent.futures
import dataclasses
import importlib.util
import math
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks.gpu.checks import checks
from benchmarks.gpu.rates import rates
from benchmarks.gpu.whole_runs import whole_runs
from benchmarks.speed.comparison import Comparison, Figures, Side
from benchmarks.speed.meters import device_kind
from benchmarks.speed.process import ROOT, MeasurementError, OutOfTime, measured
from benchmarks.studies.study import read_rows
from lerl.common import files, machine

Row = dict[str, str]
_SHARE_FOR_CHECKS = 0.6  # Of the time. One that hangs must not cost all the rates.
_SHARE_FOR_A_RATE = 0.2  # Or an equal share, if that is more.
_OUT_OF_TIME = "skipped: out of time"


@dataclasses.dataclass
class Bench:
    device: str
    table: Path
    deadline: float
    cache: str  # Parts share what they compile.
    seconds_for_each: float = math.inf
    has_failed: bool = False

    def measure(self, side: Side) -> Figures | str:
        """Its figures, or why there are none."""
        if missing := [name for name in side.needs if not _is_installed(name)]:
            return f"skipped: {missing[0]} is not installed"
        cached = {"JAX_ENABLE_COMPILATION_CACHE": "true", "JAX_COMPILATION_CACHE_DIR": self.cache}
        side = dataclasses.replace(side, environment={**cached, **side.environment})
        seconds = min(self.deadline - time.monotonic(), self.seconds_for_each)
        try:
            return measured(side, machine.allowed_cores(), seconds)
        except OutOfTime:
            return _OUT_OF_TIME
        except MeasurementError as error:
            print(error, file=sys.stderr, flush=True)
            return f"failed: {str(error).strip().splitlines()[-1]}"

    def record(self, part: Comparison, found: Mapping[str, Figures | str]) -> None:
        """Replaces the part's rows in the table, with those of the sides that have ended."""
        is_check = part.name.startswith("check")
        rows = list(_rows(part, found, has_targets=is_check or self.device != "cpu"))
        others = [row for row in read_rows(self.table) if row["part"] != part.name]
        labels = {"device": self.device, "part": part.name}
        files.write_csv(self.table, [*others, *(labels | row for row in rows)])
        if len(found) < len(part.sides):
            return
        print(f"\n{part.name}: {part.title}")
        for row in rows:
            name = ": ".join(filter(None, (row["side"], row["figure"])))
            print(f"  {name:68}{row['value']:>10}  {row['verdict']}".rstrip(), flush=True)
            is_missed = is_check and row["verdict"].endswith(("missed", _OUT_OF_TIME))
            self.has_failed |= is_missed or row["verdict"].startswith("failed")

    def run(self, parts: Sequence[Comparison], at_once: int) -> set[str]:
        """Returns the names of the parts that gave a result: a check's needs a verdict."""
        found: dict[str, dict[str, Figures | str]] = {part.name: {} for part in parts}
        with concurrent.futures.ThreadPoolExecutor(at_once) as pool:
            futures = {
                pool.submit(self.measure, side): (part, name)
                for part in parts
                for name, side in part.sides.items()
            }
            try:
                for future in concurrent.futures.as_completed(futures):
                    part, name = futures[future]
                    found[part.name][name] = future.result()
                    self.record(part, found[part.name])
            finally:
                pool.shutdown(cancel_futures=True)
        return {part.name for part in parts if _has_result(part, found[part.name])}

    def run_in_time(self, checking: Sequence[Comparison], timing: Sequence[Comparison]) -> None:
        """Runs the checks side by side, and then the rates in turn, all before the `deadline`."""
        started, end = time.monotonic(), self.deadline
        if timing:
            self.deadline = started + _SHARE_FOR_CHECKS * (end - started)
        checked = self.run(checking, at_once=min(machine.available_cores(), 16))
        sides = sum(len(part.sides) for part in timing)
        self.deadline = end
        self.seconds_for_each = (end - started) * max(_SHARE_FOR_A_RATE, 1 / max(sides, 1))
        timed = self.run(timing, at_once=1)
        if not (checked if checking else timed):
            print(f"\nNo {'check' if checking else 'part'} has run.", flush=True)
            self.has_failed = True


def _has_result(part: Comparison, found: Mapping[str, Figures | str]) -> bool:
    has_figures = [not isinstance(each, str) for each in found.values()]
    return all(has_figures) if part.name.startswith("check") else any(has_figures)


def _rows(part: Comparison, found: Mapping[str, Figures | str], has_targets: bool) -> Iterator[Row]:
    def row(side: str, figure: str = "", value: float | None = None, verdict: str = "") -> Row:
        text = "" if value is None else f"{value:.4g}"
        return {"side": side, "figure": figure, "value": text, "verdict": verdict}

    figures = {side: each for side, each in found.items() if not isinstance(each, str)}
    judged = {(ratio.side, ratio.figure) for ratio in part.ratios if not ratio.over}
    for side in filter(found.__contains__, part.sides):
        if side not in figures:
            yield row(side, verdict=str(found[side]))
        for figure, value in figures.get(side, {}).items():
            if (side, figure) not in judged:
                yield row(side, figure, value)
    for ratio in part.ratios:
        if {ratio.side, ratio.over or ratio.side} <= figures.keys():
            value = ratio.of(figures)
            yield row(ratio.label, ratio.figure, value, ratio.verdict(value) if has_targets else "")


def _is_installed(module: str) -> bool:
    parent = module.rpartition(".")[0]
    return (not parent or _is_installed(parent)) and importlib.util.find_spec(module) is not None


def main() -> int:
    started, known = time.monotonic(), (*checks(False), *rates(False), *whole_runs(False))
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu",
        description=__doc__,
        epilog="Parts: " + ", ".join(part.name for part in known),
    )
    parser.add_argument("names", nargs="*", help="how the names of the parts to run begin")
    parser.add_argument("--minutes", type=float, help="by default 9.5 on a GPU, or else no limit")
    parser.add_argument("--table", type=Path, help="by default benchmarks/results/gpu_check.csv")
    flags = parser.parse_args()
    device = device_kind()
    is_small = device == "cpu"
    if is_small and machine.visible_gpus() and os.environ.get("JAX_PLATFORMS") != "cpu":
        parser.error(
            f"This machine has a GPU, but the JAX of {sys.executable} does not find it. Install "
            "the cuda or cuda13 extra there, or run this with another Python."
        )
    timing = [*rates(is_small), *(whole_runs(is_small) if flags.names else ())]
    stages = [
        [part for part in parts if part.name.startswith(tuple(flags.names) or "")]
        for parts in (checks(is_small), timing)
    ]
    if not any(stages):
        parser.error("No part's name begins so. --help lists them.")
    table = flags.table or ROOT / (
        "runs/gpu_check_on_cpu.csv" if is_small else "benchmarks/results/gpu_check.csv"
    )
    table.parent.mkdir(parents=True, exist_ok=True)
    minutes = flags.minutes or (math.inf if is_small else 9.5)
    where = "JAX finds no GPU, so this is a small trial on the CPU" if is_small else f"On {device}"
    print(f"{where}. The results go to {table}.", flush=True)
    with tempfile.TemporaryDirectory() as cache:
        bench = Bench(device, table, started + 60 * minutes, cache)
        bench.run_in_time(*stages)
    outcome = "something failed" if bench.has_failed else "nothing failed"
    print(f"\n{where}: {outcome}, in {time.monotonic() - started:.0f} s.")
    return int(bench.has_failed)


if __name__ == "__main__":
    sys.exit(main())
