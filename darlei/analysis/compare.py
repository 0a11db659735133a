"""Sets runs side by side. Those that differ only in their seed make one condition."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from darlei.analysis import trends
from darlei.analysis.figures import paper
from darlei.analysis.figures.conditions import best_so_far, diversity_figures, scores
from darlei.analysis.figures.paper import Conditions
from darlei.analysis.history import History
from darlei.analysis.trends import Row
from darlei.config import reread
from lerl.common.compare import (
    TABLES,
    Comparison,
    counted_seeds,
    find_runs,
    group_by_condition,
    improvement,
    missing_scores,
)
from lerl.common.errors import InputError
from lerl.common.reporting import statistics
from lerl.common.reporting.figures import FigureSpec, colours_for
from lerl.common.reporting.statistics import too_few_seeds
from lerl.common.reporting.tables import Table, shown_table
from lerl.common.runs.outputs import Outputs
from lerl.common.settings import as_list

COMPARISON = Outputs("darlei compare", "DARLEI: runs that differ", TABLES)
_CONDITION_COLUMNS = {
    "task": "Task",
    "condition": "Condition",
    "seeds": "Seeds",
    "steps": "Steps per run",
    "score": "Score",
    "founder_score": "Best founder's score",
    "speed": "Speed, m/s",
    "best_fitness": "Best fitness",
}
# Settings that change what a number means, and not only how high it comes out.
_INCOMPARABLE_SETTINGS = {
    "Lifetime.fitness": "fitness is not comparable, but scores are",
    "Task.name": "their scores are not comparable",
    "Task.rewards": "they were not paid alike",
    "Task.seed": "their terrain may differ",
    "Task.roughness": "their terrain may differ",
    "Task.courses": "their terrain may differ",
    **dict.fromkeys(
        ("Task.posture_weight", "Task.fall_penalty", "Task.speed_limit", "Task.power_cost"),
        "they were not paid alike",
    ),
    "Task.episode_steps": "longer episodes can earn more",
    "Physics.backend": "they were not simulated alike",
    "Design.robot": "their steps may not be equally long",
    **dict.fromkeys(
        ("Changes.delays", "Changes.masses", "Changes.frictions", "Changes.refinements"),
        "each is scored under its own changes",
    ),
}


def compare(runs: Sequence[str | Path], out: str | Path, *, verbose: bool = False) -> Path:
    """Writes tables, figures and a report that compare runs. Returns the report's path.

    Args:
        runs: Run directories, or folders of them. The first condition is the others' reference.
        out: The folder for the results.
        verbose: Whether to print the main table and the notes.
    """
    out = Path(out).expanduser()
    COMPARISON.check(out)
    return _compared(_read(as_list(runs))).write(COMPARISON, out, verbose)


def _compared(given: Conditions) -> Comparison:
    conditions, rows, all_rows, notes = {}, {}, [], []
    for name, histories in given.items():
        own = [run_row(history, name) for history in histories]
        are_whole = [row["status"] == "finished" for row in own]
        counts = counted_seeds([row["steps"] for row in own], are_whole)
        conditions[name] = list(itertools.compress(histories, counts))
        rows[name] = list(itertools.compress(own, counts))
        all_rows += own
        notes += [
            f"{row['run']} is {row['status']}, after {row['lifetimes']} lifetimes"
            + ("." if is_counted else f", and is left out of {name}.")
            for row, is_counted in zip(own, counts, strict=True)
            if row["status"] != "finished"
        ]
    by_condition = list(map(_condition_row, rows.values()))
    return Comparison(
        subtitle="DARLEI: runs that differ only in their seed make one condition.",
        notes=[*notes, *_notes(conditions, rows)],
        by_run=all_rows,
        by_condition=by_condition,
        table=Table(*shown_table(by_condition, _CONDITION_COLUMNS), text_columns=2),
        title="Results",
        caption=(
            "Interquartile means over seeds, with 95% bootstrap intervals. A score is a body's "
            "mean evaluation return. The best fitness is the highest of many, so it includes luck."
        ),
        improvements=list(_improvements(conditions, rows)),
        improvement_caption=(
            "How likely a run is to beat one of the reference. At 0.5, neither is better."
        ),
        figures=_figures(conditions, rows),
    )


def _read(runs: Sequence[str | Path]) -> Conditions:
    if not runs:
        raise InputError("Give at least one run, or a folder of runs.")
    histories = [History.read(path) for path in find_runs(runs)]
    for history in histories:
        if history.champion is None:
            raise InputError(f"No lifetime in {history.run.path} has succeeded. Leave it out.")
        _ = history.experiment  # This names a `config.gin` that is missing or damaged.
    return group_by_condition(histories, lambda history: history.run, reread)


def _improvements(conditions: Conditions, rows: Mapping[str, Sequence[Row]]) -> Iterator[Row]:
    """Sets each condition against the first, on each measure that both have."""
    reference, *others = conditions
    for name in others:
        fitness = {conditions[side][0].written("Lifetime.fitness") for side in (name, reference)}
        measures = ("score", "best_fitness") if len(fitness) == 1 else ("score",)
        for measure in measures:
            ours, theirs = _over_seeds(rows[name], measure), _over_seeds(rows[reference], measure)
            if ours and theirs:
                sides = {"task": rows[name][0]["task"], "condition": name, "reference": reference}
                yield sides | {"measure": measure} | improvement(ours, theirs)


def _notes(conditions: Conditions, rows: Mapping[str, Sequence[Row]]) -> Iterator[str]:
    for name, runs in rows.items():
        if caution := too_few_seeds(name, len(runs)):
            yield caution
        unscored = [run["run"] for run in runs if run["score"] is None]
        if note := missing_scores("darlei", name, len(runs), unscored):
            yield note
    for setting, consequence in _INCOMPARABLE_SETTINGS.items():
        if len({runs[0].written_in_full(setting) for runs in conditions.values()}) > 1:
            yield f"The conditions differ in {setting}, so {consequence}."
    for name, (first, *_) in conditions.items():
        if first.has_stages:
            yield f"In {name}, the best founder may have learned far less than the champion."
        if first.experiment.tournament.selection == "coevolution":
            yield f"In {name}, each champion is scored on its own terrain."
        if first.is_game:
            yield f"In {name}, each champion meets its own run's opponents. Use `darlei contest`."
    steps = [run["steps"] for runs in rows.values() for run in runs]
    if max(steps) > 1.05 * min(steps):
        yield f"The budgets are not equal: runs took from {min(steps):,} to {max(steps):,} steps."


def _figures(conditions: Conditions, rows: Mapping[str, Sequence[Row]]) -> Iterator[FigureSpec]:
    """Yields each figure that these runs have the data for."""
    colours = dict(zip(conditions, colours_for(len(conditions)), strict=True))
    if any(run["score"] is not None for runs in rows.values() for run in runs):
        caption = "A dot for each run, a line at their interquartile mean, and its 95% interval."
        yield FigureSpec("scores", "Scores", caption, partial(scores, rows, colours))
    yield FigureSpec(
        "best_so_far",
        "The best so far",
        "A line for each run.",
        partial(best_so_far, conditions, colours),
    )
    if len({runs[0].experiment.lifetime.num_envs for runs in conditions.values()}) > 1:
        yield FigureSpec(
            "figure2",
            "Figure 2: the number of environments",
            "A dot for each founder. A worker's first lifetime includes compilation, and workers "
            "that share a device slow each other.",
            partial(paper.figure_2, conditions),
        )
    if len({runs[0].experiment.arena.radius for runs in conditions.values()}) > 1:
        yield FigureSpec(
            "figure3",
            "Figure 3: the arena's radius",
            "A dot for each founder. Collisions are the steps of a fitness episode that were spent "
            "in contact with another creature.",
            partial(paper.figure_3, conditions),
        )
    bred = {name: runs for name, runs in conditions.items() if any(r.has_bred for r in runs)}
    if bred:
        caption = f"{paper.FIGURE_7_CAPTION} A condition's seeds are pooled."
        yield FigureSpec(
            "figure7",
            "Figure 7: mutations",
            caption,
            partial(paper.figure_7, bred, colours),
        )
        yield from diversity_figures(bred, colours)


def run_row(history: History, condition: str) -> Row:
    """Returns a row of `summary.csv`.

    Its score, speed and length are from the champion's evaluation.
    """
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


def _over_seeds(runs: Sequence[Row], measure: str) -> list[float] | None:
    """Returns the values of the runs that have one, or None if none has."""
    return [run[measure] for run in runs if run[measure] is not None] or None


def _condition_row(runs: Sequence[Row]) -> Row:
    row = {
        "task": runs[0]["task"],
        "condition": runs[0]["condition"],
        "seeds": len(runs),
        "steps": round(sum(run["steps"] for run in runs) / len(runs)),
    }
    for measure in ("score", "founder_score", "speed", "best_fitness", "founders_alive"):
        values = _over_seeds(runs, measure)
        row[measure] = values and statistics.interquartile_mean(values)
    return row
