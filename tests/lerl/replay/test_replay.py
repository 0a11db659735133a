import mmap
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lerl.population import take
from lerl.replay import ReplayBuffer, Segment
from lerl.replay.frames import CompressedFrames
from lerl.replay.samplers import PrioritisedSampler
from tests.lerl.reference import Step, transition
from tests.lerl.replay.stores import device_frames, written

KEY = jax.random.PRNGKey(0)
YES = jnp.array(True)


@pytest.mark.parametrize("prioritised", [False, True])
@pytest.mark.parametrize(
    ("capacity", "stack_size", "horizon"), [(16, 1, 1), (19, 4, 3), (7, 4, 3), (32, 2, 5)]
)
def test_it_offers_exactly_the_transitions_of_the_slow_replay(
    prioritised, capacity, stack_size, horizon
):
    index = ReplayBuffer(capacity, stack_size, horizon, 0.9, prioritised)
    state, store = index.empty(), take(device_frames(1, index.num_frames, (1,), np.int32), 0)

    @jax.jit
    def add(state, store, step, age, truncated, enabled):
        row = Segment(*(value[None] for value in (*step[1:4], age, truncated)))
        state, slots = index.add_step(state, row, enabled)
        return state, store.write(slots, step.frame[None], -step.frame[None])

    @jax.jit
    def sample(state, store, key):
        sample = index.sample(state, key, 600)
        batch = sample.with_frames(store.read(sample.frame_slots))
        return state.sampler.is_empty(), batch

    random = np.random.default_rng(capacity)
    steps, episode, age, compared = [], 0, 0, 0
    for substep in range(200):
        # Frames count the steps from 1, so a drawn state says when it was stored.
        frame, terminal = np.array([len(steps) + 1], np.int32), random.random() < 0.1
        step = Step(frame, int(random.integers(5)), random.normal(), terminal, episode)
        enabled = random.random() < 0.9
        # Some episodes end without a last frame, as those of a data set do.
        ends = terminal or random.random() < 0.12
        truncated = ends and not terminal and random.random() < 0.7
        state, store = add(state, store, step, age, truncated, enabled)
        if enabled:
            steps.append(step._replace(last_frame=-frame if truncated else None))
            episode, age = episode + ends, 0 if ends else age + 1

        oldest = max(0, len(steps) - capacity + stack_size - 1)
        expected = {
            time: found
            for time in range(oldest, len(steps))
            if (found := transition(steps, time, stack_size, horizon, 0.9))
        }
        is_empty, batch = jax.device_get(sample(state, store, np.array([0, substep], np.uint32)))
        assert is_empty == (not expected)
        if expected:
            times, rows = np.unique(batch.states[:, 0, -1] - 1, return_index=True)
            assert times.tolist() == list(expected)
            columns = batch.states, batch.actions, batch.rewards, batch.next_states, batch.terminals
            for column, wanted in zip(columns, zip(*expected.values(), strict=True), strict=True):
                assert_allclose(column[rows], np.array(wanted, float), atol=1e-5)
            compared += 1
    assert compared > 100


def test_a_return_worked_out_by_hand():
    index = ReplayBuffer(8, 1, 3, 0.5, prioritised=False)
    state = index.empty()
    for age, reward in enumerate([1.0, 2.0, 4.0, 8.0]):
        state = index.add(state, 0, reward, jnp.array(age == 3), age, ~YES, YES)
    sample = index.sample(state, KEY, 100)
    found = set(zip(sample.rewards.tolist(), sample.terminals.tolist(), strict=True))
    assert found == {(1 + 1 + 1, 0), (2 + 2 + 2, 1), (4 + 4, 1), (8, 1)}


@pytest.mark.parametrize("gamma", [0.5, 0.0])
def test_a_truncated_return_is_discounted_by_its_own_length(gamma):
    index = ReplayBuffer(8, 1, 3, gamma, prioritised=False)
    state = index.empty()
    for age, reward in enumerate([1.0, 4.0]):
        state = index.add(state, 0, reward, ~YES, age, jnp.array(age == 1), YES)
    sample = index.sample(state, KEY, 100)
    discounts = gamma**3 * (1 - sample.terminals)
    found = set(zip(sample.rewards.tolist(), discounts.tolist(), strict=True))
    assert found == {(1 + gamma * 4, gamma**2), (4, gamma)}
    assert set(sample.frame_slots[:, 1, 0].tolist()) == {8}


def admitted(sampler, slots):
    return sampler.replace_slots(jnp.int32(0), ~YES, slots, jnp.ones(len(slots), bool))


def test_priorities_and_weights_worked_out_by_hand():
    slots = jnp.array([0, 17, 299])
    sampler = admitted(PrioritisedSampler.empty(300), slots)
    sampler = sampler.reprioritise(slots, jnp.array([1.0, 16.0, 81.0]), YES)
    sampler = sampler.reprioritise(slots[2:], jnp.array([4.0]), YES)
    sampler = admitted(sampler, jnp.array([100]))  # It gets the highest ever seen, 9.
    drawn, weights = sampler.sample(KEY, 1600)
    assert_allclose(np.bincount(drawn)[[0, 17, 100, 299]], [100, 400, 900, 200], atol=1)
    by_slot = dict(zip(drawn.tolist(), weights.tolist(), strict=True))
    assert by_slot == pytest.approx({0: 1, 17: 1 / 2, 100: 1 / 3, 299: 2**-0.5})


def test_sums_do_not_drift_onto_an_empty_slot():
    slots = jnp.arange(0, 4096, 64)

    def churn(sampler, key):
        return sampler.reprioritise(
            slots, 10 ** jax.random.uniform(key, (64,), maxval=14), YES
        ), None

    sampler, _ = jax.lax.scan(churn, PrioritisedSampler.empty(4096), jax.random.split(KEY, 2000))
    sampler = sampler.reprioritise(slots, jnp.zeros(64), YES)
    assert sampler.total() == pytest.approx(64e-5)
    assert set(sampler.sample(KEY, 10_000)[0].tolist()) == set(slots.tolist())


def test_a_loss_that_is_not_finite_changes_no_priority():
    slots = jnp.arange(2)
    sampler = admitted(PrioritisedSampler.empty(4), slots)
    sampler = sampler.reprioritise(slots, jnp.array([jnp.nan, jnp.inf]), YES)
    assert (sampler.total(), sampler.highest) == (2, 1)


@pytest.mark.parametrize("store", [device_frames, CompressedFrames])
def test_a_store_returns_each_members_frames(store):
    frames = np.arange(24, dtype=np.uint8).reshape(2, 2, 6)
    # Member 0's second slot is past the end.
    filled = written(store(2, 4, (6,), np.uint8), [[1, 4], [3, 1]], *frames)
    found = filled.get(np.array([0, 1, 1, 0, 0]), np.array([1, 3, 1, 1, 0]))
    assert_array_equal(
        found, [frames[0, 0], frames[0, 1], frames[1, 1], frames[0, 0], 0 * found[0]]
    )


def test_compressed_frames_span_blocks_and_free_those_that_are_overwritten(monkeypatch):
    made, make = [], mmap.mmap

    def noted(*arguments):
        block = make(*arguments)
        made.append(weakref.ref(block))
        return block

    monkeypatch.setattr("lerl.replay.frames.BLOCK_BYTES", 250)
    monkeypatch.setattr(mmap, "mmap", noted)
    noise = np.random.default_rng(0).integers(256, size=(60, 1, 100), dtype=np.uint8)
    store = CompressedFrames(1, 6, (100,), np.uint8)
    for time, frames in enumerate(noise):
        store.put(0, np.array([time % 6]), frames)
    assert_array_equal(store.get(np.array(0), np.arange(6)), noise[-6:, 0])
    assert (len(made), sum(block() is not None for block in made)) == (30, 3)
