"""Rollouts in compiled environments."""

import time
from collections.abc import Iterator
from typing import Any, cast

import jax
import numpy as np

from lerl.algorithms.base import Rollout
from lerl.config.setup import Setup
from lerl.envs import CompiledEnvironment
from lerl.training.loops.base import (
    Group,
    Pause,
    TimeSlice,
)
from lerl.training.loops.rollouts import Carry, Envs, RolloutLoop
from lerl.training.placement import Placement


class CompiledRolloutLoop(RolloutLoop):
    """Acting, the environments and training are one compiled loop.

    Between a phase's start and its end nothing is transferred, to the device or from it.
    """

    def __init__(self, setup: Setup, placement: Placement) -> None:
        super().__init__(setup, placement)
        self._environment = cast(CompiledEnvironment, setup.environment)
        self._start = placement.jit(placement.each(self._start_envs))
        self._run = placement.jit(self._run_rollouts, donate=(0,))
        self._slice = TimeSlice(1)

    def blank_envs(self, size: int) -> Envs:
        return jax.eval_shape(jax.vmap(self._start_envs), np.zeros(size, np.int32))

    def run(self, group: Group, seeds: np.ndarray, num_steps: int) -> Iterator[Pause]:
        place = self.placement.place
        episodes, env_states = place(group.envs) if group.envs else self._start(place(seeds))
        members = place(group.members)._replace(replay=place(group.replay))
        carry, total = self._begin(members, episodes), self.setup.rollouts_in(num_steps)
        # A slice is a power of two of rollouts, so that every count can be placed beforehand.
        counts = place([np.full(len(seeds), 2**n, np.int32) for n in range(total.bit_length())])
        done = 0
        while done < total:
            started = time.monotonic()
            power = min(self._slice.rounds, total - done).bit_length() - 1
            carry, env_states = self._run((carry, env_states), counts[power])
            jax.block_until_ready(carry.metrics)
            self._slice.update(2**power, started)
            if (done := done + 2**power) < total:
                yield Pause(carry.metrics, steps=done * self.setup.rollout_size)
        yield self._finished(carry, self.placement.release(env_states))

    def _start_envs(self, seed: jax.Array) -> Envs:
        env_states, frames = self._environment.start_batch(seed, self._runner.num_envs)
        return Envs(self._first_episodes(frames), env_states)

    def _run_rollouts(self, state: tuple[Carry, Any], counts: jax.Array) -> tuple[Carry, Any]:
        one = self.placement.each(self._one_rollout)
        return jax.lax.fori_loop(0, counts.max(), lambda _, state: one(*state), state)

    def _one_rollout(self, carry: Carry, env_states: Any) -> tuple[Carry, Any]:
        def step(state: tuple[Carry, Any], _: None) -> tuple[tuple[Carry, Any], Rollout]:
            carry, actions, extras = self._act(state[0])
            is_last = carry.episodes.steps + 1 >= self._runner.max_steps_per_episode
            env_states, timestep, frames = self._environment.step_batch(state[1], actions, is_last)
            carry, transition = self._observe(carry, actions, extras, timestep, frames)
            return (carry, env_states), transition

        length = self._algorithm.rollout_steps
        (carry, env_states), rollout = jax.lax.scan(step, (carry, env_states), length=length)
        return self._train(carry, rollout), env_states
