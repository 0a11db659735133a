"""Chooses the settings for `lerl train --env NAME --steps N`, as Gin.

A user's own bindings are read first. Each replaces a choice, and the rest is fitted around it.
"""

import importlib
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium

from lerl.algorithms import PPO, Algorithm
from lerl.common.errors import InputError
from lerl.common.gin.bind import GinTable
from lerl.common.gin.parse import PARSED
from lerl.common.gin.read import GinFiles
from lerl.common.runs.directory import RunDirectory, holds_run
from lerl.config import table
from lerl.config.reading import load_gin
from lerl.envs.gym import SUCCESSORS, without_module
from lerl.envs.names import without_version
from lerl.envs.opening import closing_environments, open_environment
from lerl.envs.spec import match_name
from lerl.settings import Experiment

_FIXED_CHOICES = "gin_configs/lerl/common/fit.gin"
_LENGTH, _HALVINGS = "Runner.num_iterations", "Evolution.halvings"
_ITERATIONS, _FEWEST_ROLLOUTS = 40, 10
_FIRST_HALVING, _FEWEST_TO_HALVE = 4, 6  # In iterations.
_ENVIRONMENTS = 8
_ROLLOUTS, _MINIBATCHES = 100, 8  # For each member, and in each pass over a rollout.
_SHORTEST, _LONGEST = 16, 256  # One environment's steps in a rollout.
_PLAYOFF_SHARE, _PLAYOFF_EPISODES = 0.03, 30
_OPTIMIZER = {"learning_rate": 1e-3, "eps": 1e-5, "anneal_learning_rate": True}
_RANGES = {
    "learning_rate": (3e-4, 3e-3),
    "gamma": (0.98, 0.999),
    "entropy_coefficient": (1e-4, 1e-2),
}
_GROUPS = {
    *("create_agent", "create_runner", "create_optimizer", "Runner", "Evolution", "ReplayBuffer"),
    *(entry.selector for entry in table.AGENTS.values()),
    "Run",
}
_ALIASES = {table.RUNNER[field]: names for field, names in table.RUNNER_ALIASES.items()}


def fitted_gin(
    environment: str | Callable[[], Any],
    steps: int,
    folder: Path,
    gin_files: GinFiles,
    bindings: Sequence[str],
) -> tuple[GinFiles, list[str]]:
    """Returns the user's files and bindings, after those that fit a run to `steps` in all.

    A run that is in the `folder` keeps its settings, but for its length.
    """
    create = None if isinstance(environment, str) else environment
    choices = _Choices(table.read([PARSED, *gin_files], bindings))
    first = _environment_bindings(environment, choices) if isinstance(environment, str) else []
    if is_stored := holds_run(folder):
        for name, text in RunDirectory.open(folder, "lerl").describe()["settings"].items():
            if name.partition(".")[0] in _GROUPS and "@" not in text:
                choices.write(name, text)
    else:
        gin_files = [_FIXED_CHOICES, *gin_files]
    given = [*first, *choices.lines, *bindings]
    experiment = load_gin([PARSED, *gin_files], given, None, create).experiment
    if is_stored:
        runner, members = experiment.runner, experiment.evolution.population_size
        each = (steps - (runner.playoff_steps or 0)) // members
        training = _rounded_up(runner.training_steps, _rollout(experiment.agent, runner.num_envs))
        choices.choose(_LENGTH, max(each // training, 1))
    else:
        _fit(choices, experiment, steps)
    return gin_files, [*first, *choices.lines, *bindings]


def _environment_bindings(name: str, choices: "_Choices") -> list[str]:
    module, colon, rest = name.rpartition(":")
    without_module(name, "--env")
    if module and rest.isidentifier() and hasattr(importlib.import_module(module.strip()), rest):
        return [f"import {module}", f"Runner.create_environment_fn = @{module}.{rest}"]
    # As in Gymnasium, a name without a version means the newest.
    by_age = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
    rest = {without_version(spec.id): spec.id for spec in by_age}.get(rest, rest)
    rest = match_name(rest, [*gymnasium.registry, *SUCCESSORS], "--env")
    if rest in gymnasium.registry and "ale_py" in str(gymnasium.registry[rest].entry_point):
        return [f"create_atari_environment.game_name = {rest!r}"]
    choices.choose("create_gym_environment.time_limit", True)
    return [
        "Runner.create_environment_fn = @create_gym_environment",
        f"create_gym_environment.environment_name = {module + colon + rest!r}",
    ]


class _Choices:
    """Bindings for the names that the user's `gin` leaves unbound."""

    def __init__(self, gin: GinTable) -> None:
        self._gin, self._texts = gin, dict[str, str]()

    @property
    def lines(self) -> list[str]:
        return [f"{name} = {text}" for name, text in self._texts.items()]

    def is_bound(self, name: str) -> bool:
        return any(each in self._gin for each in (name, *_ALIASES.get(name, ())))

    def write(self, name: str, text: str) -> None:
        if not self.is_bound(name):
            self._texts[name] = text

    def choose(self, name: str, value: Any, in_force: Any = None) -> Any:
        """Binds the `value` and returns it, unless the user's is `in_force`."""
        self.write(name, repr(value))
        return in_force if self.is_bound(name) else value


def _fit(choices: _Choices, experiment: Experiment, steps: int) -> None:
    """Chooses the sizes and schedules that follow from the environment and the budget."""
    agent, runner, members = (
        experiment.agent,
        experiment.runner,
        experiment.evolution.population_size,
    )
    names = table.entry_of(type(agent))[1].names
    with closing_environments():
        assert experiment.create_environment is not None
        environment = open_environment(experiment.create_environment)
    spec, width = environment.spec, getattr(environment, "width", 1)

    def for_agent(field: str, value: Any) -> Any:
        return field in names and choices.choose(names[field], value, getattr(agent, field))

    # An episode for each member must fit, however long it is.
    one_round, playoff = members * (runner.max_steps_per_episode or spec.time_limit or 0), 0
    length = _ITERATIONS
    if choices.is_bound(_LENGTH):
        length = runner.num_iterations
    elif choices.is_bound("Runner.training_steps"):
        length = max(steps // members // runner.training_steps, 1)
    halves = _may_halve(choices, experiment) and length >= _FEWEST_TO_HALVE
    if experiment.holds_playoff and not halves:
        share = max(round(_PLAYOFF_SHARE * steps), one_round, 1)
        playoff = choices.choose("Runner.playoff_steps", share, runner.playoff_steps or 0)
        if not experiment.evolution.halvings:
            choices.choose("Runner.playoff_episodes", _PLAYOFF_EPISODES)
    each = (steps - playoff) // members
    num_envs = choices.choose("Runner.num_envs", _rounded_up(_ENVIRONMENTS, width), runner.num_envs)
    if isinstance(agent, PPO):
        horizon = 2 ** round(math.log2(max(each / _ROLLOUTS / num_envs, 1)))
        rollout = num_envs * min(max(horizon, _SHORTEST), _LONGEST)
        sequence = agent.sequence_length if agent.recurrent else 1
        batch = agent.batch_size if choices.is_bound(names["batch_size"]) else 1
        rollout = _rounded_up(rollout, math.lcm(num_envs * sequence, batch))
        rollout = for_agent("update_period", rollout)
        batch = for_agent("batch_size", _batch_size(rollout, sequence))
        steps_per_update = batch / agent.num_epochs
        for_agent("hidden_units", 64 if math.prod(spec.frame_shape) <= 64 else 128)
    else:
        rollout, steps_per_update = _rollout(agent, num_envs), agent.steps_per_update
        for_agent("min_replay_history", min(each // 20, 10_000))
        for_agent("epsilon_decay_period", each // 4)
        for_agent("anneal_steps", each)
    if each < (fewest := _FEWEST_ROLLOUTS * max(rollout, num_envs * _SHORTEST)):
        least = members * fewest
        least = (
            max(math.ceil(least / (1 - _PLAYOFF_SHARE)), least + one_round) if playoff else least
        )
        raise InputError(
            f"{steps:,} steps are too few to learn {spec.name} in. Give at least "
            f"{_rounded_up(least, 1000):,}."
        )

    training = max(each // length // rollout, 1) * rollout
    training = choices.choose("Runner.training_steps", training, runner.training_steps)
    training = _rounded_up(training, rollout)
    iterations = choices.choose(_LENGTH, max(each // training, 1), runner.num_iterations)
    if not each / 2 <= iterations * training <= each:
        raise InputError(
            f"The budget is {steps:,} steps, but {_LENGTH} and Runner.training_steps come to "
            f"{members * iterations * training + playoff:,}. Leave them unbound, or change it."
        )
    if halves:
        first = min(max(iterations // 5, 1), _FIRST_HALVING)
        choices.choose(_HALVINGS, (first, 2 * first))
    if "optimizer" in agent.run_settings:
        updates = math.ceil(iterations * training / steps_per_update)
        for field, value in (_OPTIMIZER | {"anneal_steps": updates}).items():
            choices.choose(table.OPTIMIZER[field], value)
    if spec.kind == "vector":
        choices.choose("Runner.clip_rewards", False)
    # A setting that the user has bound is not searched.
    names = {"learning_rate": table.OPTIMIZER["learning_rate"]} | names
    free = [n for n in _RANGES if n in agent.hyperparameters and not choices.is_bound(names[n])]
    choices.choose("Evolution.hyperparameters", {name: _RANGES[name] for name in free})


def _may_halve(choices: _Choices, experiment: Experiment) -> bool:
    """Tells whether the user's own bindings leave room for halvings."""
    evolution, runner = experiment.evolution, experiment.runner
    others = evolution.cycle, evolution.single_agent, evolution.shared_replay
    is_apart = evolution.population_size > 1 and runner.member_mapping != "vmap"
    return is_apart and not (any(others) or runner.playoff_episodes or choices.is_bound(_HALVINGS))


def _rollout(agent: Algorithm, num_envs: int) -> int:
    """Returns the steps of which an iteration holds a whole number."""
    if isinstance(agent, PPO):
        return agent.update_period
    period = getattr(agent, "num_steps", 1) * getattr(agent, "update_period", 1)
    return num_envs * period


def _batch_size(rollout: int, sequence: int) -> int:
    """Returns the least part of a rollout that is an eighth or more, and holds whole sequences."""
    sizes = range(_rounded_up(max(64, rollout // _MINIBATCHES), sequence), rollout, sequence)
    return next((size for size in sizes if rollout % size == 0), rollout)


def _rounded_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit
