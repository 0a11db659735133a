import csv
import shutil

import pytest

from darlei.__main__ import main
from darlei.analysis.history import History
from darlei.settings import Lifetime
from lerl.common.runs.directory import RunDirectory
from lerl.common.runs.evaluation import Evaluation

MARKUP = "<img src=x onerror=alert(1)> 5%_$"


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def scored(run, score):
    history = History.read(run)
    id = history.champion.id
    Evaluation(id, id + 1, 0, (score - 1, score + 1), {"speed": 0.5}).save(run)
    return run


def test_two_conditions_over_five_seeds(dictated_run, tmp_path, open_page):
    runs, out = tmp_path / "runs", tmp_path / "out"
    for seed, (low, high) in enumerate([(10, 25), (20, 35), (30, 45), (40, 55), (1000, 65)]):
        records = [(5.0,), (None,), (7.0 + seed, 0)]
        scored(dictated_run(runs / f"a/seed_{seed}", records, seed), low)
        wide = dictated_run(runs / f"b/seed_{seed}", records, seed, lifetime=Lifetime(num_envs=64))
        RunDirectory(scored(wide, high)).update(condition=MARKUP)
    assert main(["compare", str(runs), f"--out={out}"]) == 0

    summary = rows_of(out / "summary.csv")
    assert len(summary) == 10
    assert list(summary[1].items())[:5] == [
        *(("task", "flat"), ("condition", "a"), ("seed", "1")),
        *(("steps", "400"), ("score", "20.0")),
    ]
    further = ("champion", "best_fitness", "best_founder_fitness", "failed", "blow_ups")
    assert [summary[1][name] for name in further] == ["2", "8.0", "5.0", "1", "6"]
    # The middle three of five, so the lucky seed does not count.
    assert [row["score"] for row in rows_of(out / "conditions.csv")] == ["30.0", "45.0"]
    by_score, by_fitness = rows_of(out / "improvement.csv")
    assert float(by_score["probability_of_improvement"]) == pytest.approx((2 + 3 + 4 + 4 + 4) / 25)
    assert (by_fitness["reference"], by_fitness["probability_of_improvement"]) == ("a", "0.5")
    assert r"\textgreater{} 5\%\_\$ & 5 & 400 & 45.0" in (out / "table.tex").read_text()
    assert [row["num_envs"] for row in rows_of(out / "figures/figure2.csv")] == (
        ["64"] * 5 + ["8192"] * 5
    )
    figures = {"scores", "best_so_far", "figure2", "figure7", "diversity"}
    assert {path.stem for path in (out / "figures").glob("*.pdf")} == figures

    page = open_page(out / "report.html")
    assert MARKUP in page.inner_text("table")
    assert page.locator("img").count() == len(figures)
    assert "Notes" not in page.inner_text("body")


def test_what_makes_a_comparison_weak_is_said(dictated_run, tmp_path, capsys):
    runs = [
        scored(dictated_run(tmp_path / "a_seed0", [(1.0,), (2.0,)]), 3),
        dictated_run(tmp_path / "a_seed1", [(1.0,), (2.0,)], seed=1),
        dictated_run(tmp_path / "b", [(1.0,)], lifetime=Lifetime(fitness="last_steps")),
    ]
    RunDirectory(runs[2]).update(status="stopped")
    assert main(["compare", *map(str, runs), f"--out={tmp_path / 'out'}"]) == 0
    said = capsys.readouterr().out
    for note in (
        "a has 2 seeds",
        "score of a is that of 1 of its 2 seeds",
        "b is stopped",
        "Lifetime.fitness",
        "200 to 400",
    ):
        assert note in said
    assert [row["score"] for row in rows_of(tmp_path / "out/summary.csv")] == ["3.0", "", ""]
    assert [row["score"] for row in rows_of(tmp_path / "out/conditions.csv")] == ["3.0", ""]
    assert rows_of(tmp_path / "out/improvement.csv") == []


def test_a_stopped_seed_is_left_out_of_its_condition(dictated_run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("darlei.analysis.compare._figures", lambda *_: [])
    scored(dictated_run(tmp_path / "a/seed_0", [(1.0,), (9.0,)]), 9)
    stopped = scored(dictated_run(tmp_path / "a/seed_1", [(1.0,)], seed=1), 1)
    RunDirectory(stopped).update(status="stopped")
    assert main(["compare", str(tmp_path / "a"), f"--out={tmp_path / 'out'}"]) == 0
    assert "seed_1 is stopped, after 1 lifetimes, and is left out of a" in capsys.readouterr().out
    (row,) = rows_of(tmp_path / "out/conditions.csv")
    assert (row["seeds"], row["score"], len(rows_of(tmp_path / "out/summary.csv"))) == (
        "1",
        "9.0",
        2,
    )


@pytest.mark.parametrize(
    ("names", "out", "named"),
    [
        ((), "out", "at least one run"),
        (("nowhere",), "out", "nowhere"),
        (("good", "copy"), "out", "same seed"),
        (("good", "barren"), "out", "barren"),
        (("good",), "copy", "would be overwritten"),
        (("good",), "good/run.json/out", "Cannot write"),
    ],
)
def test_what_cannot_be_compared_is_refused(dictated_run, tmp_path, capsys, names, out, named):
    shutil.copytree(dictated_run(tmp_path / "good", [(1.0,)]), tmp_path / "copy")
    dictated_run(tmp_path / "barren", [(None,)], seed=1)
    runs = [str(tmp_path / name) for name in names]
    assert main(["compare", *runs, f"--out={tmp_path / out}"]) == 2
    assert named in capsys.readouterr().err
    assert not (tmp_path / out / "figures").exists()
