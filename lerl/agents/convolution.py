"""Applies a network's convolutions as matrix products, with the same weights and results.

Inside a compiled loop on a CPU, XLA's own convolution is several times slower on small images.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp


@dataclasses.dataclass(frozen=True)
class WithMatrixConvolutions:
    """Stands where Dopamine's functions expect a Flax module."""

    network: nn.Module

    def init(self, *arguments: Any, **options: Any) -> Any:
        return self.network.init(*arguments, **options)

    def apply(self, *arguments: Any, **options: Any) -> Any:
        with nn.intercept_methods(_swap_convolution):
            return self.network.apply(*arguments, **options)


def _swap_convolution(
    method: Callable[..., Any], arguments: Any, options: Any, context: Any
) -> Any:
    layer = context.module
    if type(layer) is nn.Conv and layer.conv_general_dilated is None:
        # Modules are frozen, but this one is Flax's own copy, made for this call.
        object.__setattr__(layer, "conv_general_dilated", _convolve)
    return method(*arguments, **options)


def _convolve(
    images: jax.Array, kernel: jax.Array, strides: Sequence[int], padding: Any, **options: Any
) -> jax.Array:
    """`lax.conv_general_dilated` as Flax calls it: images NHWC, and the kernel HWIO."""
    spacings = (*strides, *options["lhs_dilation"], *options["rhs_dilation"])
    if images.ndim != 4 or options["feature_group_count"] != 1 or set(spacings) != {1}:
        return jax.lax.conv_general_dilated(images, kernel, strides, padding, **options)
    rows, columns = kernel.shape[:2]
    if isinstance(padding, str):
        padding = jax.lax.padtype_to_pads(images.shape[1:3], (rows, columns), strides, padding)
    padded = jnp.pad(images, [(0, 0), *padding, (0, 0)])
    height, width = padded.shape[1] - rows + 1, padded.shape[2] - columns + 1
    shifted = [
        padded[:, row : row + height, column : column + width]
        for row in range(rows)
        for column in range(columns)
    ]
    patches = jnp.concatenate(shifted, axis=-1)
    return jnp.matmul(patches, kernel.reshape(-1, kernel.shape[-1]), precision=options["precision"])
