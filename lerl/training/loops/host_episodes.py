"""Whole episodes in environments that Python steps, such as Atari.

A step sends the whole group's timesteps to the devices as one array. An update sends its batches,
unless the frames are mirrored there.
"""

import queue
import time
from collections.abc import Iterator, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from lerl.config.setup import Setup
from lerl.envs import HostEnvironment, TimeStep, open_environment
from lerl.replay import ReplayState, Sample
from lerl.replay.frames import CompressedFrames, DeviceFrames
from lerl.training.loops.base import SECONDS_PER_SLICE, Group, Pause, compressed_replay, rows_like
from lerl.training.loops.episodes import (
    Decision,
    EpisodeLoop,
    EpisodeState,
    ends_episode,
    truncates_episode,
)
from lerl.training.loops.mirrored_frames import MirroredFrames
from lerl.training.placement import Placement


class HostEpisodeLoop(EpisodeLoop):
    def __init__(self, setup: Setup, placement: Placement, training: bool) -> None:
        super().__init__(setup, placement, training)
        # Each phase starts from a seed, so any idle environment can serve any member.
        self._idle: queue.SimpleQueue[HostEnvironment] = queue.SimpleQueue()
        self._record, each = setup.spec.timestep_record, placement.each
        self._begin = placement.jit(each(self.begin), donate=(0, 1))
        self._sample = placement.jit(each(self._sample_one))
        self._learn = placement.jit(each(self._learn_one), donate=(0,))
        self._sync_target = placement.jit(each(self._sync_one), donate=(0,))
        self._act = placement.jit(each(self.act), donate=(0,))
        self._learn_mirrored = placement.jit(self._learn_from_mirror, donate=(0,))
        self._observe = placement.jit(each(self._observe_one), donate=(0,))

    def empty_replay(self, size: int) -> ReplayState:
        return compressed_replay(self.setup, self.placement, size)

    def run(self, group: Group, seeds: np.ndarray, num_steps: int) -> Iterator[Pause]:
        size, place, fetch = len(seeds), self.placement.place, self.placement.fetch
        frames = group.replay and group.replay.store
        environments = [self._borrow() for _ in seeds]
        seen = np.stack([e.reset(int(seed)) for e, seed in zip(environments, seeds, strict=True)])
        states = self._begin(*self.placed(group, num_steps), place(seen))
        rows = place(np.arange(size, dtype=np.int32))
        substeps = place([np.full(size, substep, np.int32) for substep in range(self.period)])
        slice_began = time.monotonic()
        while not fetch(states.done, size).all():
            if time.monotonic() - slice_began > SECONDS_PER_SLICE:
                yield Pause(states.metrics)
                slice_began = time.monotonic()
            if isinstance(frames, MirroredFrames):
                states = self._learn_mirrored(states, frames.on_device)
            elif frames is not None:
                states = self._update(states, frames, rows, size)
            for substep in substeps:
                states, decisions = self._act(states, substep)
                records = self._step(environments, fetch(decisions, size), seen, frames)
                states = self._observe(states, decisions, place(records[:, None].view(np.uint8)))
                seen = records["frame"]
        for environment in environments:
            self._idle.put(environment)
        yield self.finished(states, frames)

    def _borrow(self) -> HostEnvironment:
        try:
            return self._idle.get_nowait()
        except queue.Empty:
            create = self.setup.experiment.create_environment
            assert create is not None
            return cast(HostEnvironment, open_environment(create))

    def _update(
        self, states: EpisodeState, frames: CompressedFrames, rows: Any, size: int
    ) -> EpisodeState:
        for _ in range(self.agent.updates_per_period):
            samples, *flags = self._sample(states, rows)
            members, slots, is_due, is_sync_due = self.placement.fetch(
                (samples.members, samples.frame_slots, *flags), size
            )
            if not is_due.any():
                return states
            drawn = frames.get(members[..., None, None], slots)
            states = self._learn(states, samples, self.placement.place(drawn))
        return self._sync_target(states) if is_sync_due.any() else states

    def _step(
        self,
        environments: Sequence[HostEnvironment],
        decisions: Decision,
        seen: np.ndarray,
        frames: CompressedFrames | None,
    ) -> np.ndarray:
        """Steps the active members' environments, and starts a new episode where one ends."""
        active = np.flatnonzero(decisions.active).tolist()
        for row in active:
            environments[row].send(int(decisions.action[row]))
        if frames is not None:  # Meanwhile each emulator works on a thread of its own.
            frames.put(np.asarray(decisions.slot), seen)
        records = np.zeros(len(environments), self._record)
        records["frame"] = seen
        for row in active:
            records[row] = environments[row].receive()
        columns = TimeStep(*(records[name] for name in TimeStep._fields))
        if frames is not None and (is_truncated := truncates_episode(decisions, columns)).any():
            slots = np.where(is_truncated, decisions.last_frame_slot, self.agent.buffer.num_frames)
            frames.put_apart(slots, columns.frame)
        for row in np.flatnonzero(ends_episode(decisions, columns)).tolist():
            columns.frame[row] = environments[row].reset()
        return records

    def _learn_from_mirror(self, states: EpisodeState, frames: DeviceFrames) -> EpisodeState:
        return self.learn_on_device(states, frames, rows_like(states.done))

    def _sample_one(
        self, state: EpisodeState, row: jax.Array
    ) -> tuple[Sample, jax.Array, jax.Array]:
        return self.sample(state, row), self.is_due(state), self.is_sync_due(state)

    def _learn_one(self, state: EpisodeState, sample: Sample, frames: jax.Array) -> EpisodeState:
        return self.learn(state, sample, frames, self.placement.knowing_any(self.is_due(state)))

    def _sync_one(self, state: EpisodeState) -> EpisodeState:
        return self.sync_target(state, self.is_sync_due(state))

    def _observe_one(
        self, state: EpisodeState, decision: Decision, record: jax.Array
    ) -> EpisodeState:
        def field(name: str) -> jax.Array:
            kind, start = self._record[name], self._record.fields[name][1]  # type: ignore[index]
            return jnp.reshape(record[start : start + kind.itemsize].view(kind.base), kind.shape)

        return self.observe(state, decision, TimeStep(*map(field, TimeStep._fields)))
