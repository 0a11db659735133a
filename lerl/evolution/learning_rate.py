"""A learning rate that is inherited with the weights, after Jaderberg and others (2017)."""

import jax
import jax.numpy as jnp


def first_rate_factors(key: jax.Array, count: int, spread: float) -> jax.Array:
    """Log-uniform, from 1 / `spread` to `spread`."""
    return spread ** jax.random.uniform(key, (count,), minval=-1, maxval=1)


def perturb(key: jax.Array, factors: jax.Array, change: float) -> jax.Array:
    """Each times 1 − `change` or 1 + `change`, with equal chance."""
    return factors * (1 + change * jax.random.rademacher(key, factors.shape, jnp.float32))
