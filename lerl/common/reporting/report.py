"""Builds `report.html`: one offline file, in which any plain string stays text."""

import base64
import dataclasses
import importlib.resources
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from lerl.common import files
from lerl.common.reporting.tables import readable

_TEMPLATES = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
_TABLE = """<div class="scroll"><table>
<thead><tr>{% for name in header %}
<th{% if loop.index <= text_columns %} class="text"{% endif %}>{{ name }}</th>{% endfor %}
</tr></thead>
<tbody>{% for row in rows %}<tr>{% for cell in row %}
<td{% if loop.index <= text_columns %} class="text"{% endif %}>{{ cell }}</td>{% endfor %}
</tr>{% endfor %}</tbody></table></div>"""


@dataclasses.dataclass(frozen=True)
class Section:
    """Holds a heading, a sentence on how to read what follows, and markup from this module."""

    title: str
    caption: str
    body: Markup = dataclasses.field(default_factory=Markup)


def render(template: str, **values: Any) -> Markup:
    """Fills a Jinja template, escaping every value that is not already `Markup`."""
    return Markup(_TEMPLATES.from_string(template).render(**values))


def picture(png: bytes, description: str) -> Markup:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return Markup('<img src="{}" alt="{}">').format(source, description)


def video(mp4: bytes) -> Markup:
    source = f"data:video/mp4;base64,{base64.b64encode(mp4).decode()}"
    return Markup('<video src="{}" controls autoplay muted loop></video>').format(source)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> Markup:
    """Returns a table whose first `text_columns` wrap, so that the numbers stay in view."""
    cells = [[readable(cell) for cell in row] for row in rows]
    return render(_TABLE, header=header, rows=cells, text_columns=text_columns)


def bullets(items: Iterable[str]) -> Markup:
    return render("<ul>{% for item in items %}<li>{{ item }}</li>{% endfor %}</ul>", items=items)


def listing(summary: str, text: str) -> Markup:
    """Returns text that stays folded until it is asked for."""
    return Markup("<details><summary>{}</summary><pre>{}</pre></details>").format(summary, text)


def write_report(
    folder: Path, title: str, subtitle: str, facts: Mapping[str, Any], sections: Sequence[Section]
) -> Path:
    frame = importlib.resources.files(__package__).joinpath("report.html").read_text("utf-8")
    shown = {name: readable(value) for name, value in facts.items()}
    page = render(frame, title=title, subtitle=subtitle, facts=shown, sections=sections)
    files.write_text(folder / "report.html", page)
    return folder / "report.html"
