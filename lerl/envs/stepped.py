"""Environments that Python steps, one at a time or as a vector."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lerl.envs.spec import Spec, TimeStep
from lerl.envs.wrappers import Statistics, give_statistics, read_statistics


class VectorEnvironment(abc.ABC):
    """Copies of one environment that Python steps together. None resets by itself.

    A step has two halves, so that several members' copies can work side by side.
    """

    # A seed may be costly. Then an episode gets a new one only once the last has served this long.
    steps_per_seed = 0

    @abc.abstractmethod
    def reset(self, places: list[int], seeds: list[int] | None) -> list[np.ndarray]:
        """Starts new episodes in the copies at `places`, which ascend, and returns their frames."""

    @abc.abstractmethod
    def send(self, actions: list[Any]) -> None:
        """Begins a step. A copy whose action is None is left in any state until it is reset."""

    @abc.abstractmethod
    def receive(self) -> Sequence[TimeStep]:
        """Finishes the step, and returns what it led to in each copy."""

    def normalisers(self) -> list[Sequence[Any]]:
        """Returns each copy's wrappers that keep running statistics."""
        return [()]

    def exchange_statistics(self, given: Statistics | None, frozen: bool) -> Statistics:
        """Returns the statistics that the copies share, and then sets any that are `given`."""
        held = read_statistics(self.normalisers()[0])
        if given:
            give_statistics(self.normalisers(), given, frozen)
        return held

    def close(self) -> None:  # noqa: B027
        """Frees what the copies hold."""


class HostEnvironment(abc.ABC):
    """One environment that Python steps. Its actions are plain numbers, or lists of them."""

    spec: Spec
    # The first step that it may truncate, or None if it never does.
    earliest_truncation: int | None = 1
    # How many come together, where it is the first of a user's vector environment.
    width = 1

    @abc.abstractmethod
    def reset(self, seed: int | None = None) -> np.ndarray:
        """Starts an episode. What follows a `seed` depends on nothing that came before."""

    @abc.abstractmethod
    def send(self, action: Any) -> None: ...

    @abc.abstractmethod
    def receive(self) -> TimeStep: ...

    def normalisers(self) -> list[Sequence[Any]]:
        """Returns its wrappers that keep running statistics, for each of `width`."""
        return [()]

    def close(self) -> None:  # noqa: B027
        """Frees what the environment holds."""

    def widened(self, count: int, threads: int, another: Callable[[], Any]) -> VectorEnvironment:
        """Returns `count` copies of it. `another` makes one more like this, which is used up."""
        return Copies([self, *(another() for _ in range(count - 1))])


class Copies(VectorEnvironment):
    """Separate environments, which are stepped one after another."""

    def __init__(self, copies: Sequence[HostEnvironment]) -> None:
        self._copies, self._actions = copies, list[Any]()
        spec = copies[0].spec
        self._idle = TimeStep(np.zeros(spec.packed_shape, spec.frame_dtype), 0.0, False, False)

    def reset(self, places: list[int], seeds: list[int] | None) -> list[np.ndarray]:
        each: Sequence[int | None] = seeds or [None] * len(places)
        return [self._copies[place].reset(seed) for place, seed in zip(places, each, strict=True)]

    def send(self, actions: list[Any]) -> None:
        self._actions = actions
        for each, action in zip(self._copies, actions, strict=True):
            if action is not None:
                each.send(action)

    def receive(self) -> list[TimeStep]:
        pairs = zip(self._copies, self._actions, strict=True)
        return [self._idle if action is None else each.receive() for each, action in pairs]

    def normalisers(self) -> list[Sequence[Any]]:
        return [own for each in self._copies for own in each.normalisers()]

    def close(self) -> None:
        for each in self._copies:
            each.close()


class Joined(VectorEnvironment):
    """Several vector environments of the given sizes, as one."""

    def __init__(self, parts: Sequence[VectorEnvironment], sizes: Sequence[int]) -> None:
        starts = np.cumsum([0, *sizes]).tolist()
        self._parts = list(zip(parts, starts, starts[1:], strict=False))
        self.steps_per_seed = parts[0].steps_per_seed

    def reset(self, places: list[int], seeds: list[int] | None) -> list[np.ndarray]:
        frames: list[np.ndarray] = []
        for part, start, end in self._parts:
            if own := [place - start for place in places if start <= place < end]:
                frames += part.reset(own, seeds and seeds[len(frames) : len(frames) + len(own)])
        return frames

    def send(self, actions: list[Any]) -> None:
        for part, start, end in self._parts:
            part.send(actions[start:end])

    def receive(self) -> list[TimeStep]:
        return [timestep for part, _, _ in self._parts for timestep in part.receive()]

    def normalisers(self) -> list[Sequence[Any]]:
        return [own for part, _, _ in self._parts for own in part.normalisers()]

    def close(self) -> None:
        for part, _, _ in self._parts:
            part.close()
