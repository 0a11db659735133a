"""Ranks a run's bodies by their records, and names those that play off to be its champion."""

from collections.abc import Sequence

from darlei.evolution import racing
from darlei.records import LifetimeRecord
from darlei.settings import Experiment

FINALISTS = 4


def standings(records: Sequence[LifetimeRecord], experiment: Experiment) -> list[int]:
    """Returns the ids of the bodies that have a fitness, from the best to the worst."""
    if experiment.task.is_game:
        return _in_a_game(records, experiment)
    results = [record.stage_result for record in records]
    order, kept = (
        racing.standings(results, experiment.racing),
        racing.kept_stages(results, experiment.racing),
    )
    if experiment.tournament.selection == "coevolution":
        lines = {(record.id, record.stage): record for record in records}
        return sorted(order, key=lambda id: -_roughness_crossed(lines[kept[id][:2]], experiment))
    if order and not _is_decided(results, experiment):
        # The body that has gone furthest may only have had its turn first, and played badly.
        best = max(order, key=lambda id: kept[id].fitness or 0)
        order.sort(key=lambda id: id != best)
    return order


def finalists(records: Sequence[LifetimeRecord], experiment: Experiment) -> list[int]:
    """Returns the ids of the best few bodies and the best founder, if they must play off.

    Only those enter that met the same opponents as the leader, and crossed as rough a terrain.
    """
    results = [record.stage_result for record in records]
    has_played_off = experiment.racing.final_share and _is_decided(results, experiment)
    if has_played_off or not experiment.tournament.episodes_of_a_finalist:
        return []
    kept = racing.kept_stages(results, experiment.racing)
    lines = {(record.id, record.stage): record for record in records}
    ranked = [lines[kept[id][:2]] for id in standings(records, experiment)]

    def trial(record: LifetimeRecord) -> tuple[tuple[int, ...], float]:
        return record.opponents, _roughness_crossed(record, experiment)

    rivals = [record for record in ranked if trial(record) == trial(ranked[0])]
    founders = [record for record in rivals if record.parent is None]
    ids = list(dict.fromkeys(record.id for record in (*rivals[:FINALISTS], *founders[:1])))
    return ids if len(ids) > 1 else []


def _is_decided(results: racing.Results, experiment: Experiment) -> bool:
    """Says whether a race has a winner. A run without a budget needs none."""
    return (
        not experiment.tournament.has_budget
        or any(result.stage > experiment.racing.playoff for result in results)
        or racing.next_stage(results, (), experiment) is None
    )


def _roughness_crossed(record: LifetimeRecord, experiment: Experiment) -> float:
    """Returns the roughness of the body's terrain if it has crossed that, and otherwise 0.

    The fittest body is apt to be on the easiest terrain, so the terrain counts first.
    """
    has_crossed = (record.distance or 0) >= experiment.tournament.min_travel
    return record.terrain[1] if record.terrain and has_crossed else 0


def _in_a_game(records: Sequence[LifetimeRecord], experiment: Experiment) -> list[int]:
    """Ranks later generations first, but not one whose best may be yet to come."""
    settings = experiment.tournament
    children = len(records) - settings.population_size
    whole = len(records) - max(children, 0) % settings.tournaments_per_generation
    merits = {
        record.id: (place < whole, record.generation, record.fitness)
        for place, record in enumerate(records)
        if record.fitness is not None
    }
    return sorted(merits, key=merits.__getitem__, reverse=True)
