"""The bar that a child must clear early in its lifetime, to be given the rest."""

import numpy as np

from darlei.evolution.population import Population
from darlei.settings import Lifetime

FEWEST_TO_JUDGE_BY = 4


def bar(population: Population, settings: Lifetime) -> float | None:
    """A quantile of the earlier lifetimes' promise. An heir is set only against other heirs."""
    heirs_only = settings.inherited_steps is not None
    peers = (one for one in population if not (heirs_only and one.birth.parent is None))
    promises = [one.promise for one in peers if one.promise is not None]
    if not settings.early_stop or len(promises) < FEWEST_TO_JUDGE_BY:
        return None
    return float(np.quantile(promises, settings.early_stop))
