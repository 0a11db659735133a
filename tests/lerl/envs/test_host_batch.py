"""Many environments on the host, saved as seeds and actions."""

import functools
import queue
import threading

import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lerl
from lerl import host
from lerl.envs.atari import Emulators
from lerl.envs.host_batch import HostBatch
from lerl.envs.source import Source

LAKE = functools.partial(gymnasium.make, "FrozenLake-v1")


class Played:
    """Some members' environments, stepped through compiled code as the loop does it."""

    def __init__(self, create, seeds, max_steps):
        source, self._seeds, self._max_steps = Source(create), np.int32(seeds), max_steps
        opener = functools.partial(source.open, 2, 2)
        self._batch = HostBatch(source.open_one().spec, opener, 2, max_steps, queue.SimpleQueue())
        self._simulators, self.steps = self._batch.unstarted(len(seeds)), None
        self.to_arrays, self.restore = self._simulators.to_arrays, self._simulators.restore

    def play(self, actions):
        list(self._batch.prepare(self._simulators))
        step, found = jax.jit(jax.vmap(functools.partial(self._batch.step, is_taken=True))), []
        with host.Line(threading.Event()) as line:
            handles = line.lend(self._simulators)
            if self.steps is None:
                self.steps = np.zeros(actions.shape[1:], int)
                jax.block_until_ready(jax.jit(jax.vmap(self._batch.reset))(handles, self._seeds))
            for row in actions:
                is_last = self.steps + 1 == self._max_steps
                _, timestep, frames = jax.device_get(step(handles, row, is_last))
                timestep = timestep._replace(truncated=timestep.truncated | is_last)
                self.steps = np.where(timestep.is_last, 0, self.steps + 1)
                found.append((*timestep[:4], frames))
        assert line.failure is None
        return found


def batch_of(create, seeds, max_steps=9):
    return Played(create, seeds, max_steps)


def play(batch, actions):
    return batch.play(actions)


def lakes(mode):
    return gymnasium.vector.SyncVectorEnv([LAKE] * 2, autoreset_mode=mode)


def restored(batch, into, members):
    for row, member in enumerate(members):
        into.restore(row, dict(batch.to_arrays(member)).get)
    into.steps = batch.steps[members]
    return into


@pytest.mark.parametrize(
    ("create", "max_steps"),
    [
        (LAKE, 9),
        (functools.partial(lakes, "Disabled"), 9),
        (functools.partial(lerl.create_atari_environment, "Breakout"), 200),
    ],
)
def test_a_restored_member_goes_on_as_the_unbroken_one(create, max_steps, monkeypatch):
    monkeypatch.setattr(Emulators, "steps_per_seed", 250)
    actions = np.random.default_rng(0).integers(4, size=(760, 2, 2), dtype=np.int32)
    batch = batch_of(create, [5, 6], max_steps=max_steps)
    steps = play(batch, actions[:600])
    saved = dict(batch.to_arrays(1))
    assert saved["seeds_used"].min() >= 1
    assert len(set(saved["lengths"])) == 2, "the two must differ for this test to mean anything"
    for flag in (2, 3):
        assert any(step[flag].any() for step in steps), "episodes must end in both ways"

    alone = restored(batch, batch_of(create, [0], max_steps=max_steps), [1])
    for whole, own in zip(play(batch, actions[600:]), play(alone, actions[600:, 1:]), strict=True):
        for both, one in zip(whole, own, strict=True):
            assert_array_equal(both[1:], one)


def test_a_step_gives_an_episodes_last_frame_and_then_the_next_ones_first():
    certain = functools.partial(LAKE, is_slippery=False)
    # Right and down ends in a hole at square 5. Right three times is truncated at square 3.
    steps = play(batch_of(certain, [0], max_steps=3), np.array([[[2, 2]], [[1, 2]], [[2, 2]]]))
    frames, _, terminated, truncated, next_frames = (
        np.array(c)[:, 0] for c in zip(*steps, strict=True)
    )
    assert frames.argmax(-1).tolist() == [[1, 1], [5, 2], [1, 3]]
    assert next_frames.argmax(-1).tolist() == [[1, 1], [0, 2], [1, 0]]
    assert np.argwhere(terminated).tolist() == [[1, 0]]
    assert np.argwhere(truncated).tolist() == [[2, 1]]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_users_vector_plays_what_single_environments_do_however_it_resets(mode):
    actions = np.random.default_rng(0).integers(4, size=(60, 1, 2))
    expected = play(batch_of(LAKE, [5]), actions)
    assert sum(step[2].sum() for step in expected) > 3
    np.testing.assert_equal(play(batch_of(functools.partial(lakes, mode), [5]), actions), expected)


def test_many_emulators_play_the_game_that_one_does():
    game = lerl.create_atari_environment("Breakout")
    many = game.widened(2, 2, None)
    assert_array_equal(many.reset([0, 1], [3, 7])[1], game.reset(7))
    for action in np.random.default_rng(0).integers(4, size=100):
        game.send(action), many.send([0, action])
        np.testing.assert_equal(many.receive()[1], game.receive())


def test_a_restored_member_that_never_starts_is_saved_as_it_was():
    batch = batch_of(LAKE, [5])
    play(batch, np.ones((3, 1, 2), int))
    idle = restored(batch, batch_of(LAKE, [0]), [0])
    np.testing.assert_equal(dict(idle.to_arrays(0)), dict(batch.to_arrays(0)))


def test_an_environment_that_ignores_its_seed_is_named_on_resuming():
    chance = np.random.default_rng(0)

    def noisy():
        space = gymnasium.spaces.Box(0, 1, (1,))
        return gymnasium.wrappers.TransformObservation(LAKE(), lambda _: chance.random(1), space)

    batch = batch_of(noisy, [0])
    play(batch, np.zeros((2, 1, 2), int))
    with pytest.warns(UserWarning, match="did not repeat its episodes"):
        play(restored(batch, batch_of(noisy, [0]), [0]), [])


def test_a_lost_life_is_flagged_once_and_the_game_goes_on():
    """Firing and never moving loses each of Breakout's five lives."""
    flagged, plain = (
        lerl.create_atari_environment("Breakout", False, terminal_on_life_loss=counts)
        for counts in (True, False)
    )
    many = flagged.widened(2, 1, None)
    flagged.reset(0), plain.reset(0), many.reset([0, 1], [0, 0])
    lost, ended = 0, False
    while not ended:
        flagged.send(1), plain.send(1), many.send([1, 1])
        step, unflagged, steps = flagged.receive(), plain.receive(), many.receive()
        assert np.array_equal(step.frame, unflagged.frame)
        assert [each.life_lost for each in (unflagged, *steps)] == [False, *[step.life_lost] * 2]
        lost, ended = lost + step.life_lost, step.terminated
    assert lost == 5


def test_no_ops_follow_from_the_seed_and_frames_can_be_skipped_and_shrunk():
    idle = lerl.create_atari_environment("Freeway", False, max_noops=30)
    starts = [idle.reset(seed).tobytes() for seed in (0, 1, 2, 0)]
    assert (len(set(starts)), starts[0]) == (3, starts[3])

    def frame_after(steps, frame_skip):
        game = lerl.create_atari_environment("Freeway", frame_skip=frame_skip, screen_size=42)
        game.reset(0)
        return [(game.send(0), game.receive())[1].frame for _ in range(steps)][-1]

    assert frame_after(6, 2).shape == (42, 42)
    assert np.array_equal(frame_after(6, 2), frame_after(3, 4))
    assert not np.array_equal(frame_after(3, 2), frame_after(3, 4))
