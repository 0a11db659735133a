"""Populations through `train`, with their evolutions and records, beside one member."""

import contextlib
from functools import partial

import numpy as np

from benchmarks.matrix import clocks
from benchmarks.matrix.agents import agent_bindings, environment_bindings
from benchmarks.matrix.inputs import ACROBOT, CAPACITY
from benchmarks.matrix.rows import PEAK, RATE, Reading, Row
from benchmarks.speed.comparison import Figures, Side
from benchmarks.speed.meters import peak_megabytes

_ROLES = ("elite", "general", "mutants", "crossovers")
_MEMBERS = {1: (1, 0, 0, 0), 2: (1, 0, 1, 0), 7: (2, 2, 1, 2), 70: (20, 20, 10, 20)}
_COMPILING = 2  # The iterations up to the end of the first that follows an evolution.


class Timed(Exception):
    """Ends a run from within, once enough of it is known."""


def train(bindings: list[str]) -> Figures:
    import lerl

    marks = []

    def note(columns) -> None:
        marks.append((clocks.cpu_seconds(), columns["steps"].sum()))
        if len(marks) > _COMPILING and marks[-1][0] - marks[_COMPILING - 1][0] > clocks.SECONDS:
            raise Timed

    with contextlib.suppress(Timed):
        lerl.run_gin("run", [], [*bindings, "Runner.num_iterations = 1000"], callbacks=[note])
    seconds, steps = np.transpose(marks)
    rate = steps[_COMPILING:].sum() / (seconds[-1] - seconds[_COMPILING - 1])
    return {RATE: rate, PEAK: peak_megabytes()}


def from_a_data_set(bindings: list[str]) -> Figures:
    random = np.random.default_rng(0)
    np.savez(
        "data.npz",
        observations=random.random((CAPACITY, 6), np.float32),
        actions=random.integers(3, size=CAPACITY),
        rewards=random.random(CAPACITY),
        terminals=np.arange(CAPACITY) % 200 == 199,
    )
    return train([*bindings, "Runner.create_environment_fn = None", "Dataset.path = 'data.npz'"])


def population(size: int) -> list[str]:
    counts = [f"Evolution.num_{role} = {n}" for role, n in zip(_ROLES, _MEMBERS[size], strict=True)]
    return [*counts, f"Evolution.cycle = {1 if size > 1 else None}"]


def _side(through: str, size: int, *more: str) -> Side:
    bindings = [*agent_bindings("DQN", ACROBOT), *population(size), *more]
    if through == "no environment":
        return Side(partial(from_a_data_set, bindings))
    steps = f"Runner.training_steps = {500 if size == 70 else ACROBOT.steps}"
    return Side(partial(train, [*environment_bindings(through, ACROBOT), *bindings, steps]))


_ONE = {through: _side(through, 1) for through in ("gymnax", "Gymnasium")}


def _row(feature: str, through: str, size: int, *more: str) -> Row:
    one = {"One member": Reading(_ONE.get(through, _ONE["gymnax"]))}
    ours = Reading(_side(through, size, *more))
    # On one core, the members can at best take turns at one member's rate.
    return Row(feature, through, f"{size} DQN agents", ours, peers=one, lead=0.9)


ROWS = [
    *(_row("A population", through, size) for through in _ONE for size in (2, 7, 70)),
    *(_row("Shared replay", through, 7, "Evolution.shared_replay = True") for through in _ONE),
    _row("A data set", "no environment", 7),
]
