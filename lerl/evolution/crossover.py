"""Crossover (section 4.5)."""

from collections.abc import Collection
from typing import TypeVar

import jax

from lerl.population import layer_of

Tree = TypeVar("Tree")


def cross(perceiver: Tree, thinker: Tree, perception: Collection[str]) -> Tree:
    """Equation 9: the layers named in `perception` from one parent, and the rest from the other.

    It joins optimiser states in the same way, so each layer's moments follow the layer.
    """
    return jax.tree.map_with_path(
        lambda path, perceives, thinks: perceives if layer_of(path) in perception else thinks,
        perceiver,
        thinker,
    )
