"""What all of DARLEI's figures share: their colours, and a few ways to draw."""

from collections.abc import Iterable

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lerl.common.reporting.figures import band_key, colour

WIDTH = 10
BLUE, RED, GREY = colour(0), colour(3), "#8a94a3"
# Of the descriptors and objectives.
TITLES = {
    "fitness": "Fitness",
    "limbs": "Limbs",
    "joints": "Joints",
    "height": "Height of the head at rest, m",
    "mass": "Mass, kg",
    "motors": "Motors",
    "speed": "Speed, m/s",
    "distance": "Distance, m",
    "effort": "Effort",
    "power": "Power, W",
    "cost_of_transport": "Cost of transport",
    "head_height": "Mean height of the head, m",
    "ground_time": "Share of the time that a foot is on the ground",
}


def whole_ticks(axis: Axis) -> None:
    """Puts an axis's ticks on whole numbers."""
    axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def spread(numbers: Iterable[int]) -> np.ndarray:
    """Returns offsets that keep dots apart.

    Multiples of the golden ratio are even, and repeatable.
    """
    return 0.4 * ((np.fromiter(numbers, float) * 0.618 + 0.5) % 1 - 0.5)


def legend_above(figure: Figure, axes: Axes, columns: int = 4, band: str | None = None) -> None:
    """Names the lines of `axes` and any `band`. Matplotlib would skip names that start with `_`."""
    handles: list[Artist] = [
        line for line in axes.lines if not str(line.get_label()).startswith("_child")
    ]
    if band:
        handles.append(band_key(band))
    if handles:
        labels = [str(handle.get_label()) for handle in handles]
        figure.legend(handles, labels, loc="outside upper center", ncols=columns)
