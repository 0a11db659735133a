"""Branches for functions of one member, which may run alone or under `vmap`.

Under `vmap`, JAX's own branches run both sides and select between whole states. On a GPU they copy
what they change. These are loops that all members enter together, which change arrays in place.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

Tree = TypeVar("Tree")


@custom_vmap
def any_member(flag: jax.Array) -> jax.Array:
    """Tells whether the flag is set for any of the members that run together."""
    return flag


@any_member.def_vmap
def _any_of_all(_size: int, _is_batched: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
    return flags.any(), False


@custom_vmap
def _given_any(flag: jax.Array) -> jax.Array:
    """Returns the flag, given that some member's is set. For one alone that is a constant."""
    return jnp.ones_like(flag)


@_given_any.def_vmap
def _given_any_of_all(_size: int, _is_batched: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
    return flags, True


def repeat_if(
    flag: jax.Array, count: int, change: Callable[[jax.Array, Tree, jax.Array], Tree], tree: Tree
) -> Tree:
    """Applies `change(number, tree, flag)` `count` times, if any member's flag is set.

    `change` must leave a member without the flag as it is.
    """
    mask, times = _given_any(flag), count * any_member(flag)
    return jax.lax.fori_loop(0, times, lambda number, tree: change(number, tree, mask), tree)


def where(flag: Any, if_true: Tree, if_false: Tree) -> Tree:
    """Chooses between two trees of one member. Leaves that they share are not copied."""
    if flag is True:
        return if_true
    return jax.tree.map(
        lambda true, false: true if true is false else jnp.where(flag, true, false),
        if_true,
        if_false,
    )
