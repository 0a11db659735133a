"""What the rest of LERL knows of an environment."""

import abc
import dataclasses
import re
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from lerl.experiment.errors import InputError, suggestion


@dataclasses.dataclass(frozen=True)
class Spec:
    name: str
    kind: Literal["atari", "minatar", "vector"]  # Chooses the default network.
    frame_shape: tuple[int, ...]
    frame_dtype: np.dtype
    num_actions: int
    frames_per_step: int = 1
    sticky_actions: bool | None = None  # Atari only.

    def __post_init__(self) -> None:
        if self.num_actions < 2:
            raise InputError(f"{self.name} must offer at least two actions.")


class Outcome(NamedTuple):
    """What one action led to. An episode that is `cut` ends without being terminal."""

    frame: Any
    reward: Any
    terminal: Any
    cut: Any


class HostEnvironment(abc.ABC):
    """One member's environment. A step has two halves, so that emulators can work side by side."""

    spec: Spec

    @abc.abstractmethod
    def reset(self, seed: int | None = None) -> np.ndarray:
        """Starts an episode. What follows a `seed` depends on nothing that came before."""

    @abc.abstractmethod
    def send(self, action: int) -> None: ...

    @abc.abstractmethod
    def receive(self) -> Outcome: ...


def match_name(given: Any, known: Iterable[str], setting: str) -> str:
    """The known name that `given` spells, whatever its case and separators."""

    def letters(name: str) -> str:
        return re.sub(r"[\s_-]", "", name).lower()

    names = {letters(name): name for name in known}
    if not isinstance(given, str):
        raise InputError(f"{setting} must be a name in quotes, not {given!r}.")
    if letters(given) not in names:
        listed = f" Choose from {', '.join(names.values())}." if len(names) < 10 else ""
        hint = suggestion(given, names.values()) or listed
        raise InputError(f"{setting} is {given!r}, which is not known.{hint}")
    return names[letters(given)]
