"""Sets runs side by side, and beside Dopamine's baselines."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from lerl.analysis.compare import figures, summaries
from lerl.analysis.compare.aggregation import aggregate, write_aggregate
from lerl.analysis.compare.curves import Condition, Window
from lerl.analysis.compare.figures import Panels
from lerl.analysis.compare.loading import BaselineChoice, Inputs, load_inputs
from lerl.analysis.compare.methods import Factors, find_methods
from lerl.common.compare import TABLES, Comparison, missing_scores
from lerl.common.files import user_path
from lerl.common.reporting.figures import FigureSpec, colours_for
from lerl.common.reporting.statistics import too_few_seeds
from lerl.common.runs.outputs import Outputs
from lerl.common.settings import as_list, checked_argument

COMPARISON = Outputs("lerl compare", "LERL on ", (*TABLES, "table.md"))
_CONDITION_COLUMNS = {
    "seeds": "Seeds",
    "members": "Members",
    "steps_per_agent": "Steps per agent",
    "steps": "Steps in total",
    "frames_per_agent": "Frames per agent",
    "frames": "Frames in total",
    "mean_train_return": "Training return, mean",
    "train_return": "Training return, IQM",
    "eval_return": "Evaluation return, IQM",
    "score": "Score, IQM",
}


def compare(
    runs: Sequence[str | Path],
    out: str | Path,
    *,
    baselines: str | Path | None = None,
    baseline_set: BaselineChoice | None = None,
    game: str | None = None,
    last: int | None = None,
    auc: bool = False,
    verbose: bool = False,
) -> Path:
    """Writes tables, figures and a report that compare runs. Returns the report's path.

    Runs on several games also get normalised aggregates and performance profiles.

    Args:
        runs: Run directories, ours or Dopamine's, or folders of them.
        out: The folder for the results.
        baselines: A folder of Dopamine's published JSON files, in place of the download.
        baseline_set: `'jax'`, `'tf'` or `'none'`. By default the one that matches each run.
        game: Keeps only this game's runs. Without runs, it draws the published curves alone.
        last: Tables hold the mean return of this many last iterations, and not of one.
        auc: Tables hold the area under the learning curve, divided by its steps.
        verbose: Whether to print the main tables and the notes.
    """
    checked_argument("baseline_set", baseline_set, BaselineChoice | None)
    window = Window.checked(last, auc)
    runs, out = as_list(runs), user_path(out)
    COMPARISON.check(out)
    inputs = load_inputs(runs, game, user_path(baselines) if baselines else None, baseline_set)
    return _compared(inputs, window, verbose).write(COMPARISON, out, verbose)


def _compared(inputs: Inputs, window: Window, verbose: bool) -> Comparison:
    conditions = _coloured(sorted(inputs.conditions, key=lambda condition: condition.task))
    whole = [condition.filled_in() for condition in conditions]
    factors = Factors(conditions)
    outcomes = [
        outcome
        for condition in conditions
        for reference in summaries.references(condition, conditions)
        for outcome in summaries.improvements(condition, reference, window)
    ]
    notes = [
        *inputs.notes,
        *(outcome for outcome in outcomes if isinstance(outcome, str)),
        *_cautions(conditions),
        *_left_out(conditions),
        *_window_notes(whole, window),
        *_lack_of_control(conditions),
    ]
    by_run = [r | factors.values(c) for c in whole for r in summaries.run_rows(c, window)]
    by_condition = [summaries.condition_row(c, window) | factors.values(c) for c in whole]
    shown = [row | factors.shown(c) for c, row in zip(conditions, by_condition, strict=True)]

    over_games, write_more = aggregate(conditions, factors, window), None
    if isinstance(over_games, str):
        notes.append(over_games)
    elif over_games:
        write_more = partial(write_aggregate, over_games, factors, verbose=verbose)

    subtitle = f"LERL on {', '.join(dict.fromkeys(c.task for c in conditions))}."
    if any(condition.source == "published" for condition in conditions):
        subtitle += " Published curves are by the Dopamine authors (Apache-2.0)."
    return Comparison(
        subtitle=subtitle,
        notes=notes,
        by_run=by_run,
        by_condition=by_condition,
        table=factors.table(shown, _columns(conditions)),
        title="Area under the curve" if window.auc else str(window).capitalize(),
        caption=(
            f"Returns are means over the members, {window}. The score is the champion's mean "
            "return on fresh episodes. IQM is the interquartile mean over seeds, with a 95% "
            "bootstrap interval."
        ),
        legend=[f"Training and evaluation returns are taken {window}."] if window.is_chosen else [],
        footnotes=list(_left_out(conditions)),
        improvements=[outcome for outcome in outcomes if not isinstance(outcome, str)],
        improvement_caption=(
            "A population of seven takes seven times the steps of one agent. Per agent, its "
            "average member meets the reference. In total, its best member does, which is high "
            "partly by chance; the score is free of that. A probability of 0.5 is a draw."
        ),
        figures=_figures(conditions),
        write_more=write_more,
    )


def _coloured(conditions: Sequence[Condition]) -> list[Condition]:
    """Gives each method one colour, on every game and in every figure."""
    methods = find_methods(conditions, Factors(conditions))
    colours = {
        id(condition): colour
        for method, colour in zip(methods, colours_for(len(methods)), strict=True)
        for condition in method.games.values()
    }
    return [dataclasses.replace(each, colour=colours[id(each)]) for each in conditions]


def _columns(conditions: Sequence[Condition]) -> dict[str, str]:
    """Returns the main table's titles, which count frames only if every task has them."""
    unused = "steps" if all(each.unit == "Frames" for each in conditions) else "frames"
    return {name: title for name, title in _CONDITION_COLUMNS.items() if unused not in name}


def _left_out(conditions: Sequence[Condition]) -> Iterator[str]:
    for condition in conditions:
        for run in condition.left_out:
            yield (
                f"{run.path} is left out of {condition.name}, since it has only "
                f"{len(run.steps)} iterations, or has not finished."
            )
        if condition.source != "lerl":
            continue
        if not condition.has_finished:
            yield f"No run of {condition.name} has finished."
        unscored = [str(run.path) for run in condition.runs if run.score is None]
        if note := missing_scores("lerl", condition.name, len(condition.runs), unscored):
            yield note


def _cautions(conditions: Sequence[Condition]) -> Iterator[str]:
    for condition in conditions:
        if condition.caveat:
            yield condition.caveat
        if ("Evolution.score", "'evaluation'") in condition.settings:
            yield f"{condition.name} selects by evaluation episodes, whose steps no total counts."
        if caution := too_few_seeds(condition.name, len(condition.runs)):
            yield caution
        if any(len(run.steps) > condition.num_iterations for run in condition.runs):
            yield (
                f"The runs of {condition.name} differ in length. Their returns are compared at the "
                f"{condition.num_iterations} iterations that all have."
            )
        is_missing = np.isnan(condition.returns()[-1])
        if is_missing.all(axis=1).any():
            yield (
                f"{condition.name} is left out wherever training returns are compared, since one "
                "of its runs has none. A member has one once it finishes a training episode."
            )
        elif is_missing.any():
            yield (
                f"In {condition.name}, {is_missing.sum()} of the {is_missing.size} members have no "
                "last training return, since they diverged or finished no episode. Its returns "
                "are those of the others, and so may be too high."
            )


def _lack_of_control(conditions: Sequence[Condition]) -> Iterator[str]:
    populations = [c for c in conditions if c.num_members > 1]
    if lacking := [c.name for c in populations if not summaries.single_agents(c, conditions)]:
        whose = "any population" if len(lacking) == len(populations) else ", ".join(lacking)
        yield (
            f"No single agent here had the total steps of {whose}, so this does not show whether a "
            "population is worth them. For that control, add gin_configs/lerl/single.gin."
        )


def _window_notes(conditions: Sequence[Condition], window: Window) -> Iterator[str]:
    for condition in conditions:
        if condition.num_iterations < (window.last or 1):
            yield (
                f"{condition.name} has only {condition.num_iterations} of the {window.last} "
                "iterations that were asked for, so its returns are the mean of them all."
            )
    if window.is_wide and any(condition.is_unlinked for condition in conditions):
        yield (
            "Dopamine's JAX files do not say which run a value is from. Over several iterations "
            "the mean of their runs counts as one run, with no interval or probability of "
            "improvement."
        )


def _by_task(conditions: Sequence[Condition]) -> Panels:
    """Returns a panel for each task, from `conditions` that are sorted by task."""
    return [list(panel) for _, panel in itertools.groupby(conditions, lambda c: c.task)]


def _figures(conditions: Sequence[Condition]) -> Iterator[FigureSpec]:
    """Yields each figure that these conditions have the data for."""

    def having(column: str) -> list[Condition]:
        # The first iterations may end before any episode does.
        return [c for c in conditions if np.isfinite(c.returns(column)[-1]).any(axis=1).all()]

    def comparable(ours: Condition) -> list[Condition]:
        found = summaries.references(ours, trained)
        return [other for other in found if summaries.overlap(ours, other, "per agent")]

    trained = having("train_return")
    pairs = [[c, *comparable(c)[:1]] for c in trained if c.source == "lerl"]
    matched = {c.baseline for c in trained}
    leading = [c for c in trained if c.source != "dopamine" and c.name not in matched]
    for agent in dict.fromkeys(c.agent or "Dopamine" for c in leading):
        baselines = {c.baseline for c in trained if c.agent == agent}
        chosen = [c for c in trained if c.agent in (agent, None) or c.name in baselines]
        yield FigureSpec(
            f"figure2_{re.sub(r'[^a-z0-9]+', '_', agent.lower())[:60]}",
            f"Figure 2: {agent}",
            "The best curve is a population's best member, as a mean over its seeds, or the best "
            "of the lone agents. Dots stand for published values whose run is not recorded.",
            partial(figures.figure_2, _by_task(chosen)),
        )
    evolving = [
        pair
        for pair in pairs
        if len(pair) == 2 and pair[0].cycle and pair[0].num_iterations >= 2 * pair[0].cycle
    ]
    if evolving:
        caption = "Growth from each evolution cycle to the next, and the lead over the reference."
        draw = partial(figures.figure_3, evolving)
        yield FigureSpec("figure3", "Figure 3: growth rate", caption, draw)
    if pairs:
        caption = "Each condition beside its reference."
        draw = partial(figures.figure_4, pairs)
        yield FigureSpec("figure4", "Figure 4: best and median", caption, draw)
    bands = "Lines are interquartile means over seeds, and bands their 95% bootstrap intervals."
    of_the_best = f"{bands} A population's best member is high partly by chance."
    if trained:
        draw = partial(figures.equal_frames, _by_task(trained))
        yield FigureSpec(
            "equal_frames", "Per agent, and at equal steps in total", of_the_best, draw
        )
    if timed := [c for c in trained if c.cpu_seconds_so_far() is not None]:
        caption = (
            f"{of_the_best} The time is the mean over seeds, on all cores, with compilation. It is "
            "comparable only on one kind of machine, and leaves out a GPU's work."
        )
        draw = partial(figures.cpu_time, _by_task(timed))
        yield FigureSpec("cpu_time", "At equal CPU time", caption, draw)
    if evaluated := having("eval_return"):
        draw = partial(figures.evaluation_returns, _by_task(evaluated))
        yield FigureSpec("eval_return", "Evaluation returns", bands, draw)
