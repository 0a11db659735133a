"""Applies a network with its products in bfloat16. Weights, sums and results stay float32."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp

from lerl import cpu

ComputeDtype = Literal["float32", "bfloat16"]


def for_computing(network: nn.Module, dtype: ComputeDtype) -> Any:
    """Returns what stands for the module in acting and learning. It has `init` and `apply`."""
    return cpu.fast_network(_InBfloat16(network) if dtype == "bfloat16" else network)


@dataclasses.dataclass(frozen=True)
class _InBfloat16:
    network: nn.Module

    def init(self, *arguments: Any, **options: Any) -> Any:
        return self.network.init(*arguments, **options)

    def apply(self, *arguments: Any, **options: Any) -> Any:
        # A layer's own `dtype` would round its results too, and Q-values that differ by less than
        # 1 in 256 would tie.
        with jax.default_matmul_precision("BF16_BF16_F32"), nn.intercept_methods(_narrow):
            return self.network.apply(*arguments, **options)


def _narrow(method: Callable[..., Any], arguments: Any, options: Any, context: Any) -> Any:
    """Runs a convolution in bfloat16, which JAX's setting for products does not reach."""
    layer = context.module
    is_plain = type(layer) is nn.Conv and layer.conv_general_dilated is None
    if context.method_name != "__call__" or not is_plain:
        return method(*arguments, **options)
    narrowed = layer.clone(parent=None, conv_general_dilated=_convolve)
    return narrowed.apply({"params": layer.variables["params"]}, *arguments, **options)


def _convolve(images: jax.Array, kernel: jax.Array, *arguments: Any, **options: Any) -> jax.Array:
    operands = images.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
    options["precision"] = jax.lax.Precision.DEFAULT
    return jax.lax.conv_general_dilated(*operands, *arguments, **options).astype(images.dtype)
