"""Describes bodies by numbers: their cells in the archive, and how unlike each other they are."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from darlei.evolution.population import Individual
from darlei.morphology import Genotype
from darlei.morphology.anatomy import START_CLEARANCE, express, start_height
from darlei.morphology.homology import traits
from darlei.settings.experiment import FOOT_DESCRIPTORS, Descriptor, Tournament

Cell = tuple[int, ...]


@functools.lru_cache(maxsize=4096)
def _standing_height(body: Genotype) -> float:
    return round(100 * (start_height(express(body)) - START_CLEARANCE)) / 100


def _foot_time(foot: int, one: Individual) -> float:
    return one.ground_time[foot] if foot < len(one.ground_time) else 0.0


DESCRIPTORS: Mapping[str, Callable[[Individual], float]] = {
    "limbs": lambda one: one.genotype.num_limbs,
    "joints": lambda one: sum(len(part.limb.joints) for part in express(one.genotype)),
    "height": lambda one: _standing_height(one.genotype),
    "speed": lambda one: one.speed,
    "distance": lambda one: one.distance,
    "effort": lambda one: one.effort,
    "head_height": lambda one: one.head_height,
    "ground_time": lambda one: sum(one.ground_time) / max(len(one.ground_time), 1),
    **{name: functools.partial(_foot_time, foot) for foot, name in enumerate(FOOT_DESCRIPTORS)},
}


def cell_of(one: Individual, settings: Tournament) -> Cell:
    """Returns an individual's cell.

    A value beyond a descriptor's range falls in the cell at that end, and NaN in the first.
    """
    return tuple(_place(one, descriptor) for descriptor in settings.descriptors)


def count_cells(settings: Tournament) -> int:
    return math.prod(cells for *_, cells in settings.descriptors)


def _place(one: Individual, descriptor: Descriptor) -> int:
    choice, low, high, cells = descriptor
    value = float((DESCRIPTORS[choice] if isinstance(choice, str) else choice)(one))
    # Rounded first, since 0.6 / 0.2 is a little below 3.
    return math.floor(min(max(0, round(cells * (value - low) / (high - low), 9)), cells - 1))


def distances(ours: Sequence[Genotype], theirs: Sequence[Genotype]) -> np.ndarray:
    """Returns Jaccard's distance between the traits of each pair.

    It is 0 for clones, and 1 with nothing in common.
    """
    rows, columns = list(map(_traits, ours)), list(map(_traits, theirs))
    apart = [len(a ^ b) / len(a | b) for a in rows for b in columns]
    return np.reshape(apart, (len(rows), len(columns)))


def mean_distance(bodies: Sequence[Genotype]) -> float:
    """Returns the mean of `distances` over all pairs of the bodies."""
    pairs = len(bodies) * (len(bodies) - 1)
    return float(distances(bodies, bodies).sum() / pairs) if pairs else 0.0


@functools.lru_cache(maxsize=4096)
def _traits(body: Genotype) -> frozenset[Any]:
    return frozenset(traits(body).items())
