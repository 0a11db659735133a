"""The Pareto front: the bodies that no other beats on every objective."""

import math

import numpy as np
from matplotlib.figure import Figure

from darlei.analysis.figures import GREY, RED, TITLES, WIDTH
from darlei.analysis.history import History
from darlei.analysis.render import portraits
from darlei.analysis.trends import Row
from darlei.evolution.descriptors import gains, value_of
from darlei.evolution.strategies import fit_for_a_front, fronts
from darlei.settings import Tournament
from lerl.common.reporting.figures import Plot
from lerl.common.reporting.tables import readable
from lerl.common.settings import name_of

_IN_A_ROW = 6
_PLOT_HEIGHT, _ROW_HEIGHT = 4.5, 1.9  # Inches.
_WIDEST_LINEAR_RANGE = 30


def front_and_others(history: History, settings: Tournament) -> tuple[list[Row], list[Row]]:
    """Returns a row for each body on the front, by its first objective, and for each other body.

    A body counts as its stored policy has it, and only if it has travelled far enough and all of
    its objectives are finite.
    """
    ranked = [record.with_body(history.genotype(record.id)) for record in history.ranked]
    bodies = fit_for_a_front(ranked, settings)
    values = gains(bodies, settings)
    places = np.flatnonzero(np.isfinite(values).all(axis=1))
    places = places[np.argsort(-values[places, 0], kind="stable")]
    best = set(places[next(iter(fronts(values[places])), [])])
    order = places.tolist()

    def row(place: int) -> Row:
        one, record = bodies[place], history.records[bodies[place].id]
        chosen = {name_of(choice): value_of(one, choice) for choice, _ in settings.objectives}
        built = {"mass": one.mass, "motors": one.motors}
        others = built | record.columns("fitness", "speed", "episode_length", "steps")
        return {"id": one.id} | chosen | others

    return [row(p) for p in order if p in best], [row(p) for p in order if p not in best]


def pareto_front(history: History, settings: Tournament) -> Plot:
    """Draws every body by the first two objectives, and a portrait of each one on the front."""
    front, others = front_and_others(history, settings)
    x, y = names = [name_of(choice) for choice, _ in settings.objectives[:2]]
    rows = math.ceil(len(front) / _IN_A_ROW)
    heights = [_PLOT_HEIGHT, *[_ROW_HEIGHT] * rows]
    figure = Figure(figsize=(WIDTH, sum(heights)))
    grid = figure.add_gridspec(len(heights), _IN_A_ROW, height_ratios=heights)
    axes = figure.add_subplot(grid[0, :])
    axes.plot(*([row[n] for row in others] for n in names), ".", color=GREY, label="Other bodies")
    style = "o-" if len(settings.objectives) == 2 else "o"
    axes.plot(*([row[n] for row in front] for n in names), style, color=RED, label="On the front")
    for row in front:
        axes.annotate(str(row["id"]), (row[x], row[y]), (5, -11), textcoords="offset points")
    axes.set(xlabel=TITLES.get(x, x), ylabel=TITLES.get(y, y))
    shown = [row[y] for row in front + others]
    if shown and max(shown) > _WIDEST_LINEAR_RANGE * min(shown) > 0:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
    figure.legend(loc="outside upper center", ncols=2)

    drawings = [portraits.strokes(history.genotype(row["id"])) for row in front]
    size = max(map(portraits.frame_size, drawings), default=0)
    for place, (row, drawing) in enumerate(zip(front, drawings, strict=True)):
        tile = figure.add_subplot(grid[1 + place // _IN_A_ROW, place % _IN_A_ROW])
        portraits.draw(tile, drawing, size)
        tile.set_title(f"Body {row['id']}\n{readable(row[x])} and {readable(row[y])}", fontsize=9)
    return Plot(figure, front)
