import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from lerl.cpu.products import with_fast_products


@pytest.mark.parametrize(
    ("size", "side", "strides", "padding"),
    [
        ((12, 12), (8, 8), (4, 4), "SAME"),
        ((9, 9), (4, 4), (2, 2), "SAME"),
        ((11, 14), (6, 4), (3, 2), "VALID"),
        ((7, 10), (2, 4), (1, 4), ((3, 0), (0, 2))),
        ((8, 8), (3, 3), (2, 2), "SAME"),
    ],
)
def test_a_strided_convolution_and_its_gradients_are_the_plain_ones(size, side, strides, padding):
    def loss(images, kernel):
        order = "NHWC", "HWIO", "NHWC"
        convolved = jax.lax.conv_general_dilated(
            images, kernel, strides, padding, None, None, order
        )
        return jax.numpy.sin(convolved / 10).sum()

    draw = np.random.default_rng(0).standard_normal
    given = draw((2, *size, 3), np.float32), draw((*side, 3, 5), np.float32)
    both = jax.value_and_grad(loss, (0, 1))
    found, expected = jax.jit(with_fast_products(both))(*given), jax.jit(both)(*given)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-4), found, expected)
