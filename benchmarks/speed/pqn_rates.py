"""PQN's steps a second on MinAtar, beside a plain loop."""

from functools import partial

from benchmarks.speed.comparison import Comparison, Figures, Ratio, Side
from benchmarks.speed.lerl_rates import RATE, ours

EACH = "each member's steps a second"
MINATAR = "gin_configs/lerl/pqn_minatar.gin"


def members(count: int) -> list[str]:
    others = [f"Evolution.num_{role} = 0" for role in ("general", "mutants", "crossovers")]
    return [f"Evolution.num_elite = {count}", *others]


def population(count: int) -> Figures:
    short = ["Runner.training_steps = 32_768", "Runner.num_iterations = 3"]
    figures = ours(MINATAR, [*short, *members(count)])
    return figures | {EACH: figures[RATE] / count}


def plain(by_patches: bool) -> Figures:
    from benchmarks.speed.plain_pqn import steps_a_second

    rate = steps_a_second(by_patches, rollouts=16 if by_patches else 4)
    return {RATE: rate, EACH: rate}


COMPARISONS = [
    Comparison(
        "lerl_pqn_minatar",
        "PQN on MinAtar Breakout, beside a plain jitted loop for one agent",
        {
            "2 members": Side(partial(population, 2)),
            "7 members": Side(partial(population, 7)),
            "plain": Side(partial(plain, False)),
            "plain with patches": Side(partial(plain, True)),
        },
        [
            Ratio(EACH, "2 members", "plain with patches", at_least=1),
            Ratio(EACH, "7 members", "plain"),
            Ratio(EACH, "7 members", "plain with patches"),
        ],
    ),
]
