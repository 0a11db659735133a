"""Many environments on the host, which can be saved although an emulator cannot.

Each episode follows from a seed and the actions since. A checkpoint holds those, and a resumed run
plays them again.
"""

import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from lerl.envs.adapt import open_environment
from lerl.envs.atari import Atari, VectorAtari
from lerl.envs.interface import HostEnvironment, Spec, TimeStep, VectorEnvironment


def open_vector(
    first: HostEnvironment, create: Callable[[], Any], num_envs: int, num_threads: int
) -> VectorEnvironment:
    """`num_envs` new copies of `first`, which `create` made."""
    if type(first) is Atari:
        return VectorAtari(first.spec, num_envs, num_threads)
    copies = [cast(HostEnvironment, open_environment(create)) for _ in range(num_envs)]
    return _OneByOne(first.spec, copies)


class _OneByOne(VectorEnvironment):
    def __init__(self, spec: Spec, copies: Sequence[HostEnvironment]) -> None:
        self._copies, self._record = copies, spec.timestep_record

    def reset(self, chosen: np.ndarray, seeds: np.ndarray | None) -> np.ndarray:
        copies = [self._copies[place] for place in np.flatnonzero(chosen).tolist()]
        each = [None] * len(copies) if seeds is None else seeds.tolist()
        return np.stack([copy.reset(seed) for copy, seed in zip(copies, each, strict=True)])

    def step(self, actions: np.ndarray, chosen: np.ndarray) -> TimeStep:
        records = np.zeros(len(self._copies), self._record)
        for place in np.flatnonzero(chosen).tolist():
            self._copies[place].send(int(actions[place]))
            records[place] = self._copies[place].receive()
        return TimeStep(*(records[name] for name in TimeStep._fields))


class HostBatch:
    """The environments of a group of members. Arrays come and go as [member, environment, ...].

    Args:
        open_vector: Makes the given number of environments. It is called by `start`.
        seeds: One for each member, from which all of its episodes' seeds follow.
        num_envs: The environments of each member.
        max_steps: The length at which an episode is truncated.
    """

    def __init__(
        self,
        open_vector: Callable[[int], VectorEnvironment],
        seeds: np.ndarray,
        num_envs: int,
        max_steps: int,
    ) -> None:
        self._open_vector, self._max_steps = open_vector, max_steps
        self._shape, size = (len(seeds), num_envs), len(seeds) * num_envs
        self._seeds = np.array(seeds, np.int32)
        self._seeds_used = np.zeros(self._shape, np.int32)  # Before the one in force.
        self._actions: list[list[int]] = [[] for _ in range(size)]  # Since that seed.
        self._episode_steps = np.zeros(size, np.int32)
        self._saved_checksums: dict[int, int] = {}
        self._vector: VectorEnvironment | None = None

    @property
    def frames(self) -> np.ndarray:
        """What the next actions answer."""
        return self._by_member(self._frames)

    def start(self) -> Iterator[None]:
        """Opens the environments, and replays any restored actions. It pauses after each step."""
        if self._vector is not None:
            return
        self._vector = self._open_vector(len(self._actions))
        # The environments step together, so those with fewer actions join later.
        length = max(map(len, self._actions))
        joins = np.array([length - len(actions) for actions in self._actions])
        self._frames = np.empty(0)
        for now in range(length + 1):
            if (joins == now).any():
                self._reset(joins == now, seeded=True)
            if now < length:
                due = zip(self._actions, now - joins, strict=True)
                actions = np.array([past[at] if at >= 0 else 0 for past, at in due], np.int32)
                _, ended = self._advance(actions, joins <= now)
                self._reset(ended, seeded=False)
                yield
        if any(self._checksum(row) != saved for row, saved in self._saved_checksums.items()):
            warnings.warn(
                "The environment did not repeat its episodes from their seeds and actions, so this "
                "run will differ from one that was never stopped.",
                stacklevel=1,
            )

    def step(self, actions: np.ndarray) -> TimeStep:
        """Steps every environment, and starts a new episode wherever one ends."""
        assert self._vector is not None
        actions = actions.ravel()
        timestep, ended = self._advance(actions, np.ones(len(actions), bool))
        for past, action in zip(self._actions, actions.tolist(), strict=True):
            past.append(action)
        if ended.any():
            lengths = np.array([len(past) for past in self._actions])
            is_spent = ended & (lengths >= self._vector.steps_per_seed)
            for place in np.flatnonzero(is_spent):
                self._actions[place].clear()
            self._seeds_used += self._by_member(is_spent)
            self._reset(is_spent, seeded=True)
            self._reset(ended & ~is_spent, seeded=False)
        return TimeStep(*map(self._by_member, timestep))

    def to_arrays(self, member: int) -> Iterator[tuple[str, np.ndarray]]:
        """What `restore` needs to bring back a member's environments."""
        own = self._actions[self._places(member)]
        yield "seed", self._seeds[member, ...]
        yield "seeds_used", self._seeds_used[member]
        yield "lengths", np.array([len(past) for past in own], np.int32)
        # With one to spare, since a checkpoint cannot hold an empty array.
        yield "actions", np.concatenate([*own, [0]]).astype(np.int32)
        yield "checksum", np.array(self._checksum(member), np.uint32)

    def restore(self, member: int, read: Callable[[str], np.ndarray]) -> None:
        """Takes what `to_arrays` gave, before `start`."""
        self._seeds[member], self._seeds_used[member] = read("seed"), read("seeds_used")
        parts = np.split(read("actions"), np.cumsum(read("lengths")))[:-1]
        self._actions[self._places(member)] = [part.tolist() for part in parts]
        self._saved_checksums[member] = int(read("checksum"))

    def _advance(self, actions: np.ndarray, chosen: np.ndarray) -> tuple[TimeStep, np.ndarray]:
        assert self._vector is not None
        timestep = self._vector.step(actions, chosen)
        self._frames = timestep.frame.copy()
        self._episode_steps += chosen
        truncated = timestep.truncated | (self._episode_steps >= self._max_steps)
        return timestep._replace(truncated=truncated), chosen & (timestep.terminated | truncated)

    def _reset(self, chosen: np.ndarray, seeded: bool) -> None:
        assert self._vector is not None
        if not chosen.any():
            return
        seeds = [self._seed(*place) for place in np.argwhere(self._by_member(chosen))]
        frames = self._vector.reset(chosen, np.array(seeds) if seeded else None)
        if not self._frames.size:
            self._frames = np.zeros((len(chosen), *frames.shape[1:]), frames.dtype)
        self._frames[chosen], self._episode_steps[chosen] = frames, 0

    def _seed(self, member: int, place: int) -> int:
        entropy = [self._seeds[member], place, self._seeds_used[member, place]]
        return int(np.random.SeedSequence(list(map(int, entropy))).generate_state(1)[0] >> 1)

    def _checksum(self, member: int) -> int:
        # A member that a search has dropped is restored, and never starts.
        if self._vector is None:
            return self._saved_checksums[member]
        return zlib.crc32(self.frames[member].tobytes())

    def _places(self, member: int) -> slice:
        return slice(member * self._shape[1], (member + 1) * self._shape[1])

    def _by_member(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(*self._shape, *array.shape[1:])
