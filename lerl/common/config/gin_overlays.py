"""Combines the shipped Gin files, so that their order does not matter.

A shipped file whose first line begins with a kind, as in `# Task: rough ground`, is an overlay.
Among shipped files, the overlay of the higher kind wins. Everywhere else the later binding does,
so a user's own files and bindings keep Gin's rule.
"""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lerl.common.config.gin_paths import description_of, shipped_original

# From the lowest to the highest. A file with no kind lies beneath them all.
KINDS = ("Default", "Learner", "Task", "Method", "Selection", "Control")
# A run has one task and one selection, so a later file takes the place of an earlier one.
_REPLACES = {"Task": ("Task",), "Selection": ("Selection",), "Default": ("Selection", "Control")}


class _Source(NamedTuple):
    """The shipped file that a binding counts as coming from."""

    file: Path
    kind: str
    is_fallback: bool = False  # It lets an overlay run alone, and must undo nothing.

    @property
    def rank(self) -> int:
        return KINDS.index(self.kind) if self.kind else -1


def order_of_bindings(names: Sequence[str], files: Sequence[Sequence[Path]]) -> list[int]:
    """Returns the places of the bindings that count, in an order in which the later one wins.

    Args:
        names: Each binding's Gin name, in the order of reading.
        files: For each binding, the chain of includes that ends with its own file.
    """
    source_of = functools.cache(_source)
    sources = [source_of(tuple(chain)) for chain in files]
    replaced = _replaced(sources)
    beneath, above = [], []
    ranks: dict[str, int] = {}
    for place, (name, source) in enumerate(zip(names, sources, strict=True)):
        if source is None:
            ranks.pop(name, None)
            above.append(place)
        elif place in replaced:
            continue
        elif source.is_fallback:
            beneath.append(place)
        elif source.rank >= ranks.get(name, -1):
            ranks[name] = source.rank
            above.append(place)
    return beneath + above


def _source(chain: tuple[Path, ...]) -> _Source | None:
    """A file with no kind answers for all that it includes. In an overlay it is a fallback."""
    source = None
    for file in filter(None, map(shipped_original, chain)):
        kind = description_of(file).partition(":")[0]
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
