"""Racing as a pure function, with budgets that can be added up by hand."""

import dataclasses

import numpy as np
import pytest

from darlei import Experiment, InputError, Lifetime, Racing, Task, Tournament
from darlei.evolution import Birth, Individual, breed
from darlei.evolution.racing import StageResult, contenders, kept_stages, next_stage, standings

RACING = Racing(
    ages=(0.25, 1),
    promoted_share=0.5,
    final_share=0.5,
    finalists=2,
    playoff_age=2,
    playoff_episodes=3,
)


def experiment_of(total_steps, **racing):
    """A lifetime has 400 steps in batches of 10, and an episode at most 10."""
    return Experiment(
        tournament=Tournament(population_size=4, total_steps=total_steps),
        racing=dataclasses.replace(RACING, **racing),
        lifetime=Lifetime(num_steps=400, num_envs=5, horizon=2, fitness_episodes=1),
        task=Task(episode_steps=10),
    )


def race(experiment, fitness_of, results=(), workers=1, rng=None):
    """Stages end in the order in which they began, or else in a random one."""
    results, under_way = list(results), []
    while True:
        while len(under_way) < workers and (stage := next_stage(results, under_way, experiment)):
            under_way.append(stage)
        if not under_way:
            return results
        stage = under_way.pop(rng.integers(len(under_way)) if rng else 0)
        cost, fitness = experiment.cost_of(stage), fitness_of(stage)
        results.append(StageResult(stage.id, stage.number, stage.end, cost, fitness))


def test_a_race_worked_out_by_hand():
    # Body 1 leads the search, but body 4 wins the play-off.
    early, playoff = [1, 9, 5, 2, 7, 0], {1: 20, 4: 30}
    results = race(experiment_of(3800), lambda s: (playoff if s.number > 1 else early)[s.id])
    assert [result[:4] for result in results] == [
        *((id, 0, 100, 110) for id in range(4)),
        (1, 1, 400, 310),  # The better half of four go on.
        (2, 1, 400, 310),
        (4, 0, 100, 110),  # It takes body 2's place in that half.
        (4, 1, 400, 310),
        # The search has spent 1,480 of its 1,900, and a body that goes all the way takes 420.
        (5, 0, 100, 110),
        (1, 2, 800, 430),
        (4, 2, 800, 430),
        (4, 3, 1200, 430),
        (4, 4, 1600, 430),
        (4, 5, 2000, 430),
        (4, 6, 2030, 60),
    ]
    assert sum(result.cost for result in results) == 3800
    assert standings(results, RACING) == [4, 1, 2, 3, 0, 5]


def test_each_age_can_have_its_own_share():
    experiment = experiment_of(2000, ages=(0.25, 0.5, 1), promoted_share=(1, 0.25), final_share=0)
    results = race(experiment, lambda stage: -stage.id)
    assert [result[:2] for result in results[4:10]] == [
        *((id, 1) for id in range(4)),
        (0, 2),
        (4, 0),
    ]


@pytest.mark.parametrize("seed", range(20))
def test_any_order_of_finishing_keeps_the_budget_and_compares_at_equal_age(seed):
    rng = np.random.default_rng(seed)
    results = []

    def fitness_of(stage):
        ages = [result.age for result in results if result.id == stage.id]
        assert stage.end > stage.start >= max(ages, default=0)
        return None if stage.id and stage.number < 3 and rng.random() < 0.1 else rng.normal()

    for total in (8000, 16_000):
        experiment = experiment_of(total, ages=(0.1, 0.3, 1), promoted_share=0.4)
        before, results = len(results), race(experiment, fitness_of, results, 3, rng)
        assert total - 40 < sum(result.cost for result in results) <= total
        assert sum(r.cost for r in results if r.stage < 3) <= total / 2
        assert results[before].stage < 3, "the search goes on"
        assert len({(result.id, result.stage) for result in results}) == len(results)
        for stage, age in enumerate((40, 120, 400, 800)):
            assert {result.age for result in results if result.stage == stage} == {age}
        playoff = [result for result in results if result.stage == 3]
        assert results[-1].id == max(playoff, key=lambda result: result.fitness).id


def test_a_final_share_of_one_gives_all_the_rest_to_the_best_founder():
    experiment = experiment_of(4000, ages=(1,), final_share=1, finalists=1, playoff_age=1)
    results = race(experiment, lambda stage: -abs(stage.id - 2))
    assert [result.id for result in results[4:]] == [2] * 7
    assert results[4][:4] == (2, 1, 400, 30)


def test_a_budget_alone_gives_whole_lifetimes():
    plain = race(experiment_of(2500, **vars(Racing())), lambda stage: stage.id)
    assert [result[:3] for result in plain] == [(id, 0, 400) for id in range(6)]


def test_a_winner_that_fails_goes_on_from_its_last_good_stage_and_then_gives_way():
    results = race(experiment_of(5000), lambda s: None if s.number > 2 and not s.id else -s.id)
    further = [result[:3] for result in results if result.stage > 2]
    assert further[:3] == [(0, 3, 1200), (0, 4, 1200), (1, 3, 1200)]
    assert sum(result.cost for result in results) == 5000


def test_further_training_goes_on_from_the_last_policy_and_keeps_the_best():
    fitness = [9, 5, 3, 2, 7, None, 6, 1, 1]  # By stage. The play-off's is the third.
    results = race(experiment_of(4800), lambda s: -s.id if s.id else fitness[s.number])
    own = [result for result in results if result.id == 0]
    assert [result.age for result in own[:7]] == [100, 400, 800, 1200, 1600, 2000, 2000]
    kept = [kept_stages(own[:end], RACING)[0].stage for end in range(1, 8)]
    assert kept == [0, 1, 2, 2, 4, 4, 4]


def test_a_winner_that_gets_worse_stays_above_the_other_finalists():
    search = [StageResult(id, 0, 100, 1, 0.0) for id in range(3)]
    later = [(0, 2, 5.0), (1, 2, 4.0), (0, 3, 1.0), (2, 2, 6.0), (2, 3, 2.0), (0, 4, 3.0)]
    results = search + [StageResult(id, stage, 0, 1, fitness) for id, stage, fitness in later]
    assert standings(results, RACING) == [2, 0, 1]


def test_the_stillborn_make_no_places_for_others():
    results = race(experiment_of(3800), lambda stage: None if stage.id in (1, 2) else -stage.id)
    assert [result[:2] for result in results[4:6]] == [(0, 1), (4, 0)]


@pytest.mark.parametrize(("total", "champion"), [(4800, 0), (6000, 8)])
def test_a_raise_searches_only_if_it_can_pay_for_a_playoff(total, champion):
    first = race(experiment_of(3800), lambda stage: -stage.id)
    results = race(experiment_of(total), lambda stage: stage.id, first)
    new = {result.id for result in results} - {result.id for result in first}
    assert standings(results, RACING)[0] == max(new, default=0) == champion


def test_where_no_finalist_is_affordable_the_leader_learns_on():
    experiment = experiment_of(600, playoff_age=1, final_share=0.9)
    assert race(experiment, lambda stage: stage.id)[4][:3] == (3, 3, 230)


def test_children_that_inherit_play_off_at_the_founders_age():
    experiment = experiment_of(5000)
    lifetime = dataclasses.replace(experiment.lifetime, inherited_steps=200)
    experiment = dataclasses.replace(experiment, lifetime=lifetime)
    assert [experiment.stage(id, 2)[2:4] for id in (0, 4)] == [(400, 800), (200, 800)]


def test_tournaments_see_ranks_in_which_outlasting_counts_before_fitness(pogo):
    results = [
        StageResult(0, 0, 100, 1, 50.0),
        StageResult(1, 0, 100, 1, 40.0),
        StageResult(2, 0, 100, 1, None),
        StageResult(3, 0, 100, 1, 60.0),
        StageResult(0, 1, 400, 1, -5.0),
        StageResult(3, 1, 400, 1, None),
        StageResult(3, 2, 800, 1, 99.0),
    ]
    population = [Individual(Birth(result.id, pogo), result.fitness) for result in results]
    seen = contenders(population, results, RACING)
    assert [one.fitness and round(3 * one.fitness) for one in seen] == [3, 1, None, 2]


@pytest.mark.parametrize("selection", ["pareto", "novelty", "coevolution"])
@pytest.mark.parametrize(
    ("distances", "winner"),
    [
        ([(2, 8), (3,)], 1),  # Body 0 has come farther only because it has learned for longer.
        ([(3, 1), (2,)], 0),
        ([(2, 8), (3, 7)], 0),
        ([(2, 8), (3, 7), (1,)], 0),  # A younger third does not hold the two to its own age.
    ],
)
def test_contestants_meet_at_the_greatest_age_that_they_share(pogo, selection, distances, winner):
    stages = [(id, *each) for id, own in enumerate(distances) for each in enumerate(own)]
    results = [StageResult(id, stage, 100 * 4**stage, 1, 5.0) for id, stage, _ in stages]
    lived = [Individual(Birth(id, pogo), 5.0, distance=metres) for id, _, metres in stages]
    population, count = contenders(lived, results, RACING), len(distances)
    settings = Tournament(population_size=count, size=count, selection=selection)
    rng = np.random.default_rng(0)
    assert {breed(population, count, settings, rng).parent for _ in range(12)} == {winner}


@pytest.mark.parametrize(
    ("total", "racing", "message"),
    [
        (None, {}, "total_steps must be given"),
        (1000, {}, "total_steps is 1,000, but the founders' .* and the play-off can take 1,300"),
        (4000, {"final_share": 0.1}, "final_share is too little .* play-off of 860"),
        (4000, {"ages": (1, 0.5)}, "ages must be one or more rising"),
        (4000, {"promoted_share": (0.5, 0.5)}, "has 2 shares, but Racing.ages has 2 ages"),
        (4000, {"promoted_share": (1.5,)}, "promoted_share"),
        (4000, {"playoff_age": 0.5}, "playoff_age must be at least"),
        (4000, {"min_episode_steps": 11}, "at most Task.episode_steps"),
    ],
)
def test_a_race_that_cannot_be_run_is_refused(total, racing, message):
    with pytest.raises(InputError, match=message):
        experiment_of(total, **racing)
