"""Selection (section 4.3): who stays, who is replaced, and by whose child."""

import enum

import jax
import jax.numpy as jnp

from lerl.evolution.settings import Evolution


class Role(enum.IntEnum):
    ELITE = 0
    GENERAL = 1
    MUTANT = 2
    CROSSOVER = 3


def order_by_value(value: jax.Array) -> jax.Array:
    """Member indices, highest Γ first. Ties go to the lower index, and NaN comes last."""
    return jnp.argsort(jnp.where(jnp.isnan(value), jnp.inf, -value), stable=True)


def roles_in_order(settings: Evolution) -> jax.Array:
    """The role that goes with each place in `order_by_value`."""
    counts = settings.num_elite, settings.num_general, settings.num_mutants, settings.num_crossovers
    roles = [role for role, count in zip(Role, counts, strict=True) for _ in range(count)]
    return jnp.array(roles, jnp.int32)


def draw_mutant_parents(key: jax.Array, num_eligible: jax.Array, count: int) -> jax.Array:
    """For each mutant, a place among the first `num_eligible`."""
    return jax.random.randint(key, (count,), 0, num_eligible)


def draw_crossover_parents(key: jax.Array, num_eligible: jax.Array, count: int) -> jax.Array:
    """For each crossover, the places of its [perception, thinking] parents.

    They come in complementary pairs. The two parents differ, unless only one is eligible.
    """
    first_key, second_key = jax.random.split(key)
    shape = ((count + 1) // 2,)
    first = jax.random.randint(first_key, shape, 0, num_eligible)
    second = (first + jax.random.randint(second_key, shape, 1, num_eligible)) % num_eligible
    return jnp.stack([first, second, second, first], axis=1).reshape(-1, 2)[:count]
