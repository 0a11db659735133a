"""What evolution did over a run, as rows of numbers for figures and tables."""

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from darlei.analysis.history import History, SharedAge
from darlei.evolution import niches
from darlei.evolution.descriptors import mean_distance
from darlei.morphology.mutations import OPERATORS
from lerl.common.reporting.statistics import FEWEST_FOR_AN_INTERVAL

Row = dict[str, Any]

NO_MUTATION = "none: trained again"
_MOST_COMPARED = 200  # The pairs grow with the square of this.
_MOST_MOMENTS = 50


def living(history: History, finished: int) -> list[int]:
    """Returns the ids that a tournament could still draw once `finished` lifetimes were over.

    Where the strategy's code is absent, nobody is known to have died.
    """
    ids, settings = list(history.records)[:finished], history.tournament
    if settings is None or finished < settings.population_size:
        return ids
    with history.selection_in_force():
        alive = {id for niche in niches(history.population[:finished], settings) for id in niche}
    return [id for id in ids if id in alive]


def founders_alive(history: History, finished: int) -> set[int]:
    """Returns the founders that were then alive, or had a living descendant."""
    return {history.origins[id].founder for id in living(history, finished)}


def diversity(history: History) -> list[Row]:
    """Returns a row of `diversity_at` for the end of each generation, and one for now."""
    settings, finished = history.experiment.tournament, len(history.records)
    ends = range(settings.population_size, finished, settings.tournaments_per_generation)

    moments = (*thinned(ends, _MOST_MOMENTS), finished)
    return [{"lifetimes": moment} | diversity_at(history, moment) for moment in moments]


def diversity_at(history: History, finished: int) -> Row:
    """Counts the founders alive after `finished` lifetimes, and how far apart the living are."""
    if history.tournament is None:
        return {"founders_alive": None, "body_distance": None}
    compared = thinned(living(history, finished), _MOST_COMPARED)
    return {
        "founders_alive": len(founders_alive(history, finished)),
        "body_distance": mean_distance([history.genotype(id) for id in compared]),
    }


def fitness_changes(history: History) -> dict[str, dict[int, SharedAge | None]]:
    """Sets each child beside its parent, by operator. It gives None where either has no fitness."""
    changes: dict[str, dict[int, SharedAge | None]] = {name: {} for name in OPERATORS}
    for id, record in history.records.items():
        if record.parent is not None:
            pair = history.at_shared_age(id, record.parent)
            changes.setdefault(str(record.mutation), {})[id] = pair
    return {name: children for name, children in changes.items() if children}


def noise(history: History) -> list[tuple[int, float]]:
    """Returns what a child that changed nothing would gain, for each retrained parent.

    That is its fitness when trained again, less the one on record. Where children inherit, stop
    early or race, a retraining is no such child.
    """
    lifetime, parents = history.experiment.lifetime, set(history.parents.values())
    if lifetime.inherited_steps or lifetime.early_stop or history.experiment.racing.ages[0] != 1:
        return []
    return [
        (id, fitness - history.fitness[id])
        for id, again in history.retrained.items()
        for fitness in again
        if id in parents and fitness is not None
    ]


def by_mutations(histories: Sequence[History]) -> list[Row]:
    """Returns Figure 7's numbers, with the individuals of all runs pooled. `count` is per run.

    `change` is the percentage by which the end of a line, a body with no child, beats its founder,
    at the greatest age that the two share. `fitness` is that of the first stage.
    """
    counts: collections.Counter[int] = collections.Counter()
    fitness, changes = collections.defaultdict(list), collections.defaultdict(list)
    for history in histories:
        counts.update(origin.mutations for origin in history.origins.values())
        parents = set(history.parents.values())
        for id, value in history.fitness.items():
            founder, mutations = history.origins[id]
            fitness[mutations].append(value)
            pair = history.at_shared_age(id, founder)
            if mutations and id not in parents and pair and pair.others_fitness:
                changes[mutations].append(100 * pair.lead / abs(pair.others_fitness))
    return [
        {"mutations": mutations, "count": counts[mutations] / len(histories)}
        | _spread("fitness", fitness[mutations])
        | _spread("change", changes[mutations])
        for mutations in sorted(counts)
    ]


def _spread(name: str, values: Sequence[float]) -> Row:
    columns = [f"{name}_{kind}" for kind in ("q1", "median", "q3", "mean")]
    if not values:
        return dict.fromkeys(columns, math.nan)
    low, median, high = np.percentile(values, (25, 50, 75))
    if len(values) < FEWEST_FOR_AN_INTERVAL:
        low = high = math.nan
    return dict(zip(columns, [low, median, high, np.mean(values)], strict=True))


def thinned(items: Sequence[int], most: int) -> Sequence[int]:
    """Returns at most `most` of the items, evenly spaced."""
    return items[:: max(math.ceil(len(items) / most), 1)]
