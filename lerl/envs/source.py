"""Opens a run's environments on the host, where they are quickest and safe to step."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import gymnasium

from lerl.envs.apart import InProcess, InThread
from lerl.envs.gym import on_host
from lerl.envs.stepped import HostEnvironment, Joined, VectorEnvironment
from lerl.envs.wrappers import Statistics

Stepping = Literal["inline", "thread", "process"]


@dataclasses.dataclass(frozen=True)
class Source:
    """How to make more of a run's environment, in this process or in another.

    Attributes:
        create: The user's function.
        stepping: Where the environments live.
        width: How many environments one call of `create` makes.
        steps_per_seed: As in `VectorEnvironment`.
        statistics: Those with which its normalisers start, if it has any.
        bindings: The lines of Gin for the user's own code, which a new process lacks.
        registered: The environment's entry in Gymnasium's registry, which it may lack too.
    """

    create: Callable[[], Any]
    stepping: Stepping = "inline"
    width: int = 1
    steps_per_seed: int = 0
    statistics: Statistics = dataclasses.field(default_factory=dict)
    bindings: tuple[str, ...] = ()
    registered: Any = None

    def open(self, count: int, cores: int) -> VectorEnvironment:
        """Returns `count` new environments, which may use that many `cores`."""
        if self.stepping == "inline":
            return self._open_here(count, cores)
        if self.stepping == "thread":
            return InThread(functools.partial(self._open_here, count, cores))
        sizes = self.process_sizes(count, cores)
        openers = (functools.partial(self._open_in_new_process, size) for size in sizes)
        parts = [InProcess(opener, self.steps_per_seed) for opener in openers]
        return parts[0] if len(parts) == 1 else Joined(parts, sizes)

    def process_sizes(self, count: int, cores: int) -> list[int]:
        """Returns how many of `count` environments each process holds, with one for each core."""
        width = min(self.width, count)
        processes = 1 if self.statistics else min(cores, count // width)  # They share those.
        return [width * len(range(part, count // width, processes)) for part in range(processes)]

    def open_one(self) -> HostEnvironment:
        """Returns a new environment in the calling thread."""
        environment = on_host(self.create())
        assert environment is not None
        return environment

    def _open_here(self, count: int, cores: int) -> VectorEnvironment:
        return self.open_one().widened(count, cores, self.open_one)

    def _open_in_new_process(self, count: int) -> VectorEnvironment:
        if self.bindings:
            from lerl.common.config import gin_registry  # Most processes need no Gin.

            gin_registry.parse(self.bindings)
        if self.registered is not None:
            gymnasium.registry.setdefault(self.registered.id, self.registered)
        return self._open_here(count, 1)
