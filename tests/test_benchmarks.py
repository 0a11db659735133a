"""Every benchmark runs, at a tiny size. They lean on our internals, and nothing else runs them."""

import contextlib
import dataclasses
import functools
import importlib.util
import math
import os
import shutil
import sys
from pathlib import Path

import jax
import pytest

from benchmarks.gpu import __main__ as gpu
from benchmarks.gpu.programs import PROGRAMS
from benchmarks.matrix import __main__ as matrix
from benchmarks.matrix.rows import Reading, Row
from benchmarks.scores import __main__ as scores
from benchmarks.speed import __main__ as speed
from benchmarks.speed import lerl_rates, process
from benchmarks.studies import __main__ as studies
from benchmarks.studies.study import read_rows
from lerl.common import files, machine
from tests.darlei.quick import blank_figures
from tests.tiny.one_process import one_process
from tests.tiny.sizes import CAPS, shrink

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
BODY, RUN = "bodies/champion.xml", "evolved"
# Stock Dopamine makes none of our settings, so nothing caps its runs.
SHORT_FOR_DOPAMINE = [
    *("Runner.num_iterations = 3", "Runner.training_steps = 64"),
    "Runner.max_steps_per_episode = 32",
]
SMALL_REPLAY = ["ReplayBuffer.max_capacity = 1000", "ReplayBuffer.batch_size = 8"]
# A script that is not here runs once, without arguments.
ARGUMENTS = {
    "coordinator": ["--workers 1 --seconds 0"],
    "darlei_children": [RUN],
    "darlei_design": ["ant", "front", "delay", "speed"],
    "darlei_early_stopping": [RUN],
    "darlei_founders": ["--seeds 0"],
    "darlei_inheritance": [BODY],
    "darlei_learner": ["bodies --table new.csv"],
    "darlei_physics": ["stability bodies", "learning bodies"],
    "darlei_report": ["--lifetimes 400"],
    "darlei_tasks": [BODY],
    "dopamine_curves": ["out", "out --agents LE+SAC --game Reacher"],
    "lerl_beside_dopamine": ["out --seeds 1"],
    "lerl_crossover": ["out"],
    "lerl_learning": ["out --only minatar"],
    "own_environment": [
        "--tasks Pendulum-v1 --conditions fit single --seeds 0 --seconds 20 --table t.csv",
        "--tuning --tasks Acrobot-v1 --conditions averaging --seeds 0 --table t.csv",
    ],
}
# The sizes that are no settings, and the marks that a tiny run cannot reach.
CONSTANTS = {
    "darlei_design": {"SEEDS": [0], "EPISODES": 2, "TIMED": {"gymnasium:ant.xml": 64}},
    "darlei_foretelling": {"TABLE": Path("new.csv"), "AGES": (512, 1024), "BODIES": 8},
    "darlei_founders": {"MIN_SPEED": -math.inf, "MIN_EPISODE_LENGTH": 0},
    "darlei_learner": {"STAGE_STEPS": 512, "STAGES": 2},
    "darlei_physics": {"STEPS": 10_000},
    "lerl_beside_dopamine": {"REPLAY": [*SHORT_FOR_DOPAMINE, *SMALL_REPLAY]},
    "lerl_crossover": {"SEEDS": [100], "EPISODES": 2},
    "lerl_learning": {"AGENTS": ["dqn"], "random_play": lambda: 0},
}
SCRIPTS = [
    path.stem
    for path in sorted(ROOT.glob("benchmarks/*.py"))
    if path.stem != "stock_dopamine"  # It is the peer of lerl_beside_dopamine.
]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    """A benchmark writes beside itself, so the scripts that run and their results are copies."""
    shutil.copytree(ROOT / "benchmarks", tmp_path / "copy")
    shutil.copytree(ROOT / "tests/fixtures/format_1/darlei", tmp_path / RUN)
    (tmp_path / "bodies").mkdir()
    shutil.copy(ROOT / "benchmarks/results/laptop_champion.xml", tmp_path / BODY)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(monkeypatch):
    def call_main(module, *arguments):
        monkeypatch.setattr(sys, "argv", [module.__name__, *arguments])
        assert not module.main()

    return call_main


def test_every_package_of_benchmarks_has_a_test_here():
    packages = {path.parent.name for path in ROOT.glob("benchmarks/*/__main__.py")}
    assert packages == {"gpu", "matrix", "scores", "speed", "studies"}


@pytest.mark.parametrize(
    ("name", "arguments"), [(name, each) for name in SCRIPTS for each in ARGUMENTS.get(name, [""])]
)
def test_script(name, arguments, run, monkeypatch):
    shrink(monkeypatch, **({"Tournament": {}} if name == "coordinator" else {}))
    spec = importlib.util.spec_from_file_location(f"benchmarks.{name}", f"copy/{name}.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, module)
    spec.loader.exec_module(module)
    for constant, value in CONSTANTS.get(name, {}).items():
        monkeypatch.setattr(module, constant, value)
    with contextlib.nullcontext() if name == "coordinator" else one_process():
        run(module, *arguments.split())


@pytest.mark.parametrize(
    ("module", "name"),
    [pytest.param(each, name, id=name) for each in (scores, studies) for name in each.STUDIES],
)
def test_study(module, name, run, monkeypatch):
    """Only the run of the table's first row is made again. A sweep checks all of its conditions."""
    # Two conditions differ only in the size of a tournament.
    shrink(monkeypatch, Tournament=CAPS["Tournament"] | {"population_size": 8, "size": 8})
    study = module.STUDIES[name]
    if module is scores:
        monkeypatch.setattr(study, "EPISODES", 3)
    table = Path("copy/results", study.TABLE if module is scores else f"{name}.csv")
    first, *others = read_rows(table)
    table.unlink()
    if others:
        files.write_csv(table, others)
    with one_process(), blank_figures():
        run(module, name, "out", "--results=copy/results", "--keep_rows")
    (new,) = (row for row in read_rows(table) if row not in others)
    assert scores.cell_of(new) == scores.cell_of(first)
    assert math.isfinite(float(new["score"]))


@pytest.mark.parametrize(
    ("comparison", "name"),
    [
        pytest.param(comparison, name, id=f"{comparison.name}-{name}")
        for comparison in speed.COMPARISONS
        for name in comparison.sides
    ],
)
def test_side_of_a_comparison_of_speed(comparison, name, monkeypatch):
    side = comparison.sides[name]
    if shutil.which(side.python) is None:
        pytest.skip(f"It needs: {side.install}")
    # The growth of a run is timed from its tenth lifetime.
    shrink(monkeypatch, Tournament=CAPS["Tournament"] | {"population_size": 12})
    monkeypatch.setattr("benchmarks.speed.darlei_cost.BODIES", 3)
    monkeypatch.setattr("benchmarks.speed.darlei_rates.PEER_STEPS", 2560)
    if getattr(side.measure, "func", None) is lerl_rates.stock:
        gin_file, bindings = side.measure.args
        short = functools.partial(lerl_rates.stock, gin_file, [*bindings, *SHORT_FOR_DOPAMINE])
        figures = process.measured(dataclasses.replace(side, measure=short), first_core())
    elif side.python != sys.executable:
        figures = process.measured(side, first_core())
    else:
        figures = side.measure()
    assert all(map(math.isfinite, figures.values()))
    read = {ratio.figure for ratio in comparison.ratios if name in (ratio.side, ratio.over)}
    assert read <= figures.keys()


def first_core():
    return machine.allowed_cores()[:1]


def test_the_command_for_speed(run):
    run(speed, "lerl_cost_commands", "--repeats=1", "--cores=1", "--out=out")
    assert len(read_rows(Path("out/speed_lerl_cost_commands_1_cores.csv"))) == 3


@pytest.mark.parametrize(
    "words",
    [
        "Rainbow, Gymnasium, Acrobot × 16",
        "PQN, gymnax, Acrobot × 16",
        "A data set",
        "A video, Python, Acrobot",
        "Search.ask",
        "A lifetime, mujoco, Ant",
        "Loops as one kernel, gymnax",
    ],
)
def test_row_of_the_matrix(words, run):
    """There is one of each kind that needs no peer of another environment."""
    run(matrix, words, "--table=matrix.csv")
    (row,) = read_rows(Path("matrix.csv"))
    assert 0 < float(row["of_aim"]) < math.inf


@pytest.mark.parametrize(
    ("unit", "peers", "floor", "of_aim"),
    [
        ("steps a second", [20, 50], None, 1),
        ("seconds", [50, 400], None, 0.25),
        ("steps a second", [80], 160, 1.25),
        ("steps a second", [125], 125, 0.8),
    ],
)
def test_a_row_of_100_is_judged_by_its_quickest_peer_or_its_floor(unit, peers, floor, of_aim):
    side, named = object(), {f"peer {n}": figure for n, figure in enumerate(peers)}
    readings = {name: Reading(side, name) for name in named}
    row = Row("", "", "", Reading(side, "ours"), unit, readings, floor and Reading(side, "floor"))
    line = row.judged({id(side): named | {"ours": 100, "floor": floor, "peak MB": 1}})
    assert line["of_aim"] == of_aim


@pytest.mark.parametrize(
    "name", [part.name for parts in (gpu.checks, gpu.rates, gpu.whole_runs) for part in parts(True)]
)
def test_part_of_the_check_of_a_gpu(name, run, monkeypatch):
    """These have a small size of their own for a CPU, at which their checks must still pass."""
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    # The parts of one command share what they compile, and here each has a command of its own.
    bench, cache = gpu.Bench, os.environ["JAX_COMPILATION_CACHE_DIR"]
    monkeypatch.setattr(
        gpu, "Bench", lambda *given: dataclasses.replace(bench(*given), cache=cache)
    )
    run(gpu, name, "--table=table.csv")


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_for_an_h100(name, monkeypatch):
    """Compiling it for that card needs CUDA's plugin, so here it is only lowered, for a CPU."""
    shrink(monkeypatch)
    assert "stablehlo" in PROGRAMS[name](jax.devices()[0]).lowered.as_text()
