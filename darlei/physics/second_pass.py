"""Does costly work for only the worlds that need it, in a program whose shapes are fixed."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")
_PARTS = 8


def part_size(worlds: int) -> int:
    """Returns how many of that many `worlds` are done again at once."""
    return math.ceil(worlds / _PARTS)


def redone(is_chosen: jax.Array, work: Callable[..., T], inputs: tuple[Any, ...], results: T) -> T:
    """Replaces the `results` of the chosen worlds by those of `work(*inputs)`.

    The first axis of every array is the world. If none is chosen, `work` does not run.
    """
    worlds, size = len(is_chosen), part_size(len(is_chosen))

    def redo(left: jax.Array, results: T) -> tuple[jax.Array, T]:
        # A place past the last world is read as that world, and never written.
        places = jnp.flatnonzero(left, size=size, fill_value=worlds)
        new = work(*jax.tree.map(lambda x: x.at[places].get(mode="clip"), inputs))
        done = jnp.zeros(size, bool), new
        return jax.tree.map(lambda x, y: x.at[places].set(y, mode="drop"), (left, results), done)

    start = is_chosen, results
    return jax.lax.while_loop(lambda now: now[0].any(), lambda now: redo(*now), start)[1]
