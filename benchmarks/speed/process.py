"""Takes one measurement in fresh processes, on chosen cores."""

import concurrent.futures
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.speed.comparison import Figures, Side

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {
    "PYTHONPATH": str(ROOT),
    # Each measurement pays for its own compilation, and copies can share a GPU.
    "JAX_ENABLE_COMPILATION_CACHE": "false",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}


class MeasurementError(Exception):
    pass


def measured(side: Side, cores: Sequence[int]) -> Figures:
    copies = min(side.copies, len(cores))
    with concurrent.futures.ThreadPoolExecutor(copies) as pool:
        found = list(pool.map(lambda copy: _in_process(side, cores[copy::copies]), range(copies)))
    return {
        name: (sum if name.endswith("a second") else statistics.mean)(each[name] for each in found)
        for name in found[0]
    }


def _in_process(side: Side, cores: Sequence[int]) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        answer, workplace = Path(folder, "figures.json"), Path(folder, "work")
        workplace.mkdir()
        finished = subprocess.run(
            [side.python, "-m", __name__, answer, *map(str, cores)],
            input=pickle.dumps(side.measure),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=workplace,
            env={**os.environ, **ENVIRONMENT, **side.environment},
        )
        if finished.returncode:
            raise MeasurementError(finished.stdout.decode(errors="replace")[-3000:])
        return json.loads(answer.read_text())


if __name__ == "__main__":
    os.sched_setaffinity(0, map(int, sys.argv[2:]))
    figures = pickle.load(sys.stdin.buffer)()
    Path(sys.argv[1]).write_text(json.dumps(figures, default=float))
