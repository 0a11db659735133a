"""Does learning pay on each task, and does a walker collide more in a smaller arena?

    python benchmarks/darlei_tasks.py benchmarks/results/laptop_champion.xml --seed 0

Trains one body on each task for 1.5M steps, and evaluates it 100 times. The untrained policy
has had one update. The one that learned `flat` alone then plays in arenas. Prints CSV.
"""

import argparse
import dataclasses
from pathlib import Path

import darlei
from darlei.learning import lifetime
from darlei.learning.agent import Agent
from darlei.learning.job import Job, Result
from lerl.common import files
from lerl.common.reporting.statistics import mean_with_interval

GIN_FILE = Path(__file__).with_name("plain_laptop.gin")
COLUMNS = ("return", "low", "high", "speed", "episode_length", "collisions", "blow_ups")


def play(job: Job, result: Result, radius: float | None) -> list[float]:
    settings = dataclasses.replace(job.settings, arena=darlei.Arena(radius=radius))
    with lifetime.open_trainer(dataclasses.replace(job, settings=settings)) as trainer:
        agent = Agent.from_arrays(result.policy, settings.ppo)
        played = trainer.evaluate(agent, lifetime.evaluation_key(job, 0), 100)
    means = (column.mean() for column in (played.speed, played.length, played.collisions))
    row = (*mean_with_interval(played.total_reward), *means, played.blew_up.sum())
    return [round(float(value), 2) for value in row]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("body", type=darlei.read_body)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    print(files.csv_lines([("task", "steps", "radius", *COLUMNS)]), end="")
    # Every task has one course, and the pay of flat ground.
    alike = ["courses = 1", "posture_weight = 1", "fall_penalty = 0", "speed_limit = None"]
    for task in ("flat", "variable_terrain", "push_box"):
        for budget in (["Lifetime.num_steps = 1"], []):
            bindings = [f"Task.name = '{task}'", *(f"Task.{each}" for each in alike), *budget]
            settings = darlei.from_gin(GIN_FILE, bindings).lifetime_config
            job = Job(0, flags.seed, flags.body, settings)
            result = lifetime.train_lifetime(job)
            for radius in (None, 1, 2, 5) if task == "flat" and not budget else (None,):
                row = task, result.steps, radius, *play(job, result, radius)
                print(files.csv_lines([row]), end="", flush=True)


if __name__ == "__main__":
    main()
