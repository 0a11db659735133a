"""Times each feature through each interface, and writes `speed_matrix.csv`.

Each measurement has a fresh process on one core, and counts CPU-seconds, so the cores measure side
by side. The rows that are furthest from their aim are printed last. Needs Linux.
"""

import argparse
import concurrent.futures
import os
import queue
import shutil
import sys
from pathlib import Path

from benchmarks.matrix import agents, bodies, commands, growth, populations, rewrites
from benchmarks.matrix.rows import Row
from benchmarks.speed.comparison import Figures, Side
from benchmarks.speed.process import ROOT, MeasurementError, measured
from benchmarks.studies.study import read_rows
from lerl.common import files

ROWS = [
    row for part in (agents, populations, commands, growth, bodies, rewrites) for row in part.ROWS
]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.matrix", description=__doc__)
    parser.add_argument("words", nargs="*", help="only the rows whose names have one of these")
    parser.add_argument("--keep_rows", action="store_true", help="only those that the table lacks")
    parser.add_argument("--table", type=Path, default=ROOT / "benchmarks/results/speed_matrix.csv")
    flags = parser.parse_args()
    lines = {_name(line): line for line in read_rows(flags.table)}
    chosen = [row for row in ROWS if any(word in _name(row.names) for word in flags.words or [""])]
    if not chosen:
        parser.error("No row has such a name. A name is like 'DQN, gymnax, Acrobot × 16'.")
    chosen = [row for row in chosen if not (flags.keep_rows and _name(row.names) in lines)]
    for side in (side for row in chosen for side in row.sides):
        if shutil.which(side.python) is None:
            parser.error(f"Install the peers first:\n    {side.install}")

    status = _measure(chosen, lines, flags.table)
    print("\nShort of the aim:")
    for name, line in sorted(lines.items(), key=lambda pair: -float(pair[1]["of_aim"])):
        if float(line["of_aim"]) < 1:
            print(f"{float(line['of_aim']):5.0%}  {name}")
    return status


def _measure(rows: list[Row], lines: dict[str, dict], table: Path) -> int:
    """Writes each row's line as soon as its sides are known. Returns 1 if any side failed."""
    cores, status = os.sched_getaffinity(0), 0
    free = queue.SimpleQueue[int]()
    for core in cores:
        free.put(core)

    def on_a_free_core(side: Side) -> Figures:
        core = free.get()
        try:
            return measured(side, [core])
        finally:
            free.put(core)

    pool = concurrent.futures.ThreadPoolExecutor(len(cores))
    sides = {id(side): side for row in rows for side in row.sides}
    coming = {key: pool.submit(on_a_free_core, side) for key, side in sides.items()}
    try:
        for row in rows:
            name = _name(row.names)
            try:
                line = row.judged({id(side): coming[id(side)].result() for side in row.sides})
            except MeasurementError as error:
                print(f"{name}: not measured. {error}", flush=True)
                status = 1
                continue
            lines[name] = line
            print(files.csv_lines([list(line.values())]), end="", flush=True)
            names = (_name(each.names) for each in ROWS)
            files.write_csv(table, [lines[each] for each in names if each in lines])
    finally:
        pool.shutdown(cancel_futures=True)
    return status


def _name(line: dict) -> str:
    return f"{line['feature']}, {line['through']}, {line['input']}"


if __name__ == "__main__":
    sys.exit(main())
