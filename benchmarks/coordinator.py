"""Where does DARLEI's coordinator become the limit? Simulates 10, 100 and 1,000 workers.

    python benchmarks/coordinator.py --out benchmarks/results/coordinator.csv

The coordinator, tournaments, pool and recorder are the real ones, with `paper.gin`. Each worker is
a stand-in that sleeps through a lifetime, reports as often as a real one, and gives a result of
the real size. The cost is the process's CPU time for each child, so a busy machine changes it
little. It leaves out the founders, the report, waits for the disk, and a pipe's or Ray's transport.
"""

import argparse
import contextlib
import io
import itertools
import pickle
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np

from darlei.config import from_gin
from darlei.learning.job import OK, Measures, Result
from darlei.training import checks, coordinator, driver
from lerl.common import files
from lerl.common.workers.processes import Success, WorkerLost

FOUNDERS, PER_GENERATION = 100, 50
PAPER_SECONDS = 205  # 600 lifetimes on 10 workers in 205 minutes.
REPORTS = 40  # In such a lifetime: 20 of progress, and a sign of life every 10 s.


def pickled_answers(count: int = 50) -> list[bytes]:
    """Results of the paper's size: the policy, 229 updates' curve and a walk of 1,000 steps."""
    rng = np.random.default_rng(0)
    layers = enumerate(itertools.pairwise((132, 256, 128, 64, 21)))
    parts = {
        "reward_terms": {f"term_{n}": rng.random() for n in range(8)},
        "curve": [{f"column_{n}": rng.random() for n in range(20)} for _ in range(229)],
        "policy": {f"layer_{n}": rng.random(shape, np.float32) for n, shape in layers},
        "walk": rng.random((1000, 27), np.float32),
    }
    measures = (Measures(*rng.random(7).tolist(), 0) for _ in range(count))
    return [pickle.dumps(Success(Result(OK, 1, 1, 0, each, **parts))) for each in measures]


class StandIn:
    """A worker whose lifetimes take `seconds`. It notes the CPU time at which each one begins."""

    def __init__(self, answers: Iterator[bytes], seconds: float, begun: list[float]) -> None:
        self._answers, self._seconds, self._begun = answers, seconds, begun
        self._news = [pickle.dumps(0)]
        self._stopped = threading.Event()

    def wait_for_resources(self) -> None:
        pass

    def send(self, task: bytes) -> None:
        self._begun.append(time.process_time())
        self._news = [next(self._answers), *[pickle.dumps(1)] * REPORTS]

    def receive(self) -> bytes:
        if self._stopped.wait(self._seconds / REPORTS):
            raise WorkerLost("was stopped")
        return self._news.pop()

    def stop(self, grace: float = 0) -> None:
        self._stopped.set()


def measure(count: int, seconds: float) -> dict[str, float]:
    children = max(3 * count // 2, 200) // PER_GENERATION * PER_GENERATION
    bindings = [
        f"Workers.count = {count}",
        f"Tournament.num_generations = {children // PER_GENERATION}",
    ]
    experiment = from_gin(["gin_configs/darlei/paper.gin"], bindings)
    answers, begun = itertools.cycle(pickled_answers()), list[float]()
    stand_ins = contextlib.nullcontext(lambda _: StandIn(answers, seconds, begun))
    with (
        tempfile.TemporaryDirectory() as run,
        mock.patch.object(driver, "launcher", return_value=stand_ins),
        mock.patch.object(
            checks, "estimate_resources", return_value=[]
        ),  # Stand-ins need no memory.
        contextlib.redirect_stderr(io.StringIO()),
    ):
        coordinator.train(experiment, run)
        cost = (time.process_time() - begun[FOUNDERS]) / children
    return {
        "workers": count,
        "lifetimes": children,
        "cpu_ms_per_lifetime": round(1000 * cost, 1),
        "most_lifetimes_per_second": round(1 / cost, 1),
        "limit_below_lifetime_seconds": round(count * cost, 2),
        "load_at_papers_lifetime": round(count * cost / PAPER_SECONDS, 4),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, nargs="+", default=[10, 100, 1000])
    parser.add_argument("--seconds", type=float, default=2, help="of a stand-in lifetime")
    parser.add_argument("--out", type=Path, help="a CSV file")
    flags = parser.parse_args()
    rows = []
    for count in flags.workers:
        rows.append(measure(count, flags.seconds))
        print(rows[-1], flush=True)
    if flags.out:
        files.write_csv(flags.out, rows)


if __name__ == "__main__":
    main()
