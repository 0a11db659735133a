"""Restates a function's products and convolutions in the forms that XLA is quickest at on a CPU.

The products that matter most are in gradients, so this works on the traced function, not on the
network. Only the order of sums changes.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal, primitives

# XLA's first choice of library copies the right operand, which is too slow for one past the caches.
_TOO_LARGE_TO_COPY = 1 << 20
_VECTOR = 8
_LONG, _FOLD = 2048, 4

# Keeps XLA from folding a transpose back into the product.
_as_it_is = jax.lax.optimization_barrier


def with_fast_products(
    function: Callable[..., Any], large_batch: bool = False
) -> Callable[..., Any]:
    """Returns the restated `function`, which takes and returns trees of arrays.

    With a `large_batch` no array is much the largest. Then what counts is that each product gives
    its result the right way round, or XLA transposes it again for each use.
    """

    def restated(*arguments: Any) -> Any:
        program, result = jax.make_jaxpr(function, return_shape=True)(*arguments)
        leaves = jax.tree.leaves(arguments)
        return jax.tree.unflatten(jax.tree.structure(result), _run(program, leaves, large_batch))

    return restated


def _run(program: ClosedJaxpr, arguments: Sequence[Any], large_batch: bool) -> list[Any]:
    jaxpr = program.jaxpr
    values = dict(zip(jaxpr.constvars + jaxpr.invars, [*program.consts, *arguments], strict=True))
    turned = [e.invars[0] for e in jaxpr.eqns if e.primitive is primitives.transpose_p]

    def read(names: Sequence[Any]) -> list[Any]:
        return [name.val if isinstance(name, Literal) else values[name] for name in names]

    for equation in jaxpr.eqns:
        primitive, params, operands = equation.primitive, equation.params, read(equation.invars)
        if primitive is primitives.jit_p:
            results = _run(params["jaxpr"], operands, large_batch)
        elif primitive is primitives.conv_general_dilated_p:
            results = [_convolve(*operands, **params)]
        elif primitive is primitives.dot_general_p and _is_plain(equation):
            (left, right), axes = operands, params["dimension_numbers"][0]
            will_turn = any(name is equation.outvars[0] for name in turned)
            results = [_contract(left, right, axes[0], axes[1], will_turn, large_batch)]
        else:
            results = primitive.bind(*operands, **primitive.get_bind_params(params))
            results = results if primitive.multiple_results else [results]
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _convolve(images: jax.Array, kernel: jax.Array, **params: Any) -> jax.Array:
    """Convolves with the axes in the order that XLA's quick library needs.

    XLA puts a gradient's convolutions in that order by itself, but not inside a loop, where they
    then run ten times slower.
    """
    image_axes, kernel_axes, result_axes = params["dimension_numbers"]
    images = _as_it_is(images.transpose(image_axes[0], *image_axes[2:], image_axes[1]))
    kernel = _as_it_is(kernel.transpose(*kernel_axes[2:], kernel_axes[1], kernel_axes[0]))
    last, places = images.ndim - 1, range(images.ndim - 2)
    channels_last = (0, last, *(place + 1 for place in places))
    order = jax.lax.ConvDimensionNumbers(channels_last, (last, last - 1, *places), channels_last)
    result = convolve_channels_last(images, kernel, params | {"dimension_numbers": order})
    return result.transpose(np.argsort((result_axes[0], *result_axes[2:], result_axes[1])))


def _is_plain(product: Any) -> bool:
    _, (batch_axes, _) = product.params["dimension_numbers"]
    types = {name.aval.dtype.name for name in product.invars + product.outvars}
    names_algorithm = isinstance(product.params["precision"], jax.lax.DotAlgorithmPreset)
    return not batch_axes and types == {"float32"} and not names_algorithm


def _contract(
    left: jax.Array,
    right: jax.Array,
    left_axes: Sequence[int],
    right_axes: Sequence[int],
    will_turn: bool,
    large_batch: bool,
) -> jax.Array:
    """Does `jnp.tensordot` plainly for a `large_batch`, or else never transposing the largest."""
    (a, a_is_turned, rows), (b, b_is_turned, columns) = (
        _as_matrix(left, left_axes),
        _as_matrix(right, right_axes),
    )
    is_result_largest = math.prod(rows + columns) > max(a.size, b.size)
    # In a plain product, XLA would work a vector out again for each transposed row.
    if large_batch and 1 not in (a.shape[1], b.shape[1]):
        product = _plain_product(a, b, will_turn)
    elif is_result_largest and will_turn:
        product = _as_it_is(_as_it_is(b.T) @ _as_it_is(a)).T
    elif is_result_largest:
        product = _as_it_is(a.T) @ _as_it_is(b)
    elif a.size <= b.size:
        product = _times(a, b, b_is_turned)
    else:
        product = _times(b, a, a_is_turned).T
    return product.reshape(rows + columns)


def _plain_product(a: jax.Array, b: jax.Array, will_turn: bool) -> jax.Array:
    """Returns `a.T @ b`. One that `will_turn` is made turned, if it is large or `b` the smaller."""
    if will_turn and (a.shape[1] * b.shape[1] >= a.size or b.size < a.size):
        return _as_it_is(_as_it_is(b.T) @ a).T
    return _as_it_is(_as_it_is(a.T) @ b)


def _as_matrix(array: jax.Array, axes: Sequence[int]) -> tuple[jax.Array, bool, tuple[int, ...]]:
    """Returns the array as [summed, kept], whether memory has it transposed, and the kept sizes."""
    kept = [axis for axis in range(array.ndim) if axis not in axes]
    shape = tuple(array.shape[axis] for axis in kept)
    is_turned = array.ndim - 1 in axes
    if is_turned:
        return array.transpose(*kept, *axes).reshape(math.prod(shape), -1).T, True, shape
    return array.transpose(*axes, *kept).reshape(-1, math.prod(shape)), False, shape


def _times(small: jax.Array, large: jax.Array, is_turned: bool) -> jax.Array:
    """Returns `small.T @ large`."""
    width = small.shape[1]
    if width == 1:
        return _vector_times(small[:, 0], large, is_turned)[None]
    if is_turned:
        widened = jnp.pad(small, ((0, 0), (0, max(0, _VECTOR - width))))
        return _as_it_is(large.T @ _as_it_is(widened))[:, :width].T
    if large.size > _TOO_LARGE_TO_COPY:
        return jnp.tensordot(_as_it_is(small), large, (0, 0))
    return _as_it_is(_as_it_is(small.T) @ large)


def _vector_times(vector: jax.Array, matrix: jax.Array, is_turned: bool) -> jax.Array:
    length, width = matrix.shape
    if is_turned or width >= _VECTOR or length < _LONG or length % _FOLD:
        return vector @ matrix
    # Rows too short for the CPU's vectors are taken several at a time. The sums that are wanted
    # lie in the blocks on the diagonal.
    blocks = _as_it_is(vector.reshape(-1, _FOLD).T) @ matrix.reshape(-1, _FOLD * width)
    return jnp.trace(blocks.reshape(_FOLD, _FOLD, width))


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
        if spacings != (1, 1) and strides == (1, 1):
            return _by_phases(images, *_in_whole_phases(kernel, params))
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


def _in_whole_phases(kernel: jax.Array, params: dict[str, Any]) -> tuple[jax.Array, dict[str, Any]]:
    """Returns the same convolution, with zeros that make each side a multiple of the spacing."""
    added = (-np.array(kernel.shape[:2]) % params["lhs_dilation"]).tolist()
    sides = zip(params["padding"], added, strict=True)
    padding = tuple((before, after + more) for (before, after), more in sides)
    kernel = jnp.pad(kernel, [*((0, more) for more in added), (0, 0), (0, 0)])
    return kernel, params | {"padding": padding}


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
