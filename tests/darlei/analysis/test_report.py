import csv

import numpy as np
import pytest

from darlei.__main__ import main
from darlei.analysis import portraits
from darlei.analysis.figures import binned, tree_layout
from darlei.analysis.report import write_report
from darlei.evolution import Individual
from darlei.learning.job import Measures, Result
from darlei.settings import Experiment, Tournament
from darlei.training.records import Recorder
from darlei.training.schedule import Schedule
from lerl.experiment.run_directory import RunDirectory

MARKUP = "<img src=x onerror=alert(1)>"
FIGURES = ("best_bodies", "family_tree", "fitness_by_generation", "learning_curves")


def made_up_run(path, lifetimes, tournament, failing=()):
    """Real breeding and real records, around results that are drawn at random."""
    details = {"device": "cpu", "libraries": (), "num_lifetimes": tournament.num_lifetimes}
    RunDirectory.create(path, system="darlei", seed=0, config=f"# {MARKUP}\n", **details)
    schedule, rng = Schedule(Experiment(tournament=tournament)), np.random.default_rng(0)
    population = []
    with Recorder(path) as recorder:
        for id in range(lifetimes):
            birth = schedule.birth(id, population)
            fitness = rng.uniform(0, 1000) + 100 * birth.generation
            row = {"step_reward": fitness / 1000, "episodes": 1, "episode_length": fitness}
            curve = [{"steps": steps} | row for steps in (100, 200)]
            measures = Measures(fitness, fitness, 1.0, 1.0, 0.5, 700.0, 0.0, 1)
            result = Result("ok", 1.0, 200, 2, measures, {"progress": fitness}, curve)
            result = Result(MARKUP, 1.0) if id in failing else result
            recorder.started(schedule.job(birth))
            recorder.finished(birth, result, id)
            population.append(Individual(birth, result.measures.fitness))
    return population


def test_a_report_on_600_individuals(tmp_path, open_page):
    run = tmp_path / MARKUP
    population = made_up_run(run, 600, Tournament(), failing={3, 250})
    best = max(population, key=lambda one: one.fitness or 0).birth
    report = write_report(run)
    assert report.stat().st_size < 3e6
    assert {path.name for path in (run / "figures").iterdir()} == {
        f"{name}.{kind}" for name in FIGURES for kind in ("pdf", "png", "csv")
    }
    with (run / "figures/fitness_by_generation.csv").open() as file:
        drawn = [float(row["fitness"]) if row["fitness"] else None for row in csv.DictReader(file)]
    assert drawn == [one.fitness for one in population]

    page = open_page(report)
    assert page.inner_text("h1") == MARKUP
    assert MARKUP in page.text_content("#body-250")
    assert (page.locator("img").count(), page.locator("figure svg").count()) == (4, 600)
    assert page.inner_text("dt:text('Blow-ups') + dd") == f"{598 * 3:,}"
    assert page.get_attribute(".champion", "id") == f"body-{best.id}"
    # Generations start folded, and following a link to a parent unfolds the parent's.
    assert not page.is_visible(f"#body-{best.parent}")
    page.click(f"summary:text('Generation {best.generation} ')")
    page.click(".champion a")
    assert page.is_visible(f"#body-{best.parent} svg")


@pytest.mark.parametrize(
    ("lifetimes", "failing", "expected"),
    [(0, (), "No lifetime has finished"), (1, {0}, "Failed: "), (1, (), "Family tree")],
)
def test_a_run_that_has_only_begun(tmp_path, capsys, lifetimes, failing, expected):
    made_up_run(tmp_path, lifetimes, Tournament(4), failing)
    with (tmp_path / "individuals.jsonl").open("a") as file:
        file.write('{"id": 1, "par')
    assert main(["report", str(tmp_path)]) == 0
    assert capsys.readouterr().out.strip() == str(tmp_path / "report.html")
    assert expected in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("run.json", "[]"),
        ("individuals.jsonl", '{"id": 0}\n'),
        ("bodies/0.job.json", '{"genotype": {}}'),
        ("bodies/0.curve.csv", ""),
        ("bodies/0.curve.csv", "steps\n1\n"),
        ("bodies/0.rewards.json", "3"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, capsys, name, text):
    made_up_run(tmp_path, 1, Tournament(4))
    (tmp_path / name).write_text(text)
    assert main(["report", str(tmp_path)]) == 2
    assert name in capsys.readouterr().err
    assert not (tmp_path / "figures").exists()


@pytest.mark.parametrize(("speed", "problem"), [('"fast"', "speed must be"), ("null", "fitness")])
def test_a_line_with_a_wrong_value_is_named(tmp_path, capsys, speed, problem):
    made_up_run(tmp_path, 1, Tournament(4))
    lines = tmp_path / "individuals.jsonl"
    lines.write_text(lines.read_text().replace('"speed": 0.5', f'"speed": {speed}'))
    assert main(["report", str(tmp_path)]) == 2
    assert f"individuals.jsonl:1: {problem}" in capsys.readouterr().err


def test_the_tree_centres_each_parent_over_its_children():
    layout = tree_layout({0: None, 1: None, 2: 0, 3: 0, 4: 2, 5: 2})
    assert layout == {4: (0, 2), 5: (1, 2), 2: (0.5, 1), 3: (2, 1), 0: (1.25, 0), 1: (3, 0)}


def test_a_binned_curve_weighs_lengths_by_episodes():
    curve = {
        "steps": np.array([10, 20, 30, 40]),
        "step_reward": np.array([1.0, 2.0, 3.0, 5.0]),
        "episodes": np.array([3, 1, 0, 0]),
        "episode_length": np.array([10, 50, np.nan, np.nan]),
    }
    points = [list(point.values()) for point in binned(curve, 2)]
    np.testing.assert_array_equal(points, [[20, 1.5, 20], [40, 4, np.nan]])


def test_a_portrait_keeps_proportions_and_draws_near_limbs_last(pogo, quadruped):
    solids = portraits.strokes(pogo)[3:][1::2]
    heights = [abs(stroke.end[1] - stroke.start[1]) for stroke in solids]
    assert sorted(heights) == pytest.approx([0, *[0.25 * np.cos(np.radians(20))] * 2])
    colours = [stroke.colour for stroke in portraits.strokes(quadruped)[5:][1::2]]
    assert (colours[0], colours[-1]) == (portraits._LEFT, portraits._RIGHT)
