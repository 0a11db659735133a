"""Sets runs side by side. Those that differ only in their seed make one condition."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from darlei.analysis import comparison_figures, summaries
from darlei.analysis.figures import paper
from darlei.analysis.figures.paper import Conditions
from darlei.analysis.history import History
from darlei.analysis.trends import Row
from darlei.config import reread
from lerl.common import files
from lerl.common.compare import by_condition as group_by_condition
from lerl.common.compare import counted_seeds, find_runs
from lerl.common.config.settings import as_list
from lerl.common.errors import InputError
from lerl.common.reporting import report
from lerl.common.reporting.figures import FigureSpec, colours_for, save_figures
from lerl.common.reporting.statistics import too_few_seeds
from lerl.common.reporting.tables import flat_rows, latex_table, shown_table, text_table
from lerl.common.runs.outputs import Outputs
from lerl.common.terminal import printable, show

COMPARISON = Outputs(
    "darlei compare",
    "DARLEI: runs that differ",
    ("summary.csv", "conditions.csv", "improvement.csv", "table.tex"),
)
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
_IMPROVEMENT_COLUMNS = {
    "condition": "Condition",
    "reference": "Reference",
    "measure": "Measure",
    "value": "IQM",
    "reference_value": "Reference's IQM",
    "probability_of_improvement": "Probability of improvement",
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
        ("Task.posture_weight", "Task.fall_penalty", "Task.speed_limit"), "they were not paid alike"
    ),
    "Task.episode_steps": "longer episodes can earn more",
    "Physics.backend": "they were not simulated alike",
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
    given = _read(as_list(runs))
    with COMPARISON.writing(out) as draft:
        return out / _write(given, draft, verbose).name


def _write(given: Conditions, out: Path, verbose: bool) -> Path:
    conditions, rows, all_rows, notes = {}, {}, [], []
    for name, histories in given.items():
        own = [summaries.run_row(history, name) for history in histories]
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
    by_condition = list(map(summaries.condition_row, rows.values()))
    improvements = list(_improvements(conditions, rows))
    notes += _notes(conditions, rows)
    header, cells = shown_table(by_condition, _CONDITION_COLUMNS)

    figures = save_figures(_figures(conditions, rows), out)
    files.write_csv(out / "summary.csv", all_rows)
    files.write_csv(out / "conditions.csv", flat_rows(by_condition))
    files.write_csv(out / "improvement.csv", flat_rows(improvements))
    files.write_text(out / "table.tex", latex_table(header, cells, text_columns=2))
    if verbose:
        show("\n".join(map(printable, [text_table(header, cells), *notes])))

    sections = [report.Section("Notes", "", report.bullets(notes))] if notes else []
    caption = (
        "Interquartile means over seeds, with 95% bootstrap intervals. A score is a body's mean "
        "evaluation return. The best fitness is the highest of many, so it includes luck."
    )
    sections.append(report.Section("Results", caption, report.table(header, cells, text_columns=2)))
    if improvements:
        caption = "How likely a run is to beat one of the reference. At 0.5, neither is better."
        table = report.table(*shown_table(improvements, _IMPROVEMENT_COLUMNS), text_columns=3)
        sections.append(report.Section("Improvement", caption, table))
    facts = {"Conditions": len(conditions), "Runs": sum(map(len, rows.values()))}
    subtitle = "DARLEI: runs that differ only in their seed make one condition."
    return report.write_report(out, "Comparison", subtitle, facts, [*sections, *figures.values()])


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
    reference, *others = conditions
    for name in others:
        fitness = {conditions[side][0].written("Lifetime.fitness") for side in (name, reference)}
        measures = ("score", "best_fitness") if len(fitness) == 1 else ("score",)
        yield from summaries.improvements(rows[name], rows[reference], measures)


def _notes(conditions: Conditions, rows: Mapping[str, Sequence[Row]]) -> Iterator[str]:
    for name, runs in rows.items():
        if caution := too_few_seeds(name, len(runs)):
            yield caution
        unscored = [run["run"] for run in runs if run["score"] is None]
        if len(unscored) == len(runs):
            yield f"{name} has no score until `darlei evaluate` has played its runs."
        elif unscored:
            yield (
                f"The score of {name} is that of {len(runs) - len(unscored)} of its {len(runs)} "
                f"seeds, until `darlei evaluate` has played {', '.join(unscored)}."
            )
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
    """Each figure that these runs have the data for."""
    colours = dict(zip(conditions, colours_for(len(conditions)), strict=True))
    if any(run["score"] is not None for runs in rows.values() for run in runs):
        caption = "A dot for each run, a line at their interquartile mean, and its 95% interval."
        yield FigureSpec(
            "scores", "Scores", caption, partial(comparison_figures.scores, rows, colours)
        )
    yield FigureSpec(
        "best_so_far",
        "The best so far",
        "A line for each run.",
        partial(comparison_figures.best_so_far, conditions, colours),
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
        yield from comparison_figures.diversity_figures(bred, colours)
