"""Summarises results over episodes, seeds and games, after Agarwal and others (2021).

It does without `scipy.stats`, whose import would cost every process most of a second.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95
RESAMPLES = 5000
FEWEST_FOR_AN_INTERVAL = 3
FEWEST_TO_TRUST = 5
ByGame = Sequence[Sequence[float] | np.ndarray]  # For each game, a score for each seed.


class Estimate(NamedTuple):
    """Holds a value and its 95% interval, whose ends are None where there is too little data."""

    value: float
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        largest = max(abs(number or 0) for number in self)
        digits = 0 if largest >= 1000 else 1 if largest >= 10 else 2
        if self.low is None:
            return f"{self.value:,.{digits}f}"
        return f"{self.value:,.{digits}f} [{self.low:,.{digits}f}, {self.high:,.{digits}f}]"


def mean_with_interval(values: Sequence[float] | np.ndarray) -> Estimate:
    """Returns the mean of independent values, with Student's interval if there are three."""
    mean = float(np.mean(values))
    if len(values) < FEWEST_FOR_AN_INTERVAL:
        return Estimate(mean)
    from scipy.special import stdtrit  # The quantile function of Student's distribution.

    standard_error = np.std(values, ddof=1) / len(values) ** 0.5
    margin = float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2) * standard_error)
    return Estimate(mean, mean - margin, mean + margin)


def interquartile_mean(values: Sequence[float] | np.ndarray) -> Estimate:
    """Returns the mean of the middle half of the seeds, with a bootstrap interval."""
    return _bootstrapped(_mean_of_middle_half, values)


def probability_of_improvement(
    values: Sequence[float] | np.ndarray, reference: Sequence[float] | np.ndarray
) -> Estimate:
    """Returns the chance that a seed of `values` beats one of `reference`. A tie counts half."""

    def wins(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        return (np.sign(ours[..., :, None] - theirs[..., None, :]).mean(axis=(-2, -1)) + 1) / 2

    return _bootstrapped(wins, values, reference)


def aggregates(by_game: ByGame) -> dict[str, Estimate]:
    """Returns the IQM, median, mean and optimality gap of normalised scores over games.

    The intervals come from drawing each game's seeds apart from the others'.

    Each game counts equally, however many seeds it has.
    """

    def means(games: Iterable[np.ndarray]) -> np.ndarray:
        return np.stack([game.mean(axis=-1) for game in games])

    metrics: dict[str, Callable[..., np.ndarray]] = {
        "iqm": _pooled_interquartile_mean,
        "median": lambda *games: np.median(means(games), axis=0),
        "mean": lambda *games: means(games).mean(axis=0),
        "optimality_gap": lambda *games: 1 - means(np.minimum(g, 1) for g in games).mean(axis=0),
    }
    return {name: _bootstrapped(metric, *by_game) for name, metric in metrics.items()}


def iqm_gain(by_game: ByGame, reference: ByGame) -> Estimate:
    """Returns the percentage by which one IQM exceeds the other, with a stratified interval."""

    def percentage(*games: np.ndarray) -> np.ndarray:
        ours, theirs = games[: len(by_game)], games[len(by_game) :]
        return 100 * (_pooled_interquartile_mean(*ours) / _pooled_interquartile_mean(*theirs) - 1)

    return _bootstrapped(percentage, *by_game, *reference)


def performance_profile(by_game: ByGame, thresholds: np.ndarray) -> list[Estimate]:
    """Returns the fraction of runs above each threshold, weighing games as `aggregates` does."""

    def above(*games: np.ndarray) -> np.ndarray:
        fractions = ((game[..., None] > thresholds).mean(axis=-2) for game in games)
        return functools.reduce(np.add, fractions) / len(games)

    return [Estimate(*point) for point in _with_interval(above, *by_game).T.tolist()]


def too_few_seeds(name: str, count: int) -> str | None:
    """Returns what to tell the reader about a condition with `count` seeds, if anything."""
    if count >= FEWEST_TO_TRUST:
        return None
    seeds = "1 seed" if count == 1 else f"{count} seeds"
    if count < FEWEST_FOR_AN_INTERVAL:
        effect = "too few for an interval"
    else:
        effect = "so few that its intervals are too narrow"
    return f"{name} has {seeds}, {effect}. Use {FEWEST_TO_TRUST} or more."


def _mean_of_middle_half(samples: np.ndarray) -> np.ndarray:
    """Returns the mean along the last axis without the outer quarters, or NaN if a value is."""
    cut = samples.shape[-1] // 4
    end = samples.shape[-1] - cut
    middle = np.partition(samples, (cut, end - 1))[..., cut:end]
    return np.where(np.isnan(samples).any(axis=-1), np.nan, middle.mean(axis=-1))


def _pooled_interquartile_mean(*games: np.ndarray) -> np.ndarray:
    """Returns the mean of the middle half of all runs, where each game has the same weight."""
    pooled = np.concatenate(games, axis=-1)
    counts = np.array([game.shape[-1] for game in games])
    order = pooled.argsort(axis=-1)
    weights = np.repeat(1 / (len(games) * counts), counts)[order]
    cut, ends = counts.sum() // 4 / counts.sum(), weights.cumsum(axis=-1)
    kept = ends.clip(cut, 1 - cut) - (ends - weights).clip(cut, 1 - cut)
    return np.average(np.take_along_axis(pooled, order, axis=-1), axis=-1, weights=kept)


def _bootstrapped(
    statistic: Callable[..., np.ndarray], *samples: Sequence[float] | np.ndarray
) -> Estimate:
    return Estimate(*_with_interval(statistic, *samples).tolist())


def _with_interval(
    statistic: Callable[..., np.ndarray], *samples: Sequence[float] | np.ndarray
) -> np.ndarray:
    """Returns the statistic, stacked on the ends of its interval if there are seeds enough."""
    # Sorted and seeded, so that the same runs give the same interval in any order.
    arrays = [np.sort(np.asarray(sample, float)) for sample in samples]
    value = statistic(*arrays)
    if min(map(len, arrays)) < FEWEST_FOR_AN_INTERVAL:
        return np.array([value])
    draws = _draws(*map(len, arrays))
    resampled = statistic(*(array[drawn] for array, drawn in zip(arrays, draws, strict=True)))
    ends = np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    return np.array([value, *ends])


@functools.lru_cache(maxsize=4)
def _draws(*sizes: int) -> list[np.ndarray]:
    """Returns the bootstrap's indices into samples of these sizes. A curve's points share them."""
    random = np.random.default_rng(0)
    return [random.choice(size, (RESAMPLES, size)) for size in sizes]
