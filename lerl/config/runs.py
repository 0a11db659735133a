"""Writes an `Experiment` as a run's `config.gin`, and completes one that comes from Python.

`config.gin` is made from the settings, and not from the user's files, so it shows what was used.
"""

import ast
import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from lerl import upgrade
from lerl.common.gin import registry
from lerl.common.gin.bind import gin_values
from lerl.common.gin.runs import config_in_force, configured, table_for, with_other_bindings
from lerl.common.gin.write import format_gin, left_to_gin
from lerl.common.runs.directory import CONFIG, RunDirectory, holds_run
from lerl.common.runs.resuming import stored_gin_files
from lerl.common.settings import unbind
from lerl.config import table
from lerl.config.reading import load_gin
from lerl.envs.names import canonical_arguments
from lerl.settings import Experiment, environment_spec

# Each is left open by its default, and then follows from the environment and the release.
_RUNNER = ("clip_rewards", "playoff_episodes", "max_steps_per_episode", "action_masks")
_AGENT = ("vmax", "widen_support")
_ARGUMENTS = ("time_limit", "last_frame", "channels_first")


def to_gin(experiment: Experiment) -> str:
    """Returns the `config.gin` that binds every setting of the `experiment`."""
    agent, others = experiment.agent, experiment.bindings
    name, entry = table.entry_of(type(agent))
    values: dict[str, Any] = {table.AGENT_NAME: name, entry.seed_name: experiment.seed}
    values |= gin_values(agent, entry.names)
    not_for_gin = ("parent", "name", *getattr(agent, "network_fields", ()))
    if callable(network := getattr(agent, "network", None)) and "network" in entry.names:
        values[entry.names["network"]] = _with_defaults(network, not_for_gin, others)
    for field in agent.network_lists:
        parts = getattr(agent, field)
        values[entry.names[field]] = [_with_defaults(part, not_for_gin, others) for part in parts]
    if experiment.dataset is not None:
        values |= gin_values(experiment.dataset, table.DATASET)
    for field in agent.run_settings:
        values |= gin_values(getattr(experiment, field), table.RUN_SETTINGS[field])
    values |= gin_values(experiment.runner, table.RUNNER)
    values[table.ENVIRONMENT[0]] = _with_defaults(experiment.create_environment, (), others)
    values |= gin_values(experiment.evolution, table.EVOLUTION)
    return format_gin(values, table.PARTS, others)


def in_force(experiment: Experiment) -> AbstractContextManager[None]:
    """Gives Gin the experiment's bindings for a block. Objects that it cannot spell stay bound."""
    return config_in_force(to_gin(experiment), table.VOCABULARY, keeps_parsed=True)


def reread(config: Path) -> str:
    """Returns a stored `config.gin` as this release would write it."""
    return to_gin(load_gin(stored_gin_files(config)).experiment)


def with_parsed_gin(experiment: Experiment) -> Experiment:
    """Gives an experiment from Python what Gin has bound for its parts and the user's code."""
    gin = table_for(experiment, table.VOCABULARY)
    experiment = configured(experiment, gin)
    if registry.parsed()[1] or experiment.bindings:  # They may be for the default network.
        with gin.in_force():
            agent = experiment.agent.with_defaults(environment_spec(experiment))
        experiment = dataclasses.replace(experiment, agent=configured(agent, gin))
    return with_other_bindings(experiment, gin)


def with_stored_choices(experiment: Experiment, folder: Path) -> Experiment:
    """Gives the settings that an experiment leaves open the values of the run in `folder`."""
    if not holds_run(folder):
        return experiment
    stored = {binding.name: binding.value for binding in upgrade.bindings_beneath(folder / CONFIG)}
    for name, text in RunDirectory.open(folder, "lerl").describe().get("settings", {}).items():
        with contextlib.suppress(SyntaxError, ValueError):  # It names a part.
            stored[name] = ast.literal_eval(text)

    def filled(settings: Any, fields: tuple[str, ...], names: dict[str, str]) -> dict[str, Any]:
        is_open = (field for field in fields if getattr(settings, field, 0) is None)
        return {field: stored.get(names[field]) for field in is_open}

    def with_arguments(part: Any) -> Any:
        target = getattr(part, "func", part)
        if target not in table.PARTS.values():
            return part
        defaults = inspect.signature(part).parameters
        is_open = (key for key in _ARGUMENTS if key in defaults and defaults[key].default is None)
        chosen = {key: stored.get(f"{target.__name__}.{key}") for key in is_open}
        return (
            functools.partial(part, **chosen)
            if any(v is not None for v in chosen.values())
            else part
        )

    agent, runner, dataset = experiment.agent, experiment.runner, experiment.dataset
    changes = filled(agent, _AGENT, table.entry_of(type(agent))[1].names)
    if (network := getattr(agent, "network", None)) is not None:
        changes["network"] = with_arguments(network)
    if dataset is not None and stored.get("Dataset.timeouts") is False:
        dataset = dataclasses.replace(dataset, timeouts=False)
    return dataclasses.replace(
        experiment,
        create_environment=with_arguments(experiment.create_environment),
        agent=dataclasses.replace(agent, **changes),
        runner=dataclasses.replace(runner, **filled(runner, _RUNNER, table.RUNNER)),
        dataset=dataset,
    )


def _with_defaults(
    part: Callable[..., Any] | None, without: Collection[str], others: Sequence[str]
) -> Any:
    """Binds those defaults of `part` that Gin can spell, so that `config.gin` shows them."""
    if part is None:
        return None
    target, arguments = unbind(part)
    without = {*without, *left_to_gin(part, others)}
    plain = (bool, int, float, str, type(None))
    defaults = {
        name: parameter.default
        for name, parameter in inspect.signature(part).parameters.items()
        if isinstance(parameter.default, plain) and name not in without
    }
    return functools.partial(target, **canonical_arguments(target, defaults | arguments))
