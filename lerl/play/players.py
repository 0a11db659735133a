"""A whole population at play, in groups that each fit the machine."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import jax
import numpy as np

from lerl.envs import CompiledEnvironment, HostEnvironment, open_environment
from lerl.play.compiled_driver import CompiledDriver
from lerl.play.driver import Driver, Standing
from lerl.play.host_driver import HostDriver
from lerl.play.layout import Alone, Spread
from lerl.play.offline_driver import OfflineDriver
from lerl.play.rules import Rules, Tally
from lerl.play.setup import Setup
from lerl.play.turns import in_turns
from lerl.population import Member, take
from lerl.replay import Index, IndexState, Steps
from lerl.replay.sharing import place_of

# Told the steps that each member has taken so far. It stops the phase by raising.
Watcher = Callable[[np.ndarray], None]


class Players:
    """Plays phases, and keeps the replays between them.

    Accelerators, or several devices of any kind, take all members at once under `vmap`. On a CPU
    each member plays alone, and the members take turns on the cores. Each has its own random
    streams, so the grouping changes nothing but rounding.
    """

    def __init__(self, setup: Setup, group_size: int | None = None) -> None:
        self._setup = setup
        on_cpu = jax.default_backend() == "cpu"
        self._group_size = group_size or (1 if on_cpu and jax.local_device_count() == 1 else None)
        self._layout = Alone() if on_cpu and self._group_size == 1 else Spread()
        self._trainer = self._driver(training=True)
        self._evaluator = self._driver(training=False)
        # Each group's index and frame store, by its first member. A checkpoint may replace them.
        # Rows after the last member's may follow, to fill up the devices.
        self.replays: dict[int, tuple[IndexState, Any]] = {}

    def empty_replays(self, members: int) -> dict[int, tuple[IndexState, Any]]:
        return {
            rows.start: self._trainer.empty_replay(_size(rows)) for rows in self._groups(members)
        }

    def train(
        self, members: Member, seeds: np.ndarray, quota: int, watch: Watcher | None = None
    ) -> tuple[Member, Tally]:
        """At least `quota` steps for each member, in environments that start from `seeds`."""
        replays = self.replays or self.empty_replays(len(seeds))
        played = self._play(self._trainer, members, replays, seeds, quota, watch)
        self.replays = {
            rows.start: (self._layout.release(cast(IndexState, players.replay)), frames)
            for rows, (players, frames) in zip(self._groups(len(seeds)), played, strict=True)
        }
        members, tally = self._joined([(p.member, p.tally) for p, _ in played], len(seeds))
        return jax.device_put(members), tally

    def evaluate(
        self, members: Member, seeds: np.ndarray, quota: int, watch: Watcher | None = None
    ) -> Tally:
        """Plays without learning. It draws only on `seeds`, so training goes on as without it."""
        keys = _keys_for_acting(jax.device_put(seeds))
        members = members._replace(target=None, optimizer_state=None, key=keys)
        played = self._play(self._evaluator, members, {}, seeds, quota, watch)
        return self._joined([players.tally for players, _ in played], len(seeds))

    def replay_of(self, member: int) -> Steps:
        return Steps.of_replay(*self._replay_on_host(member, self._setup.spec.frame_shape))

    def replayed_states(self, member: int, key: jax.Array, count: int) -> jax.Array:
        """States as the member would draw them to learn from."""
        index, frames_at = self._replay_on_host(member, self._setup.learner.state_shape[:-1])
        draw = _draw(self._trainer.rules.setup.index, index, key, 0, count)
        return draw.with_frames(frames_at(np.asarray(draw.frame_slots))).states

    def _replay_on_host(
        self, member: int, shape: tuple[int, ...]
    ) -> tuple[IndexState, Callable[[np.ndarray], Any]]:
        """A member's index, and a function from slots to its frames in that `shape`."""
        first, row = place_of(member, self.replays)
        index, frames = self.replays[first]
        own = np.array(0 if self._setup.data else row)  # All learn from a data set's one store.
        return (
            take(jax.device_get(index), row),
            lambda slots: np.reshape(frames.get(own, slots), (*slots.shape, *shape)),
        )

    def _driver(self, training: bool) -> Driver:
        setup, layout, rules = self._setup, self._layout, Rules(self._setup, training)
        if training and setup.data is not None:
            return OfflineDriver(setup, layout)
        if isinstance(setup.environment, CompiledEnvironment):
            return CompiledDriver(rules, layout, setup.environment)
        create = cast(Callable[[], Any], setup.experiment.create_environment)
        return HostDriver(rules, layout, lambda: cast(HostEnvironment, open_environment(create)))

    def _groups(self, members: int) -> list[slice]:
        size = self._group_size or members
        return [slice(first, min(first + size, members)) for first in range(0, members, size)]

    def _play(
        self,
        driver: Driver,
        members: Member,
        replays: Mapping[int, tuple[Any, Any]],
        seeds: np.ndarray,
        quota: int,
        watch: Watcher | None,
    ) -> list[Standing]:
        # On the host, so that a driver uses up only its own copy of them.
        groups, members = self._groups(len(seeds)), jax.device_get(members)
        steps, watching = np.zeros(len(seeds), np.int64), threading.Lock()

        def phase(rows: slice) -> Iterator[Standing]:
            index, frames = replays.get(rows.start, (None, None))
            return driver.play(take(members, rows), index, frames, seeds[rows], quota)

        def note(group: int, standing: Standing) -> None:
            so_far = self._layout.fetch(standing.players.tally.steps, _size(groups[group]))
            with watching:
                steps[groups[group]] = so_far
                if watch is not None:
                    watch(steps)

        return in_turns([phase(rows) for rows in groups], note)

    def _joined(self, trees: Sequence[Any], members: int) -> Any:
        """The groups' trees as one, on the host."""
        parts = map(self._layout.fetch, trees, map(_size, self._groups(members)))
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)


_draw = jax.jit(Index.draw, static_argnums=(0, 4))


def _size(rows: slice) -> int:
    return rows.stop - rows.start


@jax.jit
def _keys_for_acting(seeds: jax.Array) -> jax.Array:
    # Folded, since a compiled environment starts from the seed's own key.
    return jax.vmap(lambda seed: jax.random.fold_in(jax.random.PRNGKey(seed), 2**31 - 1))(seeds)
