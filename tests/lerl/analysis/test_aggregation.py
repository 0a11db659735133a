"""Comparisons over several games, and the iterations that a table is made of."""

import importlib.metadata
import itertools
import json
import runpy
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lerl
from lerl.__main__ import main
from lerl.analysis import compare as comparison
from lerl.analysis.compare.aggregation import aggregate
from lerl.analysis.compare.baselines import RANDOM_AND_HUMAN
from lerl.analysis.compare.curves import Window
from lerl.analysis.compare.loading import load_inputs
from lerl.analysis.compare.methods import Factors
from lerl.common.conditions import read_sweep
from lerl.common.runs.directory import RunDirectory
from lerl.envs.atari import atari_game
from tests.lerl.analysis.test_comparison import made_up_run, rows

GAME = "create_atari_environment.game_name"


@pytest.fixture(autouse=True)
def no_learning_curves(monkeypatch):
    """They are slow to draw, and have tests of their own."""
    monkeypatch.setattr(comparison, "_figures", lambda _: [])


def played(folder, game, curve, seed=0, score=None, cycle=None, more="", **changes):
    """A run of one member on `game`, whose training returns are `curve`."""
    changes |= {"environment": game, "sticky_actions": game in RANDOM_AND_HUMAN or None}
    made_up_run(folder, [[value] for value in curve], seed, score, cycle=cycle, **changes)
    (folder / "config.gin").write_text(f"{GAME} = {game!r}\nEvolution.cycle = {cycle}\n{more}")
    return folder


def aggregated(folder, baselines=None, **window):
    conditions = load_inputs([folder], None, baselines, None if baselines else "none").conditions
    return aggregate(conditions, Factors(conditions), Window(**window))


def values(found):
    return {
        each.method.name: {game: each.values[game].tolist() for game in found.scales}
        for each in found.results
    }


def test_a_grid_over_games_gives_a_papers_table(tmp_path, capsys):
    name, games = "<b>A&B|[x](y)_", ["Pong", "Boxing", "Freeway"]
    grid = [f"{GAME}={','.join(games)}", "Evolution.cycle=None,5"]
    for condition in read_sweep(None, conditions=[[name], ["C51"]], grid=grid).expand():
        game, cycle = condition.factors.values()
        random, human = RANDOM_AND_HUMAN[game]
        for seed in range(3):
            level = [0, 0.3, 1.5][games.index(game)] + 0.1 * seed + (cycle == "5")
            run = played(
                tmp_path / condition.folder_name / f"seed_{seed}",
                game,
                [0],
                seed,
                random + level * (human - random),
                5 if cycle == "5" else None,
                f"Agent.name = {condition.labels[0]!r}",
            )
            RunDirectory(run).update(**condition.description)
    out = tmp_path / "out"
    assert main(["compare", str(tmp_path), f"--out={out}", "--baseline-set=none"]) == 0

    table = rows(out / "aggregate.csv")
    assert list(table[0]) == ["condition", "metric", "value", "low", "high"]
    assert len(table) == 4 * 4
    assert all(float(r["low"]) <= float(r["value"]) <= float(r["high"]) for r in table)
    found = {r["metric"]: float(r["value"]) for r in table if r["condition"] == "C51 cycle=None"}
    # The runs are 0, .1, .2; .3, .4, .5; and 1.5, 1.6, 1.7. The IQM drops two at each end.
    expected = {"iqm": 2.9 / 5, "median": 0.4, "mean": 0.7, "optimality_gap": 4.5 / 9}
    assert found == pytest.approx(expected)
    profile = rows(out / "figures/performance_profiles.csv")
    above = [r for r in profile if r["condition"] == "C51 cycle=5" and float(r["threshold"]) > 2]
    assert float(above[0]["value"]) == pytest.approx(1 / 3)

    latex = (out / "aggregate.tex").read_text()
    assert r"Condition & cycle & Seeds & IQM & Median & Mean & Optimality gap \\" in latex
    assert "C51 & 5 & 3 & 1.58 {[}" in latex
    assert r"\textless{}b\textgreater{}A\&B\textbar{}{[}x](y)\_ & None & 3 & 0.58" in latex
    assert r"| \<b\>A\&B\|[x]\(y)\_ | 5 | 3 | 1.58 [" in (out / "aggregate.md").read_text()
    assert "Task & Condition & cycle & Seeds" in (out / "table.tex").read_text()
    for file in ("summary.csv", "conditions.csv", "normalised.csv"):
        points = {(row[GAME], row["Evolution.cycle"]) for row in rows(out / file)}
        assert points == {(game, cycle) for game in games for cycle in ("None", "5")}
    report = (out / "report.html").read_text()
    assert name not in report
    assert 'alt="Performance profiles"' in report
    for text in (report, latex, capsys.readouterr().out):
        assert "Human-normalised score over 3 games" in text

    lerl.compare([tmp_path], out, baseline_set="none", game="Pong")
    assert not (out / "aggregate.tex").exists()


def test_human_scores_are_under_the_names_that_runs_record():
    assert len(RANDOM_AND_HUMAN) == 57
    assert all(atari_game(game, "game") == game for game in RANDOM_AND_HUMAN)


def test_human_scores_are_dopamines():
    package = importlib.metadata.distribution("dopamine-rl")
    theirs = runpy.run_path(package.locate_file("dopamine/labs/atari_100k/normalization_utils.py"))
    ours = {game.lower(): scores for game, scores in RANDOM_AND_HUMAN.items()}
    for game, human in theirs["ATARI_HUMAN_SCORES"].items():
        assert ours[game] == (theirs["ATARI_RANDOM_SCORES"][game], human), game


def two_methods(folder):
    """Three seeds on two games. `b` starts below `a`, and ends above it."""
    for game, seed in itertools.product(("Pong", "Boxing"), range(3)):
        played(folder / f"a_{game}/seed_{seed}", game, [3, 4, 5], seed, score=5)
        played(folder / f"b_{game}/seed_{seed}", game, [1, 6, 9], seed, score=9, cycle=9)


def stop(folder, game, seed):
    shutil.rmtree(folder)
    RunDirectory(played(folder, game, [1], seed, score=1, cycle=9)).update(status="stopped")


@pytest.mark.parametrize("window", [{}, {"last": 1}])
def test_a_stopped_seed_is_left_out_and_cuts_no_other(tmp_path, window):
    two_methods(tmp_path)
    stop(tmp_path / "b_Pong/seed_1", "Pong", 1)
    found = aggregated(tmp_path, **window)
    assert values(found)["b"] == {"Boxing": [9, 9, 9], "Pong": [9, 9]}
    assert f"stopped short: {tmp_path / 'b_Pong/seed_1'}." in " ".join(found.notes)

    lerl.compare([tmp_path], tmp_path / "out", baseline_set="none", game="Pong", **window)
    row = rows(tmp_path / "out/conditions.csv")[1]
    assert (row["seeds"], row["train_return"], row["steps"]) == ("2", "9.0", "750000")
    assert [row["iterations"] for row in rows(tmp_path / "out/summary.csv")][3:] == ["3", "3", "1"]


def test_a_game_on_which_a_method_has_only_stopped_runs_is_left_out(tmp_path):
    two_methods(tmp_path)
    played(tmp_path / "a_Qbert", "Qbert", [3, 4, 5], score=5)
    stop(played(tmp_path / "b_Qbert", "Qbert", [1]), "Qbert", 0)
    assert list(aggregated(tmp_path).scales) == ["Boxing", "Pong"]


@pytest.mark.usefixtures("blank_figures")
def test_a_run_that_was_not_evaluated_leaves_the_others_their_scores(tmp_path):
    two_methods(tmp_path)
    shutil.rmtree(tmp_path / "b_Pong/seed_0/evaluations")
    lerl.compare([tmp_path], out := tmp_path / "out", baseline_set="none")
    counted = [row for row in rows(out / "normalised.csv") if row["condition"] == "b"]
    assert [(r["measure"], r["seed"]) for r in counted[3:]] == [("score", "1"), ("score", "2")]
    row = rows(out / "conditions.csv")[3]
    assert (row["score"], row["seeds"], row["scored_seeds"]) == ("9.0", "3", "2")
    assert "b_Pong/seed_0" in (out / "aggregate.tex").read_text()


def test_without_a_human_score_the_runs_set_the_scale(tmp_path):
    for name, cycle, last in (("a", None, -300), ("b", 9, -100)):
        played(tmp_path / f"{name}_acrobot", "Acrobot-v1", [-500, last], cycle=cycle)
        played(tmp_path / f"{name}_freeway", "Freeway-MinAtar", [0, 0], cycle=cycle)
        played(tmp_path / f"{name}_pong", "Pong", [-21, 14.6], cycle=cycle, score=0)
    found = aggregated(tmp_path)
    assert found.quantity == "Normalised training return"
    assert_allclose(
        [found.normalised(each) for each in found.results], [[[0.5], [0], [1]], [[1], [0], [1]]]
    )
    notes = " ".join(found.notes)
    assert "no human score for Acrobot-v1 and Freeway-MinAtar" in notes
    assert "-500 to -100 on Acrobot-v1" in notes
    assert "once `lerl evaluate` has played the runs" in notes
    assert "no interval for a and b" in notes


@pytest.mark.parametrize(
    "layout",
    ["{name}/{game}/seed_0", "{game}/{name}", "{game}-{name}_seed0", "{name} game_name={game}"],
)
@pytest.mark.parametrize("is_tuned", [False, True])
def test_a_method_is_known_on_each_game_however_its_folders_lie(tmp_path, layout, is_tuned):
    for name, value in (("a", 1), ("b", 2)):
        for game in ("Pong", "MsPacman"):
            more = f"Agent.name = {name}\nAgent.rate = {len(game) * is_tuned}"
            played(
                tmp_path / "runs" / layout.format(name=name, game=game), game, [value], more=more
            )
    runs = list((tmp_path / "runs").iterdir())
    conditions = load_inputs(runs, None, None, "none").conditions
    found = aggregate(conditions, Factors(conditions), Window())
    assert values(found) == {
        name: {"Pong": [value], "MsPacman": [value]} for value, name in enumerate("ab", 1)
    }
    assert any("between its games: Agent.rate" in note for note in found.notes) == is_tuned


def test_uneven_results_are_cut_to_the_shared_games(tmp_path):
    for game in ("Pong", "Boxing", "Qbert"):
        played(tmp_path / f"a_{game}", game, [1])
        played(tmp_path / f"b_{game}", game, [2, np.nan if game == "Qbert" else 2], cycle=9)
    played(tmp_path / "a_Pong_seed1", "Pong", [3], seed=1)
    played(tmp_path / "c_Pong", "Pong", [4], cycle=8)
    found = aggregated(tmp_path)
    assert values(found) == {
        "a": {"Boxing": [1], "Pong": [1, 3]},
        "b": {"Boxing": [2], "Pong": [2]},
    }
    notes = " ".join(found.notes)
    assert "Qbert is left out for all, since it has no result of b" in notes
    assert "fewer than two games: c" in notes
    assert "differ in their seeds for a" in notes
    assert "Mean steps per agent on a game: a 250,000; b 500,000" in notes


@pytest.mark.parametrize(
    ("other", "cycle", "reason"), [("b", 9, "a plays X; b plays Y"), ("a", None, "sets no scale")]
)
def test_it_says_why_there_is_no_aggregate(tmp_path, other, cycle, reason):
    played(tmp_path / "a_X", "X", [1, 2])
    played(tmp_path / f"{other}_Y", "Y", [1, 2], cycle=cycle)
    report = lerl.compare([tmp_path], tmp_path / "out")
    assert reason in report.read_text()
    assert not (tmp_path / "out/aggregate.csv").exists()


@pytest.fixture
def baselines(tmp_path):
    """Three unlinked runs, which are 10(i + 1) + 0, 1 and 2 at iteration i."""
    points = [
        {"Agent": "DQN", "Iteration": i, "Value": 10 * (i + 1) + run}
        for i in range(6)
        for run in range(3)
    ]
    for game in ("pong", "boxing"):
        (tmp_path / f"{game}_CNN.json").write_text(json.dumps(points))
    return tmp_path


def test_a_published_baseline_joins_training_returns_at_equal_steps(tmp_path, baselines):
    for game in ("Pong", "Boxing"):
        played(tmp_path / "long" / game, game, [1, 2, 6], score=7)
        played(tmp_path / "short" / game, game, [1], steps=1000)
    name = "Dopamine DQN (JAX)"
    by_score = aggregated(tmp_path / "long", baselines)
    assert values(by_score) == {"DQN": {"Pong": [7], "Boxing": [7]}}
    assert f"{name} is left out: published curves have no score" in " ".join(by_score.notes)
    assert values(aggregated(tmp_path / "long", baselines, last=1))[name]["Pong"] == [30, 31, 32]
    by_area = values(aggregated(tmp_path / "long", baselines, auc=True))
    assert (by_area["DQN"]["Pong"], by_area[name]["Pong"]) == ([3], [21])
    assert "end before its first point" in " ".join(aggregated(tmp_path / "short", baselines).notes)


@pytest.mark.parametrize(
    ("flag", "ours", "theirs", "said"),
    [
        ("--last=2", 4, 26, "taken over the last 2 iterations"),
        ("--last=5", 3, 21, "run has only 3 of the 5 iterations"),
        ("--auc", 3, 21, "area under the curve"),
    ],
)
def test_every_table_uses_the_chosen_iterations(
    tmp_path, baselines, capsys, flag, ours, theirs, said
):
    run, out = played(tmp_path / "run", "Pong", [1, 2, 6]), tmp_path / "out"
    assert main(["compare", str(run), f"--out={out}", f"--baselines={baselines}", flag]) == 0
    assert said in capsys.readouterr().out
    for file in ("summary.csv", "conditions.csv"):
        assert float(rows(out / file)[0]["train_return"]) == ours
    row = rows(out / "improvement.csv")[0]
    assert (float(row["value"]), float(row["reference_value"])) == (ours, theirs)
    assert row["probability_of_improvement"] == ""


def test_the_area_weighs_iterations_by_their_steps_and_hides_no_divergence():
    curves = np.array([[np.nan, 1], [2, 2], [6, np.nan]])
    assert_allclose(Window(auc=True).mean(curves, np.array([10, 40, 50])), [3, np.nan])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"last": 0}, "last must be"),
        ({"auc": "yes"}, "auc must be"),
        ({"last": 2, "auc": True}, "not both"),
    ],
)
def test_a_bad_choice_of_iterations_is_refused(tmp_path, arguments, message):
    with pytest.raises(lerl.InputError, match=message):
        lerl.compare([tmp_path], tmp_path / "out", **arguments)


def test_a_sweep_refuses_it_before_any_cell_trains(tmp_path, capsys):
    assert main(["sweep", f"--base_dir={tmp_path}", "--last=2", "--auc"]) == 2
    assert "not both" in capsys.readouterr().err


def test_damaged_factors_are_named(tmp_path):
    RunDirectory(played(tmp_path / "run", "Pong", [1])).update(factors=[1])
    with pytest.raises(lerl.InputError, match=r"run\.json is damaged: factors"):
        load_inputs([tmp_path], None, None, "none")


@pytest.mark.parametrize(
    ("playoff", "expected"),
    [
        (
            0,
            ["The total steps are about equal. Mean steps per agent on a game: a 200; b 100."],
        ),
        (
            50,
            [
                "The budgets differ. Mean steps per agent on a game: a 200; b 100.",
                "The budgets differ. Mean steps in total on a game: a 200; b 250.",
            ],
        ),
    ],
)
def test_a_control_with_the_same_total_is_not_called_unequal(tmp_path, playoff, expected):
    for game in ("Pong", "Boxing"):
        made_up_run(tmp_path / f"a_{game}", [[1]], steps=200, environment=game)
        pair = made_up_run(tmp_path / f"b_{game}", [[1, 2]], steps=100, environment=game)
        RunDirectory.open(pair, "lerl").update(
            playoff={"episodes": 1, "steps": playoff, "returns": [1, 2]}
        )
    assert [note for note in aggregated(tmp_path).notes if "Mean steps" in note] == expected
