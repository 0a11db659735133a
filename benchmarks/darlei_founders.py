"""Do random bodies learn to walk? Trains 8 founders for 1M steps each with `small.gin`.

    python benchmarks/darlei_founders.py --seeds 0 1 2

A seed passes if one of its founders moves at 0.4 m/s or more in episodes of 500 steps or more.
Prints a CSV row for each founder, and exits with status 1 if a seed does not pass.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from darlei.config import from_gin
from darlei.run_files import INDIVIDUALS
from darlei.training.coordinator import train
from lerl.common import files

BINDINGS = (
    "Tournament.population_size=8",
    "Tournament.num_generations=0",
    "Lifetime.num_steps=1e6",
)
COLUMNS = ("id", "num_limbs", "fitness", "speed", "episode_length", "blow_ups", "seconds")
MIN_SPEED, MIN_EPISODE_LENGTH = 0.4, 500


def train_founders(seed: int, workers: int) -> list[dict]:
    bindings = [*BINDINGS, f"Run.seed={seed}", f"Workers.count={workers}"]
    with tempfile.TemporaryDirectory() as run:
        train(from_gin(["gin_configs/darlei/common/small.gin"], bindings), run)
        return files.read_json_lines(Path(run) / INDIVIDUALS)


def walks(founder: dict) -> bool:
    return (
        founder["status"] == "ok"
        and founder["speed"] >= MIN_SPEED
        and founder["episode_length"] >= MIN_EPISODE_LENGTH
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--workers", type=int, default=2)
    flags = parser.parse_args()
    print(files.csv_lines([("seed", *COLUMNS, "walks")]), end="")
    passed = []
    for seed in flags.seeds:
        founders = train_founders(seed, flags.workers)
        rows = [(seed, *map(founder.get, COLUMNS), walks(founder)) for founder in founders]
        print(files.csv_lines(rows), end="", flush=True)
        passed.append(any(map(walks, founders)))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
