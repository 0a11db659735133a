import dataclasses

import pytest

from darlei.analysis import trends
from darlei.analysis.history import History


@pytest.fixture
def history(dictated_run, tmp_path, pogo):
    """With P = T = 2. Founder 0 begets 2 and 5, 2 begets 4, and founder 1's only child fails."""
    dense = dataclasses.replace(pogo, head_density=900)
    records = [
        *((100.0,), (-40.0, None, None, dense)),
        *((150.0, 0, "density", dense), (None, 1, "dof", dense)),
        *((120.0, 2, "gear", dense), (50.0, 0, "gear")),
    ]
    return History.read(dictated_run(tmp_path, records))


def test_diversity_is_measured_among_those_young_enough_to_compete(history):
    # A pogo has two densities and two limbs of four traits. Nine of those ten are shared.
    assert [list(row.values()) for row in trends.diversity(history)] == [
        [2, 2, 2 / 11],
        [4, 2, 0],
        [6, 1, 2 / 11],
    ]
    assert trends.living(history, 5) == [2, 3, 4]
    assert trends.living(history, 1) == [0]


def test_an_operator_is_credited_with_the_change_from_parent_to_child(history):
    changes = {"density": {2: 50}, "dof": {3: None}, "gear": {4: -30, 5: -50}}
    found = trends.fitness_changes(history)
    assert {k: {id: pair and pair.lead for id, pair in found[k].items()} for k in found} == changes


def test_figure_7_sets_the_end_of_each_line_against_its_founder(history):
    rows = trends.by_mutations([history, history])
    assert [(row["count"], row["fitness_median"]) for row in rows] == [(2, 30), (3, 100), (1, 120)]
    assert [row["change_mean"] for row in rows[1:]] == [-50, 20]


def test_rising_from_a_negative_fitness_is_an_improvement(dictated_run, tmp_path):
    history = History.read(dictated_run(tmp_path, [(-40.0,), (0.0,), (-10.0, 0), (5.0, 1)]))
    assert trends.by_mutations([history])[1]["change_mean"] == 75
