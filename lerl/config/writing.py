"""From an `Experiment` to `config.gin`. It starts from the settings, so it shows what was used."""

import functools
import inspect
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from lerl.common.config.gin_runs import config_in_force
from lerl.common.config.gin_table import gin_values
from lerl.common.config.gin_writing import format_gin, left_to_gin
from lerl.common.config.settings import unbind
from lerl.common.runs.stored_gin import stored_gin_files
from lerl.config import table
from lerl.config.reading import load_gin
from lerl.envs.names import canonical_arguments
from lerl.settings import Experiment


def to_gin(experiment: Experiment) -> str:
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
    return to_gin(load_gin(stored_gin_files(config)).experiment)


def _with_defaults(
    part: Callable[..., Any] | None, without: Collection[str], others: Sequence[str]
) -> Any:
    """`part`, with those of its defaults spelt out that Gin can spell."""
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
