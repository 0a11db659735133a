"""Draws conditions side by side, with a colour for each and a line for each run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from darlei.analysis import trends
from darlei.analysis.figures import WIDTH, legend_above, spread, whole_ticks
from darlei.analysis.figures.paper import Colours, Conditions
from darlei.analysis.history import History
from darlei.analysis.trends import Row
from lerl.common.reporting.figures import FigureSpec, Plot
from lerl.common.reporting.statistics import interquartile_mean

_DIVERSITY_CAPTION = (
    "Among the living: those that a tournament can draw. A founder counts while it or a "
    "descendant lives. Distance is the share of traits in which two bodies differ, over all pairs."
)


def scores(conditions: Mapping[str, Sequence[Row]], colours: Colours) -> Plot:
    figure = Figure(figsize=(WIDTH, 1.5 + 0.5 * len(conditions)))
    axes = figure.subplots()
    numbers = []
    for place, (name, runs) in enumerate(conditions.items()):
        scored = [run for run in runs if run["score"] is not None]
        numbers += [{key: run[key] for key in ("condition", "seed", "score")} for run in scored]
        places = place + spread(range(len(scored)))
        axes.scatter([run["score"] for run in scored], places, 30, colours[name], lw=0, zorder=3)
        if values := [run["score"] for run in scored]:
            middle, low, high = interquartile_mean(values)
            axes.vlines(middle, place - 0.3, place + 0.3, "black", zorder=4)
            if low is not None and high is not None:
                axes.barh(place, high - low, 0.6, low, color=colours[name], alpha=0.2)
    if axes.patches:
        legend_above(figure, axes, band="95% interval of the interquartile mean")
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(conditions)), list(conditions))
    axes.set(xlabel="The champion's mean return on evaluation episodes")
    axes.set_ylim(len(conditions) - 0.5, -0.5)
    return Plot(figure, numbers)


def best_so_far(conditions: Conditions, colours: Colours) -> Plot:
    def rows(history: History) -> list[Row]:
        steps = np.cumsum([result.cost for result in history.results])
        best = np.fmax.accumulate(np.array([result.fitness for result in history.results], float))
        return [{"steps": x, "best_fitness": y} for x, y in zip(steps, best, strict=True)]

    labels = {"steps": "Steps, all bodies together", "best_fitness": "Best fitness, at any age"}
    drawn = _lines(conditions, colours, rows, labels, drawstyle="steps-post")
    drawn.figure.axes[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    return drawn


def diversity_figures(conditions: Conditions, colours: Colours) -> Iterator[FigureSpec]:
    """Yields the figure of diversity, unless no condition has recorded which bodies were alive."""
    known = {name: runs for name, runs in conditions.items() if all(r.tournament for r in runs)}
    if known:
        yield FigureSpec(
            "diversity", "Diversity", _DIVERSITY_CAPTION, partial(diversity, known, colours)
        )


def diversity(conditions: Conditions, colours: Colours) -> Plot:
    labels = {
        "lifetimes": "Lifetimes finished",
        "founders_alive": "Founders with living descendants",
        "body_distance": "Distance between bodies",
    }
    drawn = _lines(conditions, colours, trends.diversity, labels, marker=".")
    founders, distance = drawn.figure.axes
    founders.set_ylim(0, 1.05 * max(row["founders_alive"] for row in drawn.numbers))
    distance.set_ylim(0, 1)
    for axis in (founders.xaxis, founders.yaxis, distance.xaxis):
        whole_ticks(axis)
    return drawn


def _lines(
    conditions: Conditions,
    colours: Colours,
    rows_of: Callable[[History], list[Row]],
    labels: Mapping[str, str],
    **style: str,
) -> Plot:
    """Draws a line for each run. The first of `labels` is the x axis, and the others are panels."""
    x, *measures = labels
    figure = Figure(figsize=(WIDTH, 4))
    panels = figure.subplots(1, len(measures), squeeze=False)[0]
    numbers = []
    for name, runs in conditions.items():
        for run in runs:
            rows, label = rows_of(run), name if run is runs[0] else None
            numbers += [{"condition": name, "seed": run.experiment.run.seed} | row for row in rows]
            for axes, measure in zip(panels, measures, strict=True):
                points = np.transpose([(row[x], row[measure]) for row in rows])
                axes.plot(*points, color=colours[name], alpha=0.85, label=label, **style)
                axes.set(xlabel=labels[x], ylabel=labels[measure])
    if len(conditions) > 1:
        legend_above(figure, panels[0])
    return Plot(figure, numbers)
