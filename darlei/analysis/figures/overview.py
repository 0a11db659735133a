"""Draws a run's figures other than the paper's, each from a history that has a champion."""

import collections
import math

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from darlei.analysis import trends
from darlei.analysis.figures import BLUE, GREY, RED, WIDTH, spread, whole_ticks
from darlei.analysis.history import History
from darlei.analysis.render import portraits
from darlei.evolution.population import Parents, ancestry, children_of
from lerl.common.reporting.figures import Plot, colours_for
from lerl.common.reporting.tables import readable, short_count

CURVE_LABELS = {"step_reward": "Reward per step", "episode_length": "Steps per episode"}
MAX_LABELLED_BODIES = 60  # With more bodies, labels go, the tree may scroll and the gallery folds.
_CURVE_POINTS = 12
_AGES_IN_A_ROW = 3
_MOST_LABELS = 20  # Along the champion's line.


def fitness_by_generation(history: History) -> Plot:
    """Draws every body's fitness by generation. A race has a panel for each age of the search."""
    lines = [line for line in history.lines if line.stage < history.experiment.racing.playoff]
    stages = sorted({line.stage for line in lines if line.fitness is not None})
    figure = Figure(figsize=(WIDTH, 4 * math.ceil(len(stages) / _AGES_IN_A_ROW)))
    last = max(line.generation for line in lines)
    for place, stage in enumerate(stages):
        shape = math.ceil(len(stages) / _AGES_IN_A_ROW), min(len(stages), _AGES_IN_A_ROW)
        axes = figure.add_subplot(*shape, place + 1, sharey=figure.axes[0] if place else None)
        own = [line for line in lines if line.stage == stage and line.fitness is not None]
        generation, fitness = np.transpose([(line.generation, line.fitness) for line in own])
        generations, places = np.unique(generation), generation + spread(line.id for line in own)
        size = 28 if len(fitness) <= MAX_LABELLED_BODIES else 10
        axes.scatter(places, fitness, size, GREY, lw=0, alpha=0.7, label="One body")
        for label, summarise, shade in (("Best", np.max, RED), ("Median", np.median, BLUE)):
            values = [summarise(fitness[generation == each]) for each in generations]
            axes.plot(generations, values, "D-", color=shade, markersize=4, label=label)
        axes.set(xlabel="Generation", ylabel=history.fitness_label(stage), xlim=(-0.5, last + 0.5))
        whole_ticks(axes.xaxis)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return Plot(figure, [line.columns("id", "generation", "fitness", "steps") for line in lines])


def race(history: History) -> Plot:
    """Draws each body's fitness at the end of each of its stages."""
    lines = [line for line in history.lines if line.fitness is not None]
    by_body = collections.defaultdict(list)
    for line in lines:
        by_body[line.id].append((line.steps, line.fitness))
    finalists = {line.id for line in lines if line.stage >= history.experiment.racing.playoff}
    champion = {history.ranked[0].id}
    figure = Figure(figsize=(WIDTH, 4))
    axes = figure.subplots()
    for label, ids, shade, width in (
        ("A body", by_body.keys() - finalists - champion, GREY, 0.7),
        ("A finalist", finalists - champion, BLUE, 1.5),
        ("The champion", champion, RED, 2),
    ):
        if paths := [np.array(by_body[id]) for id in sorted(ids)]:
            axes.add_collection(LineCollection(paths, color=shade, lw=width, label=label))
            steps, fitness = np.concatenate(paths).T
            axes.scatter(steps, fitness, 14, shade, lw=0, zorder=2)
    axes.set(xlabel="The body's steps of learning", ylabel="Fitness", xscale="log")
    ages = [line.steps for line in lines if line.stage <= history.experiment.racing.playoff]
    axes.set_xticks(sorted({*ages, max(line.steps for line in lines)}))
    axes.xaxis.set_major_formatter(lambda steps, _: short_count(steps))
    axes.xaxis.minorticks_off()
    figure.legend(loc="outside upper center", ncols=3)
    return Plot(figure, [line.columns("id", "stage", "steps", "fitness") for line in lines])


def tree_layout(parents: Parents) -> dict[int, tuple[float, int]]:
    """Returns each body's (column, depth). Leaves take a column each, and a parent is centred."""
    children = children_of(parents)
    depth_first, stack = [], [(id, 0) for id in reversed(children[None])]
    while stack:
        id, depth = stack.pop()
        depth_first.append((id, depth))
        stack += [(child, depth + 1) for child in reversed(children[id])]
    leaves = [id for id, _ in depth_first if not children[id]]
    column = {id: float(index) for index, id in enumerate(leaves)}
    for id, _ in reversed(depth_first):
        if children[id]:
            column[id] = (column[children[id][0]] + column[children[id][-1]]) / 2
    return {id: (column[id], depth) for id, depth in depth_first}


def family_tree(history: History) -> Plot:
    """Draws the whole family tree, with the champion's line in red."""
    place = tree_layout(history.parents)
    deepest = max(depth for _, depth in place.values())
    is_small = len(place) <= MAX_LABELLED_BODIES
    figure = Figure(figsize=(WIDTH, min(2.2 + 0.6 * deepest, 7)))
    axes = figure.subplots()

    def elbows(ids: list[int]) -> list[list[tuple[float, float]]]:
        pairs = [(place[p], place[id]) for id in ids if (p := history.parents[id]) is not None]
        return [
            [(x0, y0), (x0, y0 + 0.5), (x1, y0 + 0.5), (x1, y1)] for (x0, y0), (x1, y1) in pairs
        ]

    champion_line = ancestry(history.ranked[0].id, history.parents)
    width = 1.2 if is_small else 0.5
    axes.add_collection(LineCollection(elbows(list(place)), color="#aab2bd", lw=width, zorder=1))
    axes.add_collection(LineCollection(elbows(champion_line), color=RED, lw=2, zorder=1))
    size = 130 if is_small else 14
    fittest_on_top = history.ranked[::-1]
    columns, depths = np.transpose([place[record.id] for record in fittest_on_top])
    fitness = np.array([history.fitness[record.id] for record in fittest_on_top])
    dots = axes.scatter(columns, depths, size, fitness, lw=0)
    axes.scatter(*place[champion_line[-1]], size + 160, facecolor="none", edgecolor=RED, lw=2)
    if failed := [place[id] for id in place if id not in history.fitness]:
        across, down = np.transpose(failed)
        axes.scatter(across, down, size / 2, "black", marker="x")
    stride = math.ceil(len(champion_line) / _MOST_LABELS)
    for id in place if is_small else champion_line[::-stride]:
        axes.annotate(str(id), place[id], (7, 7), textcoords="offset points", fontsize=9)
    axes.set(xticks=[], ylabel="Mutations since the founder", ylim=(deepest + 0.5, -0.5))
    whole_ticks(axes.yaxis)
    axes.spines["bottom"].set_visible(False)
    axes.grid(False)
    figure.colorbar(dots, label=history.fitness_label(), pad=0.02)
    numbers = [
        record.columns("id", "parent", "mutation", "fitness", "steps") | {"mutations": place[id][1]}
        for id, record in history.first_lines.items()
    ]
    return Plot(figure, numbers)


def best_bodies(history: History) -> Plot:
    """Draws the ten best bodies at rest, to one scale."""
    best = history.ranked[:10]
    drawings = [portraits.strokes(history.genotype(record.id)) for record in best]
    size = max(map(portraits.frame_size, drawings))
    rows = math.ceil(len(best) / 5)
    figure = Figure(figsize=(WIDTH, 2.4 * rows))
    for place, (record, drawing) in enumerate(zip(best, drawings, strict=True), start=1):
        axes = figure.add_subplot(rows, min(len(best), 5), place)
        portraits.draw(axes, drawing, size)
        axes.set_title(
            f"Body {record.id}{history.after(record.steps)}\n"
            f"fitness {readable(record.fitness)}, {record.speed:.2f} m/s",
            fontsize=10,
        )
    return Plot(figure, [record.columns("id", "fitness", "speed", "steps") for record in best])


def learning_curves(history: History) -> Plot:
    """Draws how the five best bodies learned."""
    figure = Figure(figsize=(WIDTH, 4))
    panels = figure.subplots(1, 2)
    numbers = []
    for record in history.ranked[:5]:
        points = learning_curve(history, record.id, _CURVE_POINTS)
        numbers += [{"id": record.id} | point for point in points]
        for axes, name in zip(panels, CURVE_LABELS, strict=True):
            steps, values = np.transpose([(point["steps"], point[name]) for point in points])
            known = np.isfinite(values)
            axes.plot(steps[known], values[known], ".-", markersize=4, label=f"Body {record.id}")
    for axes, label in zip(panels, CURVE_LABELS.values(), strict=True):
        axes.set(xlabel="Steps of learning", ylabel=label)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(handles=panels[0].lines, loc="outside upper center", ncols=5)
    return Plot(figure, numbers)


def operators(history: History) -> Plot:
    """Draws what each mutation operator did to fitness, and what training a body again did."""
    numbers: list[trends.Row] = [
        {"mutation": name, "id": id, "parent": history.parents[id]}
        | {"change": pair and pair.lead, "steps": pair and pair.steps}
        for name, children in trends.fitness_changes(history).items()
        for id, pair in children.items()
    ]
    numbers += [
        {"mutation": trends.NO_MUTATION, "id": id, "parent": id}
        | {"change": change, "steps": history.first_lines[id].steps}
        for id, change in trends.noise(history)
    ]
    names = list(dict.fromkeys(row["mutation"] for row in numbers))
    known = [row for row in numbers if row["change"] is not None]
    figure = Figure(figsize=(WIDTH, 4))
    axes = figure.subplots()
    size = 28 if len(history.records) <= MAX_LABELLED_BODIES else 10
    places = [names.index(row["mutation"]) for row in known] + spread(range(len(known)))
    changes = np.array([row["change"] for row in known])
    ages = np.array([row["steps"] if history.has_stages else 0 for row in known])
    for age, shade in zip(np.unique(ages), colours_for(len(set(ages))), strict=True):
        shown, label = ages == age, f"Both{history.after(age)}"
        axes.scatter(places[shown], changes[shown], size, shade, lw=0, alpha=0.7, label=label)
    for place, name in enumerate(names):
        if own := [row["change"] for row in known if row["mutation"] == name]:
            axes.hlines(np.mean(own), place - 0.3, place + 0.3, RED, lw=2)
    axes.axhline(0, color=GREY, lw=1)
    axes.set_xticks(range(len(names)), names)
    axes.set(ylabel="Child's fitness less its parent's", xlim=(-0.5, len(names) - 0.5))
    if history.has_stages and known:
        figure.legend(loc="outside upper center", ncols=4)
    return Plot(figure, numbers)


def learning_curve(history: History, id: int, most_points: int) -> list[dict[str, float]]:
    """Reads a body's learning curve, in at most that many points."""
    return binned(history.curve(id, ("steps", "episodes", *CURVE_LABELS)), most_points)


def binned(curve: dict[str, np.ndarray], most_points: int) -> list[dict[str, float]]:
    """Reduces a curve to fewer points. Lengths are weighted by the episodes that ended."""
    updates = len(curve["steps"])
    count = min(most_points, updates)
    sizes = updates // count + (np.arange(count) < updates % count)
    ends = sizes.cumsum()
    summed = curve["step_reward"], curve["episodes"], curve["episode_length"] * curve["episodes"]
    rewards, episodes, steps_in_episodes = np.add.reduceat(
        [*summed[:2], np.nan_to_num(summed[2])], ends - sizes, axis=1
    )
    columns = {
        "steps": curve["steps"][ends - 1].astype(int),
        "step_reward": rewards / sizes,
        "episode_length": steps_in_episodes / np.where(episodes > 0, episodes, np.nan),
    }
    points = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, point, strict=True)) for point in points]
