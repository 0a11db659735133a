"""The archive: a map of the fittest body in each cell, and how the cells were filled."""

import numpy as np
from matplotlib.figure import Figure

from darlei.analysis.figures import BLUE, TITLES, WIDTH, whole_ticks
from darlei.analysis.history import History
from darlei.analysis.render import portraits
from darlei.analysis.trends import Row
from darlei.evolution.descriptors import Cell, cell_of, count_cells
from darlei.evolution.population import Individual, fittest
from darlei.evolution.strategies import holders
from darlei.settings import Tournament
from darlei.settings.experiment import Descriptor
from lerl.common.reporting.figures import Plot
from lerl.common.reporting.tables import readable, short_count
from lerl.common.settings import name_of

_SMALLEST_LABELLED_CELL = 0.7  # Inches.


def archive_growth(history: History, settings: Tournament) -> list[Row]:
    """Returns the archive's coverage and QD-score after each body that has a fitness.

    The QD-score sums the best fitness of each cell, or 0 where that is negative.
    """
    best: dict[Cell, float] = {}
    rows, score = [], 0.0
    for lifetimes, one in enumerate(history.population, start=1):
        if one.id in history.fitness:
            before = best.setdefault(cell := cell_of(one, settings), 0.0)
            best[cell] = max(before, history.fitness[one.id])
            score += best[cell] - before
            filled = {"cells": len(best), "coverage": len(best) / count_cells(settings)}
            rows.append({"lifetimes": lifetimes, **filled, "qd_score": score})
    return rows


def quality_diversity(history: History, settings: Tournament) -> Plot:
    """Draws the cells filled and the QD-score against the lifetimes."""
    rows, figure = archive_growth(history, settings), Figure(figsize=(WIDTH, 3.4))
    labels = {"cells": f"Cells filled, of {count_cells(settings):,}", "qd_score": "QD-score"}
    for axes, (name, label) in zip(figure.subplots(1, 2), labels.items(), strict=True):
        lifetimes, values = np.transpose([(row["lifetimes"], row[name]) for row in rows])
        axes.step(lifetimes, values, where="post", color=BLUE)
        axes.set(xlabel="Lifetimes", ylabel=label, ylim=(0, None))
        whole_ticks(axes.xaxis)
    whole_ticks(figure.axes[0].yaxis)
    return Plot(figure, rows)


def body_map(history: History, settings: Tournament) -> Plot:
    """Draws the fittest body in each cell of the first two descriptors.

    Where there are more, a tile has the best of its cells.
    """
    cells = holders(history.population, settings)
    tiles: dict[Cell, Individual] = {}
    for cell, one in cells.items():
        place = (*cell, 0)[:2]
        tiles[place] = fittest([tiles.get(place, one), one])
    lowest, highest = np.min(list(tiles), axis=0), np.max(list(tiles), axis=0)
    columns, rows = (np.arange(low, high + 1) for low, high in zip(lowest, highest, strict=True))
    fitness = np.full((len(rows), len(columns)), np.nan)
    drawings = {place: portraits.strokes(one.genotype) for place, one in tiles.items()}
    size = max(map(portraits.frame_size, drawings.values()))

    side = min(1.4, (WIDTH - 2) / len(columns), WIDTH / len(rows))
    figure = Figure(figsize=(2.6 + side * len(columns), 1 + side * len(rows)))
    axes = figure.subplots()
    for (x, y), one in tiles.items():
        fitness[y - rows[0], x - columns[0]], own = history.fitness[one.id], history.records[one.id]
        inset = axes.inset_axes((x - 0.42, y - 0.34, 0.84, 0.84), transform=axes.transData)
        portraits.draw(inset, drawings[x, y], size)
        if side >= _SMALLEST_LABELLED_CELL:
            age = f" at {short_count(own.steps)}" if history.has_stages else ""
            label = f"{one.id}: {readable(own.fitness)}{age}"
            axes.text(x, y - 0.44, label, ha="center", va="bottom", fontsize=8)
    edges = (np.append(centres, centres[-1] + 1) - 0.5 for centres in (columns, rows))
    mesh = axes.pcolormesh(*edges, fitness, cmap="summer_r", alpha=0.5, edgecolors="white")
    figure.colorbar(mesh, label=history.fitness_label(), pad=0.02)
    axes.set(yticks=[], aspect="equal")
    shown = zip((axes.xaxis, axes.yaxis), (columns, rows), settings.descriptors, strict=False)
    for axis, places, descriptor in shown:
        axis.set_ticks(places, [_range(descriptor, place) for place in places])
        axis.set_label_text(TITLES.get(name := name_of(descriptor[0]), name))
    axes.tick_params("x", labelrotation=90 if side < _SMALLEST_LABELLED_CELL else 0)
    axes.grid(False)
    numbers = [
        _lower_edges(cell, settings) | history.records[one.id].columns("id", "fitness", "steps")
        for cell, one in sorted(cells.items())
    ]
    return Plot(figure, numbers)


def _edge(descriptor: Descriptor, place: int) -> float:
    _, low, high, cells = descriptor
    edge = round(low + int(place) * (high - low) / cells, 9)
    return int(edge) if edge.is_integer() else edge


def _range(descriptor: Descriptor, place: int) -> str:
    low, high = _edge(descriptor, place), _edge(descriptor, place + 1)
    is_one_count = descriptor[0] in ("limbs", "joints", "motors") and high == low + 1
    return f"{np.ceil(low):g}" if is_one_count else f"{low:.3g}–{high:.3g}"


def _lower_edges(cell: Cell, settings: Tournament) -> Row:
    pairs = zip(settings.descriptors, cell, strict=True)
    return {name_of(descriptor[0]): _edge(descriptor, place) for descriptor, place in pairs}
