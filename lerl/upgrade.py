"""Reads what an older release stored, so that the rest of LERL knows only today's form."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lerl.common.files import read_text
from lerl.common.gin.parse import Binding
from lerl.common.runs.directory import CONFIG, holds_run
from lerl.common.runs.resuming import settings_of

# For each setting whose default is not what the releases before it did, the value that does that.
_FORMER_VALUES: Mapping[str, Any] = {
    "Runner.playoff_episodes": 0,
    "Runner.action_masks": False,
    "Dataset.timeouts": False,
    "create_atari_environment.last_frame": 100_000,
    "create_gym_environment.time_limit": False,
}
_RATE = "state/population/members/hyperparameters/learning_rate"
_RATE_FACTOR = "state/population/members/rate_factor"


def bindings_beneath(gin_file: str | Path) -> list[Binding]:
    """Returns what a run's `config.gin` means where it is silent. Other files mean the defaults."""
    path = Path(gin_file).expanduser()
    if path.name != CONFIG or not path.is_file() or not holds_run(path.parent):
        return []
    stored = settings_of(read_text(path))
    used = {name.partition(".")[0] for name in stored}
    former = (
        (*name.split("."), value) for name, value in _FORMER_VALUES.items() if name not in stored
    )
    return [
        Binding(owner, field, value, str(path)) for owner, field, value in former if owner in used
    ]


class UpgradedCheckpoint:
    """A checkpoint's arrays under today's names, with those that its release did not have.

    Args:
        stored: The checkpoint.
        learning_rate: The setting, of which older releases stored each member's factor.
        last_frames: The slots that a replay has for the last frames of truncated episodes.
        statistics: Those of the environment's normalisers in a new run, with a member axis.
    """

    def __init__(
        self,
        stored: Any,
        learning_rate: float | None,
        last_frames: int,
        statistics: Mapping[str, np.ndarray],
    ) -> None:
        self._stored, self._made = stored, dict[str, Any]()
        if _RATE_FACTOR in stored:
            self._made[_RATE] = lambda: np.float32(learning_rate) * stored[_RATE_FACTOR]
        for name, value in statistics.items():
            self._made[f"state/population/members/statistics/{name}"] = value.copy
        self._made = {name: make for name, make in self._made.items() if name not in stored}
        member = 0
        while f"replay/{member}/index/ages" in stored:
            self._add_last_frames(f"replay/{member}", last_frames)
            member += 1

    def __getitem__(self, name: str) -> np.ndarray:
        return self._made[name]() if name in self._made else self._stored[name]

    def __contains__(self, name: Any) -> bool:
        return name in self._made or name in self._stored

    def _add_last_frames(self, replay: str, count: int) -> None:
        """Adds the last frames that format 1 lacks. Its truncated steps stay out of its sampler."""
        stored = self._stored
        if f"{replay}/index/truncations" in stored:
            return
        self._made[f"{replay}/index/truncations"] = functools.partial(np.zeros, (), np.int32)
        self._made[f"{replay}/index/last_frame_slots"] = lambda: 0 * stored[f"{replay}/index/ages"]
        if (frames := f"{replay}/store/frames") in stored:
            self._made[frames] = lambda: np.pad(stored[frames], ((0, count), (0, 0)))
