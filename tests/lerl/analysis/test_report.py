import csv
import shutil

from lerl.__main__ import main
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
    lines = (folder / "metrics.csv").read_text().splitlines(keepends=True)
    for kept, iterations in [(1 + 2 * 7 + 3, 2), (0, 0)]:
        (folder / "metrics.csv").write_text("".join(lines[:kept]) + "2,3,10")
        assert main(["report", str(folder)]) == 0
        assert f"<dt>Iterations</dt><dd>{iterations}</dd>" in (folder / "report.html").read_text()


def test_a_folder_that_is_no_run_is_refused(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2
    assert "has no run.json" in capsys.readouterr().err
