import csv
import shutil

import pytest

import darlei
from darlei.__main__ import main
from darlei.analysis.compare import run_row
from darlei.analysis.history import History
from darlei.settings import Tournament
from lerl.common import files
from tests.darlei.quick import only_figures


def numbers(run, figure):
    return list(csv.DictReader((run / f"figures/{figure}.csv").read_text().splitlines()))


def test_a_body_is_trained_again_with_other_seeds_and_none_twice(lived_run, tmp_path, monkeypatch):
    run = shutil.copytree(lived_run, tmp_path / "run")
    again = darlei.retrain(run, individual=1, times=2)
    assert len({History.read(run).fitness[1], *again}) == 3
    monkeypatch.setattr("darlei.learning.lifetime.train_lifetime", None)
    assert darlei.retrain(run, individual=1, times=2) == again
    with pytest.raises(darlei.InputError, match=r"no policy\. Failed"):
        darlei.retrain(run, individual=2)


@only_figures("operators", "body_map", "quality_diversity")
def test_the_report_sets_mutations_beside_the_noise_and_maps_the_archive(
    dictated_run, tmp_path, quadruped, open_page, capsys
):
    records = [(100.0,), (40.0, None, None, quadruped), (150.0, 0), (120.0, 2)]
    settings = Tournament(
        population_size=2,
        tournaments_per_generation=1,
        num_generations=2,
        playoff_episodes=0,
        size=2,
        selection="archive",
    )
    run = dictated_run(tmp_path, records, tournament=settings)
    files.write_json(run / "retrainings/2.json", {"fitness": [110, None, 130]})
    assert main(["retrain", str(run)]) == 0
    assert "fitness is 120.0. Lifetimes: 3" in capsys.readouterr().out

    changes = [(row["mutation"][:4], float(row["change"])) for row in numbers(run, "operators")]
    assert changes == [("gear", 50), ("gear", -30), ("none", -40), ("none", -20)]
    kinds = [(row["limbs"], row["height"], row["id"]) for row in numbers(run, "body_map")]
    assert kinds == [("2", "0.6", "2"), ("4", "0.2", "1")]
    page = open_page(run / "report.html")
    assert page.eval_on_selector("img[alt='The map of bodies']", "map => map.naturalWidth") > 0
    assert "14.1" in page.inner_text("section:has-text('Further lifetimes')")

    # Founder 1 is too old for the paper's tournaments, but holds its place in the archive.
    row = run_row(History.read(run), "archive")
    assert (row["founders_alive"], row["body_distance"], row["retrained_fitness"]) == (2, 1, 120)


def test_diversity_is_left_out_where_the_strategys_code_is_absent(dictated_run, tmp_path):
    run = dictated_run(tmp_path, [(1.0,), (2.0,), (3.0, 0)])
    config = (run / "config.gin").read_text().replace("'ageing'", "@gone.choose")
    (run / "config.gin").write_text(f"import gone\n{config}")
    row = run_row(History.read(run), "own")
    assert (row["founders_alive"], row["best_fitness"]) == (None, 3)
