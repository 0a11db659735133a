"""Who meets whom where fitness comes from a game, after Rosin and Belew (1997).

The children of one generation meet the same opponents, so only they can be compared by fitness.
"""

import collections
import dataclasses

import numpy as np

from darlei.evolution.population import Individual, Population
from darlei.settings import Tournament


def standings(population: Population) -> list[Individual]:
    """Ranks those with a fitness: the latest generation first, and each generation by fitness."""
    succeeded = (one for one in population if one.fitness is not None)
    return sorted(succeeded, key=lambda one: (one.birth.generation, one.merit), reverse=True)


def hall_of_fame(population: Population, settings: Tournament) -> list[int]:
    """Returns the ids of the champions at the end of each generation, from the founders' on."""
    first, step = settings.population_size, settings.tournaments_per_generation
    champions: list[Individual] = []
    for end in range(first, len(population) + 1, step):
        newcomers = population[0 if end == first else end - step : end]
        champions += standings([*champions[-1:], *newcomers])[:1]
    return list(dict.fromkeys(one.id for one in champions))


def opponents(population: Population, settings: Tournament, count: int) -> tuple[int, ...]:
    """Picks the newest champion, and then earlier ones, spread evenly back to the first."""
    hall = hall_of_fame(population, settings)
    places = np.linspace(len(hall) - 1, 0, min(count, len(hall))).round().astype(int)
    return tuple(hall[place] for place in places)


def with_ranks(population: Population) -> list[Individual]:
    """Replaces each fitness by its rank within its generation, between 0 and 1."""
    generations = collections.defaultdict(list)
    for one in standings(population):
        generations[one.birth.generation].append(one.id)
    ranks = {
        id: 1 - (place + 0.5) / len(ids)
        for ids in generations.values()
        for place, id in enumerate(ids)
    }
    return [dataclasses.replace(one, fitness=ranks.get(one.id)) for one in population]
