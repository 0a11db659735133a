"""LERL's studies. The score is the champion's mean return on 100 evaluation episodes."""

import dataclasses

import numpy as np

import lerl
from benchmarks.scores.minatar import PUBLISHED
from benchmarks.studies.study import Study
from lerl import sweeping
from lerl.analysis.compare.curves import Curves
from lerl.records import Run

EPISODES = 100


def evaluate(path):
    lerl.evaluate(path, episodes=EPISODES)


def measures(path):
    run = Run.read(path)
    return {
        "steps": run.total_steps,
        "score": round(run.evaluation.estimate.value, 3),
        "score_episodes": len(run.evaluation.returns),
        "last_train_return": round(run.metrics["train_return"][-5:].mean(), 3),
        "mean_train_return": round(run.metrics["train_return"].mean(), 3),
    }


def measures_with_cost(path):
    """The return is over the last twentieth of the run, and a search's is its winner's."""
    run = Run.read(path)
    returns = Curves.of_run(run).train_return
    return {
        "steps": run.total_steps,
        "cpu_seconds": round(run.cpu_seconds.sum()),
        "score": round(run.evaluation.estimate.value, 2),
        "last_train_return": round(np.nanmean(returns[-max(len(returns) // 20, 1) :]), 2),
    }


def study(name, pairs=None, measures=measures, **options):
    system = dataclasses.replace(sweeping.SYSTEM, evaluate=evaluate)
    return Study(f"lerl_{name}.gin", system, measures, "breakout", pairs, **options)


STUDIES = {
    "lerl_study": study(
        "study",
        [
            ("lerl", "no_evolution"),
            ("no_lineage", "no_evolution"),
            ("pbt", "no_evolution"),
            ("lerl", "no_lineage"),
            ("lerl_plus", "no_evolution"),
            ("lerl_plus", "lerl"),
            ("lerl_plus", "pbt"),
        ],
    ),
    "lerl_sharing": study(
        "sharing",
        [("sharing_alone", "no_evolution"), ("lerl_plus", "sharing_alone")],
        beside="lerl_study",
    ),
    "lerl_one_agent": study(
        "one_agent", [("lerl", "one_agent"), ("lerl_plus", "one_agent")], beside="lerl_study"
    ),
    "lerl_single": study(
        "single",
        [
            ("best", "single_tuned"),
            *((name, "single") for name in ("best", "single_tuned", "pbt", "lerl")),
        ],
        measures_with_cost,
        published=PUBLISHED,
    ),
    "lerl_single_tuning": study("single_tuning", None, measures_with_cost, published=PUBLISHED),
    "lerl_best_tuning": study("best_tuning", None, measures_with_cost, published=PUBLISHED),
    "lerl_methods": study("methods"),
    "lerl_sensitivity": study("sensitivity"),
}
