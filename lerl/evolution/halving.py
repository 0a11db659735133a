"""The two controls that end as one agent, with the steps of a whole population.

One is a single agent from the start. The other is successive halving (Jamieson and Talwalkar,
2016), in which those that are left take over the steps of those that were dropped.
"""

import itertools
import math

import numpy as np

from lerl.evolution.settings import Evolution


def num_running(settings: Evolution, iteration: int) -> int:
    """Returns how many members share an iteration's steps. Each halving divides them alike."""
    if settings.single_agent:
        return 1
    done = sum(start <= iteration for start in settings.halvings)
    return round(settings.population_size ** (1 - done / max(len(settings.halvings), 1)))


def halve(is_running: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """Marks the `count` best of those that are running. A score of NaN comes last."""
    order = np.lexsort((-scores, ~is_running))
    return np.isin(np.arange(len(scores)), order[:count])


def winners_steps(settings: Evolution, steps: float, steps_per_iteration: int) -> float:
    """Returns the last agent's steps by the time that each member of a population has `steps`."""
    starts = [start * steps_per_iteration for start in (0, *settings.halvings)]
    spans = itertools.pairwise(np.minimum([*starts, math.inf], steps))
    counts = (num_running(settings, start) for start in (0, *settings.halvings))
    shares = ((end - start) / count for (start, end), count in zip(spans, counts, strict=True))
    return settings.population_size * sum(shares)
