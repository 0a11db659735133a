"""Does learning pay on each task? Trains one body with `laptop.gin`, and one that barely starts.

    python benchmarks/darlei_tasks.py BODY.xml --seeds 0 1 2

Prints a CSV row for each task, seed and budget. The untrained policy has had one update.
"""

import argparse
import itertools

import darlei
from darlei.learning.job import Job
from darlei.learning.lifetime import live
from lerl.experiment import files

TASKS = ("flat", "variable_terrain", "push_box")
COLUMNS = ("episode_return", "speed", "episode_length", "fitness_blow_ups")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("body", type=darlei.read_body)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    flags = parser.parse_args()
    print(files.csv_lines([("task", "seed", "steps", *COLUMNS, "blow_ups")]), end="")
    for task, seed, budget in itertools.product(TASKS, flags.seeds, (["Lifetime.num_steps=1"], [])):
        settings = darlei.from_gin(
            ["gin_configs/darlei/laptop.gin"], [f"Task.name='{task}'", *budget]
        )
        result = live(Job(0, seed, flags.body, settings.upbringing))
        measures = [round(getattr(result.measures, column), 2) for column in COLUMNS]
        row = task, seed, result.steps, *measures, result.blow_ups
        print(files.csv_lines([row]), end="", flush=True)


if __name__ == "__main__":
    main()
