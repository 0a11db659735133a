"""Acting, storing and learning in one compiled loop."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lerl.envs import CompiledEnvironment, Outcome
from lerl.envs.compiled import World
from lerl.play.driver import SECONDS_PER_TURN, Driver, Standing, stacked
from lerl.play.layout import Layout
from lerl.play.rules import Move, Player, Rules, ends_episode
from lerl.population import Member, where
from lerl.replay import IndexState
from lerl.replay.frames import DeviceFrames


class _Carry(NamedTuple):
    players: Player
    worlds: World
    frames: DeviceFrames | None


class CompiledDriver(Driver):
    def __init__(self, rules: Rules, layout: Layout, environment: CompiledEnvironment) -> None:
        super().__init__(rules, layout)
        self._environment = environment
        self._begin = layout.jit(layout.each(self._begin_phase), donate=(0, 1))
        self._run = layout.jit(self._run_periods, donate=(0,))
        self._periods_per_turn = 16

    def empty_replay(self, size: int) -> tuple[IndexState, DeviceFrames]:
        setup = self.rules.setup
        flat_shape = (int(np.prod(setup.spec.frame_shape)),)
        frames = DeviceFrames.empty(size, setup.index.capacity, flat_shape, setup.spec.frame_dtype)
        return stacked(setup.index.empty(), size), frames

    def play(
        self,
        members: Member,
        index: IndexState | None,
        frames: DeviceFrames | None,
        seeds: np.ndarray,
        quota: int,
    ) -> Iterator[Standing]:
        place = self.layout.place
        players, worlds = self._begin(*self.placed(members, index, quota), place(seeds))
        carry, is_over = _Carry(players, worlds, self.layout.place_frames(frames)), False
        while not is_over:
            started, periods = time.monotonic(), self._periods_per_turn
            carry = self._run(carry, place(np.full(len(seeds), periods, np.int32)))
            is_over = jax.device_get(carry.players.done).all()
            growth = SECONDS_PER_TURN / max(time.monotonic() - started, 1e-6)
            if not is_over:  # A turn that ended early says nothing of the pace.
                self._periods_per_turn = max(1, int(periods * min(growth, 4)))
            yield Standing(carry.players, carry.frames)

    def _begin_phase(
        self, member: Member, index: IndexState | None, quota: jax.Array, seed: jax.Array
    ) -> tuple[Player, World]:
        world, first_frame = self._environment.start(seed)
        return self.rules.begin(member, index, quota, first_frame), world

    def _run_periods(self, carry: _Carry, periods: jax.Array) -> _Carry:
        def goes_on(loop: tuple[jax.Array, _Carry]) -> jax.Array:
            return (loop[0] < periods.max()) & ~loop[1].players.done.all()

        def period(loop: tuple[jax.Array, _Carry]) -> tuple[jax.Array, _Carry]:
            count, carry = loop
            if carry.frames is not None:
                rows = jnp.arange(periods.size).reshape(periods.shape)
                carry = carry._replace(
                    players=self.learn_on_device(carry.players, carry.frames, rows)
                )
            done = carry.players.done
            return count + 1, self.layout.repeat(self.rules.period, self._tick, carry, done)

        return jax.lax.while_loop(goes_on, period, (jnp.int32(0), carry))[1]

    def _tick(self, tick: jax.Array, carry: _Carry) -> _Carry:
        each, frames = self.layout.each, carry.frames
        players, moves = each(lambda player: self.rules.act(player, tick))(carry.players)
        if frames is not None:
            slots = moves.slot.reshape(-1)
            frames = frames.put(slots, players.stack[..., -1].reshape(len(slots), -1))
        worlds, outcomes = each(self._step_world)(carry.worlds, moves)
        return _Carry(each(self.rules.observe)(players, moves, outcomes), worlds, frames)

    def _step_world(self, world: World, move: Move) -> tuple[World, Outcome]:
        stepped, outcome = self._environment.step(world, move.action)
        stepped, frame = jax.lax.cond(
            ends_episode(move, outcome),
            lambda: self._environment.restart(stepped),
            lambda: (stepped, outcome.frame),
        )
        return where(move.active, stepped, world), outcome._replace(frame=frame)
