"""How unlike each other bodies are."""

import itertools
import statistics
from collections.abc import Sequence

from darlei.morphology import Genotype
from darlei.morphology.traits import traits


def mean_distance(bodies: Sequence[Genotype]) -> float:
    """Jaccard's distance between traits, over all pairs: 0 for clones, 1 with nothing in common."""
    if len(bodies) < 2:
        return 0.0
    pairs = itertools.combinations([set(traits(body).items()) for body in bodies], 2)
    return statistics.fmean(len(a ^ b) / len(a | b) for a, b in pairs)
