"""The forms that are quick on a CPU, beside the plain ones."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from lerl.cpu.convolution import WithMatrixConvolutions
from lerl.cpu.products import with_fast_products

RANDOM = np.random.default_rng(0)


def noise(*shape):
    return RANDOM.standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("layer", "width", "is_swapped"),
    [
        (nn.Conv(5, (3, 3)), 7, True),
        (nn.Conv(5, (3, 3)), 4, True),
        (nn.Conv(5, (3, 2)), 3, True),
        (nn.Conv(5, (2, 3), padding="VALID"), 7, True),
        (nn.Conv(5, (2, 3), padding="VALID"), 4, True),
        (nn.Conv(5, (3, 3), padding="CIRCULAR"), 4, False),
        (nn.Conv(5, (3, 3), strides=2), 7, True),
        (nn.Conv(5, (3, 3), strides=2), 4, True),
        (nn.Conv(5, (3, 3), strides=(2, 1)), 4, True),
        (nn.Conv(5, (2, 3), strides=(1, 3), padding="VALID"), 8, True),
        (nn.Conv(5, (3, 3), kernel_dilation=2), 7, False),
        (nn.Conv(4, (3, 3), feature_group_count=2), 7, False),
    ],
)
def test_convolutions_as_matrix_products_give_the_same_numbers(layer, width, is_swapped):
    images = noise(3, 6, width, 2)
    shapes = jax.eval_shape(layer.init, jax.random.PRNGKey(0), images)
    params = jax.tree.map(lambda leaf: noise(*leaf.shape), shapes)
    swapped = jax.jit(WithMatrixConvolutions(layer).apply)
    assert_allclose(swapped(params, images), jax.jit(layer.apply)(params, images), atol=1e-5)
    assert ("conv_general" in str(jax.make_jaxpr(swapped)(params, images))) != is_swapped


@pytest.mark.parametrize(
    ("sum_of", "left", "right"),
    [
        ("ik,kj", (9, 2), (2, 8)),  # The result is the largest.
        ("ik,kj", (3, 9), (9, 8)),
        ("ik,kj", (8, 9), (9, 3)),
        ("ki,kj", (9, 8), (9, 3)),
        ("ik,jk", (3, 9), (8, 9)),
        ("k,kj", (9,), (9, 8)),
        ("k,kj", (2048,), (2048, 3)),  # Long and narrow.
        ("ik,kj", (2, 1100), (1100, 1000)),  # Too large to copy.
        ("klim,ljk->imj", (2, 3, 4, 5), (3, 6, 2)),
        ("bik,bkj->bij", (2, 3, 4), (2, 4, 5)),
    ],
)
@pytest.mark.parametrize("large_batch", [False, True])
def test_quick_products_give_the_same_numbers(sum_of, left, right, large_batch):
    operands = {"left": noise(*left), "right": noise(*right)}
    product = jax.jit(lambda given: [jnp.einsum(sum_of, *given.values())])
    quick = with_fast_products(product, large_batch)
    assert_allclose(jax.jit(quick)(operands)[0], np.einsum(sum_of, *operands.values()), atol=1e-3)


@pytest.mark.parametrize("large_batch", [False, True])
def test_a_networks_gradient_is_the_same_in_the_quick_forms(large_batch):
    layers = [nn.Conv(3, (4, 4), strides=2), nn.Conv(4, (3, 2), strides=(2, 1), padding="VALID")]
    network = nn.Sequential([*layers, jnp.tanh, jnp.ravel, nn.Dense(20), nn.Dense(2)])
    images = noise(5, 9, 8, 2)
    shapes = jax.eval_shape(network.init, jax.random.PRNGKey(0), images[0])
    params = jax.tree.map(lambda leaf: noise(*leaf.shape) / 4, shapes)
    gradient = jax.grad(lambda p, x: jnp.sum(jax.vmap(network.apply, (None, 0))(p, x) ** 2))
    quick = jax.jit(with_fast_products(gradient, large_batch))(params, images)
    for found, expected in zip(
        *map(jax.tree.leaves, (quick, jax.jit(gradient)(params, images))), strict=True
    ):
        assert_allclose(found, expected, rtol=1e-3, atol=1e-3)
