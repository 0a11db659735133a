import numpy as np
import pytest
import scipy.stats

from lerl.common.reporting import statistics

# [seed, game]. The expected values are rliable 1.2.0's, with 10,000 draws and 2,000 for a profile.
SCORES = np.array(
    [[0.1, 1.3, 0.55], [0.25, 0.9, 0.4], [-0.05, 2.1, 0.7], [0.3, 1.6, 0.2], [0.15, 1.1, 1.05]]
)


def test_the_interquartile_mean_ignores_the_outer_quarters():
    assert statistics.interquartile_mean([1000, 3, 4, 5, 6, 1, 2, -1000]).value == 3.5


def test_the_interquartile_mean_is_scipys_for_any_number_of_seeds():
    values = np.random.default_rng(0).normal(size=9)
    for seeds in [*(values[:count] for count in range(1, 10)), [1, 2, 3, np.nan]]:
        expected = pytest.approx(scipy.stats.trim_mean(seeds, 0.25), nan_ok=True)
        assert statistics.interquartile_mean(seeds).value == expected


def test_the_probability_of_improvement_counts_a_tie_as_half():
    assert statistics.probability_of_improvement([2, 3], [1, 2]) == (3.5 / 4, None, None)


def test_students_interval():
    # Student's 4.303 for two degrees of freedom, times a standard error of 1 / √3.
    found = statistics.mean_with_interval([9, 10, 11])
    assert found == pytest.approx((10, 7.516, 12.484), abs=1e-3)
    assert statistics.mean_with_interval([9, 11]) == (10, None, None)


def test_bootstrap_intervals_cover_the_truth_about_as_often_as_they_say():
    samples = np.random.default_rng(0).normal(size=(200, 20))
    covered = [low < 0 < high for _, low, high in map(statistics.interquartile_mean, samples)]
    assert 0.89 < np.mean(covered) < 0.99


def test_aggregates_and_their_intervals_are_rliables():
    expected = {
        "iqm": (0.60556, 0.4667, 0.7778),
        "median": (0.58, 0.34, 0.85),
        "mean": (0.71, 0.56, 0.87),
        "optimality_gap": (0.43333, 0.3433, 0.52),
    }
    found = statistics.aggregates(SCORES.T)
    assert list(found) == list(expected)
    for metric, (value, *interval) in expected.items():
        assert found[metric].value == pytest.approx(value, abs=1e-5)
        assert found[metric][1:] == pytest.approx(interval, abs=0.01)


def test_a_performance_profile_is_rliables():
    found = statistics.performance_profile(SCORES.T, np.array([0, 0.25, 0.5, 1, 1.5]))
    runs = np.array([[14, 12, 15], [10, 8, 12], [8, 6, 10], [5, 3, 7], [2, 0, 4]])
    assert np.array(found) == pytest.approx(runs / 15)


def test_a_game_with_more_seeds_counts_no_more():
    by_game = [[0.0, 0.2, 0.4, 0.6, 0.8, 1.0], [2.0, 4.0]]
    # The middle half of the weight is a twelfth on each of 0.6, 0.8 and 1, and a quarter on 2.
    found = {metric: tuple(each) for metric, each in statistics.aggregates(by_game).items()}
    expected = {"iqm": 1.4, "median": 1.75, "mean": 1.75, "optimality_gap": 0.25}
    assert found == {metric: (pytest.approx(v), None, None) for metric, v in expected.items()}
    assert statistics.performance_profile(by_game, np.array([0.5])) == [(0.75, None, None)]
