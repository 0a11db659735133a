"""A convolution with few features and a LayerNorm, worked out with the batch as the last axis.

With the features last, each of LayerNorm's sums is over one short row, and the gradients transpose
every large array. With the batch last, all loops run along it, and nothing large is transposed.
"""

import jax
import jax.numpy as jnp

_EPSILON = 1e-6  # That of Flax's LayerNorm.


def dense_of_normalised_convolution(
    images: jax.Array,
    convolution: dict[str, jax.Array],
    norm: dict[str, jax.Array],
    dense: dict[str, jax.Array],
) -> jax.Array:
    """Applies Flax's `Conv` with no padding, `LayerNorm`, ReLU and `Dense`, given their weights.

    The images are [batch, height, width, channel], and the result is [batch, unit].
    """
    rows, columns, _, features = convolution["kernel"].shape
    batch, height, width, _ = images.shape
    height, width = height - rows + 1, width - columns + 1
    # Transposed while they are bytes, and only once.
    planes = jax.lax.optimization_barrier(images.transpose(3, 1, 2, 0)).astype(jnp.float32)
    shifted = [
        planes[:, row : row + height, column : column + width]
        for row in range(rows)
        for column in range(columns)
    ]
    patches = jnp.concatenate([*shifted, jnp.ones((1, height, width, batch))])
    matrix = jnp.vstack([convolution["kernel"].reshape(-1, features), convolution["bias"]])
    # LayerNorm subtracts the mean of the features, which is cheaper to take from the weights.
    matrix -= matrix.mean(axis=1, keepdims=True)
    centred = jnp.tensordot(matrix, patches.reshape(len(matrix), -1), (0, 0))
    normalised = centred * jax.lax.rsqrt(jnp.mean(centred**2, axis=0) + _EPSILON)
    hidden = jax.nn.relu(normalised * norm["scale"][:, None] + norm["bias"][:, None])
    hidden = hidden.reshape(features, -1, batch).swapaxes(0, 1).reshape(-1, batch)
    return jnp.tensordot(hidden, dense["kernel"], (0, 0)) + dense["bias"]
