"""Evaluation and lineage (sections 4.1 and 4.2).

A member that has diverged has the score NaN. It takes no part in any minimum, maximum or rank.
"""

import chex
import jax
import jax.numpy as jnp


def normalise(values: jax.Array) -> jax.Array:
    """Maps the minimum to 0 and the maximum to 1, or all to 0.5 where those are equal."""
    chex.assert_rank(values, 1)
    low, high = jnp.nanmin(values), jnp.nanmax(values)
    scaled = jnp.where(high > low, (values - low) / (high - low), 0.5)
    return jnp.where(jnp.isnan(values), jnp.nan, scaled)


def comprehensive_value(
    scores: jax.Array, lineage: jax.Array, performance_weight: float, lineage_weight: float
) -> jax.Array:
    """Γ (Algorithm 2, lines 2 and 3). `lineage` is the old φ, or the score would count twice."""
    chex.assert_equal_shape([scores, lineage])
    return performance_weight * normalise(scores) + lineage_weight * lineage


def ranks(scores: jax.Array) -> jax.Array:
    """1 for the best. Equal scores share the mean of their ranks."""
    better = jnp.sum(scores[None, :] > scores[:, None], axis=1)
    equal = jnp.sum(scores[None, :] == scores[:, None], axis=1)
    return jnp.where(jnp.isnan(scores), jnp.nan, better + (equal + 1) / 2)


def lineage_potential(scores: jax.Array, lineage: jax.Array, zeta_o: float) -> jax.Array:
    """Δφ + ζ_o·φ (Equation 3, and Equation 4 before it normalises)."""
    chex.assert_equal_shape([scores, lineage])
    size = len(scores)
    return (size - ranks(scores) + 1) / size + zeta_o * lineage
