"""The parts of a report that answer to the reader: the viewer, the family tree and the gallery."""

import importlib.resources
import itertools
from typing import Any

import matplotlib as mpl
import numpy as np
from markupsafe import Markup
from matplotlib.colors import Normalize, to_hex, to_rgb

from darlei.analysis.figures import overview
from darlei.analysis.history import History
from darlei.analysis.render import portraits
from darlei.analysis.render.motion import FRAMES_PER_SECOND, Motion
from darlei.morphology.spaces import space_of
from darlei.records import LifetimeRecord
from darlei.run_files import body_files
from lerl.common import files
from lerl.common.reporting.report import render
from lerl.common.reporting.tables import readable

MOST_CURVES = 1000  # Each is a file to read, and they would be most of a long run's page.
_CURVE_POINTS = 20
# In pixels. A wide tree scrolls, since dots any closer could not be clicked.
_TREE_WIDTH, _NARROWEST_COLUMN, _WIDEST_COLUMN, _MARGIN = 900, 12, 70, 28


def viewer(motion: Motion) -> Markup:
    """Returns the HTML of a player that shows a motion in 3D."""

    def millimetres(points: np.ndarray) -> list[list[int]]:
        return np.rint(1000 * points).astype(int).reshape(len(points), points[0].size).tolist()

    is_still = (motion.faces == motion.faces[0]).all()
    walk = {
        "frames": millimetres(motion.ends),
        "footing": millimetres(motion.footing),
        "faces": millimetres(motion.faces[: 1 if is_still else None]),
        "faceColours": [255 * np.array(to_rgb(colour)) for colour in motion.face_colours],
        "terrain": motion.terrain
        and motion.terrain._replace(heights=motion.terrain.heights.round(2))._asdict(),
        "height": motion.height,
        "distance": motion.distance,
        "tilt": np.radians(motion.tilt),
        "closest": min(1.5 * motion.reach + 0.5, motion.distance),
        "radii": motion.radii,
        "colours": [255 * np.array(to_rgb(colour)) for colour in motion.colours],
        "rate": FRAMES_PER_SECOND,
    }
    return render(_source("viewer.html"), walk=files.plain(walk)) + _script("viewer.js")


def family_tree(history: History) -> Markup:
    """Returns the HTML of a family tree in which the reader can choose a body."""
    layout = overview.tree_layout(history.parents)
    columns, depths = np.max(list(layout.values()), axis=0)
    is_small = len(layout) <= overview.MAX_LABELLED_BODIES
    across = np.clip(_TREE_WIDTH / (columns + 1), _NARROWEST_COLUMN, _WIDEST_COLUMN)
    down = 56 if is_small else 34
    place = {id: (round(_MARGIN + x * across), _MARGIN + y * down) for id, (x, y) in layout.items()}
    fitness = list(history.fitness.values()) or [0.0]
    ramp, scale = mpl.colormaps["viridis"], Normalize(min(fitness), max(fitness))

    def node(record: LifetimeRecord) -> dict[str, Any]:
        (x, y), has_failed = place[record.id], record.fitness is None
        above = None if record.parent is None else place[record.parent]
        result = f"fitness {readable(record.fitness)}{history.after(record.steps)}"
        if has_failed:
            result = "stillborn" if record.id in history.stillborn else "failed"
        return {
            "id": record.id,
            "x": x,
            "y": y,
            "branch": f"M{x} {y}V{y - down // 2}H{above[0]}V{above[1]}" if above else "",
            "colour": None if has_failed else to_hex(ramp(scale(history.fitness[record.id]))),
            "label": f"Body {record.id}, {result}",
        }

    nodes = [node(record) for record in _fittest_first(history)]
    records = [
        {key: node[key] for key in ("id", "branch", "label")}
        | _details(history, node["id"], with_curves=rank < MOST_CURVES)
        for rank, node in enumerate(nodes)
    ]
    page = render(
        _source("tree.html"),
        nodes=nodes,
        records=files.plain(records),
        width=round(2 * _MARGIN + columns * across),
        height=round(2 * _MARGIN + depths * down),
        radius=min(round(across * 0.45), 10),
        is_labelled=is_small,
        ramp=[to_hex(ramp(level)) for level in np.linspace(0, 1, 6)],
        measure=history.fitness_label(),
        lowest=readable(min(fitness)),
        highest=readable(max(fitness)),
    )
    return page + _script("tree.js")


def gallery(history: History) -> Markup:
    """Returns the HTML of a portrait of every body, by generation."""
    records = sorted(_fittest_first(history), key=lambda record: record.generation)
    generations = itertools.groupby(records, key=lambda record: record.generation)
    return render(
        _source("gallery.html"),
        generations=[(generation, list(group)) for generation, group in generations],
        champion=history.champion,
        unfolded=len(records) <= overview.MAX_LABELLED_BODIES,
        genotype=history.genotype,
        portrait=portraits.svg,
        readable=readable,
        after=history.after,
    )


def _details(history: History, id: int, with_curves: bool) -> dict[str, Any]:
    """Returns what the tree shows of the individual that is chosen."""
    record = history.records[id]
    details: dict[str, Any] = record.columns("parent", "mutation")
    details |= {"changes": [], "curves": [], "terms": [], "outcome": record.outcome}
    if record.parent is not None:
        parent, child = history.genotype(record.parent), history.genotype(id)
        details["changes"] = space_of(child).differences(parent, child)
        if record.terrain != (before := history.records[record.parent].terrain):
            details["changes"].append(f"terrain's seed and roughness {before} → {record.terrain}")
        if history.has_stages and (pair := history.at_shared_age(id, record.parent)):
            details["changes"].append(
                f"fitness {readable(pair.others_fitness)} → {readable(pair.fitness)}, both"
                + history.after(pair.steps)
            )
    if record.fitness is not None:
        terms = history.reward_terms(id)
        details["terms"] = [(name, round(total, 1)) for name, total in terms.items()]
        details["outcome"] = (
            f"{record.speed:.2f} m/s for {record.episode_length:.0f} steps, on average"
        )
    # A lifetime that failed may have learned for a while first.
    has_learned = record.fitness is not None or body_files(history.run.path, id).curve.exists()
    if with_curves and has_learned:
        points = overview.learning_curve(history, id, _CURVE_POINTS)
        details["steps"] = [point["steps"] for point in points]
        details["curves"] = [
            (label, np.round([point[name] for point in points], 3))
            for name, label in overview.CURVE_LABELS.items()
        ]
    return details


def _fittest_first(history: History) -> list[LifetimeRecord]:
    return history.ranked + [
        record for record in history.records.values() if record.fitness is None
    ]


def _source(name: str) -> str:
    return importlib.resources.files("darlei.analysis.page").joinpath(name).read_text("utf-8")


def _script(name: str) -> Markup:
    """Embeds a script as a module, which has its own names and runs once the page is read."""
    return Markup(f'<script type="module">\n{_source(name)}</script>')
