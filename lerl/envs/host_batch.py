"""Environments on the host as an `EnvBatch`, which a compiled loop reaches through a callback.

They can be saved although an emulator cannot. Each episode follows from a seed and the actions
since. A checkpoint holds those, and a resumed run plays them again.
"""

import dataclasses
import itertools
import queue
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lerl import host
from lerl.envs.infos import InfoMeans
from lerl.envs.spec import EnvBatch, Spec, TimeStep
from lerl.envs.stepped import VectorEnvironment
from lerl.population import take


@dataclasses.dataclass(frozen=True)
class HostBatch(EnvBatch):
    """A member's environments on the host. Its simulators are `Simulators`.

    Attributes:
        spec: That of one environment.
        open_vector: Makes `num_envs` of them.
        num_envs: The environments of each member.
        max_steps: The length at which the loop truncates episodes, if they are to be saved.
        idle: Open environments that no member holds. Any can serve, since each starts from a seed.
    """

    spec: Spec
    open_vector: Callable[[], VectorEnvironment]
    num_envs: int
    max_steps: int | None
    idle: queue.SimpleQueue[VectorEnvironment]

    def unstarted(self, members: int) -> "Simulators":
        kind = _Player if self.max_steps is None else _SavedPlayer
        return Simulators([kind(self) for _ in range(members)])

    def prepare(self, simulators: "Simulators") -> Iterator[None]:
        # All are opened before any is used, so that their processes start side by side.
        closed = [player for player in simulators.rows() if not hasattr(player, "vector")]
        for player in closed:
            try:
                player.vector = self.idle.get_nowait()
            except queue.Empty:
                player.vector = self.open_vector()
                yield
        for player in closed:
            yield from player.catch_up()

    def exchange_statistics(
        self, simulators: "Simulators", given: Any, frozen: bool = False
    ) -> Any:
        held = [
            player.vector.exchange_statistics(take(given, row), frozen)
            for row, player in enumerate(simulators.rows())
        ]
        return jax.tree.map(lambda *rows: np.stack(rows), *held)

    def take_infos(self, simulators: "Simulators") -> dict[str, np.ndarray]:
        means = [player.infos.take() for player in simulators.rows()]
        names = dict.fromkeys(itertools.chain(*means))
        return {name: np.array([own.get(name, np.nan) for own in means]) for name in names}

    def put_away(self, simulators: "Simulators") -> None:
        for player in simulators.rows():
            self.idle.put(player.vector)

    def reset(self, simulators: host.Handle, seed: jax.Array) -> tuple[host.Handle, jax.Array]:
        return host.call([_Player.reset], [self._frames()], simulators, seed)

    def step(
        self, simulators: host.Handle, actions: jax.Array, is_last: jax.Array, is_taken: Any
    ) -> tuple[host.Handle, TimeStep, jax.Array]:
        results = self._frames(2), jax.ShapeDtypeStruct((self.num_envs, 5), np.float32)
        simulators, frames, signals = host.call(
            [_Player.send, _Player.receive], results, simulators, actions, is_last, enabled=is_taken
        )
        reward, *flags, earned = jnp.unstack(signals, axis=1)
        terminated, truncated, life_lost = (flag != 0 for flag in flags)
        timestep = TimeStep(frames[0], reward, terminated, truncated, life_lost, earned)
        return simulators, timestep, frames[1]

    def asks_for_pause(self, simulators: host.Handle) -> jax.Array:
        return simulators.asks_for_pause

    def _frames(self, *axes: int) -> jax.ShapeDtypeStruct:
        shape = (*axes, self.num_envs, *self.spec.packed_shape)
        return jax.ShapeDtypeStruct(shape, self.spec.frame_dtype)


class Simulators(host.OnHost):
    """The environments of a group of members."""

    def __init__(self, players: Sequence[Any]) -> None:
        self._players = players

    def rows(self) -> Sequence[Any]:
        return self._players

    def to_arrays(self, member: int) -> Iterator[tuple[str, np.ndarray]]:
        return self._players[member].to_arrays()

    def restore(self, member: int, read: Callable[[str], np.ndarray]) -> None:
        self._players[member].restore(read)


class _Player:
    """One member's environments. It fills the results of the loop's calls in place."""

    vector: VectorEnvironment

    def __init__(self, batch: HostBatch) -> None:
        self._batch, self._everywhere = batch, list(range(batch.num_envs))
        self.infos = InfoMeans()

    def catch_up(self) -> Iterator[None]:
        """Brings newly opened environments to where a checkpoint left them."""
        return iter(())

    def reset(self, frames: np.ndarray, seed: np.ndarray) -> None:
        frames[...] = self._start(int(seed))

    def send(self, _frames: Any, _signals: Any, actions: np.ndarray, _is_last: Any) -> None:
        self._sent = actions.tolist()
        self.vector.send(self._sent)

    def receive(
        self, frames: np.ndarray, signals: np.ndarray, _actions: Any, is_last: np.ndarray
    ) -> None:
        """Writes what the step led to in the first row of `frames`, and what comes next below."""
        ended = []
        for place, step in enumerate(self.vector.receive()):
            frames[:, place], signals[place] = step.frame, (*step[1:5], step.earned)
            if step.terminated or step.truncated or is_last.item(place):
                ended.append(place)
                if step.info:
                    self.infos.add(step.info)
        self._go_on(frames[1], ended)

    def _start(self, seed: int) -> Sequence[np.ndarray]:
        return self.vector.reset(self._everywhere, [seed + place for place in self._everywhere])

    def _go_on(self, frames: np.ndarray, ended: list[int]) -> None:
        if ended:
            frames[ended] = self.vector.reset(ended, None)


class _SavedPlayer(_Player):
    """A member's environments whose episodes span iterations, with what it takes to repeat them."""

    def __init__(self, batch: HostBatch) -> None:
        super().__init__(batch)
        self._seed = 0
        self._seeds_used = np.zeros(batch.num_envs, np.int32)  # Before the one in force.
        self._actions: list[list[Any]] = [[] for _ in self._everywhere]  # Since that seed.
        self._frames = np.zeros((batch.num_envs, *batch.spec.packed_shape), batch.spec.frame_dtype)
        self._saved_checksum: int | None = None  # Until it has caught up.

    def catch_up(self) -> Iterator[None]:
        if self._saved_checksum is None:
            return
        # The environments step together, so those with fewer actions join later.
        length, lengths = max(map(len, self._actions)), np.zeros(len(self._actions), int)
        joins = np.array([length - len(past) for past in self._actions])
        for now in range(length + 1):
            if joining := np.flatnonzero(joins == now).tolist():
                self._frames[joining] = self._seeded(joining)
            if now == length:
                break
            due = zip(self._actions, now - joins, strict=True)
            self.vector.send([past[at] if at >= 0 else None for past, at in due])
            steps, lengths = self.vector.receive(), lengths + (joins <= now)
            for place in np.flatnonzero(joins <= now).tolist():
                step = steps[place]
                self._frames[place] = step.frame
                if step.terminated or step.truncated or lengths[place] == self._batch.max_steps:
                    self._frames[place], lengths[place] = self.vector.reset([place], None)[0], 0
            yield
        saved, self._saved_checksum = self._saved_checksum, None
        # Normalised frames depend on statistics that have moved on since.
        if self._checksum() != saved and not self.vector.exchange_statistics(None, False):
            warnings.warn(
                "The environment did not repeat its episodes from their seeds and actions, so this "
                "run will differ from one that was never stopped.",
                stacklevel=1,
            )

    def to_arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        blank = self._batch.spec.blank_action
        yield "seed", np.array(self._seed, np.int32)
        yield "seeds_used", self._seeds_used
        yield "lengths", np.array([len(past) for past in self._actions], np.int32)
        # With one to spare, since a checkpoint cannot hold an empty array.
        yield "actions", np.array([*itertools.chain(*self._actions), blank], blank.dtype)
        yield "checksum", np.array(self._checksum(), np.uint32)

    def restore(self, read: Callable[[str], np.ndarray]) -> None:
        self._seed, self._seeds_used[:] = int(read("seed")), read("seeds_used")
        parts = np.split(read("actions"), np.cumsum(read("lengths")))[:-1]
        self._actions, self._saved_checksum = [p.tolist() for p in parts], int(read("checksum"))

    def _start(self, seed: int) -> Sequence[np.ndarray]:
        self._seed = seed
        self._frames[...] = frames = self._seeded(self._everywhere)
        return frames

    def _go_on(self, frames: np.ndarray, ended: list[int]) -> None:
        for past, action in zip(self._actions, self._sent, strict=True):
            past.append(action)
        spent = [p for p in ended if len(self._actions[p]) >= self.vector.steps_per_seed]
        for place in spent:
            self._actions[place].clear()
            self._seeds_used[place] += 1
        if spent:
            frames[spent] = self._seeded(spent)
        super()._go_on(frames, [place for place in ended if self._actions[place]])
        self._frames[...] = frames

    def _seeded(self, places: list[int]) -> Sequence[np.ndarray]:
        entropies = ([self._seed, place, int(self._seeds_used[place])] for place in places)
        seeds = [int(np.random.SeedSequence(e).generate_state(1)[0] >> 1) for e in entropies]
        return self.vector.reset(places, seeds)

    def _checksum(self) -> int:
        # A member that a search has dropped is restored, and never catches up.
        if self._saved_checksum is not None:
            return self._saved_checksum
        return zlib.crc32(self._frames.tobytes())
