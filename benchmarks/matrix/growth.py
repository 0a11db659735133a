"""Reports, comparisons, sweeps and searches at ten times their usual size, beside linear growth."""

import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.matrix.agents import agent_bindings, environment_bindings
from benchmarks.matrix.clocks import cost_of
from benchmarks.matrix.inputs import ACROBOT
from benchmarks.matrix.populations import population
from benchmarks.matrix.rows import PEAK, Reading, Row
from benchmarks.speed.comparison import Figures, Side
from benchmarks.speed.meters import peak_megabytes

TIMES = 10
_LINEAR = "Linear growth"


def grown(prepare: Callable[[int], Callable[[], object]], usual: int) -> Figures:
    """Times the work that `prepare` returns for a size, once a first use has paid for imports."""
    work = prepare(usual)
    work()
    linear = TIMES * cost_of(work)
    return {"seconds": cost_of(prepare(TIMES * usual)), _LINEAR: linear, PEAK: peak_megabytes()}


def _short_run(iterations: int) -> Path:
    import lerl

    bindings = [*environment_bindings("gymnax", ACROBOT), *agent_bindings("DQN", ACROBOT)]
    bindings += [*population(7), "Evolution.cycle = 5", f"Runner.num_iterations = {iterations}"]
    bindings += ["Runner.training_steps = 16", "Runner.max_steps_per_episode = 16"]
    return lerl.run_gin("run", [], bindings).parent


def lerls_report(iterations: int) -> Callable[[], object]:
    import lerl

    return partial(lerl.write_report, _short_run(iterations))


def lerls_comparison(runs: int) -> Callable[[], object]:
    import lerl

    run = _short_run(20)
    for seed in range(runs):
        copy = shutil.copytree(run, f"runs/seed_{seed}", dirs_exist_ok=True)
        description = json.loads((run / "run.json").read_text()) | {"seed": seed}
        Path(copy, "run.json").write_text(json.dumps(description))
    return partial(lerl.compare, ["runs"], "comparison", baseline_set="none")


def planning_a_sweep(cells: int) -> Callable[[], object]:
    from lerl.__main__ import main

    rates = ",".join(f"{1e-4 * (1 + n):.4f}" for n in range(cells // 3))
    flags = ["--gin_files=gin_configs/lerl/dqn_cartpole.gin", "--seeds", "0", "1", "2"]
    flags += [f"--grid=create_optimizer.learning_rate={rates}", "--base_dir=sweep", "--dry_run"]

    def plan() -> None:
        assert main(["sweep", *flags]) == 0

    return plan


def darleis_report(lifetimes: int) -> Callable[[], object]:
    import darlei
    from benchmarks.darlei_report import made_up_run

    made_up_run(folder := Path(f"run_{lifetimes}"), lifetimes)
    return partial(darlei.write_report, folder)


def search(births: int) -> Callable[[], object]:
    import darlei

    def ask_and_tell() -> None:
        searching, random = darlei.Search(darlei.Tournament()), np.random.default_rng(0)
        for _ in range(births):
            searching.tell(searching.ask(), random.normal())

    return ask_and_tell


def race(stages: int) -> Callable[[], object]:
    """Returns a race's decisions alone: who goes on, who breeds and who leads."""
    import darlei
    from darlei.evolution import Individual, racing
    from darlei.training.agenda import Breeder

    files = [f"gin_configs/darlei/{name}.gin" for name in ("demo", "racing")]
    experiment = darlei.from_gin(files, ["Tournament.total_steps = 2_000_000_000"])

    def decide() -> None:
        breeder, random = Breeder(experiment), np.random.default_rng(0)
        results, individuals, births = [], [], {}
        for _ in range(stages):
            stage, fitness = racing.next_stage(results, (), experiment), random.normal()
            if stage.number == 0:
                living = racing.contenders(individuals, results, experiment.racing)
                births[stage.id] = breeder.birth(stage.id, living)
            cost = experiment.cost_of(stage)
            results.append(racing.StageResult(stage.id, stage.number, stage.end, cost, fitness))
            individuals.append(Individual(births[stage.id], fitness))
            racing.standings(results, experiment.racing)

    return decide


def _row(feature: str, through: str, things: str, prepare: Callable, usual: int) -> Row:
    side = Side(partial(grown, prepare, usual))
    ours, linear = Reading(side, "seconds"), {_LINEAR: Reading(side, _LINEAR)}
    return Row(feature, through, f"{TIMES * usual:,} {things}", ours, "seconds", linear, lead=0.9)


ROWS = [
    _row("LERL's report", "Python", "iterations", lerls_report, 20),
    _row("LERL's comparison", "Python", "runs", lerls_comparison, 5),
    _row("Checking a sweep", "The command", "cells", planning_a_sweep, 6),
    _row("DARLEI's report", "Python", "lifetimes", darleis_report, 100),
    _row("Search.ask", "Python", "births", search, 600),
    _row("A race's decisions", "Python", "stages", race, 200),
]
