"""Pictures of bodies at rest, without OpenGL.

Seen from any side, a sphere or a capsule is a thick line with round ends. So a portrait is a short
list of strokes, which Matplotlib draws for figures and SVG for a page with hundreds of bodies.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from darlei.morphology.solids import Capsule
from darlei.morphology.spaces import AnyGenotype, check_body, space_of

_SMALLEST_FRAME = 1.3
_OUTLINE = 0.008
HEAD_COLOUR = "#E69F00"
# In the middle, on the left and on the right.
_BLUES, _PINKS = ("#3D94C6", "#0B5C8C", "#8CCBEF"), ("#CC79A7", "#964373", "#EDB8D6")
_INK, _SHADOW = "#1c2330", "#dde1e7"


class Stroke(NamedTuple):
    """A line on the page with round ends, in metres."""

    start: np.ndarray
    end: np.ndarray
    radius: float
    colour: str


def camera_axes(turn: float, tilt: float) -> np.ndarray:
    """Returns a camera's right, up and backward.

    At 0° and 0° it is level, with the target to its right.
    """
    turn, tilt = np.radians([turn, tilt])
    right = np.array([np.cos(turn), np.sin(turn), 0])
    back = np.array([np.sin(turn) * np.cos(tilt), -np.cos(turn) * np.cos(tilt), np.sin(tilt)])
    return np.array([right, np.cross(back, right), back])


def colour_of(capsule: Capsule, is_other: bool = False) -> str:
    """Returns the shade of a part at rest: blue, or pink in another creature than the recorded."""
    side = int(np.sign(round(capsule.start[1] + capsule.end[1], 3)))
    return HEAD_COLOUR if capsule.is_head else (_PINKS if is_other else _BLUES)[side]


def strokes(genotype: AnyGenotype) -> list[Stroke]:
    """Returns the body standing on its shadow, from back to front, centred on the origin."""
    capsules, camera = space_of(genotype).capsules(genotype), camera_axes(turn=35, tilt=20)
    solids = [Stroke(one.start, one.end, one.radius, colour_of(one)) for one in capsules]
    solids.sort(key=lambda solid: camera[2] @ (solid.start + solid.end))
    floor = min(min(start[2], end[2]) - radius for start, end, radius, _ in solids)
    layers = [
        Stroke(np.append(start[:2], floor), np.append(end[:2], floor), radius * 0.8, _SHADOW)
        for start, end, radius, _ in solids
    ]
    for solid in solids:
        layers += [solid._replace(radius=solid.radius + _OUTLINE, colour=_INK), solid]
    ends = np.array([[layer.start, layer.end] for layer in layers]) @ camera[:2].T
    ends -= (ends.min(axis=(0, 1)) + ends.max(axis=(0, 1))) / 2
    return [layer._replace(start=a, end=b) for layer, (a, b) in zip(layers, ends, strict=True)]


def frame_size(drawing: Sequence[Stroke]) -> float:
    """Returns the side of the square that holds the strokes. All but large bodies share one."""
    reach = max(np.abs([stroke.start, stroke.end]).max() + stroke.radius for stroke in drawing)
    return max(2.1 * float(reach), _SMALLEST_FRAME)


def draw(axes: Axes, drawing: Sequence[Stroke], size: float) -> None:
    """Draws the strokes on `axes`, in a square whose side is `size`."""
    half_turn = np.linspace(-np.pi / 2, np.pi / 2, 24)
    outlines = []
    for start, end, radius, _ in drawing:
        angles = np.arctan2(*(end - start)[::-1]) + half_turn
        cap = radius * np.column_stack([np.cos(angles), np.sin(angles)])
        outlines.append(np.vstack([end + cap, start - cap]))
    colours = [stroke.colour for stroke in drawing]
    axes.add_collection(PolyCollection(outlines, facecolors=colours, linewidths=0))
    axes.set(xlim=(-size / 2, size / 2), ylim=(-size / 2, size / 2), aspect="equal")
    axes.set(xticks=[], yticks=[], frame_on=False)


def svg(genotype: AnyGenotype) -> Markup:
    """Returns a portrait of the body as an element of a page."""
    drawing = strokes(genotype)
    scale = 1000 / frame_size(drawing)
    path = '<path d="M{:.0f} {:.0f}L{:.0f} {:.0f}" stroke="{}" stroke-width="{:.0f}"/>'
    flip = np.array([scale, -scale])
    paths = "".join(
        path.format(*(start * flip), *(end * flip), colour, 2 * radius * scale)
        for start, end, radius, colour in drawing
    )
    return Markup(
        '<svg viewBox="-500 -500 1000 1000" stroke-linecap="round" role="img" '
        'aria-label="A body with {} limbs">{}</svg>'
    ).format(genotype.num_limbs, Markup(paths))


@dataclasses.dataclass(frozen=True)
class Picture:
    """An SVG picture that a notebook shows."""

    svg: str = dataclasses.field(repr=False)

    def _repr_svg_(self) -> str:
        return self.svg


def draw_body(genotype: AnyGenotype) -> Picture:
    """Returns a picture of the body at rest, which a notebook shows.

    Its `svg` is the text of a file.
    """
    check_body(genotype)
    standalone = '<svg xmlns="http://www.w3.org/2000/svg" width="240" height="240"'
    return Picture(str(svg(genotype)).replace("<svg", standalone, 1))
