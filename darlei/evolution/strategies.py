"""The strategies of selection, which say who may become a parent and who beats whom.

The paper's is `ageing`. In its notation, P is the number of founders, T the tournaments in a
generation, and Q the lifetimes finished.

A strategy is a pure function from the population, in the order of finishing, and the `Tournament`
settings to a list of niches. A niche maps the id of each individual that lives there to its merit.
A tournament is held within one niche, and the highest merit wins it.
"""

from collections.abc import Mapping

import numpy as np
from numpy.random import Generator

from darlei.evolution.descriptors import Cell, cell_of, distances, gains
from darlei.evolution.population import Individual, Niche, Population, Strategy, Terrain, fittest
from darlei.settings import Tournament

# Under coevolution, the share of births that change the terrain and not the body.
TERRAIN_SHARE = 0.25
ROUGHNESS_STEP = 0.1


def ageing(population: Population, settings: Tournament) -> list[Niche]:
    """Lets the young compete by fitness, as the paper does (section 2.3)."""
    return [{one.id: one.merit for one in young(population, settings)}]


def generations_completed(num_finished: int, settings: Tournament) -> int:
    """Returns G = ⌊(Q − P) / T⌋."""
    if num_finished < settings.population_size:
        raise ValueError("Tournaments start once every founder has finished.")
    return (num_finished - settings.population_size) // settings.tournaments_per_generation


def young(population: Population, settings: Tournament) -> Population:
    """Returns those in places [T·G, Q), who may still compete. Each generation retires T."""
    generations = generations_completed(len(population), settings)
    return population[settings.tournaments_per_generation * generations :]


def young_and_successful(population: Population, settings: Tournament) -> list[Individual]:
    return [one for one in young(population, settings) if one.fitness is not None]


def speciation(population: Population, settings: Tournament) -> list[Niche]:
    """Makes a niche of each species of like bodies, after Stanley and Miikkulainen (2002).

    So every species is as likely to breed, however few or unfit its members.

    From the oldest on, a body joins the first species whose first member is within `niche_radius`.
    """
    living = young_and_successful(population, settings)
    bodies = [one.genotype for one in living]
    species: dict[int, dict[int, float]] = {}
    for place, apart in enumerate(distances(bodies, bodies)):
        first = next((first for first in species if apart[first] < settings.niche_radius), place)
        species.setdefault(first, {})[living[place].id] = living[place].merit
    return list(species.values())


def sharing(population: Population, settings: Tournament) -> list[Niche]:
    """Shares fitness among like bodies, after Goldberg and Richardson (1987).

    Each is divided by Σ max(0, 1 − distance / `niche_radius`), over the young and with itself.
    """
    living = young_and_successful(population, settings)
    bodies = [one.genotype for one in living]
    crowds = np.maximum(1 - distances(bodies, bodies) / settings.niche_radius, 0).sum(axis=1)
    # Dividing would raise a fitness below zero.
    shared = [min(one.merit / n, one.merit * n) for one, n in zip(living, crowds, strict=True)]
    return [{one.id: float(merit) for one, merit in zip(living, shared, strict=True)}]


def novelty(population: Population, settings: Tournament) -> list[Niche]:
    """Selects novel bodies that meet a minimal criterion, after Lehman and Stanley (2010).

    A body that covers `min_travel` beats any that does not, and then the more novel wins.

    Novelty is the mean distance to the nearest `neighbours` among all who have ever lived. Those
    that fall short compete by how far they came, so that a run can reach the criterion.
    """
    living = young_and_successful(population, settings)
    apart = distances([one.genotype for one in living], [one.genotype for one in population])
    nearest = np.sort(apart, axis=1)[:, 1 : 1 + settings.neighbours]  # The first is itself.

    def merit(one: Individual, neighbours: np.ndarray) -> tuple[bool, float]:
        if one.distance < settings.min_travel:
            return False, one.distance
        return True, float(neighbours.sum() / max(len(neighbours), 1))

    return [{one.id: merit(one, row) for one, row in zip(living, nearest, strict=True)}]


def pareto(population: Population, settings: Tournament) -> list[Niche]:
    """Selects for all of `Tournament.objectives` at once, as in NSGA-II (Deb et al., 2002).

    The earlier front wins, and within a front the larger crowding distance. Those that may be on
    no front come last, and compete by how far they came.
    """
    living = young_and_successful(population, settings)
    merits = {one.id: (-np.inf, one.distance) for one in living}
    able = fit_for_a_front(living, settings)
    values = gains(able, settings)
    for rank, front in enumerate(fronts(values)):
        for place, room in zip(front, crowding_distance(values[front]), strict=True):
            merits[able[place].id] = -rank, float(room)
    return [merits]


def fit_for_a_front(individuals: Population, settings: Tournament) -> list[Individual]:
    """Leaves out those that travel too little for their cost of transport to be a gait's."""
    least = settings.travel_for_a_front
    return [one for one in individuals if not least or one.distance >= least]


def fronts(gains: np.ndarray) -> list[np.ndarray]:
    """Lists the rows that no other dominates, then those that only these dominate, and so on."""
    ours, theirs = gains[:, None], gains[None]
    dominates: np.ndarray = np.all(ours >= theirs, axis=-1) & np.any(ours > theirs, axis=-1)
    found, is_left = [], np.ones(len(gains), bool)
    while is_left.any():
        found.append(np.flatnonzero(is_left & ~dominates[is_left].any(axis=0)))
        is_left[found[-1]] = False
    return found


def crowding_distance(front: np.ndarray) -> np.ndarray:
    """Sums the gaps around each row over the objectives. For an extreme the sum is infinite."""
    room = np.zeros(len(front))
    for values in front.T:
        order = np.argsort(values, kind="stable")
        order = order[np.isfinite(values[order])]
        if len(order) and (span := np.ptp(values[order])):
            room[order[1:-1]] += (values[order[2:]] - values[order[:-2]]) / span
            room[order[[0, -1]]] = np.inf
    return room


def archive(population: Population, settings: Tournament) -> list[Niche]:
    """Keeps the best body of each cell for good, as MAP-Elites does (Mouret and Clune, 2015).

    Those bodies compete by fitness. With `Tournament.size = 1`, each is as likely to breed.
    """
    return [{one.id: one.merit for one in holders(population, settings).values()}]


def holders(population: Population, settings: Tournament) -> dict[Cell, Individual]:
    """Returns the fittest body that has ever been in each cell of the archive."""
    best: dict[Cell, Individual] = {}
    for one in population:
        if one.fitness is not None:
            cell = cell_of(one, settings)
            best[cell] = fittest([best.get(cell, one), one])
    return best


def coevolution(population: Population, settings: Tournament) -> list[Niche]:
    """Evolves bodies and terrains by a minimal criterion, after Brant and Stanley (2017, 2020).

    A lifetime is one body on one terrain. If the body crosses it, both live. Each terrain is a
    niche, with the newest `bodies_per_terrain` that crossed it as equals.

    The P terrains that were crossed last live. Until enough bodies have crossed to fill a
    tournament, the young compete by distance.
    """
    crossers: dict[Terrain | None, list[int]] = {}
    for one in population:
        if one.fitness is not None and one.distance >= settings.min_travel:
            crossers[one.birth.terrain] = [*crossers.pop(one.birth.terrain, []), one.id]
    if sum(map(len, crossers.values())) < settings.size:
        return [{one.id: one.distance for one in young_and_successful(population, settings)}]
    living = list(crossers.values())[-settings.population_size :]
    return [dict.fromkeys(ids[-settings.bodies_per_terrain :], 0) for ids in living]


def first_terrain(founder: int, given: Terrain, settings: Tournament) -> Terrain:
    """Returns a founder's terrain: one of enough equally rough courses to support them all."""
    return given._replace(seed=(given.seed + founder // settings.bodies_per_terrain) % 2**31)


def mutate_terrain(terrain: Terrain, rng: Generator) -> Terrain:
    """Draws another course, which is a step rougher or, half as often, smoother."""
    roughness = terrain.roughness + ROUGHNESS_STEP * rng.choice([-1, 1, 1])
    return Terrain(
        int(rng.integers(2**31)), round(min(max(float(roughness), ROUGHNESS_STEP), 1), 6)
    )


STRATEGIES: Mapping[str, Strategy] = {
    strategy.__name__: strategy
    for strategy in (ageing, speciation, sharing, novelty, pareto, archive, coevolution)
}
