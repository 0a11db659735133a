"""Runs on MuJoCo beside Dopamine's curves of SAC, of which every tenth iteration is published."""

import hashlib
import json

import pytest
from numpy.testing import assert_allclose

import lerl
from lerl.__main__ import main
from lerl.analysis import compare as comparison
from lerl.analysis.compare import baselines, figures, summaries
from lerl.analysis.compare.baselines import SAC
from lerl.analysis.compare.curves import Window
from lerl.analysis.compare.loading import load_inputs
from tests.lerl.analysis.test_comparison import made_up_run, rows, write_dopamine_log


@pytest.fixture
def published(tmp_path):
    """Three runs to iteration 50. In iteration i, run r has i + 100r, and on Hopper twice that."""
    folder = tmp_path / "baselines"
    folder.mkdir()
    for task, factor in (("halfcheetah", 1), ("hopper", 2)):
        blocks = [
            {"Iteration": float(i) if run else i, "Value": factor * (i + 100 * run), "Agent": "SAC"}
            for run in range(3)
            for i in range(0, 51, 10)
        ]
        (folder / f"{task}.json").write_text(json.dumps(blocks))
    return folder


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(comparison, "_figures", lambda _: [])


def played(folder, returns, steps=1000, **changes):
    details = {"agent": "SAC", "environment": "HalfCheetah-v5", "cycle": None}
    details |= {"frames_per_step": 1, "sticky_actions": None} | changes
    return made_up_run(folder, returns, steps=steps, **details)


def test_a_value_stands_at_the_end_of_its_iteration_and_belongs_to_a_run(published):
    (sac,) = baselines.read_baselines("HalfCheetah-v4", "jax", published)
    assert sac.frames_so_far("per agent").tolist() == [1000, 11000, 21000, 31000, 41000, 51000]
    assert sac.runs[1].train_return.ravel().tolist() == [100, 110, 120, 130, 140, 150]
    assert (sac.task, sac.unit, sac.caveat) == ("HalfCheetah-v4", "Steps", None)


@pytest.mark.parametrize(
    ("steps", "iterations", "window", "at", "expected"),
    [
        (1000, 21, {}, 21_000, 120),  # Iteration 20, which is published.
        (1000, 25, {}, 25_000, 124),
        (1000, 25, {"last": 5}, 25_000, 122),  # Iterations 20 to 24.
        (20_000, 2, {}, 40_000, 129.5),  # Iterations 20 to 39.
        (20_000, 2, {"auc": True}, 40_000, 119.5),
        (20_000, 4, {}, 40_000, 129.5),  # The published curve ends within the third.
        (1500, 2, {}, 3000, 100 + (500 * 1 + 1000 * 2) / 1500),
        (250, 6, {}, 1500, 101),
    ],
)
def test_a_run_meets_the_mean_over_the_same_steps(
    tmp_path, published, steps, iterations, window, at, expected
):
    run = played(tmp_path / "run", [[-1]] * iterations, steps)
    ours, theirs = load_inputs([run], None, published, None).conditions
    row, _ = summaries.improvements(ours, theirs, Window(**window))
    assert (row["steps"], row["reference_steps"]) == (at, at)
    assert row["reference_value"].value == pytest.approx(expected)
    assert row["probability_of_improvement"].value == 0


@pytest.mark.parametrize(("steps", "said"), [(400, "run ends at 400"), (90_000, f"{SAC} ends at")])
def test_a_run_that_shares_no_iteration_with_the_curve_is_told_so(tmp_path, published, steps, said):
    run = played(tmp_path / "run", [[1]], steps)
    note, _ = summaries.improvements(*load_inputs([run], None, published, None).conditions)
    assert note.startswith(said)


@pytest.mark.usefixtures("blank_figures")
def test_a_population_beside_the_curves_worked_out_by_hand(tmp_path, published, capsys):
    run, out = played(tmp_path / "seven", [[1, 3]] * 4, 5000, cycle=2), tmp_path / "out"
    assert main(["compare", str(run), f"--out={out}", f"--baselines={published}", "--last=2"]) == 0
    said = "curves are of Gym's v2, and these runs are of HalfCheetah-v5"
    assert said in capsys.readouterr().out
    report = (out / "report.html").read_text()
    assert "versions differ" in report
    assert "by the Dopamine authors (Apache-2.0)" in report
    assert "can end early" not in report

    ours, theirs = rows(out / "summary.csv")
    assert ours["baseline"] == theirs["condition"] == SAC
    assert (theirs["steps"], theirs["frames"], theirs["iterations"]) == ("51000", "51000", "51")
    assert float(theirs["train_return"]) == 149.5  # Iterations 49 and 50.
    # Per agent the last two are Dopamine's iterations 10 to 19, and in total 20 to 39.
    found = [(r["reference_steps"], r["reference_value"]) for r in rows(out / "improvement.csv")]
    assert found == [("20000", "114.5"), ("40000", "129.5")]

    def curve(figure, name):
        drawn = rows(out / f"figures/{figure}.csv")
        chosen = [row for row in drawn if (row["condition"], row["curve"]) == (SAC, name)]
        return [(float(row["x"]), float(row["y"])) for row in chosen]

    assert curve("figure2_sac", "agent 2") == [(1000, 200), (11_000, 210), (21_000, 220)]
    # The best run has 207 in its iterations 5 to 9, and 217 in 15 to 19.
    assert_allclose(curve("figure3", "growth rate"), [(2, 217 / 207)])


@pytest.mark.parametrize(
    ("changes", "baseline_set", "expected"),
    [
        ({"agent": "PPO", "optimizer": "its own"}, None, f"The baseline of run is {SAC}."),
        ({"environment": "Hopper-v4"}, "jax", "On Hopper-v4 an episode can end early"),
        ({}, "tf", "run has no baseline: Dopamine publishes only JAX curves"),
        ({}, "none", None),
        ({"environment": "Hopper"}, None, None),
        ({"environment": "HumanoidStandup-v5"}, None, None),
    ],
)
def test_which_runs_get_the_curves(tmp_path, published, changes, baseline_set, expected):
    run = played(tmp_path / "run", [[1]], **changes)
    notes = load_inputs([run], None, published, baseline_set).notes
    assert expected in " ".join(notes) if expected else notes == []


@pytest.mark.usefixtures("no_figures")
def test_the_scale_of_an_aggregate_comes_from_the_steps_that_the_runs_reached(tmp_path, published):
    path = published / "hopper.json"
    path.write_text(path.read_text().replace('"Value": 500', '"Value": -900'))  # At iteration 50.
    for task in ("HalfCheetah-v5", "Hopper-v5"):
        played(tmp_path / f"runs/sac_{task}", [[50], [60]], 10_000, environment=task)
    report = lerl.compare([tmp_path / "runs"], tmp_path / "out", baselines=published).read_text()
    assert "Normalised training return over 2 games" in report
    found = rows(tmp_path / "out/normalised.csv")
    scales = {(row["task"], float(row["zero"]), float(row["one"]), row["scale"]) for row in found}
    assert scales == {("HalfCheetah-v5", 4.5, 214.5, "runs"), ("Hopper-v5", 9, 429, "runs")}
    values = [float(row["value"]) for row in found if row["condition"] == SAC]
    assert values == [14.5, 114.5, 214.5, 29, 229, 429]


def test_the_curves_stand_alone_or_beside_a_run_that_dopamine_wrote(tmp_path, published):
    alone = load_inputs([], "half_cheetah", published, None)
    assert [(c.task, c.name) for c in alone.conditions] == [("HalfCheetah-v2", SAC)]
    assert "versions differ" not in " ".join(alone.notes)
    assert len(figures.equal_frames([alone.conditions]).figure.axes[1].lines[0].get_xdata()) == 6
    with pytest.raises(lerl.InputError, match="only JAX curves"):
        load_inputs([], "Hopper", published, "tf")

    log = {"iteration_0": {"train_episode_returns": [1.0], "train_episode_lengths": [1000]}}
    beside = load_inputs([write_dopamine_log(tmp_path / "own", log)], "hopper-v4", published, None)
    assert [(c.task, c.name, c.unit) for c in beside.conditions] == [
        ("Hopper-v4", "own (Dopamine)", "Steps"),
        ("Hopper-v4", SAC, "Steps"),
    ]


def test_a_file_that_lacks_a_row_says_where_it_ends(published):
    path = published / "hopper.json"
    path.write_text(json.dumps(json.loads(path.read_text())[:-1]))
    (sac,) = baselines.read_baselines("Hopper-v5", "jax", published)
    assert sac.steps_so_far("per agent")[-1] == 41_000
    assert "all 3 runs of SAC at iteration 50" in sac.caveat


@pytest.mark.parametrize("task", baselines.MUJOCO_TASKS)
def test_dopamines_own_files_have_our_hashes_and_are_read_whole(shared_data, task):
    folder = shared_data / "dopamine-mujoco"
    content = (folder / f"{task.lower()}.json").read_bytes()
    assert hashlib.sha256(content).hexdigest() == baselines.MUJOCO_TASKS[task]
    (sac,) = baselines.read_baselines(f"{task}-v5", "jax", folder)
    assert (sac.returns().shape, sac.total_steps, sac.caveat) == ((320, 5, 1), 3_191_000, None)
    assert_allclose(sac.filled_in().returns()[::10], sac.returns(), atol=1e-6)
