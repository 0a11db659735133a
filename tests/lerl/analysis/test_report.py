import csv
import dataclasses
import json
import shutil

import numpy as np
import pytest

import lerl
from lerl.__main__ import main
from lerl.analysis import report
from lerl.common.runs.directory import RunDirectory, locked
from lerl.common.runs.evaluation import Evaluation
from lerl.records import Run


def test_the_report_opens_offline_and_the_runs_name_stays_text(cartpole_run, open_page):
    page = open_page(cartpole_run / "report.html")
    assert page.inner_text("h1") == cartpole_run.name
    pictures = page.eval_on_selector_all("img", "all => all.map(i => [i.alt, i.naturalWidth > 0])")
    titles = ["Training return", "Evaluation return", "Who descends from whom", "Lineage"]
    assert pictures == [[title, True] for title in titles]
    assert page.locator("tbody tr").count() == 7
    page.click("summary")
    assert "Evolution.zeta_m = 0.7" in page.inner_text("pre")


def test_each_figure_comes_with_its_numbers(cartpole_run):
    run, figures = Run.read(cartpole_run), cartpole_run / "figures"
    names = ("train_return", "eval_return", "descent", "lineage")
    assert {path.name for path in figures.iterdir()} == {
        f"{name}.{kind}" for name in names for kind in ("pdf", "png", "csv")
    }
    rows = list(csv.DictReader((figures / "train_return.csv").read_text().splitlines()))
    assert [float(row["train_return"]) for row in rows] == run.metrics[
        "train_return"
    ].ravel().tolist()


@pytest.mark.usefixtures("blank_figures")
def test_a_run_that_is_in_the_middle_of_a_write_is_reported(cartpole_run, tmp_path):
    folder = shutil.copytree(cartpole_run, tmp_path / "run")
    RunDirectory(folder).update(status="running")
    lines = (folder / "metrics.csv").read_text().splitlines(keepends=True)
    for kept, iterations in [(1 + 2 * 7 + 3, 2), (0, 0)]:
        (folder / "metrics.csv").write_text("".join(lines[:kept]) + "2,3,10")
        with locked(folder):
            assert main(["report", str(folder)]) == 0
        assert f"<dt>Iterations</dt><dd>{iterations}</dd>" in (folder / "report.html").read_text()


@pytest.fixture
def stopped(cartpole_run, tmp_path, blank_figures):
    """The run, as if killed before its play-off. Only its last member has learned anything."""
    folder = shutil.copytree(cartpole_run, tmp_path / "run")
    shutil.rmtree(folder / "evaluations")
    champion, weights = Run.read(cartpole_run).champion, dict(np.load(folder / "weights.npz"))
    for array in weights.values():
        array[6] = array[champion]
        array[:6] = 0
    np.savez(folder / "weights.npz", **weights)
    RunDirectory(folder).update(status="running", playoff=None, champion=0)
    return folder


def times_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.name != ".lock"}


def test_a_stopped_runs_report_has_the_score_of_the_champion_by_play(stopped, tmp_path):
    with locked(stopped):  # So it is still going.
        assert "evaluation episodes, with" not in lerl.write_report(stopped).read_text()
    assert not (stopped / "evaluations").exists()

    before, out = times_of(stopped), tmp_path / "out"
    assert main(["report", str(stopped), f"--out={out}"]) == 0
    assert times_of(stopped) == before
    score = Evaluation.stored(out, 6, Run.read(stopped).num_iterations).estimate
    assert score.value > 100  # The others last about 9 steps.
    report = (out / "report.html").read_text()
    assert "<dt>Champion</dt><dd>member 6</dd>" in report
    assert f"with a 95% interval</dt><dd>{score}</dd>" in report
    assert "<video" in report

    shutil.copytree(out / "evaluations", stopped / "evaluations")
    before = times_of(stopped / "evaluations")
    assert str(score) in lerl.write_report(stopped).read_text()
    assert times_of(stopped / "evaluations") == before  # Nothing is played twice.


def test_a_stopped_run_whose_parts_are_absent_is_reported_without_a_score(stopped, capsys):
    config = stopped / "config.gin"
    config.write_text(f"import a_module_that_is_gone\n{config.read_text()}")
    assert main(["report", str(stopped)]) == 0
    said = capsys.readouterr().err
    assert "The report has no score" in said
    assert "a_module_that_is_gone" in said
    assert "Best training return" in (stopped / "report.html").read_text()


def test_a_folder_that_is_no_run_is_refused(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2
    assert "has no run.json" in capsys.readouterr().err


def test_the_figure_of_descent_shows_children_of_the_last_iteration(cartpole_run):
    run = Run.read(cartpole_run)
    last = run.evolutions[-1]["iteration"]
    run = dataclasses.replace(run, metrics={k: v[: last + 1] for k, v in run.metrics.items()})
    (axes,) = report.descent(run).figure.axes
    assert last + 0.5 < axes.dataLim.x1 < axes.get_xlim()[1]


@pytest.mark.usefixtures("blank_figures")
def test_a_read_only_run_is_reported_and_evaluated_elsewhere(
    cartpole_run, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("os.access", lambda path, _: path != cartpole_run)  # Root ignores modes.
    before = {path: path.stat().st_mtime_ns for path in cartpole_run.rglob("*")}
    for command in ("report", "evaluate"):
        assert main([command, str(cartpole_run)]) == 2
        assert "Choose another folder with --out" in capsys.readouterr().err
    assert main(["evaluate", str(cartpole_run), "--episodes=3", f"--out={tmp_path}"]) == 0
    (stored,) = tmp_path.glob("evaluations/*.json")
    assert len(json.loads(stored.read_text())["returns"]) == 3
    assert "3 evaluation episodes" in (tmp_path / "report.html").read_text()
    assert {path: path.stat().st_mtime_ns for path in cartpole_run.rglob("*")} == before
