"""Chooses a run's back end, and the device that its workers use."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import mujoco
import numpy as np

from darlei.morphology import grow_founders
from darlei.physics.backends import choose_backend, open_backend
from darlei.settings import BackendName, Experiment
from darlei.tasks.building import build_world
from lerl.common import machine
from lerl.common.errors import InputError

# Rough figures. Those for a GPU are estimates, and `make gpu-check` tests the choice they lead to.
_STEPS_A_SECOND_ON_A_CORE = 30e3
_STEPS_A_SECOND_ON_A_GPU = 1e6
_WORLDS_THAT_FILL_A_GPU = 8192
_COMPILING_SECONDS = 20  # For the mean body, since half of them share an earlier one's program.
_SLOWDOWN_OF_PLAIN_MJX = 16


class Hardware(NamedTuple):
    """`device` is `cpu`, or the name of the accelerator. `reason` says why `auto` chose so."""

    backend: BackendName
    device: str
    reason: str = ""


def choose_hardware(experiment: Experiment) -> Hardware:
    """Resolves `Physics.backend`. Beside `mujoco`, large updates still run on an accelerator."""
    asked, workers = experiment.physics.backend, experiment.workers
    if workers.executor == "ray":  # Its head need not have what its workers ask for.
        platform, device = ("cuda", "Ray's GPUs") if workers.gpus else ("cpu", "cpu")
    else:
        platform, device = None, jax.devices()[0].device_kind
    backend, reason = choose_backend(asked, platform), ""
    if asked == "auto":
        if device == "cpu":
            reason = "there is no accelerator"
        elif workers.executor == "ray":
            reason = "the workers ask Ray for GPUs"
        else:
            backend, reason = _quicker(backend, experiment)
    uses_device = backend != "mujoco" or experiment.fills_an_accelerator
    return Hardware(backend, device if uses_device else "cpu", reason)


def describe_hardware(description: Mapping[str, Any], device: str) -> str:
    """Returns the log's sentence on where the run with this `run.json` is computed, and why."""
    backend, reason = description["backend"], description.get("backend_reason")
    is_split = backend == "mujoco" and device != "cpu"
    where = f"cpu, with the updates on {device}" if is_split else device
    return f"Physics: {backend} on {where}{f', since {reason}' if reason else ''}."


def _quicker(on_device: BackendName, experiment: Experiment) -> tuple[BackendName, str]:
    """Chooses between a back end on the accelerator and `mujoco` on the cores, and says why."""
    (body,) = grow_founders(1, np.random.default_rng(0))
    world = build_world(body, experiment.task, experiment.arena, physics=experiment.physics)
    try:
        with open_backend(dataclasses.replace(experiment.physics, backend=on_device), world, 1):
            pass
    except InputError:
        return "mujoco", f"{on_device} cannot simulate this task"
    cores, lifetime = machine.available_cores(), experiment.lifetime
    share = min(lifetime.num_envs / _WORLDS_THAT_FILL_A_GPU, 1)
    stepping = jax.local_device_count() * share * _STEPS_A_SECOND_ON_A_GPU
    if on_device == "mjx" and not _suits_mjx(world.compile()):
        stepping /= _SLOWDOWN_OF_PLAIN_MJX
    # With a budget, most bodies learn only for the first stage.
    steps = experiment.stage(0, 0).end if experiment.tournament.has_budget else lifetime.num_steps
    there = min(stepping, cores * steps / _COMPILING_SECONDS)
    here = cores * _STEPS_A_SECOND_ON_A_CORE
    return on_device if there > here else "mujoco", (
        f"by a rough estimate, {on_device} would make {there:,.0f} steps a second with its "
        f"compilation, and mujoco {here:,.0f} on {cores} cores"
    )


def _suits_mjx(model: mujoco.MjModel) -> bool:
    from darlei.physics import mjx_backend  # It takes seconds to import.

    return mjx_backend.can_step_in_stages(model) and not model.nhfield
