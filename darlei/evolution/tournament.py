"""Asynchronous tournaments: the paper's section 2.3, under any strategy of selection."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from darlei.evolution.population import Birth, Niche, Population, Terrain
from darlei.evolution.strategies import (
    STRATEGIES,
    TERRAIN_SHARE,
    ageing,
    first_terrain,
    generations_completed,
    mutate_terrain,
)
from darlei.morphology.limits import draw_child, draw_founders
from darlei.morphology.mutations import pick
from darlei.morphology.spaces import AnyGenotype
from darlei.settings import Design, Lifetime, Tournament

MIN_PEERS_TO_STOP_EARLY = 4
# Their merits come from distance and effort, which change as a body learns.
_BY_MEASURES = ("pareto", "novelty", "coevolution")
_NO_LIMITS = Design()


def found(
    settings: Tournament,
    rng: Generator,
    given: Sequence[AnyGenotype] = (),
    terrain: Terrain | None = None,
    design: Design = _NO_LIMITS,
) -> list[Birth]:
    """Makes the P founders, with ids from 0. `given` bodies take the first places."""
    bodies = draw_founders(settings.population_size, rng, design, given)
    return [
        Birth(id, genotype, terrain=terrain and first_terrain(id, terrain, settings))
        for id, genotype in enumerate(bodies)
    ]


def niches(population: Population, settings: Tournament) -> list[Niche]:
    """Returns the niches of the run's strategy, or the paper's if it leaves nobody alive."""
    choice = settings.selection
    strategy = STRATEGIES[choice] if isinstance(choice, str) else choice
    return list(filter(None, strategy(population, settings))) or ageing(population, settings)


def breed(
    population: Population,
    id: int,
    settings: Tournament,
    rng: Generator,
    design: Design = _NO_LIMITS,
) -> Birth:
    """Holds one tournament, and mutates its winner. The first drawn wins a tie."""
    open_niches = niches(population, settings)
    niche = pick(open_niches, rng) if len(open_niches) > 1 else open_niches[0]
    ids = list(niche)
    size = settings.size if settings.with_replacement else min(settings.size, len(ids))
    drawn = rng.choice(len(ids), size, replace=settings.with_replacement)
    contestants = tuple(int(ids[index]) for index in drawn)
    if settings.selection in _BY_MEASURES and any(one.stages for one in population):
        winner = winner_at_shared_ages(contestants, population, settings)
    else:
        winner = max(contestants, key=niche.__getitem__)
    parent = next(one for one in reversed(population) if one.id == winner)  # Most are young.

    genotype, terrain = parent.genotype, parent.birth.terrain
    if terrain and parent.distance >= settings.min_travel and rng.random() < TERRAIN_SHARE:
        terrain, mutation = mutate_terrain(terrain, rng), "terrain"
    else:
        genotype, mutation = draw_child(genotype, rng, design, settings.mutations)
    return Birth(
        id=id,
        genotype=genotype,
        parent=winner,
        generation=generations_completed(len(population), settings) + 1,
        mutation=mutation,
        contestants=contestants,
        pool_size=len(population),
        terrain=terrain,
    )


def winner_at_shared_ages(
    contestants: Sequence[int], population: Population, settings: Tournament
) -> int:
    """Holds a tournament of a race, in which the best so far meets each further contestant.

    The two are compared at the greatest age that they share, by the merits that the strategy gives
    them among all who have reached that age.
    """
    reached = {one.id: len(one.stages) - 1 for one in population}

    @functools.cache
    def merits_after(stage: int) -> Niche:
        peers = [
            one.stages[stage]
            if reached[one.id] >= stage
            else dataclasses.replace(one, fitness=None)
            for one in population
        ]
        return {id: merit for niche in niches(peers, settings) for id, merit in niche.items()}

    def better(best: int, other: int) -> int:
        merits = merits_after(min(reached[best], reached[other]))
        # One that has no merit had not yet crossed its terrain.
        return max(
            (id for id in (best, other) if id in merits), key=merits.__getitem__, default=best
        )

    return functools.reduce(better, contestants)


def early_stop_threshold(population: Population, settings: Lifetime) -> float | None:
    """Returns the predicted return below which a child stops early, or None if none is to stop.

    It is a quantile of the earlier lifetimes' predictions. Where children inherit a policy, they
    are compared with each other and not with founders.
    """
    children_only = settings.inherited_steps is not None
    peers = (one for one in population if not (children_only and one.birth.parent is None))
    predicted = [one.promise for one in peers if one.promise is not None]
    if not settings.early_stop or len(predicted) < MIN_PEERS_TO_STOP_EARLY:
        return None
    return float(np.quantile(predicted, settings.early_stop))
