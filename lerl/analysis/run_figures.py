"""The figures of one run."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from lerl.common.reporting.figures import COLOURS, Plot, colour
from lerl.evolution.hyperparameters import is_logarithmic
from lerl.records import Run

_ROLE_STYLES = {
    "elite": ("*", COLOURS[1], 130),
    "general": ("o", COLOURS[7], 30),
    "mutant": ("D", COLOURS[0], 40),
    "crossover": ("X", COLOURS[3], 65),
}
_PARENT_STYLES = {
    "mutation": ("-", "mutant"),
    "perception": ("--", "crossover"),
    "thinking": ("-", "crossover"),
    "share of the mean": ("-", "crossover"),
}


def member_curves(run: Run, column: str, label: str) -> Plot:
    """One of the metrics for every member, with a line wherever an evolution came."""
    figure = Figure()
    axes = figure.subplots()
    values = run.metrics[column]
    is_crowded = run.num_members > len(COLOURS)
    for member, curve in enumerate(values.T):
        (known,) = np.nonzero(np.isfinite(curve))
        axes.plot(
            known,
            curve[known],
            color=colour(0 if is_crowded else member),
            alpha=0.3 if is_crowded else 0.9,
            linewidth=1.3,
            marker="." if len(known) < 15 else "",
            drawstyle="steps-mid" if column in ("lineage", "learning_rate") else "default",
            label=f"member {member}",
        )
    if len(run.evolutions) <= 40:
        for number, evolution in enumerate(run.evolutions):
            name = None if number else "evolution"
            axes.axvline(
                evolution["iteration"] + 0.5, color="0.6", linestyle=":", linewidth=1, label=name
            )
    axes.set_ylabel(label)
    if column == "learning_rate":
        _use_log_scale(axes)
    axes.grid(axis="x", visible=False)
    _label_iterations(axes, run)
    if not is_crowded:
        figure.legend(loc="outside right upper")
    numbers = [
        {"iteration": iteration, "member": member, column: value}
        for (iteration, member), value in np.ndenumerate(values)
    ]
    return Plot(figure, numbers)


def hyperparameters(run: Run) -> Plot:
    """A panel for each that evolves: every member's value, and that of the champion's ancestor."""
    ranges, iterations = run.description["hyperparameters"], np.arange(run.num_iterations)
    figure, ancestors = Figure(figsize=(8, 1 + 1.8 * len(ranges))), run.champions_ancestors
    panels = figure.subplots(len(ranges), sharex=True, squeeze=False)[:, 0]
    inherited = {name: run.metrics[name][iterations, ancestors] for name in ranges}
    is_dropped = run.is_search & (run.metrics["steps"] == 0)
    for axes, (name, ends) in zip(panels, ranges.items(), strict=True):
        values = np.where(is_dropped, np.nan, run.metrics[name])
        others = axes.plot(values, color="0.75", linewidth=1, drawstyle="steps-mid")
        own = axes.plot(
            inherited[name], color=colour(0), linewidth=2.2, drawstyle="steps-mid", marker="."
        )
        if is_logarithmic(*ends):
            _use_log_scale(axes)
        for end in ends:
            limit = axes.axhline(end, color="0.5", linestyle=":", linewidth=1)
        axes.set_ylabel(name)
        axes.grid(visible=False)
    _label_iterations(panels[-1], run)
    labels = ["champion's ancestry", "members", "range"]
    figure.legend([own[0], others[0], limit], labels, loc="outside right upper")
    numbers = [
        {"iteration": at, "ancestor": ancestors[at]}
        | {name: inherited[name][at] for name in ranges}
        for at in iterations
    ]
    return Plot(figure, numbers)


def _use_log_scale(axes: Axes) -> None:
    axes.set_yscale("log")
    # Matplotlib's own labels are mathematics, which our figures show as text.
    axes.yaxis.set_major_formatter(LogFormatter())
    axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))


def descent(run: Run) -> Plot:
    """A row for each member. A line that ends was replaced, and a slanted one is a birth."""
    size, last = run.num_members, run.num_iterations - 1
    figure = Figure(figsize=(8, min(2.2 + 0.3 * size, 12)))
    axes = figure.subplots()
    born = np.full(size, -0.5)
    lives, numbers = [], []
    births: dict[str, list[Any]] = {share: [] for share in _PARENT_STYLES}
    marks: dict[str, list[tuple[float, int]]] = {role: [] for role in _ROLE_STYLES}
    for evolution in run.evolutions:
        moment = evolution["iteration"] + 0.5
        gap = 0.35 * min(run.description["cycle"], max(last - evolution["iteration"], 1))
        for member, role in enumerate(evolution["roles"]):
            parents = evolution["parents"][member]
            for share, parent in zip(_shares(run, role), parents, strict=False):
                births[share].append([(moment, parent), (moment + gap, member)])
            if parents:
                lives.append([(born[member], member), (moment, member)])
                born[member] = moment + gap
            marks[role].append((born[member] if parents else moment, member))
            row = {"iteration": evolution["iteration"], "member": member, "role": role}
            numbers.append(row | {"parents": " ".join(map(str, parents))})
    lives += [[(start, row), (max(start, last + 0.5), row)] for row, start in enumerate(born)]

    scale = min(1, 12 / max(len(run.evolutions), size))
    axes.add_collection(LineCollection(lives, colors="0.75", linewidths=1 + 2 * scale))
    for share, (style, role) in _PARENT_STYLES.items():
        if births[share]:
            lines = LineCollection(births[share], linestyles=style, linewidths=scale, label=share)
            lines.set_color(_ROLE_STYLES[role][1])
            axes.add_collection(lines)
    for role, (marker, shade, area) in _ROLE_STYLES.items():
        if marks[role]:
            x, y = zip(*marks[role], strict=True)
            axes.scatter(x, y, s=area * scale, marker=marker, color=shade, label=role, zorder=3)
    axes.set(ylabel="Member", ylim=(size - 0.5, -0.5))
    axes.yaxis.set_major_locator(MaxNLocator(nbins=20, integer=True))
    axes.grid(visible=False)
    _label_iterations(axes, run)
    axes.set_xlim(right=max(last + 0.5, born.max()) + 0.03 * run.num_iterations)
    # The key keeps its full size, however many evolutions have made the marks shrink.
    for line in figure.legend(loc="outside right upper", markerscale=scale**-0.5).get_lines():
        line.set_linewidth(1)
    return Plot(figure, numbers)


def _shares(run: Run, role: str) -> list[str]:
    """What each of a child's parents gave it."""
    if role == "mutant":
        return ["mutation"]
    return ["share of the mean"] * run.num_members if run.averages else ["perception", "thinking"]


def _label_iterations(axes: Axes, run: Run) -> None:
    axes.set(xlabel="Iteration", xlim=(-0.5, run.num_iterations - 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
