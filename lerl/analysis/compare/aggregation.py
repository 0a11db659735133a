"""Puts each method's results on several games on one scale, after Agarwal and others (2021)."""

import dataclasses
import math
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from lerl.analysis.compare import summaries
from lerl.analysis.compare.baselines import RANDOM_AND_HUMAN
from lerl.analysis.compare.curves import Condition, Window
from lerl.analysis.compare.methods import Factors, Method, find_methods
from lerl.common import files
from lerl.common.reporting import report, statistics
from lerl.common.reporting.figures import FigureSpec, Plot, band_key, save_figures
from lerl.common.reporting.statistics import FEWEST_FOR_AN_INTERVAL, FEWEST_TO_TRUST
from lerl.common.reporting.tables import readable, text_table, write_for_papers
from lerl.common.terminal import printable, show

_MOST_NAMED = 8
_COLUMNS = {
    "seeds": "Seeds",
    "iqm": "IQM",
    "median": "Median",
    "mean": "Mean",
    "optimality_gap": "Optimality gap",
}
_PROFILES = "performance_profiles"
_RUNS = "normalised.csv"
_THRESHOLDS = 201
_WIDEST = 8  # A few Atari games give tens of times the human score, and would crowd out the rest.
_DASHES, _MOST_COLOURS = ("-", "--", ":", "-."), 20


class Scale(NamedTuple):
    """Holds the returns that count as 0 and as 1 on a game."""

    zero: float
    one: float
    is_human: bool

    def normalised(self, values: np.ndarray) -> np.ndarray:
        return (values - self.zero) / (self.one - self.zero or 1)


class Results(NamedTuple):
    method: Method
    values: dict[str, np.ndarray]  # For each game, a number for each run.


@dataclasses.dataclass(frozen=True)
class Aggregate:
    results: list[Results]
    scales: dict[str, Scale]  # By game.
    measure: str  # Its column in `summary.csv`.
    notes: list[str]

    @property
    def quantity(self) -> str:
        is_human = all(scale.is_human for scale in self.scales.values())
        measure = "score" if self.measure == "score" else "training return"
        return f"{'Human-normalised' if is_human else 'Normalised'} {measure}"

    def normalised(self, results: Results) -> list[np.ndarray]:
        return [scale.normalised(results.values[game]) for game, scale in self.scales.items()]


def aggregate(
    conditions: Sequence[Condition], factors: Factors, window: Window
) -> Aggregate | str | None:
    """Aggregates each method's results over the games.

    It returns None for a single game, and a note on the reason where several cannot be aggregated.
    """
    all_games = list(dict.fromkeys(condition.task for condition in conditions))
    if len(all_games) < 2:
        return None
    methods = find_methods(conditions, factors)
    runs = [run for method in _ours(methods) for c in method.games.values() for run in c.runs]
    if not window.is_chosen and 2 * sum(run.score is not None for run in runs) > len(runs):
        by_score = _aggregate(methods, all_games, window, uses_score=True)
        if isinstance(by_score, Aggregate):
            return by_score
    return _aggregate(methods, all_games, window, uses_score=False)


def _ours(methods: Sequence[Method]) -> list[Method]:
    return [method for method in methods if method.first.source == "lerl" and len(method.games) > 1]


def _aggregate(
    methods: Sequence[Method], all_games: Sequence[str], window: Window, uses_score: bool
) -> Aggregate | str:
    ours = _ours(methods)
    results = [_our_results(method, None if uses_score else window) for method in ours]
    results = [each for each in results if len(each.values) > 1]
    games = [game for game in all_games if all(game in each.values for each in results)]
    if not results or len(games) < 2:
        played = "; ".join(f"{m.name} plays {_listed(m.games)}" for m in methods)
        return (
            "There is no aggregate, since it needs two games on which all conditions have results: "
            f"{played}. Conditions on different games count as one if their names or their "
            "settings differ only in the game."
        )

    notes = [_measure_note(uses_score, window, games)]
    if not (uses_score or window.is_chosen):
        notes.append("Scores take its place once `lerl evaluate` has played the runs.")
    left_out = [*_left_out(methods, results, all_games), *_left_out_runs(ours, uses_score)]
    for method in methods:
        if method.first.source == "published":
            found = _published_results(method, results, games, None if uses_score else window)
            if isinstance(found, str):
                left_out.append(f"{method.name} is left out: {found}.")
            else:
                results.append(found)
                left_out.append(f"{method.name} is read at the steps per agent of our longest run.")
    scales = {game: _scale(game, results) for game in games}
    for game, scale in scales.items():
        if not scale.is_human and sum(len(each.values[game]) for each in results) == 1:
            return f"There is no aggregate: {game} has no human score, and one run sets no scale."
    notes += [*_scale_notes(scales), *left_out, *_cautions(results, games)]
    return Aggregate(results, scales, "score" if uses_score else "train_return", notes)


def _our_results(method: Method, window: Window | None) -> Results:
    """Returns scores, or with a `window` training returns, on the games that have them.

    Where the method has finished on some games, those on which it has not would be read too early.
    """
    finished = {game: c for game, c in method.games.items() if c.has_finished}
    values = {
        game: c.by_run(c.outcomes("per agent"), window) if window else summaries.scores(c) or np.nan
        for game, c in (finished or method.games).items()
    }
    known = {game: np.array(each) for game, each in values.items() if np.isfinite(each).all()}
    return Results(method, known)


def _published_results(
    method: Method, results: Sequence[Results], games: Sequence[str], window: Window | None
) -> Results | str:
    """Returns a published method's results on `games`, or why there are none.

    A published curve never takes a game away from our runs.
    """
    if window is None:
        return "published curves have no score. --last=1 compares training returns"
    ours = [each.method for each in results if each.method.first.source == "lerl"]
    curves, values = {}, {}
    for game in games:
        if game not in method.games:
            return f"it has no curve for {game}"
        longest = max((m.games[game].steps_so_far("per agent") for m in ours), key=np.max)
        curve = curves[game] = method.games[game].filled_in(longest)
        steps = curve.steps_so_far("per agent")
        end = np.searchsorted(steps, longest[-1] + summaries.SLACK * steps[0], side="right") - 1
        if end < 0:
            return f"our runs on {game} end before its first point"
        values[game] = curve.by_run(curve.outcomes("per agent"), window, int(end))
    return Results(dataclasses.replace(method, games=curves), values)


def _scale(game: str, results: Sequence[Results]) -> Scale:
    conditions = [each.method.games[game] for each in results]
    if game in RANDOM_AND_HUMAN and all(condition.is_atari for condition in conditions):
        return Scale(*RANDOM_AND_HUMAN[game], is_human=True)
    values = np.concatenate([each.values[game] for each in results])
    # With the worst result as 0, any small difference between the runs would fill the scale.
    curves = [condition.outcomes("per agent").ravel() for condition in conditions]
    return Scale(float(np.nanmin(np.concatenate([values, *curves]))), float(values.max()), False)


def _measure_note(uses_score: bool, window: Window, games: Sequence[str]) -> str:
    measure = (
        "score, the champion's mean return on evaluation episodes"
        if uses_score
        else f"training return, as a mean over its members, {window}"
    )
    return f"Over {len(games)} games ({_listed(games)}), each run counts with its {measure}."


def _scale_notes(scales: dict[str, Scale]) -> Iterator[str]:
    if human := [game for game, scale in scales.items() if scale.is_human]:
        yield (
            f"On {_listed(human)}, 0 is a random agent's return and 1 is a human's, from Wang and "
            "others (2016)."
        )
    if own := {game: scale for game, scale in scales.items() if not scale.is_human}:
        ranges = (f"{readable(s.zero)} to {readable(s.one)} on {game}" for game, s in own.items())
        yield (
            f"There is no human score for {_listed(own)}, so these runs set the scale: 0 is the "
            "lowest that any of them had, in training or as its result, and 1 is the best run's "
            f"result. That is {'; '.join(ranges)}. The numbers hold only within this comparison."
        )
    if flat := [game for game, scale in scales.items() if scale.zero == scale.one]:
        yield f"On {_listed(flat)} no run ends above the lowest return, so all count as 0."


def _left_out(
    methods: Sequence[Method], results: Sequence[Results], games: Sequence[str]
) -> Iterator[str]:
    kept = {each.method.name for each in results}
    if lone := [m.name for m in methods if m.first.source == "lerl" and m.name not in kept]:
        yield f"Left out, with results on fewer than two games: {_listed(lone)}."
    for game in games:
        if lacking := [each.method.name for each in results if game not in each.values]:
            yield f"{game} is left out for all, since it has no result of {_listed(lacking)}."


def _left_out_runs(methods: Sequence[Method], uses_score: bool) -> Iterator[str]:
    conditions = [condition for method in methods for condition in method.games.values()]
    if short := [str(run.path) for c in conditions for run in c.left_out]:
        yield f"Left out, since they stopped short: {_listed(short)}."
    unscored = [str(run.path) for c in conditions for run in c.runs if run.score is None]
    if uses_score and unscored:
        yield f"Left out until `lerl evaluate` has played them: {_listed(unscored)}."


def _cautions(results: Sequence[Results], games: Sequence[str]) -> Iterator[str]:
    seeds = {each.method.name: [len(each.values[game]) for game in games] for each in results}
    if uneven := [name for name, counts in seeds.items() if len(set(counts)) > 1]:
        yield f"The games differ in their seeds for {_listed(uneven)}. Each game counts equally."
    fewest = {name: min(counts) for name, counts in seeds.items()}
    if bare := [name for name, count in fewest.items() if count < FEWEST_FOR_AN_INTERVAL]:
        yield (
            f"There is no interval for {_listed(bare)}, since it takes {FEWEST_FOR_AN_INTERVAL} "
            "seeds on every game."
        )
    if few := [name for name, n in fewest.items() if FEWEST_FOR_AN_INTERVAL <= n < FEWEST_TO_TRUST]:
        yield (
            f"With fewer than {FEWEST_TO_TRUST} seeds on a game, the intervals are too narrow for "
            f"{_listed(few)}."
        )
    ours = [each.method for each in results if each.method.first.source == "lerl"]
    for method in ours:
        if varying := method.varying_settings:
            yield f"The settings of {method.name} differ between its games: {_listed(varying)}."
    yield from _unequal_budgets(ours, games)


def _unequal_budgets(methods: Sequence[Method], games: Sequence[str]) -> Iterator[str]:
    def if_unequal(steps_of: Callable[[Condition], float]) -> str | None:
        steps = np.array([[steps_of(method.games[game]) for game in games] for method in methods])
        means = (f"{m.name} {n:,.0f}" for m, n in zip(methods, steps.mean(axis=1), strict=True))
        is_unequal = (steps.max(axis=0) > (1 + summaries.SLACK) * steps.min(axis=0)).any()
        return "; ".join(means) if is_unequal else None

    in_total = if_unequal(lambda condition: condition.total_steps)
    if per_agent := if_unequal(lambda condition: condition.steps_so_far("per agent")[-1]):
        verdict = "The budgets differ" if in_total else "The total steps are about equal"
        yield f"{verdict}. Mean steps per agent on a game: {per_agent}."
    if in_total:
        yield f"The budgets differ. Mean steps in total on a game: {in_total}."


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def write_aggregate(
    aggregate: Aggregate, factors: Factors, out: Path, verbose: bool
) -> list[report.Section]:
    """Writes the aggregate's tables and figure into `out`, and returns the report's sections."""
    numbers, shown = [], []
    for results in aggregate.results:
        method, by_game = results.method, aggregate.normalised(results)
        metrics = statistics.aggregates(by_game)
        numbers += [
            {"condition": method.name, "metric": metric, **estimate._asdict()}
            for metric, estimate in metrics.items()
        ]
        fewest, most = min(map(len, by_game)), max(map(len, by_game))
        seeds = fewest if fewest == most else f"{fewest}–{most}"
        names = factors.shown(method.first) | {"condition": method.own_name or None}
        shown.append({**names, "seeds": seeds, **metrics})
    header, rows, text_columns = factors.table(shown, _COLUMNS)
    title = f"{aggregate.quantity} over {len(aggregate.scales)} games"
    caption = (
        "Intervals are 95% stratified bootstrap intervals (Agarwal and others, 2021). The "
        "optimality gap is the mean shortfall below 1, so lower is better."
    )
    files.write_csv(out / "aggregate.csv", numbers)
    files.write_csv(out / _RUNS, list(_run_rows(aggregate, factors)))
    notes = [f"{title}. {caption}", *aggregate.notes]
    write_for_papers(out / "aggregate", header, rows, text_columns, notes)
    if verbose:
        show("\n".join(map(printable, ["", title, text_table(header, rows), *aggregate.notes])))
    profiles = FigureSpec(
        _PROFILES,
        "Performance profiles",
        "The fraction of all runs on all games that lie above each threshold. Higher is better. "
        "Bands are 95% stratified bootstrap intervals at each threshold.",
        partial(_profiles, aggregate),
    )
    body = report.table(header, rows, text_columns) + report.bullets(aggregate.notes)
    return [report.Section(title, caption, body), *save_figures([profiles], out).values()]


def _run_rows(aggregate: Aggregate, factors: Factors) -> Iterator[dict[str, Any]]:
    for method, values in aggregate.results:
        for game, scale in aggregate.scales.items():
            condition = method.games[game]
            runs = condition.scored if aggregate.measure == "score" else condition.runs
            # Unlinked runs may have one value for all, and have no seeds.
            for run, value in zip(runs, values[game], strict=False):
                yield {
                    "condition": method.name,
                    "task": game,
                    "seed": run.seed,
                    "measure": aggregate.measure,
                    "value": value,
                    "normalised": scale.normalised(value),
                    "zero": scale.zero,
                    "one": scale.one,
                    "scale": "human" if scale.is_human else "runs",
                } | factors.values(condition)


def _profiles(aggregate: Aggregate) -> Plot:
    scores = {each.method.name: aggregate.normalised(each) for each in aggregate.results}
    pooled = np.concatenate([game for by_game in scores.values() for game in by_game])
    highest = min(pooled.max(), max(_WIDEST, np.quantile(pooled, 0.75)))
    thresholds = np.linspace(min(pooled.min(), 0), max(highest, 1), _THRESHOLDS)
    labels = [textwrap.fill(name, 42, max_lines=2) for name in scores]
    legend_lines = math.ceil(len(labels) / 2) * max(label.count("\n") + 1 for label in labels)
    figure = Figure(figsize=(7.5, 3.8 + 0.2 * legend_lines))
    axes, numbers = figure.subplots(), []
    lines: list[Artist] = []
    for place, (name, by_game) in enumerate(scores.items()):
        profile = statistics.performance_profile(by_game, thresholds)
        numbers += [
            {"condition": name, "threshold": threshold, **estimate._asdict()}
            for threshold, estimate in zip(thresholds, profile, strict=True)
        ]
        value, low, high = np.array(profile, float).T
        colour = aggregate.results[place].method.first.colour
        dashes = _DASHES[place // _MOST_COLOURS % len(_DASHES)]
        lines += axes.step(thresholds, value, where="post", color=colour, linestyle=dashes)
        if np.isfinite(low).all():
            axes.fill_between(thresholds, low, high, step="post", color=colour, alpha=0.15, lw=0)
    if axes.collections:
        labels.append("95% interval")
        lines.append(band_key(labels[-1]))
    axes.axvline(1, color="0.5", linewidth=0.8, zorder=1)
    axes.set(
        xlabel=f"{aggregate.quantity} (τ)", ylabel="Fraction of runs above τ", ylim=(-0.02, 1.02)
    )
    figure.legend(lines, labels, loc="outside upper center", ncols=2, fontsize=9)
    return Plot(figure, numbers)
