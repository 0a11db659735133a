import json
import shutil
import subprocess

import imageio_ffmpeg
import jax
import numpy as np
import pytest

import darlei
from darlei.__main__ import main
from darlei.analysis.history import History
from darlei.analysis.render import video
from darlei.analysis.render.motion import Motion
from darlei.analysis.scoring import _on_course, evaluate
from darlei.learning import lifetime
from darlei.learning.job import Job
from darlei.physics.world import world_spec
from darlei.settings import LifetimeConfig, Task
from lerl.common import files
from lerl.common.runs.directory import RunDirectory
from tests.darlei.quick import in_process, only_figures


@pytest.fixture
def run(lived_run, tmp_path):
    with in_process(), only_figures():
        yield shutil.copytree(lived_run, tmp_path / "run")


def test_the_champion_is_played_stored_recorded_and_reported(run, tmp_path, capsys):
    history, path = History.read(run), tmp_path / "videos" / "walk.mp4"
    id = history.champion.id
    (run / f"bodies/{id}.walk.npy").unlink()
    assert main(["evaluate", str(run), "--episodes=32", f"--video={path}"]) == 0

    stored = json.loads((run / f"evaluations/{id}.json").read_text())
    returns = stored["returns"]
    assert len(set(returns)) == 32
    margin = 2.0395 * np.std(returns, ddof=1) / 32**0.5  # Student's t with 31 degrees of freedom.
    assert stored["mean"] == pytest.approx(np.mean(returns))
    assert stored["high"] - stored["mean"] == pytest.approx(margin, rel=1e-4)
    estimate = str(history.evaluation(history.champion).estimate)
    assert f"Body {id}: mean return {estimate} over 32" in capsys.readouterr().out
    assert estimate in (run / "report.html").read_text()

    # A run without a recording gets the one of the video, at every second control step.
    ffmpeg = imageio_ffmpeg.get_ffmpeg_exe()
    decode = [ffmpeg, "-i", path, "-f", "rawvideo", "-pix_fmt", "gray", "-"]
    pixels = subprocess.run(decode, capture_output=True, check=True).stdout
    frames = np.frombuffer(pixels, np.uint8).reshape(-1, video.HEIGHT, video.WIDTH)
    assert len(frames) == (len(history.walk(id)) + 1) // 2
    assert np.abs(frames[0].astype(int) - frames[-1]).max() > 50


def spoil(run, id):
    policy = dict(np.load(run / f"bodies/{id}.policy.npz"))
    policy["params/params/mean/bias"] += 50
    np.savez(run / f"bodies/{id}.policy.npz", **policy)


@pytest.fixture
def lucky(run):
    """A stopped run, in which body 1 plays badly, but has the best fitness on record."""
    config, lines = run / "config.gin", files.read_json_lines(run / "individuals.jsonl")
    config.write_text(config.read_text().replace("playoff_episodes = 0", "playoff_episodes = 32"))
    lines[1]["fitness"] = 1e6
    spoil(run, 1)
    (run / "individuals.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    RunDirectory(run).update(status="stopped", champion=1)
    return run


def test_the_report_of_a_stopped_run_has_the_score_of_a_champion_that_play_chose(lucky):
    assert History.read(lucky).champion.id == 1
    assert main(["report", str(lucky)]) == 0
    history = History.read(lucky)
    score, page = history.evaluation(history.champion), (lucky / "report.html").read_text()
    assert (history.champion.id, history.fittest[0].id) == (0, 1)
    assert history.playoff[0] > history.playoff[1]
    assert f"Its score, on 100 new episodes</dt><dd>{score.estimate}<" in page
    assert "In the play-off" in page
    assert history.playoff[0] != pytest.approx(np.mean(score.returns[:32]), rel=1e-6)

    with (lucky / "individuals.jsonl").open("a") as file:  # The run goes on.
        line = files.read_json_lines(lucky / "individuals.jsonl")[-1]
        file.write(json.dumps(line | {"id": 3}) + "\n")
    assert History.read(lucky).awaits_playoff


def test_whoever_asks_first_for_the_champion_holds_the_playoff(lucky, pogo, tmp_path):
    assert evaluate(lucky, episodes=32, out=tmp_path / "out").individual == 0
    assert not (lucky / "evaluations").exists()
    RunDirectory(lucky).update(status="finished")
    assert darlei.load_policy(lucky).genotype == pogo
    assert RunDirectory(lucky).describe()["champion"] == 0


def test_evaluation_episodes_repeat_by_seed_and_are_not_those_of_selection(run):
    first, again, other = (
        evaluate(run, individual=0, episodes=32, seed=seed) for seed in (0, 0, 1)
    )
    assert (first.individual, first.returns) == (0, again.returns)
    assert not set(first.returns) & set(other.returns)
    job = History.read(run).job(0)
    keys = [
        *lifetime.lifetime_keys(job),
        *(lifetime.evaluation_key(job, seed) for seed in range(3)),
    ]
    assert len({tuple(jax.random.key_data(key).tolist()) for key in keys}) == 5


def test_it_is_the_saved_policy_that_plays(run):
    before = evaluate(run, individual=1, episodes=32)
    spoil(run, 1)
    assert evaluate(run, individual=1, episodes=32).estimate.high < before.estimate.low


@pytest.mark.parametrize(
    ("flag", "damaged", "named"),
    [
        ("--individual=7", None, "from 0 to 2"),
        ("--individual=2", None, "out of luck"),
        ("--episodes=0", None, "--episodes"),
        ("--video=walk.avi", None, ".mp4"),
        ("--individual=0", "bodies/0.policy.npz", "0.policy.npz"),
        ("--individual=0", "bodies/0.job.json", "0.job.json"),
        ("--seed=0", "individuals.jsonl", "does not describe a lifetime"),
    ],
)
def test_what_cannot_be_played_is_refused(run, capsys, flag, damaged, named):
    if damaged:
        (run / damaged).write_text("{}")
    assert main(["evaluate", str(run), flag]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert named in message
    assert not (run / "evaluations").exists()


def test_motion_puts_each_capsule_where_the_joints_do(pogo):
    walk = np.zeros((3, 9))
    walk[:, :7] = 2, 0, 1, 1, 0, 0, 0
    walk[2, 8] = np.pi / 2  # The knee, whose hinge is 0.35 m below the head's centre.
    straight, bent = Motion.of(pogo, world_spec(pogo).compile(), walk).ends
    np.testing.assert_allclose(straight[..., 2], [[1, 1], [0.9, 0.65], [0.6, 0.35]])
    np.testing.assert_allclose(bent[2], [[1.95, 0, 0.65], [1.7, 0, 0.65]], atol=1e-9)


def test_a_picture_has_true_sizes_hides_what_is_behind_and_shows_travel():
    camera, colours = video.Camera(distance=3, height=1), ["red", "blue"]
    ends = np.array([[[0, 0, 1], [0, 0, 1]], [[0, 0.5, 0.5], [0, 0.5, 1.5]]])

    def picture(x):
        place = np.array([x, 0, 0])
        motion = Motion([ends + place], [0.2, 0.05], colours, np.zeros((1, 0, 4, 3)), [], None)
        return camera.picture(motion, 0, place)

    red, _, blue = np.moveaxis(picture(0).astype(int), -1, 0)
    # A ball of 0.2 m, 3 m from a lens of 540 pixels, is a disc with a radius of 36.
    assert (red - blue > 60).sum() == pytest.approx(np.pi * 36**2, rel=0.03)
    assert (blue - red > 60).sum() > 1000
    # The floor repeats every two metres.
    assert np.abs(picture(2).astype(int) - picture(0)).max() <= 1
    assert np.abs(picture(1).astype(int) - picture(0)).max() > 15


def test_a_course_stands_alone_and_one_that_was_learned_gets_a_warning(pogo, capsys):
    job = Job(0, 0, pogo, LifetimeConfig(task=Task("variable_terrain", seed=3, courses=4)))
    new = _on_course(job, 7, 0.5).settings.task
    assert new == Task("variable_terrain", seed=7, roughness=0.5, courses=1)
    assert "Warning" not in "".join(capsys.readouterr())
    assert _on_course(job, 6, None).settings.task.roughness == 1
    assert "learned on course 6" in "".join(capsys.readouterr())


@pytest.mark.parametrize("flag", ["--course", "--roughness"])
def test_flat_ground_has_no_courses(run, flag, capsys):
    assert main(["evaluate", str(run), f"{flag}=1"]) == 2
    assert f"{flag} needs" in capsys.readouterr().err
