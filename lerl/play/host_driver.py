"""The loop for environments that Python steps, such as Atari."""

import queue
from collections.abc import Callable, Sequence

import jax
import numpy as np

from lerl.envs import HostEnvironment, Outcome
from lerl.play.driver import Driver, Watcher, over_members, stacked
from lerl.play.rules import Move, Player, Rules, ends_episode
from lerl.population import Member
from lerl.replay import IndexState
from lerl.replay.frames import CompressedFrames


class HostDriver(Driver):
    def __init__(self, rules: Rules, create: Callable[[], HostEnvironment]) -> None:
        super().__init__(rules)
        self._create = create
        # Each phase starts from a seed, so any idle environment can serve any member.
        self._idle: queue.SimpleQueue[HostEnvironment] = queue.SimpleQueue()
        self._begin = jax.jit(over_members(rules.begin), donate_argnums=(0, 1))
        self._draw = jax.jit(over_members(lambda p, row: (rules.is_due(p), rules.draw(p, row))))
        self._learn = jax.jit(over_members(rules.learn), donate_argnums=0)
        self._sync_target = jax.jit(over_members(rules.sync_target), donate_argnums=0)
        self._act = jax.jit(
            lambda players, tick: over_members(rules.act, tick=tick)(players), donate_argnums=0
        )
        self._observe = jax.jit(
            lambda *arguments, quota: over_members(rules.observe, quota=quota)(*arguments),
            donate_argnums=0,
        )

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
        watch: Watcher,
    ) -> tuple[Player, CompressedFrames | None]:
        environments = [self._borrow() for _ in seeds]
        seen = np.stack([e.reset(int(seed)) for e, seed in zip(environments, seeds, strict=True)])
        players = self._begin(members, index, seen)
        while not np.array(players.done).all():
            if frames is not None:
                players = self._update(players, frames)
            for tick in range(self.rules.period):
                players, moves = self._act(players, np.int32(tick))
                moves = jax.device_get(moves)
                if frames is not None:
                    frames.put(moves.slot, seen)
                outcomes = _step(environments, moves, seen)
                players = self._observe(players, moves, outcomes, quota=np.int32(quota))
                seen = outcomes.frame
            watch(np.array(players.tally.steps))
        for environment in environments:
            self._idle.put(environment)
        return players, frames

    def _borrow(self) -> HostEnvironment:
        try:
            return self._idle.get_nowait()
        except queue.Empty:
            return self._create()

    def _update(self, players: Player, frames: CompressedFrames) -> Player:
        for _ in range(self.rules.setup.learner.agent.updates_per_period):
            is_due, draws = self._draw(players, np.arange(len(players.done), dtype=np.int32))
            if not np.asarray(is_due).any():
                return players
            places, slots = jax.device_get((draws.members, draws.frame_slots))
            players = self._learn(players, draws, frames.get(places[..., None, None], slots))
        return self._sync_target(players)


def _step(environments: Sequence[HostEnvironment], moves: Move, seen: np.ndarray) -> Outcome:
    """Steps the active members' environments, and starts a new episode where one ends."""
    size = len(environments)
    outcomes = Outcome(
        seen.copy(), np.zeros(size, np.float32), np.zeros(size, bool), np.zeros(size, bool)
    )
    active = np.flatnonzero(moves.active).tolist()
    for place in active:
        environments[place].send(int(moves.action[place]))
    for place in active:
        for column, value in zip(outcomes, environments[place].receive(), strict=True):
            column[place] = value
    for place in np.flatnonzero(ends_episode(moves, outcomes)).tolist():
        outcomes.frame[place] = environments[place].reset()
    return outcomes
