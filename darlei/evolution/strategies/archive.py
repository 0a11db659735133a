"""The best body of each kind, kept for good, as in MAP-Elites (Mouret and Clune, 2015)."""

import functools
from typing import NamedTuple

from darlei.evolution.population import Individual, Niche, Population, fittest
from darlei.morphology import Genotype
from darlei.morphology.anatomy import START_CLEARANCE, express, start_height
from darlei.settings import Tournament

BAND_CENTIMETRES = 20


class Kind(NamedTuple):
    limbs: int
    band: int  # Of the head's height when the body stands on the floor.


def archive(population: Population, settings: Tournament) -> list[Niche]:
    """The holders compete by fitness. With `Tournament.size = 1`, each is as likely to breed."""
    return [{one.id: one.merit for one in holders(population).values()}]


def holders(population: Population) -> dict[Kind, Individual]:
    best: dict[Kind, Individual] = {}
    for one in population:
        if one.fitness is not None:
            kind = kind_of(one.genotype)
            best[kind] = fittest([best.get(kind, one), one])
    return best


@functools.lru_cache(maxsize=4096)
def kind_of(body: Genotype) -> Kind:
    centimetres = round(100 * (start_height(express(body)) - START_CLEARANCE))
    return Kind(body.num_limbs, centimetres // BAND_CENTIMETRES)
