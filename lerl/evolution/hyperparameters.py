"""Hyperparameters that members inherit, as in Jaderberg and others (2017).

Each moves along its range: on a log scale if that is positive and spans a factor of ten or more.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

Values = dict[str, jax.Array]


class Ranges(dict[str, tuple[float, float]]):
    """Each name's (low, high). It can be hashed, as a setting of a compiled function must."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def is_logarithmic(low: float, high: float) -> bool:
    return 0 < 10 * low <= high * (1 + 1e-9)


def first_values(key: jax.Array, ranges: Mapping[str, tuple[float, float]], count: int) -> Values:
    """Draws founders' values, one from each equal part of a range, so that a few cover it."""

    def draw(key: jax.Array, low: float, high: float) -> jax.Array:
        order_key, place_key = jax.random.split(key)
        parts = jax.random.permutation(order_key, count) + jax.random.uniform(place_key, (count,))
        return _value_at(parts / count, low, high)

    keys = jax.random.split(key, len(ranges))
    return {name: draw(key, *ranges[name]) for name, key in zip(sorted(ranges), keys, strict=True)}


def mutate_values(
    key: jax.Array, values: Values, ranges: Mapping[str, tuple[float, float]], step: float
) -> Values:
    """Moves each value up or down by at most `step` of its range, and stops at the ends."""

    def moved(key: jax.Array, name: str) -> jax.Array:
        change = jax.random.uniform(key, values[name].shape, minval=-step, maxval=step)
        return _value_at(_place_of(values[name], *ranges[name]) + change, *ranges[name])

    keys = jax.random.split(key, len(ranges))
    return {name: moved(key, name) for name, key in zip(sorted(ranges), keys, strict=True)}


def mean_values(
    values: Values, ranges: Mapping[str, tuple[float, float]], counts: jax.Array
) -> Values:
    """Averages the values that `counts` marks along their ranges, or they would drift upward."""

    def mean(name: str) -> jax.Array:
        return _value_at(_place_of(values[name], *ranges[name]).mean(where=counts), *ranges[name])

    return {name: mean(name) for name in ranges}


def _place_of(value: jax.Array, low: float, high: float) -> jax.Array:
    if is_logarithmic(low, high):
        return jnp.log(value / low) / jnp.log(high / low)
    return (value - low) / (high - low)


def _value_at(place: jax.Array, low: float, high: float) -> jax.Array:
    value = low * (high / low) ** place if is_logarithmic(low, high) else low + (high - low) * place
    return jnp.clip(value, low, high).astype(jnp.float32)
