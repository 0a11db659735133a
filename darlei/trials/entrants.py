"""Reads the bodies that a user has named for a trial, and shows them in its report."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from darlei.analysis.history import History
from darlei.analysis.render import portraits
from darlei.analysis.scoring import choose
from darlei.morphology.importing import body_files_in, read_body
from darlei.morphology.spaces import AnyGenotype, check_body
from darlei.run_files import BODIES
from lerl.common.files import user_path
from lerl.common.reporting import report as page
from lerl.common.runs.directory import holds_run
from lerl.common.settings import as_list

Given = AnyGenotype | str | Path
_ROW = """<div style="display: flex; flex-wrap: wrap; gap: 1rem">{% for name in bodies %}
<div style="width: 9rem; text-align: center; font-size: .85rem; overflow-wrap: anywhere">
{{ portrait(bodies[name]) }}{{ name }}</div>{% endfor %}</div>"""


def read_entrants(bodies: Given | Sequence[Given], with_founders: bool) -> dict[str, AnyGenotype]:
    """Reads the given bodies, by name. Of several with one name, the later ones are numbered."""
    given = [bodies] if isinstance(bodies, AnyGenotype) else as_list(bodies)
    entrants: dict[str, AnyGenotype] = {}
    seen: collections.Counter[str] = collections.Counter()
    for stem, genotype in (found for one in given for found in _named(one, with_founders)):
        name = stem
        while name in entrants:
            seen[stem] += 1
            name = f"{stem} ({seen[stem] + 1})"
        entrants[name] = genotype
    return entrants


def _named(given: Given, with_founders: bool) -> Iterator[tuple[str, AnyGenotype]]:
    if isinstance(given, AnyGenotype):
        check_body(given)
        yield "body", given
    elif holds_run(path := user_path(given)):
        history, champion = choose(History.read(path))
        yield history.run.name, history.genotype(champion)
        if with_founders:
            yield f"{history.run.name} founder", history.genotype(history.origins[champion].founder)
    else:
        for file in body_files_in(path) if path.is_dir() else [path]:
            folder = file.absolute().parent
            is_of_a_run = folder.name == BODIES and holds_run(folder.parent)
            yield f"{folder.parent.name} {file.stem}" if is_of_a_run else file.stem, read_body(file)


def gallery(bodies: Mapping[str, AnyGenotype]) -> page.Section:
    """Returns a report's section with a portrait of each body."""
    row = page.render(_ROW, bodies=bodies, portrait=portraits.svg)
    return page.Section("The bodies", "At rest, facing right.", row)
