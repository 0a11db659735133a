"""Takes one measurement in fresh processes, on chosen cores."""

import concurrent.futures
import json
import math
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
    "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
    # Each measurement pays for its own compilation, and copies can share a GPU.
    "JAX_ENABLE_COMPILATION_CACHE": "false",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}


class MeasurementError(Exception):
    pass


class OutOfTime(MeasurementError):
    pass


def measured(side: Side, cores: Sequence[int], seconds: float = math.inf) -> Figures:
    if seconds <= 0:
        raise OutOfTime
    copies = min(side.copies, len(cores))
    with concurrent.futures.ThreadPoolExecutor(copies) as pool:
        found = list(
            pool.map(lambda copy: _in_process(side, cores[copy::copies], seconds), range(copies))
        )
    return {
        name: (sum if name.endswith("a second") else statistics.mean)(each[name] for each in found)
        for name in found[0]
    }


def _in_process(side: Side, cores: Sequence[int], seconds: float) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        answer, workplace = Path(folder, "figures.json"), Path(folder, "work")
        workplace.mkdir()
        try:
            finished = subprocess.run(
                [side.python, "-m", __name__, answer, *map(str, cores)],
                input=pickle.dumps(side.measure),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=workplace,
                env={**os.environ, **ENVIRONMENT, **side.environment},
                timeout=None if seconds == math.inf else seconds,
            )
        except subprocess.TimeoutExpired:
            raise OutOfTime from None
        if finished.returncode:
            output = finished.stdout.decode(errors="replace")[-3000:].strip()
            raise MeasurementError(output or f"It ended with the status {finished.returncode}.")
        return json.loads(answer.read_text())


if __name__ == "__main__":
    os.sched_setaffinity(0, map(int, sys.argv[2:]))
    figures = pickle.load(sys.stdin.buffer)()
    Path(sys.argv[1]).write_text(json.dumps(figures, default=float))
