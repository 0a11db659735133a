import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import lerl
from lerl import cpu
from lerl.algorithms.precision import for_computing

NETWORKS = {
    "nature": (lerl.networks.PQNNatureNetwork, (36, 36, 4), 3),
    "minatar": (lerl.networks.YoungTianNetwork, (10, 10, 4), 0),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_bfloat16_reaches_every_product_and_leaves_values_and_gradients_close(name):
    create, shape, convolutions = NETWORKS[name]
    module, key = create(num_actions=3, hidden_units=16), jax.random.key(0)
    frames = jax.random.uniform(key, shape, maxval=255 if name == "nature" else 1)
    params = jax.jit(module.init)(key, frames)

    def gradient(dtype):
        network = for_computing(module, dtype)
        total = jax.value_and_grad(lambda params: network.apply(params, frames).q_values[0])
        return jax.jit(cpu.fast_products(total))

    program = gradient("bfloat16").lower(params).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", program)
    assert len(products) >= 6
    assert all("lhs_precision_type = bf16" in product for product in products)
    # Each is made forward, and twice backward, but the first needs no gradient of its input.
    narrowed = re.findall(r"stablehlo\.convolution.*xbf16>\) ->", program)
    assert len(narrowed) == program.count("stablehlo.convolution") == max(3 * convolutions - 1, 0)
    assert "bf16" not in gradient("float32").lower(params).as_text()

    (value, found), (exact, expected) = (
        gradient(dtype)(params) for dtype in ("bfloat16", "float32")
    )
    assert value.dtype == jnp.float32
    assert abs(value - exact) < 0.05
    found, expected = (
        np.concatenate(list(map(np.ravel, jax.tree.leaves(g)))) for g in (found, expected)
    )
    assert np.linalg.norm(found - expected) < 0.15 * np.linalg.norm(expected)
