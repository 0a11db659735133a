import itertools
import json
import shutil
import sys
from types import SimpleNamespace

import imageio_ffmpeg
import numpy as np
import pytest

import lerl
from lerl.__main__ import main
from lerl.envs.video import RecordedEnvironment
from lerl.records import Run


@pytest.fixture
def folder(cartpole_run, tmp_path):
    """A run whose champion has no stored score."""
    ignored = shutil.ignore_patterns("evaluations")
    return shutil.copytree(cartpole_run, tmp_path / "run", ignore=ignored)


@pytest.mark.usefixtures("blank_figures")
def test_the_champion_is_played_recorded_and_its_score_stored(folder, tmp_path, capsys):
    video = tmp_path / "new folder" / "-100% pole.mp4"
    assert main(["evaluate", str(folder), "--episodes=12", f"--video={video}"]) == 0
    run = Run.read(folder)
    evaluation = run.evaluation
    assert (evaluation.individual, len(evaluation.returns)) == (run.description["champion"], 12)
    assert evaluation.estimate.value > 120
    assert str(evaluation.estimate) in capsys.readouterr().out
    assert "On 12 evaluation episodes" in (folder / "report.html").read_text()
    # CartPole pays 1 a step, and the video has a picture for each step of the first episode.
    assert imageio_ffmpeg.count_frames_and_secs(str(video))[0] == evaluation.returns[0]


def test_another_member_plays_its_own_weights_and_leaves_the_score_alone(folder):
    run = Run.read(folder)
    member = (run.description["champion"] + 1) % 7
    weights = dict(np.load(folder / "weights.npz"))
    for array in weights.values():
        array[member] = 0
    np.savez(folder / "weights.npz", **weights)
    first = lerl.evaluate(folder, member=member, episodes=10)
    assert 8 <= first.estimate.value <= 11  # It always pushes left.
    assert lerl.evaluate(folder, member=member, episodes=3).returns == first.returns[:3]
    assert (
        json.loads((folder / f"evaluations/{member}.json").read_text())["mean"]
        == first.estimate.value
    )
    assert lerl.evaluate(folder, member=member, episodes=10, seed=1).returns != first.returns
    assert run.evaluation is None
    assert json.loads((folder / f"evaluations/{member}.json").read_text())["seed"] == 1


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--member=7", "no member 7"),
        ("--bets", "Did you mean --best?"),
        ("--video=a.avi", "must end in .mp4"),
    ],
)
def test_bad_flags(folder, capsys, flag, message):
    assert main(["evaluate", str(folder), flag]) == 2
    assert message in capsys.readouterr().err
    assert not (folder / "evaluations").exists()


def test_the_colour_film_of_an_atari_game_stays_in_step_with_the_agents_frames():
    pictures = []
    game = RecordedEnvironment(lambda: lerl.create_atari_environment("Asterix"), pictures.append)
    game.reset(seed=5)
    for action in np.random.default_rng(0).integers(9, size=200):
        game.send(action)
        frame = game.receive().frame
    game.send(0)
    game.receive()
    assert pictures[-1].shape == (420, 320, 3)

    def likeness(picture):
        grey = (picture @ [0.299, 0.587, 0.114]).reshape(84, 5, 320).mean(1)
        small = grey[:, np.linspace(2, 317, 84).astype(int)]
        return np.corrcoef(small.ravel(), frame.ravel())[0, 1]

    assert np.argmax([likeness(picture) for picture in pictures]) == 200


def test_a_slow_renderer_ends_the_film_and_the_episode_goes_on(monkeypatch):
    clock = SimpleNamespace(monotonic=itertools.count(step=4).__next__)  # Four seconds a picture.
    monkeypatch.setattr("lerl.envs.video.time", clock)
    pictures, frames = [], set()
    game = RecordedEnvironment(lambda: lerl.create_atari_environment("Pong"), pictures.append, 15)
    game.reset(seed=5)
    for _ in range(30):
        game.send(0)
        frames.add(game.receive().frame.tobytes())
    assert len(pictures) == 4
    assert len(frames) > 10


def test_only_a_video_needs_ffmpeg(folder, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    assert main(["evaluate", str(folder), f"--video={folder / 'a.mp4'}"]) == 2
    assert "pip install imageio-ffmpeg" in capsys.readouterr().err
    assert lerl.evaluate(folder, episodes=1).returns[0] > 0
