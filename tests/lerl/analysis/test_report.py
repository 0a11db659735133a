import csv
import dataclasses
import json
import shutil

from lerl.__main__ import main
from lerl.analysis import report
from lerl.common.runs.directory import RunDirectory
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


def test_a_run_that_is_in_the_middle_of_a_write_is_reported(cartpole_run, tmp_path):
    folder = shutil.copytree(cartpole_run, tmp_path / "run")
    RunDirectory(folder).update(status="running")
    lines = (folder / "metrics.csv").read_text().splitlines(keepends=True)
    for kept, iterations in [(1 + 2 * 7 + 3, 2), (0, 0)]:
        (folder / "metrics.csv").write_text("".join(lines[:kept]) + "2,3,10")
        assert main(["report", str(folder)]) == 0
        assert f"<dt>Iterations</dt><dd>{iterations}</dd>" in (folder / "report.html").read_text()


def test_a_folder_that_is_no_run_is_refused(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2
    assert "has no run.json" in capsys.readouterr().err


def test_the_figure_of_descent_shows_children_of_the_last_iteration(cartpole_run):
    run = Run.read(cartpole_run)
    last = run.evolutions[-1]["iteration"]
    run = dataclasses.replace(run, metrics={k: v[: last + 1] for k, v in run.metrics.items()})
    (axes,) = report.descent(run).figure.axes
    assert last + 0.5 < axes.dataLim.x1 < axes.get_xlim()[1]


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
