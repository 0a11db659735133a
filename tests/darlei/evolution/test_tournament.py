import collections

import numpy as np
import pytest

from darlei.evolution import Birth, Individual, breed
from darlei.evolution.population import ancestry, children_of
from darlei.evolution.racing import StageResult, standings
from darlei.evolution.strategies import young
from darlei.settings import Racing, Tournament


@pytest.fixture
def population(pogo):
    """Ids count down from 100, so that an id cannot pass for a place."""
    return lambda *fitness: [Individual(Birth(100 - i, pogo), f) for i, f in enumerate(fitness)]


@pytest.mark.parametrize(
    ("finished", "oldest"), [(100, 0), (149, 0), (150, 50), (199, 50), (200, 100), (599, 450)]
)
def test_ageing_retires_a_generation_at_a_time(finished, oldest):
    assert young(range(finished), Tournament()) == range(oldest, finished)


def test_no_tournament_is_held_before_the_founders_finish():
    with pytest.raises(ValueError, match="every founder"):
        young(range(99), Tournament())


@pytest.mark.parametrize(
    ("fitness", "winner"), [((1.0, 7.0, 3.0, 2.0), 99), ((None, None, -1e9, None), 98)]
)
def test_the_fittest_wins_and_a_failure_loses_to_anyone(population, pogo, fitness, winner):
    child = breed(
        population(*fitness),
        7,
        Tournament(population_size=4, tournaments_per_generation=2, num_generations=1),
        np.random.default_rng(0),
    )
    assert (child.id, child.parent, child.generation, child.pool_size) == (7, winner, 1, 4)
    assert sorted(child.contestants) == [97, 98, 99, 100]
    assert child.genotype != pogo


def test_contestants_are_different_young_and_uniformly_drawn(population):
    everyone, rng = population(*range(9)), np.random.default_rng(0)
    children = [
        breed(
            everyone,
            9,
            Tournament(population_size=6, tournaments_per_generation=2, num_generations=5),
            rng,
        )
        for _ in range(350)
    ]
    assert all(len(set(child.contestants)) == 4 and child.generation == 2 for child in children)
    draws = collections.Counter(id for child in children for id in child.contestants)
    assert draws.keys() == {100 - place for place in range(2, 9)}
    assert 170 < min(draws.values()) <= max(draws.values()) < 230


def test_the_champion_is_the_fittest_ever():
    results = [StageResult(id, 0, 1, 1, value) for id, value in enumerate((-3.0, None, -1.0, -1.0))]
    assert standings(results, Racing()) == [2, 3, 0]


def test_lineage():
    parents = {0: None, 1: None, 2: 0, 4: 2, 3: 0}
    assert ancestry(4, parents) == [0, 2, 4]
    assert children_of(parents) == {None: [0, 1], 0: [2, 3], 1: [], 2: [4], 3: [], 4: []}


def test_with_replacement_the_weaker_of_two_wins_when_it_alone_is_drawn(population):
    settings = Tournament(population_size=2, size=3, with_replacement=True)
    rng, pair = np.random.default_rng(0), population(1.0, 2.0)
    children = [breed(pair, 7, settings, rng) for _ in range(400)]
    assert {len(child.contestants) for child in children} == {3}
    assert sum(child.parent == 100 for child in children) == pytest.approx(50, abs=20)
