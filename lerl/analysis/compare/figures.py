"""Draws the paper's Figures 2, 3 and 4, and the views that it lacks.

Each function takes panels of conditions, and returns a figure and the numbers that it shows.
"""

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from lerl.analysis.compare.curves import Basis, Condition, over_known
from lerl.analysis.compare.methods import game_pattern
from lerl.analysis.compare.summaries import SLACK, overlap
from lerl.common.reporting.figures import Plot, band_key
from lerl.common.reporting.statistics import interquartile_mean

SMOOTHING_REACH = 5  # The most iterations on each side.
PANELS_IN_A_ROW = 4
Panels = Sequence[Sequence[Condition]]  # The conditions of a panel share their task.


class PanelFigure:
    """Lays out a figure's panels, and keeps the numbers of all that is drawn on them."""

    def __init__(self, panels: Panels, rows: int = 1) -> None:
        columns = min(len(panels), PANELS_IN_A_ROW)
        blocks = math.ceil(len(panels) / columns)
        self._legend_columns = 2 if columns == 1 else 1
        legend_lines = max(sum(_legend_text(c).count("\n") + 1 for c in panel) for panel in panels)
        legend_lines += 1  # For the bands.
        legend_height = 0.1 + 0.17 * math.ceil(legend_lines / self._legend_columns)
        # Each panel is a strip for its legend, which then covers no curve, above its axes.
        heights = [legend_height, *[2.3] * rows] * blocks
        size = max(3.7 * columns, 7.5), sum(heights) + 0.55 * rows * blocks + 0.4 * blocks
        self.figure = Figure(figsize=size)
        self.numbers: list[dict[str, Any]] = []
        self._grid = self.figure.add_gridspec(len(heights), columns, height_ratios=heights)
        self._panels, self._rows, self._panel = panels, rows, 0
        self._drawn: set[str] = set()  # In the present panel.

    def panels(self) -> Iterator[tuple[list[Axes], Sequence[Condition]]]:
        """Yields each panel's column of axes, with its conditions."""
        for place, conditions in enumerate(self._panels):
            block, column = divmod(place, self._grid.ncols)
            top = block * (self._rows + 1)
            strip, *stack = (
                self.figure.add_subplot(self._grid[top + row, column])
                for row in range(self._rows + 1)
            )
            self._panel, self._drawn = place, set()
            yield stack, conditions
            self._draw_legend(strip, conditions, any(axes.collections for axes in stack))

    def _draw_legend(self, strip: Axes, conditions: Sequence[Condition], has_bands: bool) -> None:
        strip.set_title(conditions[0].task, fontsize=11)
        strip.set_axis_off()
        drawn = [condition for condition in conditions if condition.name in self._drawn]
        handles: list[Artist] = [Line2D([], [], color=condition.colour) for condition in drawn]
        texts = list(map(_legend_text, drawn))
        if has_bands:
            texts.append("95% interval over the seeds")
            handles.append(band_key(texts[-1]))
        options: dict[str, Any] = {"fontsize": 8, "borderaxespad": 0, "ncols": self._legend_columns}
        strip.legend(handles, texts, loc="upper center", **options).set_in_layout(False)

    def plot(
        self,
        axes: Axes,
        condition: Condition,
        curve: str,
        x: np.ndarray,
        y: np.ndarray,
        **style: Any,
    ) -> None:
        style = {"linewidth": 1.3, "marker": "." if len(x) < 4 else ""} | style
        axes.plot(x, y, color=condition.colour, **style)
        self._drawn.add(condition.name)
        labels = {
            "panel": self._panel,
            "task": condition.task,
            "condition": condition.name,
            "curve": curve,
        }
        self.numbers += [labels | {"x": at, "y": value} for at, value in zip(x, y, strict=True)]

    def band(self, axes: Axes, condition: Condition, x: np.ndarray, by_run: np.ndarray) -> None:
        """Draws the interquartile mean over runs, and its interval where there is one."""
        is_known = np.isfinite(by_run).all(axis=1)
        x, by_run = x[is_known], by_run[is_known]
        value, low, high = np.array([interquartile_mean(row) for row in by_run], float).T
        self.plot(axes, condition, "interquartile mean", x, value)
        if np.isfinite(low).all():
            axes.fill_between(x, low, high, color=condition.colour, alpha=0.15, lw=0)
            for name, edge in (("interval low", low), ("interval high", high)):
                self.plot(axes, condition, name, x, edge, linewidth=0, marker="")


def figure_2(panels: Panels) -> Plot:
    grid = PanelFigure(panels, rows=3)
    for (every, mean, best), conditions in grid.panels():
        for condition in _comparable(every, conditions, "per agent"):
            frames, agents = _agents(condition, conditions)
            dots = {"linestyle": "", "marker": ".", "markersize": 2 if len(frames) > 20 else 6}
            for agent, curve in enumerate(agents.T):
                name, style = (
                    ("one of the runs", dots) if condition.is_unlinked else (f"agent {agent}", {})
                )
                grid.plot(every, condition, name, frames, curve, linewidth=0.6, alpha=0.6, **style)
            raw = over_known(np.nanmean, agents, 1)
            grid.plot(mean, condition, "mean", frames, raw, linewidth=0.8, alpha=0.5)
            grid.plot(mean, condition, "smoothed mean", frames, smoothed(raw), linewidth=2)
            _best_and_median(grid, best, condition, conditions)
        _label(every, conditions, "per agent", "Training return,\nevery agent")
        _label(mean, conditions, "per agent", "Mean (thin) and\nsmoothed (thick)")
        _label(best, conditions, "per agent", "Best (solid) and\nmedian (dashed)")
    return Plot(grid.figure, grid.numbers)


def figure_3(panels: Panels) -> Plot:
    """Draws growth by cycle, for panels that each have an evolving condition and its reference."""
    grid = PanelFigure(panels, rows=2)
    for (growth, ratio), (condition, reference) in grid.panels():
        bests = [cycle_bests(side, condition) for side in (condition, reference)]
        cycles = np.arange(1, len(bests[0]) + 1)
        for side, best in zip((condition, reference), bests, strict=True):
            rates = _ratio(best[1:], best[:-1])
            grid.plot(growth, side, "growth rate", cycles[1:], rates, marker=".")
        grid.plot(ratio, condition, "ratio of best scores", cycles, _ratio(*bests), marker=".")
        for axes, label in (
            (growth, "Best score over the\nprevious cycle's"),
            (ratio, "Best score over the\nreference's"),
        ):
            axes.axhline(1, color="0.5", linewidth=0.8)
            axes.set(xlabel="Evolution cycle", ylabel=label, xlim=(0.5, len(cycles) + 0.5))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if np.isnan(bests[1]).all():
            ratio.text(
                0.5,
                0.7,
                "The reference has no point this early.",
                ha="center",
                transform=ratio.transAxes,
            )
    return Plot(grid.figure, grid.numbers)


def figure_4(panels: Panels) -> Plot:
    grid = PanelFigure(panels)
    for (axes,), conditions in grid.panels():
        for condition in conditions:
            _best_and_median(grid, axes, condition, conditions)
        _label(axes, conditions, "per agent", "Training return: best (solid)\nand median (dashed)")
    return Plot(grid.figure, grid.numbers)


def equal_frames(panels: Panels) -> Plot:
    views: list[tuple[Basis, str]] = [("per agent", "Training return,\nmean of the members")]
    if any(condition.num_members > 1 for panel in panels for condition in panel):
        views.append(("in total", "Training return,\nbest member"))
    grid = PanelFigure(panels, rows=len(views))
    for stack, conditions in grid.panels():
        for axes, (basis, label) in zip(stack, views, strict=True):
            for condition in _comparable(axes, conditions, basis):
                frames = _frames(condition, conditions, basis)
                grid.band(axes, condition, frames, condition.outcomes(basis)[: len(frames)])
            _label(axes, conditions, basis, label)
    return Plot(grid.figure, grid.numbers)


def cpu_time(panels: Panels) -> Plot:
    grid = PanelFigure(panels)
    for (axes,), conditions in grid.panels():
        for condition in conditions:
            if (seconds := condition.cpu_seconds_so_far()) is not None:
                grid.band(axes, condition, seconds / 60, condition.outcomes("in total"))
        axes.set(xlabel="CPU-minutes", ylabel="Training return,\nbest member", xlim=(0, None))
    return Plot(grid.figure, grid.numbers)


def evaluation_returns(panels: Panels) -> Plot:
    grid = PanelFigure(panels)
    for (axes,), conditions in grid.panels():
        for condition in conditions:
            by_run = over_known(np.nanmean, condition.returns("eval_return"), 2)
            grid.band(axes, condition, condition.frames_so_far("per agent"), by_run)
        _label(axes, conditions, "per agent", "Evaluation return,\nmean of the members")
    return Plot(grid.figure, grid.numbers)


def smoothed(curve: np.ndarray) -> np.ndarray:
    """Averages each point over a centred window that spans at most a tenth of the curve.

    It narrows toward the ends, or the later returns of a rising curve would lift its start.
    """
    places = np.arange(len(curve))
    widest = min(SMOOTHING_REACH, len(curve) // 30)
    reaches = np.minimum(widest, np.minimum(places, places[::-1]))
    windows = (curve[i - reach : i + reach + 1] for i, reach in zip(places, reaches, strict=True))
    means = [over_known(np.nanmean, window) for window in windows]
    return np.where(np.isfinite(curve), means, np.nan)


def cycle_bests(condition: Condition, evolving: Condition) -> np.ndarray:
    """Returns the best score in each whole cycle of `evolving`, or NaN where there is no point."""
    assert evolving.cycle is not None
    condition = condition.filled_in(evolving.steps_so_far("per agent"))
    steps, best = condition.steps_so_far("per agent"), condition.best()
    ends = evolving.steps_so_far("per agent")[evolving.cycle - 1 :: evolving.cycle]
    # An iteration belongs to the cycle that holds its middle, unless it is longer than a cycle.
    lengths = np.diff(steps, prepend=0)
    cycles = np.searchsorted(ends, steps - lengths / 2)
    cycles[lengths > ends[0] * (1 + SLACK)] = -1
    return np.array(
        [np.fmax.reduce(best[cycles == cycle], initial=np.nan) for cycle in range(len(ends))]
    )


def _ratio(values: np.ndarray, bases: np.ndarray) -> np.ndarray:
    """Divides, but gives NaN where a base is not positive, since the ratio would mislead."""
    return np.divide(values, bases, out=np.full(len(values), np.nan), where=bases > 0)


def _comparable(axes: Axes, panel: Sequence[Condition], basis: Basis) -> list[Condition]:
    """Leaves out a published curve that starts after the runs end, and says so above `axes`."""
    runs = [condition for condition in panel if condition.source != "published"]
    kept = [
        condition
        for condition in panel
        if condition.source != "published"
        or not runs
        or any(overlap(condition, other, basis) for other in runs)
    ]
    if len(kept) < len(panel):
        axes.set_title("Dopamine's curve starts after these runs end.", fontsize=8, loc="left")
    return kept


def _frames(condition: Condition, panel: Sequence[Condition], basis: Basis) -> np.ndarray:
    """Returns the frames at which to draw a condition.

    A published curve is drawn only as far as the runs beside it go, and one point further.
    """
    frames = condition.frames_so_far(basis)
    ends = [other.frames_so_far(basis)[-1] for other in panel if other.source != "published"]
    if condition.source == "published" and ends:
        return frames[: np.searchsorted(frames, max(ends)) + 1]
    return frames


def _agents(condition: Condition, panel: Sequence[Condition]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the frames per agent, and all runs' returns as [iteration, agent]."""
    frames = _frames(condition, panel, "per agent")
    return frames, condition.returns()[: len(frames)].reshape(len(frames), -1)


def _best_and_median(
    grid: PanelFigure, axes: Axes, condition: Condition, panel: Sequence[Condition]
) -> None:
    frames, agents = _agents(condition, panel)
    grid.plot(axes, condition, "best", frames, condition.best()[: len(frames)])
    hollow = {"linestyle": "--", "markerfacecolor": "white"}
    grid.plot(axes, condition, "median", frames, over_known(np.nanmedian, agents, 1), **hollow)


def _label(axes: Axes, panel: Sequence[Condition], basis: Basis, quantity: str) -> None:
    axes.set(xlabel=f"{panel[0].unit} {basis}", ylabel=quantity)
    ends = [np.asarray(line.get_xdata()).max() for line in axes.lines]
    if max(ends) > 4 * min(ends):  # Or the shortest curve would be a smudge at the left edge.
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def _legend_text(condition: Condition) -> str:
    """Returns a condition's name without a grid's `game_name=Pong`, which the title says."""
    game = rf"\s*\w+=({re.escape(condition.task)}|{game_pattern(condition.task)})(?!\S)"
    name = re.sub(game, "", condition.name, flags=re.IGNORECASE).strip()
    return textwrap.fill(name or condition.name, 42, max_lines=4)
