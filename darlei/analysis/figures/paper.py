"""The paper's Figures 2, 3, 5, 6 and 7."""

import collections
import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from darlei.analysis import trends
from darlei.analysis.figures import BLUE, GREY, RED, WIDTH, legend_above, spread, whole_ticks
from darlei.analysis.figures.overview import MAX_LABELLED_BODIES
from darlei.analysis.history import History
from darlei.analysis.render import portraits
from darlei.evolution.population import ancestry
from darlei.records import LifetimeRecord
from lerl.common.reporting.figures import Plot, colour
from lerl.common.reporting.tables import readable, short_count

Conditions = Mapping[str, Sequence[History]]
Colours = Mapping[str, str]  # By condition.

FIGURE_7_CAPTION = (
    "Dots are medians, and bars hold the middle half. The change is from a founder to each of "
    "its descendants that has no child, at the greatest age that the two share. Selection colours "
    "both: the fittest are mutated most, and a founder that bred was partly lucky, where a body "
    "that did not may have been unlucky."
)
_FOUNDER_MEASURES = {"fitness": "Fitness", "seconds": "Seconds for a lifetime"}
MOST_ANCESTORS = 48
_COLOURED_LINEAGES = 6
_BODIES_IN_A_ROW = 6


def figure_2(conditions: Conditions) -> Plot:
    """Draws the founders' fitness and training time against the number of environments."""
    num_envs = {name: runs[0].experiment.lifetime.num_envs for name, runs in conditions.items()}
    return _founders_by(conditions, num_envs, "num_envs", "Environments", _FOUNDER_MEASURES)


def figure_3(conditions: Conditions) -> Plot:
    """Draws the founders' fitness, training time and collisions against the arena's radius."""
    radii = {name: runs[0].experiment.arena.radius for name, runs in conditions.items()}
    measures = _FOUNDER_MEASURES | {"collisions": "Collisions in an episode"}
    return _founders_by(conditions, radii, "radius", "Radius, m", measures)


def _founders_by(
    conditions: Conditions,
    values: Mapping[str, float | None],
    column: str,
    label: str,
    measures: Mapping[str, str],
) -> Plot:
    """Draws a panel for each measure, with a box for each condition in the order of `values`."""
    names = sorted(conditions, key=lambda name: values[name] or math.inf)
    numbers: list[trends.Row] = [
        {"condition": name, column: values[name], "seed": run.experiment.run.seed}
        | record.columns("id", *measures)
        for name in names
        for run in conditions[name]
        for record in (run.first_lines[best.id] for best in run.ranked)
        if record.parent is None
    ]
    measures = {**measures, "fitness": _fitness_label(conditions)}
    is_ambiguous = len(set(values.values())) < len(names)
    ticks = [
        ("alone" if values[name] is None else f"{values[name]:,g}")
        + (f"\n{name}" if is_ambiguous else "")
        for name in names
    ]
    figure = Figure(figsize=(WIDTH, 4))
    for axes, measure in zip(figure.subplots(1, len(measures)), measures, strict=True):
        groups = [[row[measure] for row in numbers if row["condition"] == name] for name in names]
        axes.boxplot(groups, tick_labels=ticks, showfliers=False, medianprops={"color": RED})
        for place, group in enumerate(groups, start=1):
            axes.scatter(place + spread(range(len(group))), group, 14, BLUE, lw=0, alpha=0.6)
        axes.set(xlabel=label, ylabel=measures[measure])
    figure.axes[1].set_ylim(0, 1.1 * max(row["seconds"] for row in numbers))
    return Plot(figure, numbers)


def figure_5(history: History) -> Plot:
    """Draws each lineage's fitness over the generations, with a line from parent to child."""
    alive = trends.living(history, len(history.records))
    sizes = collections.Counter(history.origins[id].founder for id in alive)
    largest = [founder for founder, _ in sizes.most_common(_COLOURED_LINEAGES)]
    place = {id: (history.records[id].generation, value) for id, value in history.fitness.items()}
    is_small = len(place) <= MAX_LABELLED_BODIES
    figure = Figure(figsize=(WIDTH, 4.5))
    axes = figure.subplots()

    def trace(founders: set[int], shade: str, label: str, layer: int) -> None:
        ids = [id for id in place if history.origins[id].founder in founders]
        links = [(place[p], place[id]) for id in ids if (p := history.parents[id]) in place]
        width, size = (1.4, 6) if is_small else (0.6, 3)
        axes.add_collection(LineCollection(links, color=shade, lw=width, alpha=0.6, zorder=layer))
        if ids:
            points = np.transpose([place[id] for id in ids])
            axes.plot(*points, "o", color=shade, ms=size, label=label, zorder=layer)

    for rank, founder in enumerate(largest):
        label = f"Founder {founder}: {sizes[founder]} {'living' if history.tournament else 'ever'}"
        trace({founder}, colour(rank), label, layer=3 + rank)
    others = {origin.founder for origin in history.origins.values()} - set(largest)
    trace(others, GREY, "Others" if len(sizes) > len(largest) else "Extinct", layer=2)
    axes.set(xlabel="Generation", ylabel=history.fitness_label())
    whole_ticks(axes.xaxis)
    legend_above(figure, axes)
    numbers = [
        record.columns("id", "parent", "generation", "fitness", "steps")
        | history.origins[id]._asdict()
        for id, record in history.first_lines.items()
    ]
    return Plot(figure, numbers)


def figure_6(history: History) -> Plot:
    """Draws the champion's body at each mutation since its founder."""
    line = [history.records[id] for id in ancestry(history.ranked[0].id, history.parents)]
    shown = np.unique(np.linspace(0, len(line) - 1, MOST_ANCESTORS).round().astype(int)).tolist()
    drawings = [portraits.strokes(history.genotype(line[index].id)) for index in shown]
    size = max(map(portraits.frame_size, drawings))
    rows = math.ceil(len(shown) / _BODIES_IN_A_ROW)
    columns = math.ceil(len(shown) / rows)
    figure = Figure(figsize=(WIDTH, rows * (1 + min(WIDTH / columns, 2.2))))
    for place, (index, drawing) in enumerate(zip(shown, drawings, strict=True), start=1):
        record, axes = line[index], figure.add_subplot(rows, columns, place)
        portraits.draw(axes, drawing, size)
        step = f"{index}. {record.mutation}" if index else "Founder"
        axes.set_title(f"{step}\n{_ancestor(history, record)}", fontsize=9)
    columns_shown = "id", "mutation", "fitness", "speed", "steps"
    return Plot(figure, [record.columns(*columns_shown) for record in line])


def _ancestor(history: History, record: LifetimeRecord) -> str:
    """Returns an ancestor's label: its fitness, and in a race its lead on its parent."""
    text = f"body {record.id}, fitness {readable(record.fitness)}"
    if not history.has_stages:
        return text
    pair = None if record.parent is None else history.at_shared_age(record.id, record.parent)
    lead = f"{pair.lead:+,.0f} on its parent at {short_count(pair.steps)}" if pair else ""
    return f"{text}\n{history.after(record.steps).strip()}\n{lead}"


def _fitness_label(conditions: Conditions) -> str:
    labels = {run.fitness_label() for runs in conditions.values() for run in runs}
    return labels.pop() if len(labels) == 1 else "Fitness after the first stage"


def _named_with_age(name: str, runs: Sequence[History]) -> str:
    return name + runs[0].fitness_label().removeprefix("Fitness")


def figure_7(conditions: Conditions, colours: Colours) -> Plot:
    """Draws fitness, its change since the founder and a head count, by the number of mutations."""
    figure = Figure(figsize=(WIDTH, 7.5))
    top, middle, bottom = figure.subplots(3, sharex=True)
    width, numbers = 0.8 / len(conditions), []
    for index, (name, runs) in enumerate(conditions.items()):
        rows, shade = trends.by_mutations(runs), colours[name]
        numbers += [{"condition": name} | row for row in rows]
        label = _named_with_age(name, runs) if len(conditions) > 1 else "The median"
        column = {key: np.array([row[key] for row in rows]) for key in rows[0]}
        places = column["mutations"] + width * (index - (len(conditions) - 1) / 2)
        for axes, measure in ((top, "fitness"), (middle, "change")):
            quartiles = column[f"{measure}_q1"], column[f"{measure}_q3"]
            axes.vlines(places, *quartiles, shade, lw=5, alpha=0.3)
            axes.plot(places, column[f"{measure}_median"], "o-", color=shade, ms=4, label=label)
        bottom.bar(places, column["count"], width, color=shade)
    middle.axhline(0, color=GREY, lw=1)
    top.set(ylabel=_fitness_label(conditions))
    middle.set(ylabel="Change since the founder, %")
    bottom.set(xlabel="Mutations since the founder", ylabel="Individuals in a run")
    whole_ticks(bottom.xaxis)
    legend_above(figure, top, band="The middle half of the bodies")
    return Plot(figure, numbers)
