"""Each strategy on a population small enough to work out by hand."""

import collections
import dataclasses
import math
from typing import get_args

import numpy as np
import pytest

from darlei.config import from_gin
from darlei.evolution import Birth, Individual, Terrain, breed, found, niches
from darlei.evolution.descriptors import cell_of, distances
from darlei.evolution.strategies import STRATEGIES, mutate_terrain
from darlei.evolution.tournament import early_stop_threshold
from darlei.settings import Lifetime, Tournament
from darlei.settings.experiment import StrategyName
from lerl.common.errors import InputError


@pytest.fixture
def dense(pogo):
    """It shares nine of its ten traits with a pogo, and so lies 2/11 from one."""
    return dataclasses.replace(pogo, head_density=900)


def lived(*records):
    """Each record is a body, a fitness, and perhaps a speed, a distance and an effort."""
    return [Individual(Birth(id, body), *measures) for id, (body, *measures) in enumerate(records)]


def under(selection, population, **settings):
    """With everyone young, unless the settings say otherwise."""
    usual = {"population_size": len(population), "size": 2, "selection": selection}
    return niches(population, Tournament(**usual | settings))


def test_gin_knows_every_strategy():
    assert get_args(StrategyName) == tuple(STRATEGIES)


def test_distances(pogo, dense, quadruped):
    assert distances([pogo], [pogo, dense, quadruped]).tolist() == [[0, 2 / 11, 1]]


def test_like_bodies_make_a_species_and_each_species_breeds_as_often(pogo, dense, quadruped):
    population = lived((pogo, 5.0), (quadruped, 1.0), (dense, 7.0), (pogo, None), (pogo, 6.0))
    assert under("speciation", population, niche_radius=0.2) == [{0: 5, 2: 7, 4: 6}, {1: 1}]
    assert under("speciation", population, niche_radius=0.1) == [{0: 5, 4: 6}, {1: 1}, {2: 7}]
    settings, rng = Tournament(population_size=5, selection="speciation"), np.random.default_rng(0)
    parents = collections.Counter(breed(population, 5, settings, rng).parent for _ in range(200))
    assert parents.keys() == {1, 2}
    assert 80 < parents[1] < 120


def test_the_crowded_share_their_fitness(pogo, dense, quadruped):
    population = lived((pogo, 10.0), (pogo, -10.0), (dense, 8.0), (quadruped, 5.0))
    # A pogo counts as half a neighbour of the dense one.
    (niche,) = under("sharing", population, niche_radius=4 / 11)
    assert niche == pytest.approx({0: 10 / 2.5, 1: -10 * 2.5, 2: 8 / 2, 3: 5})


def test_novelty_counts_the_dead_and_only_for_those_who_come_far_enough(pogo, dense, quadruped):
    records = [(pogo, 1.0, 0, 50), (pogo, 9.0, 0, 10), (dense, 2.0, 0, 20), (quadruped, 9.0, 0, 9)]
    ageing = {"population_size": 3, "tournaments_per_generation": 1}
    (niche,) = under("novelty", lived(*records), neighbours=2, **ageing)
    assert niche == {1: (True, 1 / 11), 2: (True, 2 / 11), 3: (False, 9)}
    assert sorted(niche, key=niche.get) == [3, 1, 2]


def test_pareto_ranks_by_front_and_then_by_room(pogo, quadruped):
    speed_and_effort = [(0, 0), (1, 1), (3, 2), (4, 4), (1, 3)]
    records = [(pogo, 0.0, 0, speed, effort) for speed, effort in speed_and_effort]
    (niche,) = under("pareto", lived(*records, (quadruped, 99.0, 99, 1, 3)))
    # Each of the middle two has gaps of 3/4 in speed, and 2/4 or 3/4 in effort.
    assert [niche[id] for id in range(4)] == [(0, math.inf), (0, 1.25), (0, 1.5), (0, math.inf)]
    assert (niche[4][0], niche[5][0]) == (-1, -2)


def test_the_archive_keeps_the_best_of_each_kind_for_good(pogo, dense, quadruped):
    # A pogo's head stands 0.1 + 0.25 + 0.05 + 0.25 + 0.05 m high.
    cells = [cell_of(one, Tournament()) for one in lived((pogo, 0), (quadruped, 0))]
    assert cells == [(1, 3), (3, 1)]
    records = [(quadruped, -5.0), (pogo, 1.0), (dense, 3.0), (pogo, 3.0), (quadruped, None)]
    ageing = {"population_size": 2, "tournaments_per_generation": 1}
    assert under("archive", lived(*records), **ageing) == [{0: -5, 2: 3}]


def on_terrains(pogo, *records):
    return [
        Individual(Birth(id, pogo, terrain=Terrain(seed, 0.5)), 1.0, distance=distance)
        for id, (seed, distance) in enumerate(records)
    ]


def test_a_terrain_lives_if_crossed_and_supports_only_so_many(pogo):
    population = on_terrains(pogo, (0, 10), (1, 30), (0, 9.9), (2, 3), (0, 12), (3, 11), (0, 15))
    assert under("coevolution", population, bodies_per_terrain=2) == [{1: 0}, {5: 0}, {4: 0, 6: 0}]
    assert under("coevolution", population, population_size=2) == [{5: 0}, {0: 0, 4: 0, 6: 0}]
    assert under("coevolution", population[1:4]) == [{1: 30, 2: 9.9, 3: 3}]


def test_the_first_terrains_can_support_every_founder():
    settings = Tournament(population_size=5, bodies_per_terrain=2)
    founders = found(settings, np.random.default_rng(0), terrain=Terrain(7, 0.1))
    assert [birth.terrain for birth in founders] == [(seed, 0.1) for seed in (7, 7, 8, 8, 9)]


def test_a_birth_changes_the_body_or_a_crossed_terrain_but_not_both(pogo):
    settings, rng = (
        Tournament(population_size=1, size=1, selection="coevolution"),
        np.random.default_rng(0),
    )
    births = [breed(on_terrains(pogo, (7, 10)), 1, settings, rng) for _ in range(200)]
    for birth in births:
        is_new = birth.terrain != (7, 0.5)
        assert is_new == (birth.genotype == pogo) == (birth.mutation == "terrain")
    roughness = collections.Counter(birth.terrain.roughness for birth in births)
    assert roughness[0.4] < roughness[0.6] < 50 < 130 < roughness[0.5]
    stuck = on_terrains(pogo, (7, 9))
    assert {breed(stuck, 1, settings, rng).terrain for _ in range(30)} == {(7, 0.5)}
    for edge, reached in ((0.1, {0.1, 0.2}), (1.0, {0.9, 1.0})):
        assert {mutate_terrain(Terrain(0, edge), rng).roughness for _ in range(30)} == reached


def test_coevolution_needs_a_terrain():
    with pytest.raises(InputError, match=r"needs Task\.name = 'variable_terrain'"):
        from_gin([], ["Tournament.selection = 'coevolution'"])


@pytest.mark.parametrize("selection", STRATEGIES)
def test_where_all_have_failed_the_young_still_breed(pogo, selection):
    assert under(selection, lived((pogo, None), (pogo, None))) == [{0: -math.inf, 1: -math.inf}]


def test_the_bar_is_a_quantile_of_the_peers_promise(pogo):
    promises = [(None, 0), (None, 10), (0, 20), (0, 30), (0, None), (1, 40)]
    population = [
        Individual(Birth(id, pogo, parent), 1.0, promise=promise)
        for id, (parent, promise) in enumerate(promises)
    ]
    assert early_stop_threshold(population, Lifetime(early_stop=0.25)) == 10
    assert early_stop_threshold(population, Lifetime()) is None
    inheriting = Lifetime(early_stop=0.5, inherited_steps=1)
    assert early_stop_threshold(population, inheriting) is None
    assert early_stop_threshold([*population, population[-1]], inheriting) == 35
