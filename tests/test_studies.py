"""The gains that the page on methods quotes must follow from the stored rows."""

import re
from pathlib import Path

import pytest

from benchmarks.scores.minatar import PUBLISHED
from benchmarks.studies import findings
from benchmarks.studies.study import read_rows
from lerl.common.reporting.statistics import iqm_gain

ROOT = Path(__file__).parents[1]


def rows(task, condition, *scores):
    return [
        {"task": task, "condition": condition, "seed": str(seed), "score": score}
        for seed, score in enumerate(scores)
    ]


def test_a_gain_worked_out_by_hand():
    # The ratio is 1.5, and the residuals 3 − 1.5, 3 − 3 and 3 − 4.5 are ±75% of the reference.
    table = [*rows("a", "new", 3, 3, 3), *reversed(rows("a", "old", 1, 2, 3))]
    margin = 4.303 * 75 / 3**0.5
    assert findings.gain(table, ["a"], "new", "old") == pytest.approx(
        (50, 50 - margin, 50 + margin), rel=1e-3
    )
    table += [*rows("b", "new", 90, 180, 270), *rows("b", "old", 100, 200, 300)]
    assert findings.gain(table, ["b"], "new", "old") == pytest.approx((-10, -10, -10))
    assert findings.gain(table, ["a", "b"], "new", "old").value == pytest.approx(20)


def test_a_gain_in_the_iqm_worked_out_by_hand():
    # Normalised, the old runs are 1 to 8 and the new 0, 2, 4, 6, 8, 9, 10 and 70. The middle four
    # average 4.5 and 6.75.
    table = [*rows("a", "old", 10, 20, 30, 40), *rows("b", "old", 10, 12, 14, 16)]
    table += [*rows("a", "new", 0, 20, 40, 60), *rows("b", "new", 16, 18, 20, 140)]
    new, old = (findings.normalised(table, name, {"a": 10, "b": 2}) for name in ("new", "old"))
    gain = iqm_gain(new, old)
    assert gain.value == pytest.approx(50)
    assert gain.low < 50 < gain.high


def test_the_iqms_interval_holds_no_difference_between_games():
    new, old = [[2.0] * 4, [20.0] * 4], [[1.0] * 4, [10.0] * 4]
    assert iqm_gain(new, old) == pytest.approx((100, 100, 100))


def gains_in_row(first_cell):
    """Each `+1% [−2, +3]` in the row of a table that begins so."""
    lines = (ROOT / "docs/methods.md").read_text().replace("−", "-").splitlines()
    (line,) = (line for line in lines if line.startswith(f"| {first_cell}"))
    return [[*map(int, gain)] for gain in re.findall(r"(-?\d+)% \[([-+\d]+), ([-+\d]+)\]", line)]


def stored_gains(tables, condition, reference, measures):
    stored = [row for name in tables for row in read_rows(ROOT / f"benchmarks/results/{name}.csv")]
    tasks = findings.distinct(stored, "task")
    gains = (findings.gain(stored, tasks, condition, reference, measure) for measure in measures)
    return [[*map(round, gain)] for gain in gains]


@pytest.mark.parametrize(
    ("row", "condition", "reference"),
    [
        ("Does evolution help at equal steps?", "lerl", "no_evolution"),
        ("Does lineage add anything?", "lerl", "no_lineage"),
        ("Does the paper's method beat one agent?", "lerl", "one_agent"),
        ("What does `lerl_plus` gain over one agent?", "lerl_plus", "one_agent"),
        ("Over `no_evolution`?", "lerl_plus", "no_evolution"),
        ("Over `lerl`?", "lerl_plus", "lerl"),
        ("Over `pbt`?", "lerl_plus", "pbt"),
        ("Over shared replay", "lerl_plus", "sharing_alone"),
    ],
)
def test_lerls_study(row, condition, reference):
    tables = ["lerl_study", "lerl_sharing", "lerl_one_agent"]
    stored = stored_gains(tables, condition, reference, ["score", "last_train_return"])
    assert gains_in_row(row) == stored


@pytest.mark.parametrize(
    ("condition", "reference"),
    [
        ("best", "single_tuned"),
        *((name, "single") for name in ("best", "single_tuned", "lerl", "pbt")),
    ],
)
def test_the_study_beside_one_agent(condition, reference):
    stored = read_rows(ROOT / "benchmarks/results/lerl_single.csv")
    scores = [findings.normalised(stored, name, PUBLISHED) for name in (condition, reference)]
    assert [len(runs) for side in scores for runs in side] == [5] * 6
    assert all(4.85e6 < int(row["steps"]) <= 5e6 for row in stored)
    games = sorted(findings.distinct(stored, "task"))
    gains = [iqm_gain(*scores), *(findings.gain(stored, [g], condition, reference) for g in games)]
    quoted = gains_in_row(f"`{condition}` over `{reference}`")
    assert quoted == [[*map(round, gain)] for gain in gains]


@pytest.mark.parametrize(
    ("table", "condition", "reference"),
    [
        ("darlei_study", "paper", "random_search"),
        ("darlei_study", "darlei_plus", "random_search"),
        ("darlei_study", "darlei_plus", "paper"),
        ("darlei_search", "racing", "paper"),
        ("darlei_search", "racing", "best_founder"),
        ("darlei_search", "best_founder", "paper"),
    ],
)
def test_darleis_studies(table, condition, reference):
    stored = stored_gains([table], condition, reference, ["score", "retrained_fitness"])
    assert gains_in_row(f"`{condition}` over `{reference}`") == stored
