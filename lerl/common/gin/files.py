"""Finds Gin files, and combines the shipped ones so that their order does not matter.

A shipped file whose first line begins with a kind, as in `# Task: rough ground`, is an overlay.
Among shipped files, the overlay of the higher kind wins. Everywhere else the later binding does,
so a user's own files and bindings keep Gin's rule.
"""

import functools
import importlib.resources
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lerl.common.errors import InputError, suggestion
from lerl.common.files import read_text, similar_file, user_path
from lerl.common.gin.parse import Binding, origin_of

SHIPPED = Path(str(importlib.resources.files("gin_configs")))
# From the lowest to the highest. A file with no kind lies beneath them all.
KINDS = ("Default", "Learner", "Task", "Method", "Selection", "Control")
# A run has one task and one selection, so a later file takes the place of an earlier one.
_REPLACES = {"Task": ("Task",), "Selection": ("Selection",), "Default": ("Selection", "Control")}


def shipped_files(system: str) -> dict[str, str]:
    """Returns each shipped Gin file of `system`, with the description on its first line."""
    return {
        _shipped_name(path): _description_of(path)
        for pattern in ("*.gin", "sweeps/*.gin")
        for path in sorted((SHIPPED / system).glob(pattern))
    }


def find_file(name: str, beside: Path | None = None, origin: str | None = None) -> Path:
    """Looks in the working directory, then beside the including file, then in the package."""
    origin = origin_of(name) or origin
    place = f"{origin}: " if origin else ""
    if not name.strip():
        raise InputError(f"{place}The name of a Gin file is empty.")
    path = user_path(name)
    own = [path] if beside is None else [path, beside.parent / path]
    is_shipped = path.parts[:1] == ("gin_configs",)
    for candidate in [*own, SHIPPED.parent / path] if is_shipped else own:
        if user_path(candidate).exists():
            return candidate
    hints = [similar_file(candidate) for candidate in own if not is_shipped]
    hints.append(suggestion(name, map(_shipped_name, sorted(SHIPPED.rglob("*.gin")))))
    raise InputError(f"{place}There is no file {name}.{next(filter(None, hints), '')}")


def combine_overlays(bindings: Sequence[Binding]) -> list[Binding]:
    """Drops the `bindings` that overlays overrule, and orders the rest so that the later wins."""
    source_of = functools.cache(_source)
    sources = [source_of(binding.files) for binding in bindings]
    replaced = _replaced(sources)
    beneath, above = [], []
    ranks: dict[str, int] = {}
    for place, (binding, source) in enumerate(zip(bindings, sources, strict=True)):
        if source is None:
            ranks.pop(binding.name, None)
            above.append(binding)
        elif place in replaced:
            continue
        elif source.is_fallback:
            beneath.append(binding)
        elif source.rank >= ranks.get(binding.name, -1):
            ranks[binding.name] = source.rank
            above.append(binding)
    return beneath + above


class _Source(NamedTuple):
    """The shipped file that a binding counts as coming from."""

    file: Path
    kind: str
    is_fallback: bool = False  # It lets an overlay run alone, and must undo nothing.

    @property
    def rank(self) -> int:
        return KINDS.index(self.kind) if self.kind else -1


def _source(chain: tuple[Path, ...]) -> _Source | None:
    """Returns the shipped file that answers for the last of a `chain` of includes, if any does.

    A file with no kind answers for all that it includes. Within an overlay it is a fallback.
    """
    source = None
    for file in filter(None, map(_shipped_original, chain)):
        kind = _description_of(file).partition(":")[0]
        if kind not in KINDS:
            return _Source(file, "", is_fallback=source is not None)
        source = _Source(file, kind)
    return source


def _replaced(sources: Sequence[_Source | None]) -> set[int]:
    """Returns the places of the bindings whose file a later one replaces."""
    places, kinds, later = set(), set[str](), set[Path]()
    for place, source in reversed(list(enumerate(sources))):
        if source is None or source.file in later:
            continue
        if source.kind in kinds:
            places.add(place)
        else:
            later.add(source.file)
            kinds.update(_REPLACES.get(source.kind, ()))
    return places


def _shipped_original(path: Path) -> Path | None:
    """Returns the shipped file that `path` is, whether in the package or in a clone."""
    _, folder, name = path.as_posix().rpartition("/gin_configs/")
    return SHIPPED / name if folder and (SHIPPED / name).is_file() else None


def _description_of(path: Path) -> str:
    return read_text(path).partition("\n")[0].lstrip("# ")


def _shipped_name(path: Path) -> str:
    return path.relative_to(SHIPPED.parent).as_posix()
