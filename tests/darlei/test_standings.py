"""Who the champion is, also of a run that has not finished."""

import dataclasses

from darlei import Experiment, Task, Tournament, from_gin
from darlei.records import LifetimeRecord
from darlei.standings import finalists, standings
from tests.darlei.evolution.test_racing import experiment_of, race

BLANK = LifetimeRecord(0, None, 0, None, 0.0, 0.0, 1.0, 0.0, 0, 0, 0, 1.0, "ok")


def record(id, fitness, **fields):
    return dataclasses.replace(BLANK, id=id, fitness=fitness, **fields)


def test_until_a_race_has_a_winner_its_champion_is_the_body_that_played_best():
    # Body 1 is the first to play off, and loses its gait. Body 4 then wins, with 3.
    early, playoff, experiment = [1, 9, 5, 2, 7, 0], {1: -20, 4: 3}, experiment_of(3800)
    results = race(experiment, lambda stage: (playoff if stage.number > 1 else early)[stage.id])
    records = [
        record(one.id, one.fitness, stage=one.stage, steps=one.age, cost=one.cost)
        for one in results
    ]
    first = [one.stage for one in results].index(2)
    assert (records[first].id, standings(records[: first + 1], experiment)[0]) == (1, 4)
    assert standings(records, experiment)[:2] == [4, 1]
    assert finalists(records[: first + 1], experiment) == [4, 1, 2, 3]
    assert finalists(records, experiment) == []


def test_the_four_fittest_and_the_fittest_founder_play_off_but_not_under_the_papers_rule():
    children = [record(id, 10 * id, parent=0) for id in range(3, 8)]
    records = [record(0, 1), record(1, 2), record(2, None), *children]
    assert finalists(records, Experiment()) == [7, 6, 5, 4, 1]
    assert finalists(records[:1], Experiment()) == []
    assert finalists(records, from_gin(["gin_configs/darlei/paper.gin"])) == []


def test_the_first_child_of_a_games_generation_is_not_yet_its_champion():
    settings = Tournament(population_size=2, tournaments_per_generation=2, size=2)
    experiment = Experiment(tournament=settings, task=Task("sumo"))
    records = [
        record(0, 5),
        record(1, 90),
        record(2, -200, generation=1, opponents=(1,)),
        record(3, 7, generation=1, opponents=(1,)),
    ]
    assert [finalists(records[:count], experiment) for count in (3, 4)] == [[1, 0], [3, 2]]
    assert [standings(records[:count], experiment)[0] for count in (1, 2, 3, 4)] == [0, 1, 1, 3]


def test_where_terrains_evolve_the_champion_has_crossed_the_roughest():
    settings = Tournament(selection="coevolution", min_travel=5)
    experiment = Experiment(tournament=settings, task=Task("variable_terrain"))
    lives = [(900, 0.1, 30), (300, 0.5, 6), (400, 0.5, 8), (500, 0.9, 4)]
    records = [
        record(id, fitness, terrain=(0, roughness), distance=distance)
        for id, (fitness, roughness, distance) in enumerate(lives)
    ]
    assert standings(records, experiment) == [2, 1, 0, 3]
    assert finalists(records, experiment) == [2, 1]
