"""Writes a JAX function as an ONNX model, so that a policy can be played without JAX.

The function is traced to JAX's primitives, with a symbolic batch axis. What does not depend on
the inputs is worked out at once, and each other primitive becomes a few of ONNX's operators.
jax2onnx would do this, but its releases either need an older Orbax or fail under `vmap`.
"""

import functools
import math
import string
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from lerl.common.errors import InputError
from lerl.common.files import check_writable, replacing

_OPSET, _IR_VERSION = 18, 8  # ONNX Runtime has read these since 1.14.
_BATCH = "batch"


def write_onnx(
    function: Callable[..., Sequence[jax.Array]],
    inputs: Mapping[str, jax.ShapeDtypeStruct],
    outputs: Sequence[str],
    path: Path,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Writes `function` to `path`, with the weights that it closes over.

    Args:
        function: A pure function of one array for each input, which returns one for each output.
            All have a leading batch axis. A random key that it closes over is drawn from once.
        inputs: The name of each input, and its shape and type without the batch axis.
        outputs: The name of each output.
        path: The file, which is replaced only once the new one is whole.
        metadata: Text to keep in the model's `metadata_props`.

    Raises:
        InputError: If the extra `onnx` is missing, or ONNX cannot express a part of the function.
    """
    try:
        import onnx
    except ImportError:
        raise InputError("ONNX is an extra: pip install 'lineage-rl[onnx]'.") from None
    check_writable(path.parent, str(path))
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")

    [batch] = jax.export.symbolic_shape(_BATCH)
    batched = [jax.ShapeDtypeStruct((batch, *x.shape), x.dtype) for x in inputs.values()]
    traced = jax.make_jaxpr(function)(*batched)
    graph = _Graph(onnx, batch, first_input=next(iter(inputs)))
    results = graph.translate(traced.jaxpr, traced.consts, [_Name(name) for name in inputs])
    for name, result in zip(outputs, results, strict=True):
        graph.nodes.append(onnx.helper.make_node("Identity", [graph.name(result)], [name]))

    def described(names: Any, arrays: Any) -> list[Any]:
        return [
            onnx.helper.make_tensor_value_info(
                name, graph.type(x.dtype), [n if isinstance(n, int) else str(n) for n in x.shape]
            )
            for name, x in zip(names, arrays, strict=True)
        ]

    ends = described(inputs, batched), described(outputs, traced.out_avals)
    model = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "policy", *ends, graph.constants),
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="lineage-rl",
    )
    onnx.helper.set_model_props(model, dict(metadata or {}))
    onnx.checker.check_model(model, full_check=True)
    with replacing(path) as file:
        file.write(model.SerializeToString())


class _Name(str):
    """A value of the graph. Any other value is a constant."""


class _Step(NamedTuple):
    """The shapes and types around one primitive."""

    inputs: list[Any]
    output: Any


def _stored_type(dtype: Any) -> np.dtype:
    """Widens half precision, for which ONNX Runtime has few kernels."""
    is_half = jnp.issubdtype(dtype, jnp.floating) and np.dtype(dtype).itemsize < 4
    return np.dtype(np.float32 if is_half else dtype)


class _Graph:
    """Gathers ONNX's nodes. `graph("Add", x, y)` adds one, and returns its result."""

    def __init__(self, onnx: Any, batch: Any, first_input: str) -> None:
        self._onnx, self._batch = onnx, batch
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._batch_size = self("Shape", _Name(first_input), end=1)

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> _Name:
        result = _Name(f"/{operator}_{len(self.nodes)}")
        names = [self.name(value) for value in inputs]
        self.nodes.append(self._onnx.helper.make_node(operator, names, [result], **attributes))
        return result

    def name(self, value: Any) -> str:
        if isinstance(value, _Name):
            return value
        name, array = f"/constant_{len(self.constants)}", np.asarray(value)
        stored = array.astype(_stored_type(array.dtype))
        self.constants.append(self._onnx.numpy_helper.from_array(stored, name))
        return name

    def type(self, dtype: Any) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(_stored_type(dtype))

    def cast(self, x: Any, dtype: Any) -> _Name:
        return self("Cast", x, to=self.type(dtype))

    def integers(self, sizes: Sequence[Any]) -> Any:
        """Returns a vector of sizes or axes, of which any may be a multiple of the batch's size."""
        if not any(map(jax.export.is_symbolic_dim, sizes)):
            return np.array(sizes, np.int64)
        return self("Concat", *map(self._integer, sizes), axis=0)

    def _integer(self, size: Any) -> Any:
        if not jax.export.is_symbolic_dim(size):
            return np.array([size], np.int64)
        if jax.export.is_symbolic_dim(times := size // self._batch):
            raise NotImplementedError
        return self("Mul", self._batch_size, np.array([times], np.int64))

    def reshape(self, x: Any, shape: Sequence[Any]) -> _Name:
        return self("Reshape", x, self.integers(shape), allowzero=1)

    def counting(self, shape: Sequence[Any], axis: int) -> _Name:
        """Returns 0, 1, 2, ... along `axis`, in a form that broadcasts to `shape`."""
        size = self.reshape(self._integer(shape[axis]), ())
        numbers = self("Range", np.int64(0), size, np.int64(1))
        return self.reshape(numbers, [-1 if i == axis else 1 for i in range(len(shape))])

    def translate(
        self, jaxpr: Any, constants: Sequence[Any], inputs: Sequence[Any], scope: str = ""
    ) -> list[Any]:
        """Adds a program's nodes. Its `scope` names the layer that calls it."""
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

        def read(atom: Any) -> Any:
            is_literal = isinstance(atom, core.Literal)
            return np.asarray(atom.val, atom.aval.dtype) if is_literal else values[atom]

        for equation in jaxpr.eqns:
            layer = f"{scope}/{equation.source_info.name_stack}".strip("/")
            results = self._apply(equation, [read(atom) for atom in equation.invars], layer)
            values.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _apply(self, equation: Any, inputs: list[Any], layer: str) -> Sequence[Any]:
        primitive, outputs = equation.primitive, [v.aval for v in equation.outvars]
        if primitive.name in _CALLS:
            inner = equation.params[_CALLS[primitive.name]]
            return self.translate(
                getattr(inner, "jaxpr", inner), getattr(inner, "consts", ()), inputs, layer
            )
        sizes = [size for output in outputs for size in output.shape]
        if not any(isinstance(x, _Name) or jax.export.is_symbolic_dim(x) for x in inputs + sizes):
            result = primitive.bind(*inputs, **equation.params)
        else:
            try:
                step = _Step([atom.aval for atom in equation.invars], outputs[0])
                result = _RULES.get(primitive.name, _lacking)(
                    self, step, *inputs, **equation.params
                )
            except NotImplementedError:
                raise InputError(
                    f"The policy cannot be written as ONNX: there is no translation for its use of "
                    f"JAX's `{primitive.name}`{f', in {layer}' if layer else ''}."
                ) from None
        return result if primitive.multiple_results else [result]


def _lacking(*_: Any, **__: Any) -> Any:
    raise NotImplementedError


def _operator(name: str) -> Callable[..., _Name]:
    return lambda g, _, *inputs, **__: g(name, *inputs)


def _logical(name: str) -> Callable[..., _Name]:
    return lambda g, s, *inputs: g(name if s.output.dtype == bool else f"Bitwise{name}", *inputs)


def _reduction(name: str) -> Callable[..., _Name]:
    def rule(g: _Graph, s: _Step, x: Any, *, axes: Sequence[int], **_: Any) -> _Name:
        x = g.cast(x, np.int32) if s.output.dtype == bool else x
        result = g(name, x, g.integers(axes), keepdims=0, noop_with_empty_axes=1)
        return g.cast(result, bool) if s.output.dtype == bool else result

    return rule


def _place_of(name: str) -> Callable[..., _Name]:
    def rule(g: _Graph, s: _Step, x: Any, *, axes: Sequence[int], index_dtype: Any) -> _Name:
        x = g.cast(x, np.int32) if s.inputs[0].dtype == bool else x
        return g.cast(g(name, x, axis=axes[0], keepdims=0), index_dtype)

    return rule


def _number(s: _Step, value: float) -> np.ndarray:
    return np.array(value, s.inputs[0].dtype)


def _select(g: _Graph, s: _Step, which: Any, *cases: Any) -> _Name:
    if s.inputs[0].dtype != bool:
        raise NotImplementedError
    if s.output.dtype == bool:  # ONNX Runtime has no Where for these.
        return g("Or", g("And", which, cases[1]), g("And", g("Not", which), cases[0]))
    return g("Where", which, cases[1], cases[0])


def _broadcast(g: _Graph, s: _Step, x: Any, *, broadcast_dimensions: Any, **_: Any) -> _Name:
    sizes = dict(zip(broadcast_dimensions, s.inputs[0].shape, strict=True))
    aligned = g.reshape(x, [sizes.get(axis, 1) for axis in range(s.output.ndim)])
    return g("Expand", aligned, g.integers(s.output.shape))


def _reshape(g: _Graph, s: _Step, x: Any, *, dimensions: Any = None, **_: Any) -> _Name:
    return g.reshape(g("Transpose", x, perm=dimensions) if dimensions else x, s.output.shape)


def _slice(
    g: _Graph, s: _Step, x: Any, *, start_indices: Any, limit_indices: Any, strides: Any
) -> _Name:
    rank = s.output.ndim
    bounds = start_indices, limit_indices, range(rank), strides or [1] * rank
    return g("Slice", x, *map(g.integers, bounds))


def _dynamic_slice(g: _Graph, s: _Step, x: Any, *starts: Any, slice_sizes: Any) -> _Name:
    room = [whole - part for whole, part in zip(s.inputs[0].shape, slice_sizes, strict=True)]
    start = g("Concat", *(g.reshape(g.cast(index, np.int64), [1]) for index in starts), axis=0)
    start = g("Min", g("Max", start, np.int64(0)), g.integers(room))
    return g("Slice", x, start, g("Add", start, g.integers(slice_sizes)))


def _split(g: _Graph, _: _Step, x: Any, *, sizes: Any, axis: int) -> list[_Name]:
    ends = np.cumsum(sizes)
    bounds = zip(ends - sizes, ends, strict=True)
    return [g("Slice", x, *(g.integers([n]) for n in (*bound, axis))) for bound in bounds]


def _reverse(g: _Graph, _: _Step, x: Any, *, dimensions: Any) -> _Name:
    count = len(dimensions)
    bounds = [-1] * count, [np.iinfo(np.int64).min] * count, dimensions, [-1] * count
    return g("Slice", x, *map(g.integers, bounds))


def _pad(g: _Graph, _: _Step, x: Any, value: Any, *, padding_config: Any) -> _Name:
    before, after, between = zip(*padding_config, strict=True)
    if any(between):
        raise NotImplementedError
    return g("Pad", x, g.integers(before + after), value)


def _gather(
    g: _Graph, s: _Step, x: Any, indices: Any, *, dimension_numbers: Any, slice_sizes: Any, **_: Any
) -> _Name:
    """Works out where each element of the result lies in the flattened `x`."""
    numbers, shape, result = dimension_numbers, s.inputs[0].shape, s.output.shape
    indexed = [axis for axis in range(len(result)) if axis not in numbers.offset_dims]
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    kept = [axis for axis in range(len(shape)) if axis not in dropped]
    along = dict(zip(kept, numbers.offset_dims, strict=True))
    pairs = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    along |= {axis: indexed[other] for axis, other in pairs}
    terms = [(axis, g.counting(result, other)) for axis, other in along.items()]
    for column, axis in enumerate(numbers.start_index_map):
        start = g("Gather", g.cast(indices, np.int64), np.int64(column), axis=-1)
        start = g(
            "Min", g("Max", start, np.int64(0)), g.integers([shape[axis] - slice_sizes[axis]])
        )
        terms.append(
            (axis, g.reshape(start, [n if i in indexed else 1 for i, n in enumerate(result)]))
        )
    offsets = [g("Mul", term, g.integers([math.prod(shape[axis + 1 :])])) for axis, term in terms]
    places = functools.reduce(functools.partial(g, "Add"), offsets)
    return g.reshape(g("Gather", g.reshape(x, [-1]), places), result)


def _product(g: _Graph, s: _Step, x: Any, y: Any, *, dimension_numbers: Any, **_: Any) -> _Name:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    x_rank, y_rank = (array.ndim for array in s.inputs)
    x, y = (
        value if array.dtype == s.output.dtype else g.cast(value, s.output.dtype)
        for value, array in zip((x, y), s.inputs, strict=True)
    )
    if (*x_summed, *y_summed) == (x_rank - 1, 0) and not x_batch and y_rank <= 2:
        return g("MatMul", x, y)
    left, right = string.ascii_lowercase[:x_rank], list(string.ascii_lowercase[x_rank:][:y_rank])
    for ours, theirs in zip((*x_summed, *x_batch), (*y_summed, *y_batch), strict=True):
        right[theirs] = left[ours]
    free = [letter for letter in (*left, *right) if (letter in left) != (letter in right)]
    result = "".join([left[axis] for axis in x_batch] + free)
    return g("Einsum", x, y, equation=f"{left},{''.join(right)}->{result}")


def _pads(padding: Any) -> list[int]:
    return [int(side) for sides in zip(*padding, strict=True) for side in sides]


def _convolution(g: _Graph, _: _Step, x: Any, kernel: Any, **p: Any) -> _Name:
    if p["batch_group_count"] > 1 or set(p["lhs_dilation"]) != {1}:
        raise NotImplementedError
    x_order, kernel_order, order = p["dimension_numbers"]
    result = g(
        "Conv",
        g("Transpose", x, perm=x_order),
        g("Transpose", kernel, perm=kernel_order),
        strides=p["window_strides"],
        pads=_pads(p["padding"]),
        dilations=p["rhs_dilation"],
        group=p["feature_group_count"],
    )
    return g("Transpose", result, perm=np.argsort(order).tolist())


def _pooling(name: str) -> Callable[..., _Name]:
    def rule(g: _Graph, s: _Step, x: Any, **p: Any) -> _Name:
        if {*p["base_dilation"], *p["window_dilation"]} != {1}:
            raise NotImplementedError
        windows = list(zip(p["window_dimensions"], p["window_strides"], p["padding"], strict=True))
        pooled = [axis for axis, window in enumerate(windows) if window != (1, 1, (0, 0))]
        if not pooled:
            return x
        order = [axis for axis in range(len(windows)) if axis not in pooled] + pooled
        sizes, strides, padding = zip(*(windows[axis] for axis in pooled), strict=True)
        x = g("Transpose", x, perm=order)
        x = g.reshape(x, [-1, 1, *(s.inputs[0].shape[axis] for axis in pooled)])
        window = {"kernel_shape": sizes, "strides": strides, "pads": _pads(padding)}
        if name == "AveragePool":
            x = g("Mul", g(name, x, count_include_pad=1, **window), _number(s, math.prod(sizes)))
        else:
            x = g(name, x, **window)
        x = g.reshape(x, [s.output.shape[axis] for axis in order])
        return g("Transpose", x, perm=np.argsort(order).tolist())

    return rule


# Primitives that only call another function, and the parameter that holds it.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
_SAME_NAME = "abs add ceil cos div erf exp floor log max min mul neg pow sign sin sqrt sub tanh"
_OTHER_NAME = {
    "copy": "Identity",
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "logistic": "Sigmoid",
    "lt": "Less",
    "stop_gradient": "Identity",
}
# Each takes the graph, the step, and the primitive's own inputs and parameters.
_RULES: dict[str, Callable[..., Any]] = {
    **{name: _operator(name.title()) for name in _SAME_NAME.split()},
    **{name: _operator(operator) for name, operator in _OTHER_NAME.items()},
    **{name: _logical(name.title()) for name in ("and", "not", "or", "xor")},
    "argmax": _place_of("ArgMax"),
    "argmin": _place_of("ArgMin"),
    "broadcast_in_dim": _broadcast,
    "clamp": lambda g, _, low, x, high: g("Min", g("Max", x, low), high),
    "concatenate": lambda g, _, *parts, dimension: g("Concat", *parts, axis=dimension),
    "conv_general_dilated": _convolution,
    "convert_element_type": lambda g, s, x, **_: g.cast(x, s.output.dtype),
    "cumsum": lambda g, _, x, axis, reverse: g("CumSum", x, np.int64(axis), reverse=int(reverse)),
    "dot_general": _product,
    "dynamic_slice": _dynamic_slice,
    "erfc": lambda g, s, x: g("Sub", _number(s, 1), g("Erf", x)),
    "expm1": lambda g, s, x, **_: g("Sub", g("Exp", x), _number(s, 1)),
    "gather": _gather,
    "integer_pow": lambda g, s, x, y: g("Pow", x, _number(s, y)),
    "iota": lambda g, s, dimension, **_: g.cast(
        g("Expand", g.counting(s.output.shape, dimension), g.integers(s.output.shape)),
        s.output.dtype,
    ),
    "is_finite": lambda g, s, x: g("Less", g("Abs", x), _number(s, math.inf)),
    "log1p": lambda g, s, x, **_: g("Log", g("Add", x, _number(s, 1))),
    "ne": lambda g, _, x, y: g("Not", g("Equal", x, y)),
    "optimization_barrier": lambda _, __, *inputs: inputs,
    "pad": _pad,
    "reduce_and": _reduction("ReduceMin"),
    "reduce_max": _reduction("ReduceMax"),
    "reduce_min": _reduction("ReduceMin"),
    "reduce_or": _reduction("ReduceMax"),
    "reduce_prod": _reduction("ReduceProd"),
    "reduce_sum": _reduction("ReduceSum"),
    "reduce_window_max": _pooling("MaxPool"),
    "reduce_window_sum": _pooling("AveragePool"),
    "rem": lambda g, _, x, y: g("Mod", x, y, fmod=1),
    "reshape": _reshape,
    "rev": _reverse,
    "rsqrt": lambda g, _, x, **__: g("Reciprocal", g("Sqrt", x)),
    "select_n": _select,
    "slice": _slice,
    "split": _split,
    "square": lambda g, _, x: g("Mul", x, x),
    "squeeze": lambda g, s, x, **_: g.reshape(x, s.output.shape),
    "stack": lambda g, _, *parts, axis: g(
        "Concat", *(g("Unsqueeze", part, g.integers([axis])) for part in parts), axis=axis
    ),
    "tile": lambda g, _, x, reps: g("Tile", x, g.integers(reps)),
    "transpose": lambda g, _, x, permutation: g("Transpose", x, perm=permutation),
    "unstack": lambda g, s, x, axis: [
        g("Gather", x, np.int64(index), axis=axis) for index in range(s.inputs[0].shape[axis])
    ],
}
