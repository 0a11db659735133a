"""Runs us and the peers on the same work and the same cores, and prints the ratios.

Each measurement has a fresh process. The sides take turns, in an order that flips with each repeat,
so that a drift of the machine hits all alike. JAX uses a GPU where it finds one. Needs Linux.
"""

import argparse
import os
import shutil
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.speed import (
    darlei_cost,
    darlei_rates,
    gymnasium_rates,
    lerl_cost,
    lerl_rates,
    lerl_solving,
    pqn_rates,
)
from benchmarks.speed.comparison import Comparison, Figures
from benchmarks.speed.process import ROOT, MeasurementError, measured
from lerl.common import files

COMPARISONS = [
    *lerl_rates.COMPARISONS,
    *gymnasium_rates.COMPARISONS,
    *pqn_rates.COMPARISONS,
    *lerl_solving.COMPARISONS,
    *lerl_cost.COMPARISONS,
    *darlei_rates.COMPARISONS,
    *darlei_cost.COMPARISONS,
]


def main() -> int:
    allowed = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speed",
        description=__doc__,
        epilog="\n".join(f"{each.name:26}{each.title}" for each in COMPARISONS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", help="how the names to run begin; by default all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cores", type=int, default=len(allowed))
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks/results")
    flags = parser.parse_args()
    if flags.repeats < 1 or not 1 <= flags.cores <= len(allowed):
        parser.error(f"--repeats must be at least 1, and --cores from 1 to {len(allowed)}.")
    for name in flags.names:
        if not any(each.name.startswith(name) for each in COMPARISONS):
            parser.error(f"No benchmark's name begins with {name!r}. --help lists them.")

    chosen = [each for each in COMPARISONS if each.name.startswith(tuple(flags.names) or "")]
    status = 0
    for comparison in chosen:
        print(f"\n{comparison.name}: {comparison.title} (cores: {flags.cores})", flush=True)
        started = time.monotonic()
        try:
            repeats = _measure(comparison, allowed, flags.cores, flags.repeats)
        except MeasurementError as error:
            print(f"  Not measured. {error}", flush=True)
            status = 1
            continue
        rows = _rows(comparison, repeats)
        files.write_csv(flags.out / f"speed_{comparison.name}_{flags.cores}_cores.csv", rows)
        for row in rows:
            spread = f"[{row['lowest']:,g}, {row['highest']:,g}]"
            name = f"{row['side']}: {row['figure']}"
            print(f"  {name:56}{row['median']:>10,g} {spread:22}{row['target']}".rstrip())
        print(
            f"  Median [lowest, highest] of {len(repeats)}, in {time.monotonic() - started:.0f} s."
        )
    return status


def _measure(
    comparison: Comparison, allowed: Sequence[int], cores: int, repeats: int
) -> list[dict[str, Figures]]:
    sides = list(comparison.sides.items())
    for name, side in sides:
        if shutil.which(side.python) is None:
            raise MeasurementError(f"Install {name} first:\n    {side.install}")
        if (side.cores or cores) > len(allowed):
            raise MeasurementError(f"It needs {side.cores} cores.")
    found: list[dict[str, Figures]] = []
    for repeat in range(comparison.repeats or repeats):
        found.append({})
        for name, side in sides[::-1] if repeat % 2 else sides:
            is_known = side.once and repeat > 0
            found[-1][name] = (
                found[0][name] if is_known else measured(side, allowed[: side.cores or cores])
            )
    return found


def _rows(comparison: Comparison, repeats: Sequence[dict[str, Figures]]) -> list[dict[str, Any]]:
    """Each figure of each side, and then the ratios."""
    rows = {
        (side, figure): _row(side, figure, [each[side][figure] for each in taken])
        for side, figures in repeats[0].items()
        for taken in [repeats[:1] if comparison.sides[side].once else repeats]
        for figure in figures
    }
    for ratio in comparison.ratios:
        values = [ratio.of(each) for each in repeats]
        verdict = ratio.verdict(statistics.median(values))
        rows[ratio.label, ratio.figure] = _row(ratio.label, ratio.figure, values) | {
            "target": verdict
        }
    return list(rows.values())


def _row(side: str, figure: str, values: Sequence[float]) -> dict[str, Any]:
    summary = {"median": statistics.median(values), "lowest": min(values), "highest": max(values)}
    rounded = {name: float(f"{value:.3g}") for name, value in summary.items()}
    return {"side": side, "figure": figure, **rounded, "repeats": len(values), "target": ""}


if __name__ == "__main__":
    sys.exit(main())
