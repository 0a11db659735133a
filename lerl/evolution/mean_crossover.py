"""A child that is the mean of its parents, weight by weight.

Kin have their hidden units in one order. Each has followed noisy gradients from the same start, so
their mean keeps what all have learned and cancels much of the noise.
"""

from typing import TypeVar

import jax
import jax.numpy as jnp

Tree = TypeVar("Tree")


def mean_of(parents: Tree, counts: jax.Array) -> Tree:
    """Over the `parents` that `counts` marks. A counter, such as Adam's, is the first one's."""

    def mean(leaf: jax.Array) -> jax.Array:
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf[0]
        return jnp.mean(leaf, axis=0, where=jnp.expand_dims(counts, range(1, leaf.ndim)))

    return jax.tree.map(mean, parents)
