"""The loop for environments that Python steps, such as Atari.

A step sends one array to the devices, with the whole group's outcomes. An update sends its batches.
"""

import queue
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lerl.envs import HostEnvironment, Outcome
from lerl.play.driver import SECONDS_PER_TURN, Driver, Standing, stacked
from lerl.play.layout import Layout
from lerl.play.rules import Move, Player, Rules, ends_episode
from lerl.population import Member
from lerl.replay import Draw, IndexState
from lerl.replay.frames import CompressedFrames


class HostDriver(Driver):
    def __init__(self, rules: Rules, layout: Layout, create: Callable[[], HostEnvironment]) -> None:
        super().__init__(rules, layout)
        self._create = create
        # Each phase starts from a seed, so any idle environment can serve any member.
        self._idle: queue.SimpleQueue[HostEnvironment] = queue.SimpleQueue()
        spec, each = rules.setup.spec, layout.each
        formats = Outcome((spec.frame_dtype, spec.frame_shape), np.float32, bool, bool)
        self._record = np.dtype(list(formats._asdict().items()))
        self._begin = layout.jit(each(rules.begin), donate=(0, 1))
        self._draw = layout.jit(each(self._draw_one))
        self._learn = layout.jit(each(self._learn_one), donate=(0,))
        self._sync_target = layout.jit(each(self._sync_one), donate=(0,))
        self._act = layout.jit(each(rules.act), donate=(0,))
        self._observe = layout.jit(each(self._observe_one), donate=(0,))

    def empty_replay(self, size: int) -> tuple[IndexState, CompressedFrames]:
        setup = self.rules.setup
        spec = setup.spec
        frames = CompressedFrames(size, setup.index.capacity, spec.frame_shape, spec.frame_dtype)
        return stacked(setup.index.empty(), size), frames

    def play(
        self,
        members: Member,
        index: IndexState | None,
        frames: CompressedFrames | None,
        seeds: np.ndarray,
        quota: int,
    ) -> Iterator[Standing]:
        size, place = len(seeds), self.layout.place
        environments = [self._borrow() for _ in seeds]
        seen = np.stack([e.reset(int(seed)) for e, seed in zip(environments, seeds, strict=True)])
        players = self._begin(*self.placed(members, index, quota), place(seen))
        rows = place(np.arange(size, dtype=np.int32))
        ticks = place([np.full(size, tick, np.int32) for tick in range(self.rules.period)])
        turn_began = time.monotonic()
        while not self.layout.fetch(players.done, size).all():
            if time.monotonic() - turn_began > SECONDS_PER_TURN:
                yield Standing(players, frames)
                turn_began = time.monotonic()
            if frames is not None:
                players = self._update(players, frames, rows, size)
            for tick in ticks:
                players, moves = self._act(players, tick)
                moves_on_host = self.layout.fetch(moves, size)
                outcomes = self._step(environments, moves_on_host, seen, frames)
                players = self._observe(players, moves, place(outcomes[:, None].view(np.uint8)))
                seen = outcomes["frame"]
        for environment in environments:
            self._idle.put(environment)
        yield Standing(players, frames)

    def _borrow(self) -> HostEnvironment:
        try:
            return self._idle.get_nowait()
        except queue.Empty:
            return self._create()

    def _update(self, players: Player, frames: CompressedFrames, rows: Any, size: int) -> Player:
        for _ in range(self.rules.setup.learner.agent.updates_per_period):
            draws, *flags = self._draw(players, rows)
            members, slots, is_due, is_sync_due = self.layout.fetch(
                (draws.members, draws.frame_slots, *flags), size
            )
            if not is_due.any():
                return players
            drawn = frames.get(members[..., None, None], slots)
            players = self._learn(players, draws, self.layout.place(drawn))
        return self._sync_target(players) if is_sync_due.any() else players

    def _step(
        self,
        environments: Sequence[HostEnvironment],
        moves: Move,
        seen: np.ndarray,
        frames: CompressedFrames | None,
    ) -> np.ndarray:
        """Steps the active members' environments, and starts a new episode where one ends."""
        active = np.flatnonzero(moves.active).tolist()
        for row in active:
            environments[row].send(int(moves.action[row]))
        if frames is not None:  # Meanwhile each emulator works on a thread of its own.
            frames.put(np.asarray(moves.slot), seen)
        outcomes = np.zeros(len(environments), self._record)
        outcomes["frame"] = seen
        for row in active:
            outcomes[row] = environments[row].receive()
        columns = Outcome(*(outcomes[name] for name in Outcome._fields))
        for row in np.flatnonzero(ends_episode(moves, columns)).tolist():
            columns.frame[row] = environments[row].reset()
        return outcomes

    def _draw_one(self, player: Player, row: jax.Array) -> tuple[Draw, jax.Array, jax.Array]:
        rules = self.rules
        return rules.draw(player, row), rules.is_due(player), rules.is_sync_due(player)

    def _learn_one(self, player: Player, draw: Draw, frames: jax.Array) -> Player:
        is_due = self.layout.knowing_any(self.rules.is_due(player))
        return self.rules.learn(player, draw, frames, is_due)

    def _sync_one(self, player: Player) -> Player:
        return self.rules.sync_target(player, self.rules.is_sync_due(player))

    def _observe_one(self, player: Player, move: Move, record: jax.Array) -> Player:
        def field(name: str) -> jax.Array:
            kind, start = self._record[name], self._record.fields[name][1]  # type: ignore[index]
            return jnp.reshape(record[start : start + kind.itemsize].view(kind.base), kind.shape)

        return self.rules.observe(player, move, Outcome(*map(field, Outcome._fields)))
