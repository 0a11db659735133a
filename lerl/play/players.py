"""A whole population at play, in groups that each fit the machine."""

import concurrent.futures
import threading
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from lerl.envs import CompiledEnvironment, HostEnvironment, open_environment
from lerl.experiment.machine import available_cores
from lerl.play.compiled_driver import CompiledDriver
from lerl.play.driver import Driver, Watcher
from lerl.play.host_driver import HostDriver
from lerl.play.offline_driver import OfflineDriver
from lerl.play.rules import Player, Rules, Tally
from lerl.play.setup import Setup
from lerl.population import Member, take
from lerl.replay import IndexState, Steps


class Players:
    """Plays phases, and keeps the replays between them.

    An accelerator takes all members at once under `vmap`. On a CPU that is slower than taking them
    one at a time, so there each core takes the next member that waits. Each member has its own
    random streams, so the grouping changes nothing but rounding.
    """

    def __init__(self, setup: Setup, group_size: int | None = None) -> None:
        self._setup = setup
        self._group_size = group_size or (1 if jax.default_backend() == "cpu" else None)
        self._trainer = self._driver(training=True)
        self._evaluator = self._driver(training=False)
        # Each group's index and frame store, by its first member. A checkpoint may replace them.
        self.replays: dict[int, tuple[IndexState, Any]] = {}

    def empty_replays(self, members: int) -> dict[int, tuple[IndexState, Any]]:
        size = self._group_size or members
        return {
            first: self._trainer.empty_replay(min(size, members - first))
            for first in range(0, members, size)
        }

    def train(
        self, members: Member, seeds: np.ndarray, quota: int, watch: Watcher | None = None
    ) -> tuple[Member, Tally]:
        """At least `quota` steps for each member, in environments that start from `seeds`."""

        def play(first: int, group: Member, seeds: np.ndarray, watch: Watcher) -> Player:
            index, frames = self.replays[first]
            players, frames = self._trainer.play(group, index, frames, seeds, quota, watch)
            assert players.replay is not None
            self.replays[first] = players.replay, frames
            return players

        self.replays = self.replays or self.empty_replays(len(seeds))
        played = self._in_groups(play, members, seeds, watch)
        return _joined([players.member for players in played]), _tallies(played)

    def evaluate(
        self, members: Member, seeds: np.ndarray, quota: int, watch: Watcher | None = None
    ) -> Tally:
        """Plays without learning. It draws only on `seeds`, so training goes on as without it."""

        def play(first: int, group: Member, seeds: np.ndarray, watch: Watcher) -> Player:
            return self._evaluator.play(group, None, None, seeds, quota, watch)[0]

        members = members._replace(target=None, optimizer_state=None, key=_keys_for_acting(seeds))
        return _tallies(self._in_groups(play, members, seeds, watch))

    def replay_of(self, member: int) -> Steps:
        first = max(first for first in self.replays if first <= member)
        index, frames = self.replays[first]
        row, shape = np.array(member - first), self._setup.spec.frame_shape
        return Steps.of_replay(
            take(index, row), lambda slots: np.asarray(frames.get(row, slots)).reshape(-1, *shape)
        )

    def _driver(self, training: bool) -> Driver:
        setup, rules = self._setup, Rules(self._setup, training)
        if training and setup.data is not None:
            return OfflineDriver(setup)
        if isinstance(setup.environment, CompiledEnvironment):
            return CompiledDriver(rules, setup.environment)
        create = cast(Callable[[], Any], setup.experiment.create_environment)
        return HostDriver(rules, lambda: cast(HostEnvironment, open_environment(create)))

    def _in_groups(
        self,
        play: Callable[[int, Member, np.ndarray, Watcher], Player],
        members: Member,
        seeds: np.ndarray,
        watch: Watcher | None,
    ) -> list[Player]:
        size = self._group_size or len(seeds)
        steps = np.zeros(len(seeds), np.int64)
        watching, abandoned = threading.Lock(), threading.Event()

        def play_group(first: int) -> Player:
            rows = np.arange(first, min(first + size, len(seeds)))

            def watch_group(group_steps: np.ndarray) -> None:
                if abandoned.is_set():
                    raise concurrent.futures.CancelledError
                with watching:
                    steps[rows] = group_steps
                    if watch is not None:
                        watch(steps)

            return play(first, _rows(members, rows), seeds[rows], watch_group)

        pool = concurrent.futures.ThreadPoolExecutor(available_cores())
        try:
            futures = [pool.submit(play_group, first) for first in range(0, len(seeds), size)]
            for future in concurrent.futures.as_completed(futures):
                future.result()
            return [future.result() for future in futures]
        finally:
            abandoned.set()
            pool.shutdown(cancel_futures=True)


_rows = jax.jit(take)


@jax.jit
def _joined(groups: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *groups)


def _tallies(played: Sequence[Player]) -> Tally:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *(p.tally for p in played))


@jax.jit
def _keys_for_acting(seeds: jax.Array) -> jax.Array:
    # Folded, since a compiled environment starts from the seed's own key.
    return jax.vmap(lambda seed: jax.random.fold_in(jax.random.PRNGKey(seed), 2**31 - 1))(seeds)
