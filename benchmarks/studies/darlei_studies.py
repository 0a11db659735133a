"""DARLEI's studies. The score is the champion's mean return on 100 evaluation episodes."""

import dataclasses
import statistics

import darlei
from benchmarks.studies.study import Study
from darlei import sweeping
from darlei.analysis.compare import run_row
from darlei.analysis.history import History

_ROUGHNESS = 0.5
_FROM_THE_SUMMARY = (
    *("score", "score_episodes", "founders_alive", "body_distance", "retrained_fitness"),
    *("speed", "founder_score", "lifetimes", "failed"),
)


def retrain_and_evaluate(path):
    darlei.retrain(path)
    sweeping.SYSTEM.evaluate(path)


def measures(path):
    history = History.read(path)
    summary, settings = run_row(history, condition=""), history.experiment
    # Many short lifetimes play more fitness episodes than few long ones, so those count too.
    played = sum(record.episode_length for record in history.ranked)
    # An archive keeps a founder that never breeds. This counts only those that still do.
    newest = list(history.records)[-settings.tournament.population_size :]
    row = {
        "steps": summary["steps"] + round(played * settings.lifetime.fitness_episodes),
        **{name: summary[name] for name in _FROM_THE_SUMMARY},
        "founders_of_newest": len({history.origins[id].founder for id in newest}),
        "champion_mutations": history.origins[history.champion.id].mutations,
    }
    return {name: value and round(value, 3) for name, value in row.items()}


def search_measures(path):
    """A run with a budget counts its fitness episodes itself. Its one worker has one core."""
    history = History.read(path)
    summary, champion = run_row(history, condition=""), history.champion
    row = {"steps": summary["steps"], "cpu_seconds": round(summary["worker_seconds"])}
    row |= {name: summary[name] for name in ("score", "retrained_fitness", "speed")}
    row |= {
        "retrainings": sum(fitness is not None for fitness in history.retrained[champion.id]),
        "bodies": summary["lifetimes"],
        "champion_mutations": history.origins[champion.id].mutations,
        "champion_steps": champion.steps,
    }
    return {name: value and round(value, 3) for name, value in row.items()}


def terrain_measures(path):
    """The champion plays 20 episodes on each of five courses that it has never met."""
    summary = run_row(History.read(path), condition="")
    played = [
        darlei.evaluate(path, episodes=20, course=course, roughness=_ROUGHNESS)
        for course in range(100, 105)
    ]
    distances = [evaluation.measures["distance"] for evaluation in played]
    return {
        "steps": summary["steps"],
        "cpu_seconds": round(summary["worker_seconds"]),
        "score": round(statistics.fmean(each.estimate.value for each in played), 1),
        "distance": round(statistics.fmean(distances), 1),
        "roughness": _ROUGHNESS,
        "least_distance": round(min(distances), 1),
        "bodies": summary["lifetimes"],
    }


STUDIES = {
    "darlei_terrain": Study(
        "darlei_terrain.gin",
        sweeping.SYSTEM,
        terrain_measures,
        "variable_terrain",
    ),
    "darlei_search": Study(
        "darlei_search.gin",
        dataclasses.replace(sweeping.SYSTEM, evaluate=retrain_and_evaluate),
        search_measures,
        "flat",
        [("racing", "paper"), ("racing", "best_founder"), ("best_founder", "paper")],
    ),
    "darlei_study": Study(
        "darlei_study.gin",
        dataclasses.replace(sweeping.SYSTEM, evaluate=retrain_and_evaluate),
        measures,
        "flat",
        [("paper", "random_search"), ("darlei_plus", "random_search"), ("darlei_plus", "paper")],
    ),
    "darlei_tuning": Study("darlei_tuning.gin", sweeping.SYSTEM, measures, "flat"),
}
