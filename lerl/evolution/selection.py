"""Evaluation, lineage and selection (sections 4.1 to 4.3): who stays, and whose children enter.

A member that has diverged has the score NaN. It takes no part in any minimum, maximum or rank.
"""

import enum

import chex
import jax
import jax.numpy as jnp

from lerl.evolution.settings import Evolution


def normalise(values: jax.Array) -> jax.Array:
    """Maps the minimum to 0 and the maximum to 1, or all to 0.5 where those are equal."""
    chex.assert_rank(values, 1)
    low, high = jnp.nanmin(values), jnp.nanmax(values)
    scaled = jnp.where(high > low, (values - low) / (high - low), 0.5)
    return jnp.where(jnp.isnan(values), jnp.nan, scaled)


def comprehensive_value(
    scores: jax.Array, lineage: jax.Array, performance_weight: float, lineage_weight: float
) -> jax.Array:
    """Returns Γ (Algorithm 2, lines 2 and 3). `lineage` is the old φ, or the score counts twice."""
    chex.assert_equal_shape([scores, lineage])
    return performance_weight * normalise(scores) + lineage_weight * lineage


def ranks(scores: jax.Array) -> jax.Array:
    """Ranks the scores from 1 for the best. Equal scores share the mean of their ranks."""
    better = jnp.sum(scores[None, :] > scores[:, None], axis=1)
    equal = jnp.sum(scores[None, :] == scores[:, None], axis=1)
    return jnp.where(jnp.isnan(scores), jnp.nan, better + (equal + 1) / 2)


def lineage_potential(scores: jax.Array, lineage: jax.Array, zeta_o: float) -> jax.Array:
    """Returns Δφ + ζ_o·φ (Equation 3, and Equation 4 before it normalises)."""
    chex.assert_equal_shape([scores, lineage])
    size = len(scores)
    return (size - ranks(scores) + 1) / size + zeta_o * lineage


class Role(enum.IntEnum):
    ELITE = 0
    GENERAL = 1
    MUTANT = 2
    CROSSOVER = 3


def order_by_value(value: jax.Array) -> jax.Array:
    """Returns the members, highest Γ first. Ties go to the lower index, and NaN comes last."""
    return jnp.argsort(jnp.where(jnp.isnan(value), jnp.inf, -value), stable=True)


def roles_in_order(settings: Evolution) -> jax.Array:
    """Returns the role that goes with each place in `order_by_value`."""
    counts = settings.num_elite, settings.num_general, settings.num_mutants, settings.num_crossovers
    roles = [role for role, count in zip(Role, counts, strict=True) for _ in range(count)]
    return jnp.array(roles, jnp.int32)


def draw_mutant_parents(key: jax.Array, num_eligible: jax.Array, count: int) -> jax.Array:
    """Draws each mutant's parent, as a place among the first `num_eligible`."""
    return jax.random.randint(key, (count,), 0, num_eligible)


def draw_crossover_parents(key: jax.Array, num_eligible: jax.Array, count: int) -> jax.Array:
    """Draws each crossover's [perception, thinking] parents, as places among the first.

    They come in complementary pairs. The two parents differ, unless only one is eligible.
    """
    first_key, second_key = jax.random.split(key)
    shape = ((count + 1) // 2,)
    first = jax.random.randint(first_key, shape, 0, num_eligible)
    second = (first + jax.random.randint(second_key, shape, 1, num_eligible)) % num_eligible
    return jnp.stack([first, second, second, first], axis=1).reshape(-1, 2)[:count]
