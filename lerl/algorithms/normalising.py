"""Running means and variances, by which an algorithm scales its observations and its rewards.

They are dictionaries of arrays, so that they can lie beside a network's `params` in its weights.
"""

import jax
import jax.numpy as jnp

Moments = dict[str, jax.Array]
_LIMIT = 10  # In standard deviations.
_TINY = 1e-8


def first_moments(shape: tuple[int, ...]) -> Moments:
    return {"mean": jnp.zeros(shape), "variance": jnp.ones(shape), "count": jnp.float32(0)}


def updated(moments: Moments, batch: jax.Array) -> Moments:
    """Takes in a batch, by the rule of Chan, Golub and LeVeque (1979)."""
    batch = batch.astype(jnp.float32).reshape(-1, *moments["mean"].shape)
    count = moments["count"] + len(batch)
    share, shift = len(batch) / count, batch.mean(axis=0) - moments["mean"]
    spread = batch.var(axis=0) + (1 - share) * shift**2
    return {
        "mean": moments["mean"] + share * shift,
        "variance": moments["variance"] + share * (spread - moments["variance"]),
        "count": count,
    }


def standardised(moments: Moments, values: jax.Array) -> jax.Array:
    """Returns the values in standard deviations from the mean, and clips what is far out."""
    return jnp.clip((values - moments["mean"]) / _deviation(moments), -_LIMIT, _LIMIT)


def unit(moments: Moments) -> jax.Array:
    """Returns the deviation, or more if the mean would be far out in that unit.

    It is for rewards, which cannot be shifted, and which clipping could make all alike.
    """
    return jnp.maximum(_deviation(moments), jnp.abs(moments["mean"]) / _LIMIT)


def _deviation(moments: Moments) -> jax.Array:
    return jnp.sqrt(moments["variance"] + _TINY)
