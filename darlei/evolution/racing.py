"""Racing: which body learns next, and for how long, within a budget of steps.

A run has three parts. In the search, new bodies get a short first stage, and the best of those at
each age go on to the next. In the play-off, the best few learn to one age and play new episodes.
Its winner then learns with all the steps that are left, and keeps its best policy.

Every function here depends on the stages that have finished, and on nothing else.
"""

import collections
import dataclasses
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from darlei.evolution.population import Individual, Population
from darlei.settings import Experiment, Racing, Stage

_MOST_FAILURES = 2


class StageResult(NamedTuple):
    """What came of one stage.

    `age` is the body's learning steps so far, and `cost` all the steps of this stage alone.
    """

    id: int
    stage: int
    age: int
    cost: int
    fitness: float | None  # None if the stage failed.


Results = Sequence[StageResult]  # In the order of finishing.


def next_stage(
    results: Results, under_way: Collection[Stage], experiment: Experiment
) -> Stage | None:
    """Returns what a free worker should do. With None and nothing `under_way`, the run is over."""
    racing, founders = experiment.racing, experiment.tournament.population_size
    born = {result.id for result in results} | {stage.id for stage in under_way}
    newest = next(id for id in range(len(born) + 1) if id not in born)
    if newest < founders:
        return experiment.stage(newest, 0)
    if sum(result.stage == 0 for result in results) < founders:
        return None

    costs = [(result.stage, result.cost) for result in results]
    costs += [(stage.number, experiment.cost_of(stage)) for stage in under_way]
    total = experiment.total_steps
    left = total - sum(cost for _, cost in costs)
    searched = sum(cost for number, cost in costs if number < racing.playoff)
    left_to_search = min(
        left - experiment.playoff_cost, (1 - racing.final_share) * total - searched
    )
    busy = {stage.id for stage in under_way}
    for id, number in (*_promotions(results, busy, racing), (newest, 0)):
        # A body that could never reach the last age would be of no use.
        path = [experiment.stage(id, later) for later in range(number, racing.playoff)]
        if sum(map(experiment.cost_of, path)) <= left_to_search:
            return path[0]

    if not racing.final_share or any(stage.number != racing.playoff for stage in under_way):
        return None
    for stage in _playoff(results, busy, experiment):
        if experiment.cost_of(stage) <= left:
            return stage
    return None if under_way else _further_training(results, left, experiment)


def kept_stages(results: Results, racing: Racing) -> dict[int, StageResult]:
    """Returns, for each body that has a fitness, the stage whose policy it keeps.

    That is its last, except that further training must improve on it. PPO can lose a good gait.
    """
    kept: dict[int, StageResult] = {}
    for result in results:
        if result.fitness is not None:
            earlier = kept[result.id].fitness if result.stage > racing.playoff else None
            if earlier is None or result.fitness > earlier:
                kept[result.id] = result
    return kept


def standings(results: Results, racing: Racing) -> list[int]:
    """Returns the ids of the bodies that have a fitness, with the leader first.

    A body is above all those that it has outlasted, and is compared only with those of its age.
    The winners of several play-offs, as after a raised budget, are compared as they now stand.
    """
    kept = kept_stages(results, racing)
    reached = {one.id: one.stage for one in results if one.fitness is not None}
    merit = {id: (min(reached[id], racing.playoff + 1), one.fitness) for id, one in kept.items()}
    return sorted(merit, key=merit.__getitem__, reverse=True)


def contenders(population: Population, results: Results, racing: Racing) -> list[Individual]:
    """Returns who enters tournaments: each body once, as its last stage of the search left it.

    `population` has an individual for each of the `results`. Fitness at different ages cannot be
    compared, so with several ages a body's rank stands in for it, from just above 0 to 1.
    """
    searched = [
        (one, result)
        for one, result in zip(population, results, strict=True)
        if result.stage == 0 or (result.stage < racing.playoff and result.fitness is not None)
    ]
    bodies = {one.id: one for one, _ in searched}
    if len(racing.ages) > 1:
        stages = collections.defaultdict(list)
        for one, _ in searched:
            stages[one.id].append(one)
        order = standings([result for _, result in searched], racing)
        for place, id in enumerate(order):
            rank = 1 - place / len(order)
            bodies[id] = dataclasses.replace(bodies[id], fitness=rank, stages=tuple(stages[id]))
    return list(bodies.values())


def _promotions(
    results: Results, busy: Collection[int], racing: Racing
) -> Iterator[tuple[int, int]]:
    """Yields each body that has earned its next stage, and that stage's number.

    The youngest come first, so that more peers are known when a longer stage is granted.
    """
    reached = {result.id: result.stage for result in results}
    for number in range(racing.playoff - 1):
        peers = [one for one in results if one.stage == number and one.fitness is not None]
        # Rounded first, since 0.29 × 100 is a little below 29.
        places = math.floor(round(racing.promoted_shares[number] * len(peers), 9))
        for id in standings(peers, racing)[:places]:
            if reached[id] == number and id not in busy:
                yield id, number + 1


def _playoff(results: Results, busy: Collection[int], experiment: Experiment) -> Iterator[Stage]:
    """Yields a stage of the play-off for each finalist that has not played in one yet."""
    racing, latest = experiment.racing, {result.id: result for result in results}
    search = [result for result in results if result.stage < racing.playoff]
    failed = {one.id for one in results if one.fitness is None and one.stage <= racing.playoff}
    able = [id for id in standings(search, racing) if id not in failed]
    for id in able[: racing.finalists]:
        if latest[id].stage < racing.playoff and id not in busy:
            yield experiment.stage(id, racing.playoff)._replace(start=latest[id].age)


def _further_training(results: Results, left: int, experiment: Experiment) -> Stage | None:
    """Returns the winner's next stage.

    It is at most a lifetime, so that a run that is killed loses no more than usual. The next best
    takes over from a winner that keeps failing, or where no play-off was affordable.
    """
    racing, lifetime = experiment.racing, experiment.lifetime
    order = standings([result for result in results if result.stage <= racing.playoff], racing)
    failures = collections.Counter(result.id for result in results if result.fitness is None)
    id = next((id for id in order if failures[id] < _MOST_FAILURES), None)
    if id is None:
        return None
    own = [result for result in results if result.id == id]
    age = max(result.age for result in own if result.fitness is not None)
    stage = experiment.playing_off(Stage(id, max(own[-1].stage, racing.playoff) + 1, age, age, 0))
    batches = min((left - experiment.cost_of(stage)) // lifetime.batch_size, lifetime.num_updates)
    return stage._replace(end=age + batches * lifetime.batch_size) if batches > 0 else None
