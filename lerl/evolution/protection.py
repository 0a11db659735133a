"""A time in which a new child cannot be replaced."""

import jax
import jax.numpy as jnp


def protect(order: jax.Array, is_young: jax.Array, num_elite: int) -> jax.Array:
    """`order`, with the young moved up to just behind the elite."""
    places = jnp.arange(len(order))
    group = jnp.where(places < num_elite, 0, jnp.where(is_young[order], 1, 2))
    return order[jnp.argsort(group, stable=True)]
