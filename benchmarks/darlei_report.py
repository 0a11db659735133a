"""How long does `darlei report` take on a long run, and does that grow in step with the run?

    python benchmarks/darlei_report.py --out benchmarks/results/darlei_report.csv

The tournaments, mutations and files are real. The lifetimes are made up, with the 229 updates of
the paper's, and a fitness that rises with each mutation, so the champion has a long ancestry. The
peer is the same command on a tenth of the lifetimes.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from darlei.config import from_gin
from darlei.evolution import Individual
from darlei.learning.job import OK, Measures, Result
from darlei.training.agenda import Breeder
from darlei.training.checks import plan_run
from darlei.training.recorder import Recorder
from lerl.common import files

FOUNDERS, PER_GENERATION, UPDATES, OTHER_COLUMNS = 20, 20, 229, 16


def made_up_run(folder: Path, lifetimes: int) -> None:
    bindings = [
        f"Tournament.population_size = {FOUNDERS}",
        f"Tournament.tournaments_per_generation = {PER_GENERATION}",
        f"Tournament.num_generations = {(lifetimes - FOUNDERS) // PER_GENERATION}",
    ]
    experiment, plan = plan_run(from_gin(["gin_configs/darlei/paper.gin"], bindings), folder)
    breeder, rng, population = Breeder(experiment), np.random.default_rng(0), list[Individual]()
    columns = ["step_reward", "episode_length", *(f"other_{n}" for n in range(OTHER_COLUMNS))]
    curve = [
        {"steps": 1000 * (n + 1), "episodes": 3} | dict(zip(columns, row.tolist(), strict=True))
        for n, row in enumerate(rng.random((UPDATES, len(columns)), np.float32))
    ]
    with plan.open().recording_status(), Recorder(folder) as recorder:
        for id in range(experiment.tournament.num_lifetimes):
            birth = breeder.birth(id, population)
            inherited = 0 if birth.parent is None else population[birth.parent].fitness
            measures = Measures(inherited + rng.normal(1), *rng.random(6).tolist(), 0, 1.0, 1.0)
            recorder.started(breeder.job(birth, population, dict), birth.pool_size)
            result = Result(OK, 1, curve[-1]["steps"], 0, measures, {"progress": 1.0}, curve)
            recorder.finished(birth, result, id)
            population.append(Individual.of(birth, vars(measures)))


def seconds_to_report(folder: Path) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "darlei", "report", folder], check=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--lifetimes", type=int, default=6000)
    parser.add_argument("--runs", type=Path, help="a folder that keeps the runs for another time")
    parser.add_argument("--out", type=Path, help="a CSV file")
    flags = parser.parse_args()
    rows: list[dict[str, float]] = []
    with tempfile.TemporaryDirectory() as scratch:
        for lifetimes in (flags.lifetimes // 10, flags.lifetimes):
            folder = (flags.runs or Path(scratch)) / str(lifetimes)
            if not folder.exists():
                made_up_run(folder, lifetimes)
            seconds = round(seconds_to_report(folder), 1)
            ratio = round(seconds / rows[0]["seconds"], 2) if rows else 1
            rows.append({"lifetimes": lifetimes, "seconds": seconds, "times_the_first": ratio})
            print(rows[-1], flush=True)
    if flags.out:
        files.write_csv(flags.out, rows)


if __name__ == "__main__":
    main()
