"""A study's rows as tables and a figure, with 95% intervals over the seeds."""

import numpy as np
from matplotlib.figure import Figure

from lerl.common.reporting.figures import colour, figure_style, png_bytes
from lerl.common.reporting.statistics import Estimate, aggregates, iqm_gain, mean_with_interval


def distinct(rows, column):
    return list(dict.fromkeys(row[column] for row in rows))


def by_seed(rows, task, condition, measure):
    chosen = (row for row in rows if (row["task"], row["condition"]) == (task, condition))
    return {row["seed"]: float(row[measure]) for row in chosen}


def gain(rows, tasks, condition, reference, measure="score"):
    """The percentage by which one mean exceeds the other, averaged over `tasks`.

    The interval is the delta method's, with the runs on one seed paired.
    """
    gains = []
    for task in tasks:
        sides = [by_seed(rows, task, name, measure) for name in (condition, reference)]
        seeds = sorted(sides[0].keys() & sides[1].keys())
        ours, theirs = (np.array([side[seed] for seed in seeds]) for side in sides)
        ratio = ours.mean() / theirs.mean()
        gains.extend(100 * (ratio - 1 + (ours - ratio * theirs) / theirs.mean()))
    return mean_with_interval(gains)


def normalised(rows, condition, published, measure="score"):
    """For each task, the condition's runs divided by the published score."""
    return [
        np.array([*by_seed(rows, task, condition, measure).values()]) / published[task]
        for task in sorted(distinct(rows, "task"))
    ]


def iqm_tables(rows, conditions, pairs, published, measure="score"):
    """Markdown: each condition's IQM of normalised scores and its CPU time, then each gain."""
    scores = {name: normalised(rows, name, published, measure) for name in conditions}

    def minutes(name):
        return np.mean([float(row["cpu_seconds"]) for row in rows if row["condition"] == name]) / 60

    iqms = [[name, aggregates(scores[name])["iqm"], f"{minutes(name):.1f}"] for name in conditions]
    gains = [[" over ".join(pair), _percent(iqm_gain(*map(scores.get, pair)))] for pair in pairs]
    header = [measure, "IQM", "CPU-minutes"]
    return f"{_markdown(header, iqms)}\n\n{_markdown(['gain', 'IQM'], gains)}"


def tables(rows, conditions, pairs, measure="score"):
    """Markdown: each condition's mean, then each pair's gain."""
    tasks = sorted(distinct(rows, "task"))
    groups = {task: [task] for task in tasks} | ({"all": tasks} if len(tasks) > 1 else {})
    means = [
        [name, *(mean_with_interval([*by_seed(rows, t, name, measure).values()]) for t in tasks)]
        for name in conditions
    ]
    gains = [
        [" over ".join(pair), *(_percent(gain(rows, g, *pair, measure)) for g in groups.values())]
        for pair in pairs
    ]
    return f"{_markdown([measure, *tasks], means)}\n\n{_markdown(['gain', *groups], gains)}"


def figure(rows, conditions):
    """A PNG: a dot for each run, and each condition's mean with its interval."""
    tasks = sorted(distinct(rows, "task"))
    with figure_style():
        plot = Figure(figsize=(2 + 3.2 * len(tasks), 1.1 + 0.36 * len(conditions)))
        panels = plot.subplots(1, len(tasks), sharey=True, squeeze=False)[0]
        for axes, task in zip(panels, tasks, strict=True):
            for place, name in enumerate(conditions):
                scores = [*by_seed(rows, task, name, "score").values()]
                mean, low, high = mean_with_interval(scores)
                axes.plot(
                    [low, high],
                    [place] * 2,
                    color=colour(0),
                    linewidth=7,
                    alpha=0.25,
                    solid_capstyle="butt",
                )
                axes.plot(mean, place, "|", color=colour(0), markersize=15, markeredgewidth=2.5)
                axes.plot(scores, [place] * len(scores), ".", color="0.2", clip_on=False)
            axes.set(title=task, xlabel="Champion's return on evaluation episodes", xlim=(0, None))
            axes.grid(axis="y", visible=False)
        panels[0].set_yticks(range(len(conditions)), conditions)
        panels[0].set_ylim(len(conditions) - 0.5, -0.5)
        return png_bytes(plot)


def _percent(estimate: Estimate):
    value, low, high = estimate
    return f"{value:+.0f}%" + ("" if low is None else f" [{low:+.0f}, {high:+.0f}]")


def _markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
