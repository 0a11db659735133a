"""Applies a network's small convolutions as matrix products, with the same weights and results.

On a CPU, XLA's own convolution is several times slower on small images.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

_LARGEST_PATCH = 128  # Gathering larger ones costs more than the product saves.


@dataclasses.dataclass(frozen=True)
class WithMatrixConvolutions:
    """Stands where Dopamine's functions expect a Flax module."""

    network: Any

    def init(self, *arguments: Any, **options: Any) -> Any:
        return self.network.init(*arguments, **options)

    def apply(self, *arguments: Any, **options: Any) -> Any:
        with nn.intercept_methods(_swap_convolution):
            return self.network.apply(*arguments, **options)


def _swap_convolution(
    method: Callable[..., Any], arguments: Any, options: Any, context: Any
) -> Any:
    layer = context.module
    if context.method_name != "__call__" or options or not _is_plain(layer):
        return method(*arguments, **options)
    weights = layer.variables["params"]
    if math.prod(weights["kernel"].shape[:-1]) > _LARGEST_PATCH:
        return method(*arguments, **options)
    strides = tuple(np.broadcast_to(layer.strides or 1, 2).tolist())
    return _convolve(arguments[0], weights["kernel"], weights["bias"], strides, layer.padding)


def _is_plain(layer: nn.Module) -> bool:
    if type(layer) is not nn.Conv or np.shape(layer.kernel_size) != (2,):
        return False
    spacings = (layer.input_dilation, layer.kernel_dilation)
    extras = (layer.mask, layer.dtype, layer.conv_general_dilated, layer.conv_general_dilated_cls)
    return (
        all(spacing in (None, 1, (1, 1)) for spacing in spacings)
        and all(extra is None for extra in extras)
        and layer.padding in ("SAME", "VALID")
        and layer.feature_group_count == 1
        and layer.use_bias
    )


def _convolve(
    images: jax.Array, kernel: jax.Array, bias: jax.Array, strides: tuple[int, ...], padding: str
) -> jax.Array:
    """Convolves images [..., row, column, channel] by a kernel [row, column, in, out]."""
    *batch, height, width, _ = images.shape
    (rows, columns, _, features), (down, across) = kernel.shape, strides
    above, beside = jax.lax.padtype_to_pads((height, width), (rows, columns), strides, padding)
    new_height = (height + sum(above) - rows) // down + 1
    new_width = (width + sum(beside) - columns) // across + 1
    if width <= columns + 1 and across == 1:
        # One window covers almost a whole row, as in Dopamine's MinAtar networks. So take whole
        # rows, and a kernel made of its shifted copies: a wider product is a faster one.
        parts = _neighbours(images.reshape(*batch, height, -1), rows, down, above, axis=-2)
        places = [np.eye(width, new_width, beside[0] - column) for column in range(columns)]
        kernel = jnp.einsum("kio,rkcf->ricof", jnp.asarray(np.stack(places), kernel.dtype), kernel)
        bias = jnp.tile(bias, new_width)
    else:
        strips = jnp.concatenate(_neighbours(images, columns, across, beside, axis=-2), axis=-1)
        parts = _neighbours(strips, rows, down, above, axis=-3)
    # The bias is one more row of the product. Added afterwards, it costs more than the product.
    patches = jnp.concatenate([*parts, jnp.ones_like(parts[0][..., :1])], axis=-1)
    matrix = jnp.vstack([kernel.reshape(-1, len(bias)), bias])
    return (patches @ matrix).reshape(*batch, new_height, new_width, features)


def _neighbours(
    images: jax.Array, size: int, stride: int, padding: tuple[int, int], axis: int
) -> list[jax.Array]:
    """Returns `size` views of the padded images, each one place further along `axis`."""
    paddings = [(0, 0)] * images.ndim
    paddings[axis] = padding
    padded = jnp.pad(images, paddings)
    count = padded.shape[axis] - size + 1
    return [jax.lax.slice_in_dim(padded, at, at + count, stride, axis) for at in range(size)]
