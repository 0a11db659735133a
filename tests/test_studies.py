"""The figures that the docs quote must follow from the stored rows."""

import pytest

from benchmarks.studies import findings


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
