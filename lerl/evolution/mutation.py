"""Mutation of the weights (section 4.4) and of the learning rate (Jaderberg and others, 2017)."""

import jax
import jax.numpy as jnp

from lerl.population import Params, layer_names, layer_of


def amplitude(evolutions: jax.Array, start: float, decay: float, floor: float) -> jax.Array:
    """Returns v_range (Equation 7). The paper prints `min`, but its text describes a floor."""
    return jnp.maximum(start - evolutions * decay, floor)


def mutate(key: jax.Array, params: Params, v_part: float, v_range: jax.Array) -> Params:
    """Mutates one network (Equations 5 and 6).

    Each layer, with probability `v_part`, is multiplied element by element with
    U(1 − v_range, 1 + v_range).
    """
    layers = layer_names(params)
    leaves, structure = jax.tree.flatten(params)
    choice_key, *leaf_keys = jax.random.split(key, 1 + len(leaves))
    is_chosen = jax.random.bernoulli(choice_key, v_part, (len(layers),))

    def disturb(path: jax.tree_util.KeyPath, leaf: jax.Array, key: jax.Array) -> jax.Array:
        layer = layer_of(path)
        if layer not in layers or not jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf
        factors = jax.random.uniform(key, leaf.shape, leaf.dtype, 1 - v_range, 1 + v_range)
        return jnp.where(is_chosen[layers.index(layer)], leaf * factors, leaf)

    return jax.tree.map_with_path(disturb, params, jax.tree.unflatten(structure, leaf_keys))


def first_rate_factors(key: jax.Array, count: int, spread: float) -> jax.Array:
    """Draws factors log-uniformly, from 1 / `spread` to `spread`."""
    return spread ** jax.random.uniform(key, (count,), minval=-1, maxval=1)


def perturb(key: jax.Array, values: jax.Array, change: float) -> jax.Array:
    """Multiplies each value by 1 − `change` or 1 + `change`, with equal chance."""
    return values * (1 + change * jax.random.rademacher(key, values.shape, jnp.float32))
