import math
import pickle

import numpy as np
import pytest

import darlei
from darlei.evolution import Birth, Individual, hall_of_fame
from darlei.evolution.descriptors import DESCRIPTORS, cell_of
from darlei.settings import Experiment, Run, Task, Tournament
from darlei.settings.experiment import DESCRIPTOR_NAMES, FOOT_DESCRIPTORS
from darlei.training.agenda import Breeder

SMALL = Tournament(population_size=4, tournaments_per_generation=2, num_generations=3, size=3)


def test_ask_and_tell_evolve_as_a_run_does_and_go_on_after_pickling():
    search, breeder = darlei.Search(SMALL, 7), Breeder(Experiment(tournament=SMALL, run=Run(7)))
    assert search.champion is None
    for id in range(40):
        birth = search.ask()
        assert breeder.birth(id, search.population) == (birth if id < 10 else None)
        search = pickle.loads(pickle.dumps(search))
        search.tell(birth, birth.genotype.head_density + birth.genotype.limb_density)
    assert search.champion.fitness > max(one.fitness for one in search.population[:4])


def test_births_may_be_told_in_any_order_but_only_once(pogo):
    search = darlei.Search(SMALL, founders=[pogo])
    births = [search.ask() for _ in range(4)]
    assert births[0].genotype == pogo
    search.tell(births[2], math.nan)
    search.tell(births[0], 0, speed=2.0)
    assert not search.can_ask
    with pytest.raises(darlei.InputError, match="these have not: 1, 3"):
        search.ask()
    with pytest.raises(darlei.InputError, match="only once"):
        search.tell(births[0], 1)
    search.tell(births[3], None)
    search.tell(births[1], -1)
    assert [(one.id, one.fitness) for one in search.population] == [
        (2, None),
        (0, 0),
        (3, None),
        (1, -1),
    ]
    assert (search.can_ask, search.ask().id, search.ask().id) == (True, 4, 5)
    assert (search.champion.id, search.champion.speed) == (0, 2)


@pytest.mark.parametrize(
    ("measures", "message"),
    [
        ({"ground_time": 0.5}, "a number for each foot"),
        ({"speed": [1, 2]}, "speed must be a number"),
        ({"speed": None}, "speed must be a number"),
        ({"sped": 1}, "no measure 'sped'"),
    ],
)
def test_a_birth_can_be_told_again_after_a_bad_measure(measures, message):
    search = darlei.Search(SMALL)
    birth = search.ask()
    with pytest.raises(darlei.InputError, match=message):
        search.tell(birth, 1, **measures)
    search.tell(birth, 1, speed=np.float32(2), ground_time=np.array([0.5, 0.25]))
    assert search.population == [Individual(birth, 1, speed=2, ground_time=(0.5, 0.25))]


@pytest.mark.parametrize(
    ("settings", "measures"),
    [
        ({"selection": "pareto"}, {"distance": 1, "effort": 2}),
        ({"selection": "novelty"}, {"distance": 1}),
        ({"selection": "coevolution"}, {"distance": 1}),
        ({"selection": "archive", "descriptors": [("speed", 0, 1, 2)]}, {"speed": 1}),
        (
            {"selection": "archive", "descriptors": [("ground_time[1]", 0, 1, 2)]},
            {"ground_time": [1]},
        ),
    ],
)
def test_a_measure_that_the_selection_reads_must_be_told(settings, measures):
    search = darlei.Search(Tournament(population_size=4, **settings))
    birth = search.ask()
    with pytest.raises(darlei.InputError, match=f"reads {' and '.join(measures)}, so"):
        search.tell(birth, 1)
    search.tell(birth, 1, **measures)
    search.tell(search.ask(), None)
    assert [one.fitness for one in search.population] == [1, None]


def test_descriptors_of_body_and_behaviour_give_cells(quadruped):
    assert {"fitness", *DESCRIPTOR_NAMES, *FOOT_DESCRIPTORS} == set(DESCRIPTORS)
    one = Individual(Birth(0, quadruped), 1.0, speed=0.6, distance=-4, ground_time=(0.1, 0.8))
    cells = {
        ("joints", 0, 20, 10): 4,
        ("speed", 0, 2, 10): 3,
        ("distance", 0, 10, 5): 0,
        ("ground_time", 0, 1, 10): 4,
        ("ground_time[1]", 0, 0.5, 4): 3,
        ("ground_time[2]", -1, 1, 4): 2,
        (lambda one: one.genotype.limb_density, 500, 1100, 6): 2,
    }
    assert cell_of(one, Tournament(descriptors=tuple(cells))) == tuple(cells.values())


@pytest.mark.parametrize(
    ("descriptors", "message"),
    [
        ([], "at least one"),
        ([("sped", 0, 1, 2)], "Did you mean speed"),
        ([("speed", 1, 1, 2)], "must rise"),
        ([("speed", 0, 1, 0)], "at least 1"),
        (["speed"], "a list"),
    ],
)
def test_bad_descriptors_are_refused(descriptors, message):
    with pytest.raises(darlei.InputError, match=message):
        Tournament(descriptors=descriptors)


@pytest.fixture
def wrestlers(pogo):
    lives = [(0, 0, 5), (1, 0, 90), (2, 0, None), (3, 0, 7), (4, 1, -3), (5, 1, -1)]
    lives += [(7, 2, -80), (6, 2, -50), (8, 3, None), (9, 3, -70), (10, 4, 0)]
    return [Individual(Birth(id, pogo, generation=at), fitness) for id, at, fitness in lives]


def test_only_those_that_met_the_same_opponents_are_compared(wrestlers):
    assert hall_of_fame.hall_of_fame(wrestlers, SMALL) == [1, 5, 6, 9]
    assert hall_of_fame.hall_of_fame(wrestlers[:3], SMALL) == []
    ranks = [one.fitness for one in hall_of_fame.with_ranks(wrestlers)]
    expected = [1 / 6, 5 / 6, None, 0.5, 0.25, 0.75, 0.25, 0.75, None, 0.5, 0.5]
    assert ranks == pytest.approx(expected)


def test_a_child_meets_the_newest_champion_the_first_and_some_between(wrestlers):
    met = [hall_of_fame.opponents(wrestlers, SMALL, count) for count in (1, 2, 3, 9)]
    assert met == [(9,), (9, 1), (9, 6, 1), (9, 6, 5, 1)]
    breeder = Breeder(Experiment(tournament=SMALL, task=Task("sumo")))
    assert breeder.birth(0, []).opponents == ()
    birth = breeder.birth(6, wrestlers[:6])
    job = breeder.job(birth, wrestlers[:6], lambda id: {"of": id})
    assert [(one.id, one.policy) for one in job.opponents] == [(5, {"of": 5}), (1, {"of": 1})]


def test_a_generation_of_a_game_waits_for_the_last(wrestlers):
    breeder = Breeder(Experiment(tournament=SMALL, task=Task("sumo")))
    births = [breeder.birth(id, wrestlers[:5]) for id in (5, 6, 7)]
    assert (births[0].generation, births[1:]) == (1, [None, None])
    assert [breeder.birth(id, wrestlers[:6]).generation for id in (6, 7)] == [2, 2]


def test_a_game_cannot_be_raced():
    with pytest.raises(darlei.InputError, match="different opponents"):
        Experiment(tournament=Tournament(total_steps=10**10), task=Task("race"))
