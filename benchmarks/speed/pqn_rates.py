"""PQN's steps a second: on MinAtar beside a plain loop, and on Atari beside its floor."""

import os
import time
from collections.abc import Sequence
from functools import partial

from benchmarks.speed.comparison import Comparison, Figures, Ratio, Side
from benchmarks.speed.lerl_rates import RATE, ours, product_pace

EACH = "each member's steps a second"
MINATAR, ATARI = (f"gin_configs/lerl/pqn_{name}.gin" for name in ("minatar", "atari"))
# A quarter of the environments, which start sooner, with minibatches of the published size.
SHORT_ATARI = [
    *("Runner.num_envs = 32", "PQNAgent.num_minibatches = 8"),
    *("Runner.training_steps = 1_024", "Runner.num_iterations = 3"),
]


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


def emulators_alone(game, count: int, threads: int) -> float:
    """Returns the steps a second of `count` emulators, with random actions."""
    import numpy as np

    emulators = game.widened(count, threads, None)
    emulators.reset(list(range(count)), None)
    actions = np.random.default_rng(0).integers(game.spec.num_actions, size=(100, count))
    started = time.monotonic()
    for row in actions.tolist():
        emulators.send(row)
        emulators.receive()
    return actions.size / (time.monotonic() - started)


def floor(bindings: Sequence[str]) -> Figures:
    """One core's rate if it only ran the emulators, and did the arithmetic as a large product."""
    import jax

    from lerl.config import load_gin
    from lerl.training.setup import set_up

    setup = set_up(load_gin([ATARI], bindings).experiment)
    pqn, count = setup.algorithm, setup.algorithm.num_envs
    network = pqn.network(num_actions=pqn.num_actions)

    def value(weights, observation):
        return network.apply(weights, observation).q_values.sum()

    arguments = pqn.weight_shapes(), pqn.blank_observation()
    acting, learning = (
        jax.jit(function).lower(*arguments).compile().cost_analysis()["flops"]
        for function in (value, jax.grad(value))
    )
    operations, pace = acting + pqn.num_epochs * learning, product_pace()

    emulator = emulators_alone(setup.environment, count, threads=1)
    return {
        RATE: 1 / (operations / pace + 1 / emulator),
        "emulator's steps a second": emulator,
        "million operations in a step": operations / 1e6,
        "billion operations a second": pace / 1e9,
    }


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
    Comparison(
        "lerl_pqn_atari",
        "2 PQN agents with Nature's network on Asterix, beside their floor",
        {
            "lerl": Side(partial(ours, ATARI, [*SHORT_ATARI, *members(2)])),
            "floor": Side(partial(floor, SHORT_ATARI), copies=os.cpu_count(), once=True),
        },
        [Ratio(RATE, "lerl", "floor", at_least=0.7)],
    ),
]
