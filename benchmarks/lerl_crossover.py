"""How well does a child play at birth, before it has learned anything?

    python benchmarks/lerl_crossover.py OUT

On each of five seeds, two DQN agents learn Breakout apart for 50,000 steps: strangers. Then both
become copies of the first, and learn for one more cycle of 25,000 steps: kin.
"""

import argparse
from pathlib import Path

import jax
import numpy as np

from lerl.common import files
from lerl.common.machine import enable_compilation_cache
from lerl.common.reporting.statistics import mean_with_interval
from lerl.config import load_gin
from lerl.evolution.crossover import cross, fit_thinking, mean_of
from lerl.evolution.mutation import mutate
from lerl.population import MemberState, take
from lerl.training.iteration import Trainer
from lerl.training.setup import set_up

GIN_FILE = Path(__file__).parent / "studies/gin/common/small_dqn.gin"
TWO_MEMBERS = [f"Evolution.num_{role} = 0" for role in ("general", "mutants", "crossovers")]
SEEDS, EPISODES = range(100, 105), 50


def rows_of(seed):
    experiment = load_gin([GIN_FILE], TWO_MEMBERS, seed).experiment
    setup, key = set_up(experiment), jax.random.PRNGKey(seed)
    trainer = Trainer(setup)
    state = trainer.found()

    def score(*networks):
        seeds = np.arange(EPISODES, dtype=np.int32)
        copies = (jax.tree.map(lambda leaf: np.stack([leaf] * EPISODES), n) for n in networks)
        players = (MemberState(online, None, None, seeds, 0 * seeds) for online in copies)
        return round(np.mean([trainer.phases.evaluate(p, seeds, 1).returns for p in players]), 3)

    for relation, iterations in (("strangers", 10), ("kin", 5)):
        for _ in range(iterations):
            state, _ = trainer.iterate(state, lambda steps: None)
        members, probe = state.population.members, trainer.probe(state, 0, key)
        parents = take(members.online, 0), take(members.online, 1)
        couples = parents, parents[::-1]
        yield {
            "relation": relation,
            "seed": seed,
            "parent": score(*parents),
            "mutant": score(*(mutate(key, parent, 1.0, 0.2) for parent in parents)),
            "paper": score(*(cross(*couple, setup.perception) for couple in couples)),
            "fitted": score(*(fit_thinking(key, *c, setup.perception, probe) for c in couples)),
            "mean": score(mean_of(members.online, np.ones(2, bool))),
        }
        copies = take(members, np.zeros(2, int))._replace(key=members.key, steps=members.steps)
        state = state._replace(population=state.population._replace(members=copies))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    enable_compilation_cache()
    rows = [row for seed in SEEDS for row in rows_of(seed)]
    files.write_csv(out / "lerl_crossover.csv", rows)
    for child in list(rows[0])[2:]:
        for relation in ("strangers", "kin"):
            scores = [row[child] for row in rows if row["relation"] == relation]
            print(f"{child}, {relation}: {mean_with_interval(scores)}")


if __name__ == "__main__":
    main()
