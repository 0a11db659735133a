"""Tells a sweep how to check, train and score a DARLEI run."""

from collections.abc import Sequence
from pathlib import Path

from darlei.analysis.compare import COMPARISON
from darlei.analysis.history import History
from darlei.analysis.report import write_report
from darlei.analysis.scoring import score, unscored
from darlei.config import from_gin, in_force, to_gin
from darlei.running import run_gin
from darlei.training.agenda import Breeder
from darlei.training.checks import length_setting, resolve_defaults
from darlei.training.costs import estimate_resources
from darlei.training.founders import given_founders
from lerl.common.errors import InputError
from lerl.common.gin.parse import PARSED
from lerl.common.runs.resources import check_resources
from lerl.common.sweep import CellPlan, System


def _plan(gin_files: Sequence[str], gin_bindings: Sequence[str]) -> CellPlan:
    if not gin_files:
        raise InputError("there is no Gin file. `darlei configs` lists the shipped ones.")
    experiment = from_gin([PARSED, *gin_files], gin_bindings)
    with in_force(experiment):
        experiment, device = resolve_defaults(experiment)
        Breeder(experiment, given_founders(experiment))  # It refuses limits that no body meets.
    check_resources(estimate_resources(experiment, device))
    unused = frozenset(f"Tournament.{name}" for name in experiment.tournament.unused_fields)
    return CellPlan(
        to_gin(experiment), experiment.total_steps, unused=unused, length=length_setting(experiment)
    )


def _is_evaluated(run: Path) -> bool:
    history = History.read(run)
    return not (history.awaits_playoff or unscored(history))


def _evaluate(run: Path) -> None:
    if not _is_evaluated(run):
        score(run)
        write_report(run)


SYSTEM = System(_plan, run_gin, _is_evaluated, _evaluate, COMPARISON)
