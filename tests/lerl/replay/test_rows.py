"""A replay that many environments fill, beside a slow one for each environment."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lerl.replay import ReplayBuffer, ReplayState, Segment, Steps
from lerl.replay.frames import CompressedFrames
from lerl.replay.sharing import share
from tests.lerl.reference import Step, transition
from tests.lerl.replay.stores import written

ENVS, STACK, HORIZON, GAMMA = 3, 3, 2, 0.9


def played(chance, rows, first_number):
    """For each environment, steps whose frames are all different. Some episodes are truncated."""
    lanes = []
    for env in range(ENVS):
        steps, ages, episode, age = [], [], 0, 0
        for row in range(rows):
            ends, frame = chance.random() < 0.2, np.float32([first_number + row * ENVS + env])
            terminal = ends and chance.random() < 0.6
            last_frame = -frame if ends and not terminal else None
            action, reward = int(chance.integers(5)), chance.normal()
            steps.append(Step(frame, action, reward, terminal, episode, last_frame))
            ages.append(age)
            episode, age = (episode + 1, 0) if ends else (episode, age + 1)
        lanes.append((steps, ages))
    return lanes


def stored(index, replay, member, lanes, rows):
    def column(field):
        return np.stack([[step[field] for step in steps[rows]] for steps, _ in lanes], axis=1)

    ages = np.stack([ages[rows] for _, ages in lanes], axis=1)
    takers = np.arange(len(replay.buffer.stored)) == member
    truncated = np.transpose(
        [[s.last_frame is not None for s in steps[rows]] for steps, _ in lanes]
    )
    segment = Segment(column(1), column(2), column(3), ages, truncated)
    state, slots = jax.device_get(_add(index, replay.buffer, segment, takers))
    frames = np.stack([column(0)] * len(takers))
    return ReplayState(state, written(replay.store, slots, frames, -frames))


@jax.jit(static_argnums=0)
def _add(index, states, segment, takers):
    return jax.vmap(index.add_rows, in_axes=(0, None, 0))(states, segment, takers)


def empty(index, members):
    state = jax.tree.map(lambda leaf: np.stack([leaf] * members), index.empty())
    return ReplayState(state, CompressedFrames(members, index.num_frames, (1,), np.float32))


def drawn(index, replay, member):
    """Every transition that can be drawn, by its newest frame."""
    state = jax.tree.map(lambda leaf: leaf[member], replay.buffer)
    sample = jax.jit(ReplayBuffer.sample, static_argnums=(0, 3))(
        index, state, jax.random.PRNGKey(0), 4000
    )
    batch = sample.with_frames(replay.store.get(np.array(member), np.asarray(sample.frame_slots)))
    states, actions, next_states, rewards, terminals, *_ = jax.device_get(batch)
    rows = zip(states, actions, rewards, next_states, terminals, strict=True)
    return {row[0][0, -1]: row for row in rows}


def expected(lanes, times):
    rows = (transition(steps, t, STACK, HORIZON, GAMMA) for steps, _ in lanes for t in times)
    return {row[0][0, -1]: row for row in rows if row is not None}


def assert_same(found, wanted):
    for number, row in found.items():
        for value, right in zip(row, wanted[number], strict=True):
            assert_allclose(value, right, atol=1e-5)


@pytest.mark.parametrize("prioritised", [False, True])
def test_exactly_the_whole_transitions_are_drawn_as_the_replay_wraps(prioritised):
    index = ReplayBuffer(11 * ENVS, STACK, HORIZON, GAMMA, prioritised, ENVS)
    lanes, replay = played(np.random.default_rng(1), 40, 1), empty(index, 1)
    for end in range(5, 41, 5):
        replay = stored(index, replay, 0, lanes, slice(end - 5, end))
        oldest = 0 if end < 10 else end - 11 + STACK - 1
        found, wanted = drawn(index, replay, 0), expected(lanes, range(oldest, end - HORIZON))
        assert found.keys() == wanted.keys()
        assert_same(found, wanted)


def test_shared_rows_never_join_one_members_steps_to_anothers():
    index, chance = (
        ReplayBuffer(60 * ENVS, STACK, HORIZON, GAMMA, False, ENVS, in_rows=True),
        np.random.default_rng(2),
    )
    members = [played(chance, 20, first) for first in (1, 1001)]
    replay = empty(index, 2)
    for rows in (slice(10), slice(10, 20)):
        for member, lanes in enumerate(members):
            replay = stored(index, replay, member, lanes, rows)
        replay = share(index, {0: replay}, np.array([10 * ENVS] * 2))[0]
    possible = expected(members[0], range(20)) | expected(members[1], range(20))
    clear_of_gaps = [*range(8), *range(12, 18)]
    sure = expected(members[0], clear_of_gaps) | expected(members[1], clear_of_gaps)
    for member in range(2):
        found = drawn(index, replay, member)
        assert sure.keys() <= found.keys() <= possible.keys()
        assert_same(found, possible)


def test_an_export_has_each_environments_episodes_in_order():
    index = ReplayBuffer(11 * ENVS, STACK, HORIZON, GAMMA, False, ENVS)
    lanes, replay = played(np.random.default_rng(1), 15, 1), empty(index, 1)
    for first in (0, 5, 10):
        replay = stored(index, replay, 0, lanes, slice(first, first + 5))
    state = jax.tree.map(lambda leaf: np.asarray(leaf[0]), replay.buffer)
    found = Steps.of_replay(state, lambda slots: replay.store.get(np.array(0), slots), ENVS)
    kept = [
        (env, step)
        for env, (steps, ages) in enumerate(lanes)
        for time, step in enumerate(steps)
        if time - ages[time] >= 4
    ]
    assert_array_equal(found.observations, [step.frame for _, step in kept])
    assert_array_equal(found.terminals, [step.terminal for _, step in kept])
    names = [(env, step.episode) for env, step in kept]
    assert_array_equal(found.episodes(), [sorted(set(names)).index(name) for name in names])
