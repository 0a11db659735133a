"""Gives every figure one look, and saves each as PNG, PDF and CSV."""

import contextlib
import functools
import io
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
from cycler import cycler
from matplotlib import font_manager
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.text import Text

from lerl.common import files
from lerl.common.reporting import report
from lerl.common.terminal import printable

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#999999")

_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "figure.figsize": (8, 4),
    "savefig.dpi": 150,
    "font.size": 10,
    "pdf.fonttype": 42,  # Publishers refuse the default Type 3 fonts.
    "text.parse_math": False,  # A dollar sign in a run's name is text.
    "text.usetex": False,
}


class Plot(NamedTuple):
    """Holds a figure, and the rows of numbers that it shows."""

    figure: Figure
    numbers: list[dict[str, Any]]


class FigureSpec(NamedTuple):
    """Describes a figure that has yet to be drawn. `name` is that of its files."""

    name: str
    title: str
    caption: str
    draw: Callable[[], Plot]


@contextlib.contextmanager
def figure_style() -> Iterator[None]:
    """Puts our style in force. Draw and save inside it, with `Figure()`, which needs no display."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        # A letter that no installed font has is drawn as a box. The figure's CSV file has it.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not sup")
        yield


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def colours_for(count: int) -> list[str]:
    """Returns a colour for each of `count` conditions, from a larger set if ours are too few."""
    if count <= len(COLOURS):
        return list(COLOURS[:count])
    return [to_hex(mpl.colormaps["tab20"](index % 20)) for index in range(count)]


def band_key(label: str) -> Patch:
    """Returns a legend's entry for the shaded bands of a figure."""
    return Patch(color="0.4", alpha=0.25, linewidth=0, label=label)


def png_bytes(figure: Figure, **options: Any) -> bytes:
    _make_legible(figure)
    image = io.BytesIO()
    figure.savefig(image, format="png", **options)
    return image.getvalue()


def save_figures(specs: Iterable[FigureSpec], folder: Path) -> dict[str, report.Section]:
    """Writes each as `figures/<name>` in PDF, PNG and CSV. Returns its report section by name."""
    sections = {}
    with figure_style():
        # All before the first is saved, so that a damaged run leaves nothing written.
        for spec, plot in [(spec, spec.draw()) for spec in specs]:
            path, pictures = folder / "figures" / spec.name, _pictures(plot.figure)
            for kind, contents in pictures.items():
                with files.replacing(Path(f"{path}.{kind}")) as file:
                    file.write(contents)
            files.write_csv(Path(f"{path}.csv"), plot.numbers)
            picture = report.picture(pictures["png"], spec.title)
            sections[spec.name] = report.Section(spec.title, spec.caption, picture)
    return sections


def _pictures(figure: Figure) -> dict[str, bytes]:
    """Returns the figure as a PNG and as a PDF, which keeps the layout that the PNG found."""
    png, pdf = png_bytes(figure), io.BytesIO()
    # With any layout engine, even the one called "none", Matplotlib draws a figure twice.
    with mpl.rc_context({"figure.constrained_layout.use": False, "figure.autolayout": False}):
        figure.set_layout_engine(None)
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return {"png": png, "pdf": pdf.getvalue()}


def _make_legible(figure: Figure) -> None:
    """Escapes what cannot be drawn, and adds an installed font for each foreign script."""
    for text in figure.findobj(Text):
        text.set_text(printable(text.get_text()))
        fallbacks = (_family_with(letter) for letter in text.get_text() if not letter.isascii())
        text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *filter(None, fallbacks)])))


@functools.cache
def _family_with(letter: str) -> str | None:
    def has_letter(file: str) -> bool:
        return Path(file).exists() and font_manager.get_font(file).get_char_index(ord(letter)) > 0

    if has_letter(font_manager.findfont(font_manager.FontProperties())):
        return None
    fonts = sorted(font_manager.fontManager.ttflist, key=lambda font: font.name)
    plain = (f for f in fonts if f.style == "normal" and not f.name.startswith("Last Resort"))
    return next((font.name for font in plain if has_letter(font.fname)), None)
