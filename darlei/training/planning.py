"""DARLEI's hooks for the run lifecycle: resolving defaults, and describing the run."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from darlei import run_files, upgrade
from darlei.config import reread, to_gin
from darlei.evolution.racing import next_stage
from darlei.morphology.importing import body_files_in, is_genotype_text
from darlei.records import read_records
from darlei.settings import Experiment, Founders
from darlei.training.extension import has_finished
from darlei.training.hardware import Hardware, choose_hardware
from darlei.training.recorder import interrupted_stages
from darlei.training.repair import damaged_policies, describe_losses
from darlei.training.resources import estimate_resources
from darlei.training.validation import validate_user_parts
from lerl.common.errors import InputError
from lerl.common.reporting.progress import check_wandb
from lerl.common.runs.directory import RunDirectory, holds_run
from lerl.common.runs.lifecycle import RunPlan

_GENERATIONS = "Tournament.num_generations"
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy")
_SIMULATORS = ("brax", "mujoco", "mujoco-mjx", "warp-lang")


def plan_run(experiment: Experiment, folder: Path) -> tuple[Experiment, RunPlan]:
    """The experiment as it will be run in `folder`, where `auto` stays what it first chose."""
    stored = RunDirectory.open(folder, run_files.SYSTEM).describe() if holds_run(folder) else {}
    experiment, hardware = _resolve(_with_stored_choices(experiment, stored))
    device, reason = hardware.device, hardware.reason or stored.get("backend_reason", "")
    lifetimes = None if experiment.tournament.has_budget else experiment.tournament.num_lifetimes
    return experiment, RunPlan(
        folder=folder,
        system=run_files.SYSTEM,
        seed=experiment.run.seed,
        config=to_gin(experiment),
        device=device,
        libraries=_LIBRARIES + _SIMULATORS,
        details={"backend": hardware.backend, "backend_reason": reason, "num_lifetimes": lifetimes},
        writes=(run_files.INDIVIDUALS, run_files.BODIES, run_files.LOG),
        needs=estimate_resources(experiment, device),
        length=_GENERATIONS if stored.get("num_lifetimes") else length_setting(experiment),
        free=("Workers.", "Run.wandb_project"),
        reread=reread,
        is_complete=lambda _: _is_complete(experiment, folder),
    )


def length_setting(experiment: Experiment) -> str:
    """The Gin name that extends the run."""
    return "Tournament.total_steps" if experiment.tournament.has_budget else _GENERATIONS


def _is_complete(experiment: Experiment, folder: Path) -> bool:
    """Says whether nothing is left to train or restore. It refuses a run that has lost a policy."""
    records = read_records(folder)
    if experiment.tournament.has_budget:
        results = [record.stage_result for record in records]
        if interrupted_stages(folder, records) or next_stage(results, (), experiment):
            return False
    elif len(records) != experiment.tournament.num_lifetimes:
        return False
    damaged = damaged_policies(folder, records, experiment.racing)
    if damaged and has_finished(folder) and not any(damaged.values()):
        raise InputError(describe_losses(folder, list(damaged)))
    return not damaged


def resolve_defaults(experiment: Experiment) -> tuple[Experiment, str]:
    """The experiment with `auto` resolved and absolute paths, and the device that will run it.

    What cannot work is refused here, before anything is written.
    """
    experiment, hardware = _resolve(experiment)
    return experiment, hardware.device


def _resolve(experiment: Experiment) -> tuple[Experiment, Hardware]:
    # Workers inherit this. Otherwise the first process to start takes most of the GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    check_wandb(experiment.run.wandb_project, "Run.wandb_project")
    validate_user_parts(experiment)
    hardware = choose_hardware(experiment)
    model = "explicit" if experiment.physics.model == "auto" else experiment.physics.model
    physics = dataclasses.replace(experiment.physics, backend=hardware.backend, model=model)
    files = tuple(file for given in experiment.founders.files for file in _bodies_in(given))
    episodes = experiment.tournament.episodes_of_a_finalist
    tournament = dataclasses.replace(experiment.tournament, playoff_episodes=episodes)
    resolved = dataclasses.replace(
        experiment, physics=physics, tournament=tournament, founders=Founders(files)
    )
    return resolved, hardware


def _with_stored_choices(experiment: Experiment, stored: Mapping[str, Any]) -> Experiment:
    """Replaces each `auto` by what it became in the run whose `run.json` is `stored`."""
    physics, tournament = experiment.physics, experiment.tournament
    if stored and physics.backend == "auto":
        physics = dataclasses.replace(physics, backend=stored.get("backend", "auto"))
    if stored and physics.model == "auto":
        model = upgrade.recorded_value(stored, "Physics.model")
        physics = dataclasses.replace(physics, model=model)
    if stored and tournament.playoff_episodes == "auto":
        episodes = upgrade.recorded_value(stored, "Tournament.playoff_episodes")
        tournament = dataclasses.replace(tournament, playoff_episodes=episodes)
    return dataclasses.replace(experiment, physics=physics, tournament=tournament)


def _bodies_in(given: str) -> list[str]:
    return [given] if is_genotype_text(given) else list(map(str, body_files_in(given)))
