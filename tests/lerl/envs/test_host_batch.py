"""Many environments on the host, saved as seeds and actions."""

import functools

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lerl
from lerl.envs import open_environment
from lerl.envs.atari import VectorAtari
from lerl.envs.host_batch import HostBatch, open_vector

LAKE = functools.partial(gymnasium.make, "FrozenLake-v1")


def batch_of(create, seeds, num_envs=2, max_steps=9):
    opener = functools.partial(open_vector, open_environment(create), create, num_threads=2)
    return HostBatch(opener, np.array(seeds), num_envs, max_steps)


def play(batch, actions):
    list(batch.start())
    return [(*batch.step(row)[:4], batch.frames) for row in actions]


def restored(batch, into, members):
    for row, member in enumerate(members):
        into.restore(row, dict(batch.to_arrays(member)).get)
    return into


@pytest.mark.parametrize(
    ("create", "max_steps"),
    [(LAKE, 9), (functools.partial(lerl.create_atari_environment, "Breakout"), 200)],
)
def test_a_restored_member_goes_on_as_the_unbroken_one(create, max_steps, monkeypatch):
    monkeypatch.setattr(VectorAtari, "steps_per_seed", 250)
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


def test_many_emulators_play_the_game_that_one_does():
    game = lerl.create_atari_environment("Breakout")
    many, both = VectorAtari(game.spec, 2, 2), np.ones(2, bool)
    assert_array_equal(many.reset(both, np.array([3, 7]))[1], game.reset(7))
    for action in np.random.default_rng(0).integers(4, size=100):
        game.send(action)
        for column, value in zip(
            many.step(np.array([0, action]), both), game.receive(), strict=True
        ):
            assert_array_equal(column[1], value)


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
        list(restored(batch, batch_of(noisy, [0]), [0]).start())


def test_a_lost_life_is_flagged_once_and_the_game_goes_on():
    """Firing and never moving loses each of Breakout's five lives."""
    flagged, plain = (
        lerl.create_atari_environment("Breakout", False, terminal_on_life_loss=counts)
        for counts in (True, False)
    )
    many, both = VectorAtari(flagged.spec, 2, 1), np.ones(2, bool)
    flagged.reset(0), plain.reset(0), many.reset(both, np.zeros(2, int))
    lost, ended = 0, False
    while not ended:
        flagged.send(1), plain.send(1)
        step, unflagged, steps = flagged.receive(), plain.receive(), many.step(both * 1, both)
        assert np.array_equal(step.frame, unflagged.frame)
        assert (unflagged.life_lost, *steps.life_lost) == (False, step.life_lost, step.life_lost)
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
