"""What all figures share: their numbers, a few ways to draw, and their place in a report."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lerl.experiment import report as page
from lerl.experiment.figures import colour, figure_style, save_figure

WIDTH = 10
BLUE, RED, GREY = colour(0), colour(3), "#8a94a3"


class Drawn(NamedTuple):
    figure: Figure
    numbers: list[dict[str, Any]]


class Plate(NamedTuple):
    """A figure with its words. `name` is that of its files."""

    name: str
    title: str
    caption: str
    draw: Callable[[], Drawn]


def publish(plates: Sequence[Plate], folder: Path) -> dict[str, page.Section]:
    """Saves each under `folder`, and gives its section of a report by name."""
    sections = {}
    with figure_style():
        # All before the first is saved, so that a damaged run leaves nothing written.
        drawn = [plate.draw() for plate in plates]
        for (name, title, caption, _), (figure, numbers) in zip(plates, drawn, strict=True):
            png = save_figure(figure, folder, name, numbers)
            sections[name] = page.Section(title, caption, page.picture(png, title))
    return sections


def whole_ticks(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def spread(numbers: Iterable[int]) -> np.ndarray:
    """Offsets that keep dots apart. Multiples of the golden ratio are even, and repeatable."""
    return 0.4 * ((np.fromiter(numbers, float) * 0.618 + 0.5) % 1 - 0.5)


def legend_above(figure: Figure, axes: Axes, columns: int = 4) -> None:
    """Of `axes`' lines. Matplotlib's own search would skip a name that starts with `_`."""
    lines = [line for line in axes.lines if not str(line.get_label()).startswith("_child")]
    labels = [str(line.get_label()) for line in lines]
    figure.legend(lines, labels, loc="outside upper center", ncols=columns)
