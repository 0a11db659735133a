"""The first population: random bodies, no two of the same topology."""

from __future__ import annotations

from numpy.random import Generator

from darlei.morphology.anatomy import express
from darlei.morphology.genotype import DENSITIES, Direction, Genotype
from darlei.morphology.mutations import MIN_LIMBS, attempt, grow_limb, pick

MAX_FOUNDER_LIMBS = 8
CANDIDATES_PER_FOUNDER = 10


def topology(body: Genotype) -> tuple[Direction, ...]:
    """The multiset of limb directions, by which DERL tells bodies apart."""
    return tuple(sorted(part.direction for part in express(body)))


def random_body(rng: Generator) -> Genotype:
    """A body grown limb by limb, to a size drawn uniformly from 2 to 8."""
    size = pick(range(MIN_LIMBS, MAX_FOUNDER_LIMBS + 1), rng)

    def grow_within_size(body: Genotype, rng: Generator) -> Genotype | None:
        child = grow_limb(body, rng)
        return child if child.num_limbs <= size else None

    head = body = Genotype(pick(DENSITIES, rng), pick(DENSITIES, rng))
    while body.num_limbs < size:
        body = attempt(grow_within_size, body, rng) or head  # A dead end starts again.
    return body


def grow_founders(count: int, rng: Generator) -> list[Genotype]:
    """The first `count` distinct bodies among ten times as many candidates.

    Candidates are grown only until there are enough, a few milliseconds each. So a smaller
    population is the start of a larger one from the same generator.
    """
    founders: dict[tuple[Direction, ...], Genotype] = {}
    for _ in range(CANDIDATES_PER_FOUNDER * count):
        candidate = random_body(rng)
        founders.setdefault(topology(candidate), candidate)
        if len(founders) == count:
            return list(founders.values())
    raise ValueError(f"Found only {len(founders)} distinct founders of the {count} asked for.")
