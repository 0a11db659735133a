"""Who has lived. A population is a sequence of individuals in the order that they finished."""

import dataclasses
import math
from collections.abc import Iterable

from darlei.morphology import Genotype


@dataclasses.dataclass(frozen=True)
class Birth:
    """A new body and where it came from. `pool_size` is Q when its contestants were drawn."""

    id: int
    genotype: Genotype
    parent: int | None = None
    generation: int = 0
    mutation: str | None = None
    contestants: tuple[int, ...] = ()
    pool_size: int | None = None


@dataclasses.dataclass(frozen=True)
class Individual:
    """A finished lifetime. `fitness` is None if it failed."""

    birth: Birth
    fitness: float | None


def fittest(individuals: Iterable[Individual]) -> Individual:
    """A failed lifetime loses to any other, and the earlier one wins a tie."""
    return max(individuals, key=lambda one: -math.inf if one.fitness is None else one.fitness)


def champion(population: Iterable[Individual]) -> Individual | None:
    """The fittest that has ever lived, or None if no lifetime has succeeded."""
    succeeded = [one for one in population if one.fitness is not None]
    return fittest(succeeded) if succeeded else None
