"""Asynchronous tournaments with ageing: the paper's section 2.3.

P is the number of founders, T the tournaments in a generation, and Q the lifetimes finished.
"""

from collections.abc import Sequence

from numpy.random import Generator

from darlei.evolution.population import Birth, Individual, fittest
from darlei.morphology import Genotype, grow_founders, mutate
from darlei.morphology.mutations import OPERATORS, Operator
from darlei.settings import Tournament
from darlei.settings.parts import name_of


def found(settings: Tournament, rng: Generator, given: Sequence[Genotype] = ()) -> list[Birth]:
    """The P founders, with ids from 0. `given` bodies take the first places."""
    bodies = grow_founders(settings.population_size, rng, given)
    return [Birth(id, genotype) for id, genotype in enumerate(bodies)]


def generations_completed(num_finished: int, settings: Tournament) -> int:
    """G = ⌊(Q − P) / T⌋."""
    if num_finished < settings.population_size:
        raise ValueError("Tournaments start once every founder has finished.")
    return (num_finished - settings.population_size) // settings.tournaments_per_generation


def young_enough(num_finished: int, settings: Tournament) -> range:
    """The places [T·G, Q) that may still compete. Each generation retires the oldest T."""
    retired = settings.tournaments_per_generation * generations_completed(num_finished, settings)
    return range(retired, num_finished)


def operators(settings: Tournament) -> dict[str, Operator]:
    chosen = settings.mutations
    return {name_of(each): OPERATORS[each] if isinstance(each, str) else each for each in chosen}


def breed(population: Sequence[Individual], id: int, settings: Tournament, rng: Generator) -> Birth:
    """Holds one tournament, and mutates its winner."""
    pool = young_enough(len(population), settings)
    drawn = rng.choice(len(pool), settings.size, replace=False)
    contestants = [population[pool[index]] for index in drawn]
    parent = fittest(contestants).birth
    genotype, mutation = mutate(parent.genotype, rng, operators(settings))
    return Birth(
        id=id,
        genotype=genotype,
        parent=parent.id,
        generation=generations_completed(len(population), settings) + 1,
        mutation=mutation,
        contestants=tuple(one.birth.id for one in contestants),
        pool_size=len(population),
    )
