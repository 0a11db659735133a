"""Each rewrite of `lerl.cpu`, beside the same run with all of the others but without it."""

from functools import cache, partial
from pathlib import Path
from unittest import mock

from benchmarks.matrix.agents import agent_bindings, environment_bindings, ours
from benchmarks.matrix.inputs import ACROBOT, ATARI, CHASE, MOUNTAIN_CAR, Input
from benchmarks.matrix.rows import Reading, Row
from benchmarks.speed.comparison import Figures, Side
from benchmarks.speed.pqn_rates import MINATAR


def without(rewrite: str, gin_files: list[str], bindings: list[str]) -> Figures:
    from lerl.cpu.products import _plain

    name, stand_in = {
        "Loops as one kernel": ("cpu.kernels._is_known", lambda _: False),
        "XLA's options": ("cpu.training_options", lambda _: {}),
        "Products": ("cpu.products._is_plain", lambda _: False),
        "Folded rows": ("cpu.products._LONG", 10**9),
        "Paired columns": ("cpu.products._with_paired_columns", _plain),
        "Phases": ("cpu.products._by_phases", _plain),
        "Convolutions as products": ("cpu.fast_network", lambda network: network),
        "The batch last": ("algorithms.pqn.PQN._is_batch_last", False),
    }[rewrite]
    with mock.patch(f"lerl.{name}", stand_in):
        return ours(gin_files, bindings, with_floor=False)


def _run(agent: str, through: str, given: Input) -> tuple[str, list[str], list[str]]:
    return through, [], [*environment_bindings(through, given), *agent_bindings(agent, given)]


_DOPAMINES_MINATAR = str(Path(__file__).parents[1] / "speed/gin/minatar.gin")
_RUNS = {
    "DQN on Acrobot": _run("DQN", "gymnax", ACROBOT),
    "SAC on MountainCarContinuous": _run("SAC", "gymnax", MOUNTAIN_CAR),
    "DQN on Seaquest": _run("DQN", "Atari", ATARI),
    "PPO on Chase": _run("PPO", "Gymnasium", CHASE),
    "DQN on MinAtar": ("gymnax", [_DOPAMINES_MINATAR], []),
    "PQN on MinAtar": ("gymnax", [MINATAR], ["Runner.training_steps = 16384"]),
}


@cache
def _with_all(run: str) -> Side:
    return Side(partial(ours, *_RUNS[run][1:], with_floor=False))


def _row(rewrite: str, run: str) -> Row:
    through, *settings = _RUNS[run]
    lacking = {"Without it": Reading(Side(partial(without, rewrite, *settings)))}
    # A smaller gain would be lost in the noise, and not worth its code.
    return Row(rewrite, through, run, Reading(_with_all(run)), peers=lacking, lead=1.05)


ROWS = [
    _row("Loops as one kernel", "DQN on Acrobot"),
    _row("XLA's options", "DQN on Acrobot"),
    _row("XLA's options", "DQN on Seaquest"),
    _row("Products", "DQN on Acrobot"),
    _row("Products", "SAC on MountainCarContinuous"),
    _row("Products", "DQN on Seaquest"),
    _row("Products", "PPO on Chase"),
    _row("Paired columns", "DQN on Seaquest"),
    _row("Phases", "DQN on Seaquest"),
    _row("Folded rows", "DQN on MinAtar"),
    _row("Convolutions as products", "DQN on MinAtar"),
    _row("The batch last", "PQN on MinAtar"),
]
