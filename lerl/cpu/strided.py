"""Restates the strided convolutions of Atari's networks, so that Eigen gathers whole vectors."""

from typing import Any

import jax
from jax.extend.core import primitives

_VECTOR = 8


def convolve_channels_last(
    images: jax.Array, kernel: jax.Array, params: dict[str, Any]
) -> jax.Array:
    """Applies `conv_general_dilated` with these `params`, to [batch, *place, channel] images."""
    groups = params["feature_group_count"], params["batch_group_count"]
    if images.ndim == 4 and groups == (1, 1) and params["rhs_dilation"] == (1, 1):
        strides, spacings = params["window_strides"], params["lhs_dilation"]
        across = (images.shape[2], kernel.shape[1], strides[1], *params["padding"][1])
        if spacings == (1, 1) and images.shape[3] < _VECTOR and not any(n % 2 for n in across):
            return _with_paired_columns(images, kernel, params)
        fits = not any(
            side % spacing for side, spacing in zip(kernel.shape, spacings, strict=False)
        )
        if spacings != (1, 1) and strides == (1, 1) and fits:
            return _by_phases(images, kernel, params)
    return _plain(images, kernel, params)


def _plain(images: jax.Array, kernel: jax.Array, params: dict[str, Any]) -> jax.Array:
    result = primitives.conv_general_dilated_p.bind(images, kernel, **params)
    return jax.lax.optimization_barrier(result)


def _with_paired_columns(images: jax.Array, kernel: jax.Array, params: dict[str, Any]) -> jax.Array:
    """Takes two columns as one with twice the channels, which moves nothing in memory."""
    (down, across), (above, beside) = params["window_strides"], params["padding"]
    halved = {
        "window_strides": (down, across // 2),
        "padding": (above, (beside[0] // 2, beside[1] // 2)),
    }
    images = images.reshape(*images.shape[:2], images.shape[2] // 2, -1)
    kernel = kernel.reshape(len(kernel), kernel.shape[1] // 2, -1, kernel.shape[3])
    return _plain(images, kernel, params | halved)


def _by_phases(images: jax.Array, kernel: jax.Array, params: dict[str, Any]) -> jax.Array:
    """Convolves images whose pixels have zeros between them, as a stride's gradient has.

    Each place among the zeros meets only some of the kernel. Those parts become the features of one
    plain convolution, whose results are then interleaved.
    """
    (down, across), (rows, columns, channels, features) = params["lhs_dilation"], kernel.shape
    paddings, kept = [], []
    for size, side, spacing, (before, after) in zip(
        images.shape[1:3], (rows, columns), (down, across), params["padding"], strict=True
    ):
        length, skipped = (size - 1) * spacing + before + after - side + 2, ~before % spacing
        places, first = -(-(length + skipped) // spacing), (before + skipped + 1) // spacing - 1
        paddings.append((first, places + side // spacing - 1 - first - size))
        kept.append(slice(skipped, skipped + length))
    if min(map(min, paddings)) < 0:  # Eigen would give wrong numbers.
        return _plain(images, kernel, params)
    parts = kernel.reshape(rows // down, down, columns // across, across, channels, features)
    parts = parts[:, ::-1, :, ::-1].transpose(0, 2, 4, 1, 3, 5)
    parts = jax.lax.optimization_barrier(parts.reshape(*parts.shape[:3], -1))
    phases = _plain(images, parts, params | {"lhs_dilation": (1, 1), "padding": tuple(paddings)})
    batch, height, width, _ = phases.shape
    woven = phases.reshape(batch, height, width, down, across, features).swapaxes(2, 3)
    return woven.reshape(batch, height * down, width * across, features)[:, kept[0], kept[1]]
