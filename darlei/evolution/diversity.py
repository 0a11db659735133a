"""How unlike each other bodies are."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from darlei.morphology import Genotype
from darlei.morphology.homology import traits


def distances(ours: Sequence[Genotype], theirs: Sequence[Genotype]) -> np.ndarray:
    """Jaccard's distance between traits, for each pair: 0 for clones, 1 with nothing in common."""
    rows, columns = list(map(_traits, ours)), list(map(_traits, theirs))
    apart = [len(a ^ b) / len(a | b) for a in rows for b in columns]
    return np.reshape(apart, (len(rows), len(columns)))


def mean_distance(bodies: Sequence[Genotype]) -> float:
    pairs = len(bodies) * (len(bodies) - 1)
    return float(distances(bodies, bodies).sum() / pairs) if pairs else 0.0


@functools.lru_cache(maxsize=4096)
def _traits(body: Genotype) -> frozenset[Any]:
    return frozenset(traits(body).items())
