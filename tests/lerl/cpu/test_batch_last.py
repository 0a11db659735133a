"""PQN's MinAtar network with the batch last, beside Flax's own layers."""

import jax
import numpy as np
import pytest

from lerl.algorithms.pqn import PQNMinatarNetwork, _minatar_q_values


@pytest.mark.parametrize("shape", [(5, 10, 10, 4, 1), (1, 6, 9, 3, 2)])
def test_values_and_gradients_are_those_of_the_module(shape):
    rng, network = np.random.default_rng(0), PQNMinatarNetwork(3, hidden_units=8)
    observations = rng.integers(2, size=shape, dtype=np.uint8)
    shapes = jax.eval_shape(network.init, jax.random.key(0), observations[0])
    params = jax.tree.map(lambda like: rng.normal(size=like.shape).astype(np.float32), shapes)

    def plain(params, observations):
        return jax.vmap(network.apply, (None, 0))(params, observations).q_values

    def results(q_values):
        values, backward = jax.vjp(lambda params: q_values(params, observations), params)
        return jax.tree.leaves((values, backward(values)))

    both = (jax.jit(results, static_argnums=0)(form) for form in (_minatar_q_values, plain))
    for ours, expected in zip(*both, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4 * np.abs(expected).max())
