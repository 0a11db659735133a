"""ONNX Runtime must compute from the file what JAX computes from the function."""

import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

from lerl.common.errors import InputError
from lerl.common.onnx import write_onnx

TABLE = np.arange(24, dtype=np.float32).reshape(6, 4)


def assert_agrees(tmp_path, function, **inputs):
    """Checks a function of one example, on batches of two sizes."""
    function = jax.vmap(function)
    shapes = {name: jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for name, x in inputs.items()}
    expected = jax.jit(function)(*inputs.values())
    write_onnx(function, shapes, [f"y{i}" for i in range(len(expected))], tmp_path / "f.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "f.onnx")
    for size in (1, 3):
        results = session.run(None, {name: x[:size] for name, x in inputs.items()})
        for index, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs[:size].shape), index
            np.testing.assert_allclose(ours, theirs[:size], rtol=1e-4, atol=1e-5, err_msg=index)


def normal(*shape):
    return np.random.default_rng(0).normal(size=(3, *shape)).astype(np.float32)


class Recurrent(nn.Module):
    @nn.compact
    def __call__(self, image, mask, memory):
        x = nn.Conv(4, (3, 2), (2, 1))(image / 255)
        x = nn.max_pool(nn.relu(x), (3, 3), (2, 2), "SAME")
        x = nn.Conv(4, (2, 2), padding="VALID", kernel_dilation=2, feature_group_count=2)(x)
        x = nn.avg_pool(x, (2, 2), padding="SAME").reshape(-1)
        memory, x = nn.GRUCell(5)(memory, nn.LayerNorm()(nn.Dense(8)(x)))
        values = nn.Dense(4)(x)
        return jnp.where(mask, values, -jnp.inf).argmax(), values, memory


def test_a_network_with_an_image_a_mask_and_memory(tmp_path):
    image = np.random.default_rng(0).integers(256, size=(3, 13, 9, 2), dtype=np.uint8)
    inputs = {"image": image, "mask": normal(4) > -0.3, "memory": normal(5)}
    shapes = jax.eval_shape(Recurrent().init, jax.random.key(0), *(x[0] for x in inputs.values()))
    weights = jax.tree.map(lambda x: normal(*x.shape)[0] / 2, shapes)
    assert_agrees(tmp_path, lambda *x: Recurrent().apply(weights, *x), **inputs)


def test_arithmetic(tmp_path):
    def function(x):
        activations = nn.elu, nn.gelu, nn.softplus, nn.swish, nn.softmax, nn.log_softmax, jnp.tanh
        return (
            *(activation(x) for activation in activations),
            nn.gelu(x, approximate=False),
            jnp.clip(x, -0.5, 0.5) ** 3,
            jax.lax.clamp(-0.5, x, 0.5) % 0.3,
            jnp.isfinite(jnp.log(x)),
            jnp.where(x > 0, x > 1, x < -1),
            (x > 1).any(0) ^ (x > -1).all(0),
            (x > 0).argmax(1),
            jnp.cumsum(x, 1).prod(0) + x.min(),
            jnp.einsum("ij,ik->kj", x, jnp.cos(x)),
            x @ TABLE[0],
            x * jax.random.uniform(jax.random.key(0), x.shape),
        )

    assert_agrees(tmp_path, function, x=normal(2, 4))


def test_indexing(tmp_path):
    def function(x, index):
        return (
            jnp.asarray(TABLE)[index],
            x[index],
            x[:, index % 4],
            x[np.array([4, 0]), 1:3],
            x[::-2, -1],
            jnp.take_along_axis(x, x.argmax(1, keepdims=True), 1),
            jax.lax.dynamic_slice(x, (5, 1), (2, 2)),
            nn.one_hot(index, 6),
            jnp.pad(x.T, ((1, 0), (0, 2)), constant_values=7),
            jnp.stack(jnp.split(x, 2, axis=1)[::-1], 1),
            jnp.concatenate([x, jnp.tile(jnp.unstack(x)[1], (2, 1))]),
            jnp.zeros(2),
        )

    assert_agrees(tmp_path, function, x=normal(6, 4), index=np.array([5, 0, -2], np.int32))


def test_a_part_without_a_translation_is_named_and_the_old_file_is_kept(tmp_path):
    class Sorter(nn.Module):
        def __call__(self, x):
            return (jax.lax.sort(x),)

    path, inputs = tmp_path / "f.onnx", {"x": jax.ShapeDtypeStruct((2,), np.float32)}
    path.write_text("old")
    with pytest.raises(InputError, match="`sort`, in Sorter"):
        write_onnx(lambda x: Sorter().apply({}, x), inputs, ["y"], path)
    assert path.read_text() == "old"


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(InputError, match=r"lineage-rl\[onnx\]"):
        write_onnx(lambda: (), {}, [], tmp_path / "f.onnx")
