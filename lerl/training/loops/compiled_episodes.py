"""Whole episodes, with acting, storing and learning in one compiled loop."""

import time
from collections.abc import Iterator
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from lerl.config.setup import Setup
from lerl.envs import CompiledEnvironment, TimeStep
from lerl.envs.compiled import EnvState
from lerl.population import MemberState, where
from lerl.replay import BufferState
from lerl.replay.frames import DeviceFrames
from lerl.training.loops.base import Group, Pause, TimeSlice, rows_like
from lerl.training.loops.episodes import (
    Decision,
    EpisodeLoop,
    EpisodeState,
    ends_episode,
    truncates_episode,
)
from lerl.training.placement import Placement


class _Carry(NamedTuple):
    states: EpisodeState
    env_states: EnvState
    frames: DeviceFrames | None


class CompiledEpisodeLoop(EpisodeLoop):
    def __init__(self, setup: Setup, placement: Placement, training: bool) -> None:
        super().__init__(setup, placement, training)
        self._environment = cast(CompiledEnvironment, setup.environment)
        self._begin = placement.jit(placement.each(self._begin_phase), donate=(0, 1))
        self._run = placement.jit(self._run_periods, donate=(0,))
        self._slice = TimeSlice(16)

    def run(self, group: Group, seeds: np.ndarray, num_steps: int) -> Iterator[Pause]:
        place = self.placement.place
        states, env_states = self._begin(*self.placed(group, num_steps), place(seeds))
        frames = self.placement.place_frames(group.replay and group.replay.store)
        carry = _Carry(states, env_states, frames)
        while True:
            started, periods = time.monotonic(), self._slice.rounds
            carry = self._run(carry, place(np.full(len(seeds), periods, np.int32)))
            if jax.device_get(carry.states.done).all():
                break
            self._slice.update(periods, started)
            yield Pause(carry.states.metrics)
        yield self.finished(carry.states, carry.frames)

    def _begin_phase(
        self,
        member: MemberState,
        buffer_state: BufferState | None,
        num_steps: jax.Array,
        seed: jax.Array,
    ) -> tuple[EpisodeState, EnvState]:
        env_state, first_frame = self._environment.start(seed)
        return self.begin(member, buffer_state, num_steps, first_frame), env_state

    def _run_periods(self, carry: _Carry, periods: jax.Array) -> _Carry:
        def continues(loop: tuple[jax.Array, _Carry]) -> jax.Array:
            return (loop[0] < periods.max()) & ~loop[1].states.done.all()

        def period(loop: tuple[jax.Array, _Carry]) -> tuple[jax.Array, _Carry]:
            count, carry = loop
            if carry.frames is not None:
                states = self.learn_on_device(carry.states, carry.frames, rows_like(periods))
                carry = carry._replace(states=states)
            done = carry.states.done
            return count + 1, self.placement.repeat(self.period, self._substep, carry, done)

        return jax.lax.while_loop(continues, period, (jnp.int32(0), carry))[1]

    def _substep(self, substep: jax.Array, carry: _Carry) -> _Carry:
        each, frames = self.placement.each, carry.frames
        states, decisions = each(lambda state: self.act(state, substep))(carry.states)
        env_states, timesteps, next_frames = each(self._step_env)(carry.env_states, decisions)
        if frames is not None:
            is_truncated, dropped = truncates_episode(decisions, timesteps), frames.frames.shape[1]
            for slots, seen in (
                (decisions.slot, states.observation[..., -1]),
                (jnp.where(is_truncated, decisions.last_frame_slot, dropped), timesteps.frame),
            ):
                frames = frames.put(slots.reshape(-1), seen.reshape(slots.size, -1))
        states = each(self.observe)(states, decisions, timesteps._replace(frame=next_frames))
        return _Carry(states, env_states, frames)

    def _step_env(
        self, env_state: EnvState, decision: Decision
    ) -> tuple[EnvState, TimeStep, jax.Array]:
        """The third result is the frame to act on next, which may start a new episode."""
        stepped, timestep = self._environment.step(env_state, decision.action)
        stepped, frame = jax.lax.cond(
            ends_episode(decision, timestep),
            lambda: self._environment.restart(stepped),
            lambda: (stepped, timestep.frame),
        )
        return where(decision.active, stepped, env_state), timestep, frame
