"""Describes bodies by numbers: their cells in the archive, and how unlike each other they are."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from darlei.evolution.population import Individual
from darlei.morphology.spaces import AnyGenotype, space_of
from darlei.settings.experiment import FOOT_DESCRIPTORS, Descriptor, Tournament
from darlei.settings.lifetime import Part

Cell = tuple[int, ...]
_ATTRIBUTES = (
    *("fitness", "mass", "motors", "speed", "distance"),
    *("effort", "power", "cost_of_transport", "head_height"),
)


@functools.lru_cache(maxsize=4096)
def _standing_height(body: AnyGenotype) -> float:
    return space_of(body).standing_height(body)


def _foot_time(foot: int, one: Individual) -> float:
    return one.ground_time[foot] if foot < len(one.ground_time) else 0.0


DESCRIPTORS: Mapping[str, Callable[[Individual], float]] = {
    "limbs": lambda one: one.genotype.num_limbs,
    "joints": lambda one: space_of(one.genotype).count_joints(one.genotype),
    "height": lambda one: _standing_height(one.genotype),
    **{name: operator.attrgetter(name) for name in _ATTRIBUTES},
    "ground_time": lambda one: sum(one.ground_time) / max(len(one.ground_time), 1),
    **{name: functools.partial(_foot_time, foot) for foot, name in enumerate(FOOT_DESCRIPTORS)},
}


def value_of(one: Individual, choice: str | Part) -> float:
    """Returns one of our measures of an individual that has a fitness, or one of the user's."""
    return float((DESCRIPTORS[choice] if isinstance(choice, str) else choice)(one))


def gains(individuals: Sequence[Individual], settings: Tournament) -> np.ndarray:
    """Returns a row of objectives for each, with signs such that more is better. NaN is worst."""
    objectives = settings.objectives
    signs = [1 if direction == "max" else -1 for _, direction in objectives]
    values = [[value_of(one, choice) for choice, _ in objectives] for one in individuals]
    signed = np.reshape(values, (-1, len(objectives))) * signs
    return np.where(np.isnan(signed), -np.inf, signed)


def cell_of(one: Individual, settings: Tournament) -> Cell:
    """Returns an individual's cell.

    A value beyond a descriptor's range falls in the cell at that end, and NaN in the first.
    """
    return tuple(_place(one, descriptor) for descriptor in settings.descriptors)


def count_cells(settings: Tournament) -> int:
    return math.prod(cells for *_, cells in settings.descriptors)


def _place(one: Individual, descriptor: Descriptor) -> int:
    choice, low, high, cells = descriptor
    value = value_of(one, choice)
    # Rounded first, since 0.6 / 0.2 is a little below 3.
    return math.floor(min(max(0, round(cells * (value - low) / (high - low), 9)), cells - 1))


def distances(ours: Sequence[AnyGenotype], theirs: Sequence[AnyGenotype]) -> np.ndarray:
    """Returns Jaccard's distance between the traits of each pair.

    It is 0 for clones, and 1 with nothing in common.
    """
    rows, columns = list(map(_traits, ours)), list(map(_traits, theirs))
    apart = [len(a ^ b) / len(a | b) for a in rows for b in columns]
    return np.reshape(apart, (len(rows), len(columns)))


def mean_distance(bodies: Sequence[AnyGenotype]) -> float:
    """Returns the mean of `distances` over all pairs of the bodies."""
    pairs = len(bodies) * (len(bodies) - 1)
    return float(distances(bodies, bodies).sum() / pairs) if pairs else 0.0


@functools.lru_cache(maxsize=4096)
def _traits(body: AnyGenotype) -> frozenset[Any]:
    return frozenset(space_of(body).traits(body).items())
