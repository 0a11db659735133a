import csv

import numpy as np
import pytest

from darlei.__main__ import main
from darlei.analysis.figures.overview import binned, tree_layout
from darlei.analysis.render import portraits
from darlei.analysis.report import refresh_report
from darlei.evolution.population import ancestry
from darlei.morphology.homology import differences
from darlei.settings import Tournament
from tests.darlei.quick import blank_figures

MARKUP = "<img src=x onerror=alert(1)>"
FAILURE = f"</script>{MARKUP}"
FIGURES = (
    *("best_bodies", "family_tree", "fitness_by_generation", "learning_curves"),
    *("figure5", "figure6", "figure7", "diversity", "operators", "gait", "baldwin_effect"),
)


@pytest.fixture(scope="module")
def large(made_up_run, tmp_path_factory):
    """600 individuals, each of which glides along x at 1.5 m/s for four seconds."""
    run = tmp_path_factory.mktemp("large") / MARKUP
    walk = np.zeros((240, 27), np.float32)
    walk[:, 0], walk[:, 2:4] = 1.5 * np.arange(240) / 60, 1
    population = made_up_run(run, 600, Tournament(), dict.fromkeys((3, 250), FAILURE), walk)
    return refresh_report(run), population


def fittest(population):
    return max(population, key=lambda one: one.fitness or 0).birth


def test_each_figure_is_saved_with_its_numbers(large):
    report, population = large
    folder = report.with_name("figures")

    def column(figure, name):
        with (folder / f"{figure}.csv").open() as file:
            return [float(row[name]) if row[name] else None for row in csv.DictReader(file)]

    assert report.stat().st_size < 4e6
    assert {path.name for path in folder.iterdir()} == {
        f"{name}.{kind}" for name in FIGURES for kind in ("pdf", "png", "csv")
    }
    fitness = [one.fitness for one in population]
    assert column("fitness_by_generation", "fitness") == column("figure5", "fitness") == fitness
    parents = {one.birth.id: one.birth.parent for one in population}
    assert column("figure6", "id") == ancestry(fittest(population).id, parents)
    assert sum(column("figure7", "count")) == 600
    assert column("diversity", "lifetimes") == list(range(100, 601, 50))
    assert sorted(column("operators", "id")) == list(range(100, 600))


def test_the_family_tree_and_the_gallery_of_600_individuals(large, open_page):
    report, population = large
    page, best = open_page(report), fittest(population)
    assert page.inner_text("h1") == MARKUP
    assert (page.locator("img").count(), page.locator(".bodies svg").count()) == (11, 600)
    assert page.eval_on_selector(".terms td", "name => getComputedStyle(name).textAlign") == "left"
    assert page.inner_text("dt:text('Blow-ups') + dd") == f"{598 * 3:,}"
    assert f"Failed: {FAILURE}\t2\t3, 250" in page.inner_text("section:has(h2:text('Failures'))")
    assert page.inner_text("#chosen h3").startswith(f"Body {best.id},")

    child = population[400]
    parent = population[child.birth.parent].birth
    page.click("circle[data-id='400']")
    assert page.inner_text("#chosen .origin") == f"Made by {child.birth.mutation} from {parent.id}"
    changes = page.locator("#chosen li").all_inner_texts()
    assert changes == differences(parent.genotype, child.birth.genotype) != []
    assert page.inner_html("#chosen figure svg") == page.inner_html("#body-400 svg")
    assert page.inner_text("#chosen .terms").split() == ["progress", f"{child.fitness:,.1f}"]
    # The made-up curves are level, with points halfway and at the end.
    assert page.get_attribute("#chosen polyline", "points") == "166,24 290,24"
    page.click("#chosen .origin a")
    assert page.get_attribute("circle.chosen", "data-id") == str(parent.id)
    assert "400" in page.locator("#chosen .children a").all_inner_texts()
    page.select_option("#tree select", "250")
    assert page.inner_text("#chosen .outcome") == f"Failed: {FAILURE}"

    # Generations start folded, and following a link to a parent unfolds the parent's.
    assert not page.is_visible(f"#body-{best.parent}")
    page.click(f"summary:text('Generation {best.generation} ')")
    page.click(".champion a[href^='#body']")
    assert page.is_visible(f"#body-{best.parent} svg")
    page.click(".champion a[data-id]")
    assert page.input_value("#tree select") == str(best.id)


def test_the_viewer_plays_pauses_scrubs_orbits_and_zooms(large, open_page):
    page = open_page(large[0])

    def picture():
        return page.evaluate("document.querySelector('canvas').toDataURL()")

    page.wait_for_function("document.querySelector('#viewer input').value > 0")
    page.click("button:text('Pause')")
    paused = picture()
    page.wait_for_timeout(150)
    assert picture() == paused

    page.fill("#viewer input", "0")
    pictures = [picture()]
    page.fill("#viewer input", "60")
    assert page.inner_text("#viewer output") == "2.0 s, x = 3.0 m"
    pictures.append(picture())
    box = {"source_position": {"x": 100, "y": 100}, "target_position": {"x": 250, "y": 130}}
    page.drag_and_drop("canvas", "canvas", **box)
    pictures.append(picture())
    for key in ("ArrowLeft", "+"):
        page.keyboard.press(key)
        pictures.append(picture())
    assert len(set(pictures)) == 5

    page.click("button:text('Play')")
    page.wait_for_function("document.querySelector('#viewer input').value != 60")


@pytest.mark.parametrize(
    ("lifetimes", "failing", "expected"),
    [
        (0, {}, "No lifetime has finished"),
        (1, {0: "no luck"}, "Failed: no luck"),
        (1, {}, "no recording"),
    ],
)
@blank_figures()
def test_a_run_that_has_only_begun(made_up_run, tmp_path, capsys, lifetimes, failing, expected):
    made_up_run(tmp_path, lifetimes, Tournament(population_size=4), failing)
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
        ("bodies/0.walk.npy", ""),
        ("config.gin", "Tournament.size = 0"),
        ("evaluations/0.json", "{}"),
    ],
)
def test_a_damaged_file_is_named(made_up_run, tmp_path, capsys, name, text):
    made_up_run(tmp_path, 1, Tournament(population_size=4))
    (tmp_path / "evaluations").mkdir()
    (tmp_path / name).write_text(text)
    assert main(["report", str(tmp_path)]) == 2
    assert name in capsys.readouterr().err
    assert not (tmp_path / "figures").exists()


@pytest.mark.parametrize(("speed", "problem"), [('"fast"', "speed must be"), ("null", "fitness")])
def test_a_line_with_a_wrong_value_is_named(made_up_run, tmp_path, capsys, speed, problem):
    made_up_run(tmp_path, 1, Tournament(population_size=4))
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
    assert (colours[0], colours[-1]) == portraits._BLUES[1:]
