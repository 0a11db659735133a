"""Chooses where a run's environments are stepped, if Python steps them."""

import dataclasses
import functools
from typing import NamedTuple

import gymnasium

from lerl.common.errors import InputError
from lerl.common.machine import available_cores
from lerl.envs import HostEnvironment
from lerl.envs.atari import Atari, Emulators
from lerl.envs.gym import GymnasiumEnvironment
from lerl.envs.source import Source
from lerl.envs.validation import fault_in_a_process, try_environment
from lerl.settings import Experiment

# A step through a pipe costs some 50 µs more, and a process takes a second or so to start.
_SLOW_STEP_SECONDS = 250e-6
_SLOW_RUN_SECONDS = 20
# Making an emulator holds the GIL for a tenth of a second.
_MANY_EMULATORS = 128


class Choice(NamedTuple):
    source: Source
    remarks: list[str]  # For the log, warnings among them.


def choose_stepping(experiment: Experiment, environment: HostEnvironment) -> Choice:
    """Takes `Runner.stepping`, or for `'auto'` what a trial of the environment calls for."""
    assert experiment.create_environment is not None
    runner, spec = experiment.runner, environment.spec
    asked, in_all = runner.stepping, experiment.evolution.population_size * runner.num_envs
    source = Source(experiment.create_environment, width=environment.width)
    has_cores = available_cores() > 1 and in_all > environment.width
    if type(environment) is Atari:
        is_many = has_cores and in_all >= _MANY_EMULATORS
        stepping = ("process" if is_many else "inline") if asked == "auto" else asked
        create = functools.partial(Atari, *environment.settings)
        return Choice(Source(create, stepping, steps_per_seed=Emulators.steps_per_seed), [])
    if not isinstance(environment, GymnasiumEnvironment):
        return Choice(source, [])

    trial = try_environment(experiment.create_environment)
    remarks, registered = trial.warnings, gymnasium.registry.get(spec.name)
    source = dataclasses.replace(
        source, statistics=trial.statistics, bindings=experiment.bindings, registered=registered
    )
    steps = experiment.evolution.population_size * runner.num_iterations * runner.training_steps
    least = max(_SLOW_STEP_SECONDS, _SLOW_RUN_SECONDS / steps)
    is_slow = has_cores and trial.seconds_per_step > least
    # Only episodes that repeat can show that another process has the same environment.
    gains = (is_slow or trial.uses_jax) and trial.played is not None
    if asked == "process" or (asked == "auto" and gains):
        fault = fault_in_a_process(source, spec, trial)
        if fault is None:
            remark = f"{spec.name} is stepped in processes of its own."
            return Choice(dataclasses.replace(source, stepping="process"), [*remarks, remark])
        problem = f"{spec.name} cannot be stepped in another process, since {fault}."
        if asked == "process":
            raise InputError(f"Runner.stepping is 'process', but {problem}")
        remarks = [*remarks, f"{problem} So its members share one core."]
    if asked == "auto":
        asked = "thread" if trial.is_bound_to_thread else "inline"
    return Choice(dataclasses.replace(source, stepping=asked), remarks)
