"""Shared replays beside ones that were given the same steps one at a time."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lerl.replay import ReplayBuffer
from lerl.replay.frames import CompressedFrames
from lerl.replay.sharing import share
from tests.lerl.replay.stores import device_frames, written

MEMBERS = 3


def episodes(chance, member):
    """Some whole episodes, as (frame, action, reward, terminal, age, truncated)."""
    steps = []
    for length in chance.integers(1, 9, size=chance.integers(1, 5)):
        terminates = chance.random() < 0.5
        for age in range(length):
            frame = np.array([member + 1, chance.integers(256)], np.uint8)
            reward, terminal = np.float32(chance.normal()), terminates and age == length - 1
            truncated = bool(age == length - 1 and not terminal)
            steps.append((frame, int(chance.integers(5)), reward, bool(terminal), age, truncated))
    return steps


@pytest.mark.parametrize(
    ("prioritised", "store", "capacity"),
    [(False, device_frames, 47), (True, CompressedFrames, 47), (False, CompressedFrames, 11)],
)
def test_sharing_equals_storing_the_others_steps_one_by_one(
    monkeypatch, prioritised, store, capacity
):
    monkeypatch.setattr("lerl.replay.sharing._LONGEST_SEGMENT", 12)
    index, chance = ReplayBuffer(capacity, 3, 2, 0.9, prioritised), np.random.default_rng(capacity)
    add = jax.jit(jax.vmap(index.add, in_axes=(0, None, None, None, None, None, 0)))

    def empty(rows):
        state = jax.tree.map(lambda leaf: np.stack([leaf] * rows), index.empty())
        return state, store(rows, index.num_frames, (2,), np.uint8)

    def stored(replay, steps, takers):
        state, frames = replay
        for frame, *step in steps:
            last = index.last_frame_slot(state.truncations, takers & step[-1])
            seen = np.stack([frame] * len(takers))
            slots = np.stack([index.next_slot(state, takers), last], axis=1)
            frames = written(frames, slots, seen, ~seen)
            state = add(state, *step, takers)
        return state, frames

    # The second group has a row that only fills up a device.
    shared, slow, rows = {0: empty(2), 2: empty(2)}, empty(4), np.arange(4)
    for _ in range(6):
        played = [episodes(chance, member) for member in range(MEMBERS)]
        for member, steps in enumerate(played):
            first = member // 2 * 2
            shared[first] = stored(shared[first], steps, rows[first : first + 2] == member)
            slow = stored(slow, steps, rows == member)
        shared = share(index, shared, np.array([len(steps) for steps in played]))
        for member, steps in enumerate(played):
            kept = steps[-capacity:]
            whole = kept[[age for *_, age, _ in kept].index(0) :]
            slow = stored(slow, whole, (rows != member) & (rows < MEMBERS))

        states = jax.tree.map(lambda *parts: np.concatenate(parts), shared[0][0], shared[2][0])
        jax.tree.map(assert_array_equal, states, slow[0])
        slots = np.arange(index.num_frames)
        for member in rows:
            found = shared[member // 2 * 2][1].get(np.array(member % 2), slots)
            assert_array_equal(found, slow[1].get(np.array(member), slots))
    assert states.stored[0] > 2 * capacity
