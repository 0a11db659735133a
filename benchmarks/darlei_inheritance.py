"""How much is luck, and how far does a parent's policy take a child in a quarter of the steps?

    python benchmarks/darlei_inheritance.py benchmarks/results/laptop_champion.xml

Trains one body three times for 1.5M steps. Then a child of each mutation learns for a quarter of
the steps, once from the policy of one of those lifetimes and once from scratch. Prints CSV.
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np

import darlei
from darlei.learning.inheritance import inherit
from darlei.learning.job import Job
from darlei.learning.lifetime import train_lifetime
from darlei.morphology.mutations import OPERATORS, attempt
from lerl.common import files

PARENTS = 3


def show(*row):
    print(files.csv_lines([row]), end="", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("body", type=darlei.read_body)
    body, rng = parser.parse_args().body, np.random.default_rng(0)
    settings = darlei.from_gin(Path(__file__).with_name("plain_laptop.gin")).lifetime_config
    quarter = dataclasses.replace(settings.lifetime, num_steps=settings.lifetime.num_steps // 4)
    short = dataclasses.replace(settings, lifetime=quarter)

    show("mutation", "start", "parent_seed", "steps", "fitness", "speed")
    parents = [train_lifetime(Job(0, seed, body, settings)) for seed in range(PARENTS)]
    for seed, parent in enumerate(parents):
        show(None, "scratch", seed, parent.steps, parent.measures.fitness, parent.measures.speed)
    for number, (name, operator) in enumerate(OPERATORS.items()):
        child, seed = attempt(operator, body, rng), number % PARENTS
        policy = inherit(parents[seed].policy, body, child, settings.ppo)
        for origin, start in (("inherited", policy), ("scratch", None)):
            result = train_lifetime(Job(1, PARENTS + number, child, short, start))
            show(name, origin, seed, result.steps, result.measures.fitness, result.measures.speed)


if __name__ == "__main__":
    main()
