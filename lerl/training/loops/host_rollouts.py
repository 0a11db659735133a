"""Rollouts in environments that Python steps, such as Atari."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from lerl.algorithms.base import Rollout
from lerl.algorithms.dopamine import Agent
from lerl.config.setup import Setup
from lerl.envs import HostEnvironment
from lerl.envs.host_batch import HostBatch, open_vector
from lerl.replay import ReplayState, Sample
from lerl.replay.frames import CompressedFrames, DeviceFrames
from lerl.training.loops.base import (
    SECONDS_PER_SLICE,
    Group,
    Metrics,
    Pause,
    compressed_replay,
    rows_like,
)
from lerl.training.loops.mirrored_frames import MirroredFrames
from lerl.training.loops.rollouts import Carry, Envs, RolloutLoop
from lerl.training.placement import Placement

_MOST_AHEAD = 8


class HostRolloutLoop(RolloutLoop):
    """Python steps the environments between compiled calls."""

    def __init__(self, setup: Setup, placement: Placement) -> None:
        super().__init__(setup, placement)
        jit, each = placement.jit, placement.each
        self._start = jit(each(self._first_episodes))
        self._jit_act = jit(each(self._act), donate=(0,))
        self._jit_observe = jit(each(self._observe), donate=(0,))
        self._jit_train = jit(each(lambda c, steps: self._train(c, _rollout(steps))), donate=(0,))

    def blank_envs(self, size: int) -> Envs:
        spec = self.setup.spec
        shape = (size, self._runner.num_envs, *spec.frame_shape)
        frames = jax.ShapeDtypeStruct(shape, spec.frame_dtype)
        episodes = jax.eval_shape(jax.vmap(self._first_episodes), frames)
        return Envs(episodes, self._batch(np.zeros(size, np.int32)))

    def run(self, group: Group, seeds: np.ndarray, num_steps: int) -> Iterator[Pause]:
        place, size = self.placement.place, len(seeds)
        batch = group.envs.simulators if group.envs else self._batch(seeds)
        nothing_yet = place(Metrics(*np.zeros((len(Metrics._fields), size), np.int32)))
        for _ in batch.start():
            yield Pause(nothing_yet)
        episodes = place(group.envs.episodes) if group.envs else self._start(place(batch.frames))
        replay, store = self._split(group.replay)
        carry = self._begin(place(group.members)._replace(replay=place(replay)), episodes)
        slice_began = time.monotonic()
        for _ in range(self.setup.rollouts_in(num_steps)):
            steps = []
            for _ in range(self._algorithm.rollout_steps):
                if time.monotonic() - slice_began > SECONDS_PER_SLICE:
                    yield Pause(carry.metrics)
                    slice_began = time.monotonic()
                carry, actions, extras = self._jit_act(carry)
                timestep = batch.step(self.placement.fetch(actions, size))
                seen = place((timestep, batch.frames))
                carry, transition = self._jit_observe(carry, actions, extras, *seen)
                steps.append(transition)
            carry = self._learn(carry, steps, store, size)
        metrics, result, _ = self._finished(carry, batch)
        assert result is not None
        if store is not None:
            result = result._replace(replay=result.replay._replace(store=store))
        yield Pause(metrics, result)

    def _split(self, replay: Any) -> tuple[Any, Any]:
        """The part of a replay that goes to the devices, and the frames that stay on the host."""
        return replay, None

    def _learn(self, carry: Carry, steps: Sequence[Rollout], store: Any, size: int) -> Carry:
        return self._jit_train(carry, steps)

    def _batch(self, seeds: np.ndarray) -> HostBatch:
        first, runner = cast(HostEnvironment, self.setup.environment), self._runner
        create = cast(Any, self.setup.experiment.create_environment)
        evolution = self.setup.evolution  # After the last halving, one member has all the cores.
        threads = self.placement.cores_per_group(
            1 if evolution.halvings else evolution.population_size
        )
        return HostBatch(
            lambda count: open_vector(first, create, count, threads),
            seeds,
            runner.num_envs,
            runner.max_steps_per_episode,
        )


class HostReplayLoop(HostRolloutLoop):
    """Dopamine's `Agent.train`, taken apart so that the host can keep the frames compressed."""

    def __init__(self, setup: Setup, placement: Placement) -> None:
        super().__init__(setup, placement)
        self._agent, jit, each = cast(Agent, setup.algorithm), placement.jit, placement.each
        self._jit_store = jit(each(self._store), donate=(0,))
        self._jit_sample = jit(each(self._sample))
        self._jit_update = jit(each(self._update), donate=(0,))
        self._jit_sync = jit(each(self._sync), donate=(0,))
        self._learn_mirrored = jit(self._learn_from_mirror, donate=(0,))
        # The host decompresses one batch while the device learns from the one before. That needs
        # batches that can be drawn ahead, and a prioritised one depends on the last update.
        agent = self._agent
        self._updates = agent.periods_per_rollout * agent.updates_per_period
        most = 1 if agent.is_prioritised else _MOST_AHEAD
        self._ahead = max(count for count in range(1, most + 1) if self._updates % count == 0)

    def empty_replay(self, size: int) -> ReplayState:
        return compressed_replay(self.setup, self.placement, size)

    def _split(self, replay: ReplayState) -> tuple[ReplayState, CompressedFrames]:
        return replay._replace(store=None), replay.store

    def _learn(self, carry: Carry, steps: Sequence[Rollout], store: Any, size: int) -> Carry:
        fetch, place = self.placement.fetch, self.placement.place
        carry, *stored = self._jit_store(carry, steps)
        slots, (frames, next_frames), is_warm, is_sync_due = fetch(stored, size)
        store.put(slots[:, 0], frames).put_apart(slots[:, 1], next_frames)
        if not is_warm.any():
            return carry
        if isinstance(store, MirroredFrames):
            return self._learn_mirrored(carry, store.on_device)
        rows = np.arange(size).reshape(size, 1, 1, 1)
        drawn: list[tuple[Sample, np.ndarray]] = []
        # All members have taken the same steps, so they share one schedule.
        for syncs in is_sync_due[0]:
            for _ in range(self._agent.updates_per_period):
                if not drawn:
                    samples = self._jit_sample(carry)
                    places = fetch([sample.frame_slots for sample in samples], size)
                    drawn = list(zip(samples, places, strict=True))
                sample, frame_slots = drawn.pop(0)
                carry = self._jit_update(carry, sample, place(store.get(rows, frame_slots)))
            if syncs:
                carry = self._jit_sync(carry)
        return carry

    def _store(self, carry: Carry, steps: Sequence[Rollout]) -> tuple[Any, ...]:
        agent, member, rollout = self._agent, carry.member, _rollout(steps)
        buffer_state, slots = agent.store(member.replay.buffer, rollout)
        carry = carry._replace(member=member._replace(replay=ReplayState(buffer_state, None)))
        is_sync_due = agent.is_sync_due(agent.period_starts(member.steps))
        frames = rollout.observations[..., -1], rollout.next_frames
        return carry, slots, frames, agent.is_warm(buffer_state), is_sync_due

    def _learn_from_mirror(self, carry: Carry, frames: DeviceFrames) -> Carry:
        def learn(carry: Carry, row: jax.Array) -> Carry:
            buffer_state = carry.member.replay.buffer
            is_warm = self.placement.knowing_any(self._agent.is_warm(buffer_state))
            member, buffer_state, loss = self._agent.learn_rollout(
                carry.member, buffer_state, lambda slots: frames.get(row, slots), is_warm
            )
            member = member._replace(replay=ReplayState(buffer_state, None))
            metrics = carry.metrics.with_loss(self._updates * loss, self._updates * is_warm)
            return Carry(member, carry.episodes, metrics)

        return self.placement.each(learn)(carry, rows_like(carry.member.steps))

    def _sample(self, carry: Carry) -> list[Sample]:
        return self._agent.sample_ahead(carry.member, carry.member.replay.buffer, self._ahead)

    def _update(self, carry: Carry, sample: Sample, frames: jax.Array) -> Carry:
        buffer_state = carry.member.replay.buffer
        is_due = self.placement.knowing_any(self._agent.is_warm(buffer_state))
        member, buffer_state, loss = self._agent.learn(
            carry.member, buffer_state, sample, frames, is_due
        )
        member = member._replace(replay=ReplayState(buffer_state, None))
        return Carry(member, carry.episodes, carry.metrics.with_loss(loss, is_due))

    def _sync(self, carry: Carry) -> Carry:
        is_warm = self._agent.is_warm(carry.member.replay.buffer)
        return carry._replace(member=self._agent.sync_target(carry.member, is_warm))


def _rollout(steps: Sequence[Rollout]) -> Rollout:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *steps)
