"""The numbers of a comparison: by run, by condition, and one condition against another."""

from collections.abc import Iterator, Sequence

from darlei.analysis import trends
from darlei.analysis.history import History
from darlei.analysis.trends import Row
from lerl.common.reporting import statistics


def run_row(history: History, condition: str) -> Row:
    """A row of `summary.csv`. The score, speed and length are from the champion's evaluation."""
    records, champion, founder = history.records.values(), history.champion, history.best_founder
    evaluation, founder_evaluation = history.evaluation(champion), history.evaluation(founder)
    retrained = history.retrained.get(champion.id, []) if champion else []
    again = [fitness for fitness in retrained if fitness is not None]
    description = history.run.describe()
    return {
        "task": history.written("Task.name"),
        "condition": condition,
        "seed": description["seed"],
        "steps": history.total_steps,
        "score": evaluation and evaluation.estimate.value,
        "score_episodes": evaluation and len(evaluation.returns),
        "speed": evaluation and evaluation.measures.get("speed"),
        "episode_length": evaluation and evaluation.measures.get("episode_length"),
        "founder_score": founder_evaluation and founder_evaluation.estimate.value,
        "champion": champion and champion.id,
        "best_fitness": next((one.fitness for one in history.fittest), None),
        "best_founder_fitness": next(
            (one.fitness for one in history.fittest if one.parent is None), None
        ),
        "retrained_fitness": sum(again) / len(again) if again else None,
        **trends.diversity_at(history, len(records)),
        "lifetimes": len(records),
        "failed": len(history.failed),
        "stillborn": len(history.stillborn),
        "blow_ups": sum(record.all_blow_ups for record in history.last_lines),
        "worker_seconds": round(sum(line.seconds for line in history.lines), 3),
        "status": description["status"],
        "run": str(history.run.path),
    }


def over_seeds(runs: Sequence[Row], measure: str) -> list[float] | None:
    """Returns the values of the runs that have one, or None if none has."""
    return [run[measure] for run in runs if run[measure] is not None] or None


def condition_row(runs: Sequence[Row]) -> Row:
    row = {
        "task": runs[0]["task"],
        "condition": runs[0]["condition"],
        "seeds": len(runs),
        "steps": round(sum(run["steps"] for run in runs) / len(runs)),
    }
    for measure in ("score", "founder_score", "speed", "best_fitness", "founders_alive"):
        values = over_seeds(runs, measure)
        row[measure] = values and statistics.interquartile_mean(values)
    return row


def improvements(
    runs: Sequence[Row], reference: Sequence[Row], measures: Sequence[str]
) -> Iterator[Row]:
    """A row for each of `measures` that both sides have."""
    for measure in measures:
        ours, theirs = over_seeds(runs, measure), over_seeds(reference, measure)
        if ours and theirs:
            yield {
                "task": runs[0]["task"],
                "condition": runs[0]["condition"],
                "reference": reference[0]["condition"],
                "measure": measure,
                "value": statistics.interquartile_mean(ours),
                "reference_value": statistics.interquartile_mean(theirs),
                "probability_of_improvement": statistics.probability_of_improvement(ours, theirs),
            }
