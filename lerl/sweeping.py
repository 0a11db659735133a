"""Tells a sweep how to check, train and score a LERL run."""

from collections.abc import Sequence
from pathlib import Path

from lerl.analysis.compare import COMPARISON
from lerl.analysis.report import write_report
from lerl.analysis.scoring import evaluate
from lerl.common.errors import InputError
from lerl.common.gin.parse import PARSED
from lerl.common.runs.resources import check_resources
from lerl.common.sweep import CellPlan, System
from lerl.config import in_force, load_gin, load_tasks, to_gin
from lerl.config.table import REPLAY
from lerl.envs.opening import closing_environments
from lerl.records import Run
from lerl.running import run_gin, validated_setup
from lerl.seeds import EVALUATION_EPISODES
from lerl.training import estimate_resources
from lerl.training.plan import LENGTH


def _plan(gin_files: Sequence[str], gin_bindings: Sequence[str]) -> CellPlan:
    if load_tasks(gin_files, gin_bindings).bindings:
        raise InputError("Tasks.bindings cannot be swept. Make each task a condition.")
    loaded = load_gin([PARSED, *gin_files], gin_bindings)
    with in_force(loaded.experiment), closing_environments():
        setup = validated_setup(loaded.experiment)
        check_resources(estimate_resources(setup))
    experiment = setup.experiment
    steps = experiment.runner.num_iterations * setup.steps_per_iteration
    unused = {f"Evolution.{name}" for name in experiment.evolution.unused_fields}
    unused |= set() if experiment.agent.is_prioritised else {REPLAY["priority_exponent"]}
    notes = [*loaded.notes, *setup.warnings, *setup.remarks]
    if experiment.evaluates and (episodes := experiment.runner.evaluation_episodes):
        episodes *= experiment.runner.num_iterations * setup.evolution.population_size
        notes.append(f"The cost leaves out each run's {episodes:,} evaluation episodes.")
    return CellPlan(to_gin(experiment), steps, tuple(notes), frozenset(unused), LENGTH)


def _is_evaluated(path: Path) -> bool:
    run = Run.read(path)
    is_whole = run.evaluation is not None and len(run.evaluation.returns) >= EVALUATION_EPISODES
    return is_whole or not run.description.get("is_playable", True)


def _evaluate(path: Path) -> None:
    if not _is_evaluated(path):
        evaluate(path)
        write_report(path)


SYSTEM = System(_plan, run_gin, _is_evaluated, _evaluate, COMPARISON)
