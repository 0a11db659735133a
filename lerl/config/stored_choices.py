"""Gives an `Experiment` from Python the values that a stored run chose for its open settings."""

import ast
import contextlib
import dataclasses
import functools
import inspect
from pathlib import Path
from typing import Any

from lerl import upgrade
from lerl.common.runs.directory import CONFIG, RunDirectory, holds_run
from lerl.config import table
from lerl.settings import Experiment

# Each is left open by its default, and then follows from the environment and the release.
_RUNNER = ("clip_rewards", "playoff_episodes", "max_steps_per_episode")
_AGENT = ("vmax", "widen_support")
_ARGUMENTS = ("time_limit", "last_frame", "channels_first")


def with_stored_choices(experiment: Experiment, folder: Path) -> Experiment:
    """Returns the experiment as the run in `folder` has it. In Gin, `config.gin` does that."""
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
