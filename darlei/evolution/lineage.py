"""Who descends from whom, given each individual's parent."""

from collections.abc import Mapping
from typing import NamedTuple

Parents = Mapping[int, int | None]


class Origin(NamedTuple):
    founder: int
    mutations: int


def origins(parents: Parents) -> dict[int, Origin]:
    """Each individual's founder, and the mutations since. Parents must precede their children."""
    found: dict[int, Origin] = {}
    for id, parent in parents.items():
        if parent is None:
            found[id] = Origin(id, 0)
        else:
            found[id] = Origin(found[parent].founder, found[parent].mutations + 1)
    return found


def ancestry(id: int, parents: Parents) -> list[int]:
    """The line from a founder down to `id`, with both ends."""
    line = [id]
    while (parent := parents[line[-1]]) is not None:
        line.append(parent)
    return line[::-1]


def children_of(parents: Parents) -> dict[int | None, list[int]]:
    """Each individual's children, in the order given. The founders are the children of None."""
    children: dict[int | None, list[int]] = {id: [] for id in (None, *parents)}
    for id, parent in parents.items():
        children[parent].append(id)
    return children
