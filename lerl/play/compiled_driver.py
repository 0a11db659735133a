"""Acting, storing and learning in one compiled loop."""

import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lerl.envs import CompiledEnvironment, Outcome
from lerl.envs.compiled import World
from lerl.play.driver import Driver, Watcher, over_members, stacked
from lerl.play.rules import Move, Player, Rules, ends_episode
from lerl.population import Member, where
from lerl.replay import IndexState
from lerl.replay.frames import DeviceFrames

# The loop returns about this often, for progress and signals. Results do not depend on it.
SECONDS_PER_CALL = 0.25


class _Carry(NamedTuple):
    players: Player
    worlds: World
    frames: DeviceFrames | None


class CompiledDriver(Driver):
    def __init__(self, rules: Rules, environment: CompiledEnvironment) -> None:
        super().__init__(rules)
        self._environment = environment
        self._begin = jax.jit(self._begin_phase, donate_argnums=(0, 1))
        self._run = jax.jit(self._run_periods, donate_argnums=0)
        self._periods_per_call = 16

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
        watch: Watcher,
    ) -> tuple[Player, DeviceFrames | None]:
        players, worlds = self._begin(members, index, seeds)
        carry = _Carry(players, worlds, frames)
        while True:
            started, periods = time.monotonic(), self._periods_per_call
            carry = self._run(carry, np.int32(quota), np.int32(periods))
            done, steps = jax.device_get((carry.players.done, carry.players.tally.steps))
            watch(steps)
            if done.all():
                return carry.players, carry.frames
            growth = SECONDS_PER_CALL / max(time.monotonic() - started, 1e-6)
            self._periods_per_call = max(1, int(periods * min(growth, 4)))

    def _begin_phase(
        self, members: Member, index: IndexState | None, seeds: jax.Array
    ) -> tuple[Player, World]:
        worlds, first_frames = over_members(self._environment.start)(seeds)
        return over_members(self.rules.begin)(members, index, first_frames), worlds

    def _run_periods(self, carry: _Carry, quota: jax.Array, periods: jax.Array) -> _Carry:
        def goes_on(loop: tuple[jax.Array, _Carry]) -> jax.Array:
            return (loop[0] < periods) & ~loop[1].players.done.all()

        def period(loop: tuple[jax.Array, _Carry]) -> tuple[jax.Array, _Carry]:
            count, carry = loop
            if carry.frames is not None:
                rows = jnp.arange(len(carry.players.done))
                carry = carry._replace(
                    players=self.learn_on_device(carry.players, carry.frames, rows)
                )
            ticks = jnp.arange(self.rules.period)
            return count + 1, jax.lax.scan(lambda c, t: self._tick(c, t, quota), carry, ticks)[0]

        return jax.lax.while_loop(goes_on, period, (jnp.int32(0), carry))[1]

    def _tick(self, carry: _Carry, tick: jax.Array, quota: jax.Array) -> tuple[_Carry, None]:
        players, moves = over_members(self.rules.act, tick=tick)(carry.players)
        frames = carry.frames
        if frames is not None:
            frames = frames.put(moves.slot, players.stack[..., -1].reshape(len(moves.slot), -1))
        worlds, outcomes = over_members(self._step_world)(carry.worlds, moves)
        players = over_members(self.rules.observe, quota=quota)(players, moves, outcomes)
        return _Carry(players, worlds, frames), None

    def _step_world(self, world: World, move: Move) -> tuple[World, Outcome]:
        stepped, outcome = self._environment.step(world, move.action)
        stepped, frame = jax.lax.cond(
            ends_episode(move, outcome),
            lambda: self._environment.restart(stepped),
            lambda: (stepped, outcome.frame),
        )
        return where(move.active, stepped, world), outcome._replace(frame=frame)
