"""Reads what an older release stored, so that the rest of DARLEI knows only today's form."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lerl.common.gin.parse import Binding
from lerl.common.runs.directory import CONFIG, holds_run

# For each setting whose default is not what the releases before it did, the value that does that.
FORMER_VALUES: Mapping[str, Any] = {
    "Physics.model": "implicit",
    "Task.courses": 1,
    "Task.posture_weight": 1.0,
    "Task.fall_penalty": 0.0,
    "Task.speed_limit": None,
    "Tournament.playoff_episodes": 0,
    "Tournament.playoff_refinement": 1,
}
_FIRST_FALL_REWARD = -2.0


def bindings_beneath(gin_file: str | Path) -> list[Binding]:
    """Returns what a run's `config.gin` means where it is silent. Other files mean the defaults."""
    path = Path(gin_file).expanduser()
    if path.name != CONFIG or not holds_run(path.parent):
        return []
    former = ((name.split("."), value) for name, value in FORMER_VALUES.items())
    return [Binding(group, field, value, str(path)) for (group, field), value in former]


def recorded_value(description: Mapping[str, Any], name: str) -> Any:
    """Returns one of the settings in `FORMER_VALUES`, as the run of this `run.json` has it."""
    text = description.get("settings", {}).get(name)
    return FORMER_VALUES[name] if text is None else ast.literal_eval(text)


def job_settings(stored: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Returns a stored job's groups of settings, with those that its release did not have."""
    groups = {group: dict(values) for group, values in stored.items()}
    for name, value in FORMER_VALUES.items():
        group, field = name.lower().split(".")
        if group in groups:
            groups[group].setdefault(field, value)
    return groups


def learning_curve(stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Adds the rate of terminations, which the first release recorded only as the pay for falls."""
    if "termination_rate" in stored or "step_reward" not in stored:
        return stored
    falls = stored.get("reward/death", 0 * stored["step_reward"]) / _FIRST_FALL_REWARD
    return stored | {"termination_rate": falls}
