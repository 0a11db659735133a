"""The tables and the figure of a comparison over several games."""

import math
import textwrap
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from lerl.analysis.aggregation import Aggregate
from lerl.analysis.factors import Factors
from lerl.common import files
from lerl.common.reporting import report, statistics
from lerl.common.reporting.figures import FigureSpec, Plot, band_key, save_figures
from lerl.common.reporting.tables import text_table, write_for_papers
from lerl.common.terminal import printable, show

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


def write(aggregate: Aggregate, factors: Factors, out: Path, verbose: bool) -> list[report.Section]:
    """Writes them into `out`, and returns their sections of the report."""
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
