"""The networks that Dopamine lacks, which return its own types of result."""

import dataclasses
import itertools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from lerl.algorithms.dopamine.imports import atari_lib, networks

_POOL, _PATCH, _BLOCK = 2, 3, 2  # Pixels to a cell, cells to a patch, and patches to a block.
_MOTION_GAIN, _CONTRAST_GAIN = 8, 4
_DER_PATCH = 5
_HE_NORMAL = nn.initializers.he_normal()
_LARGEST_MAP = 10
_XAVIER = nn.initializers.xavier_uniform()


class YoungTianNetwork(nn.Module):
    """The MinAtar network of Young and Tian (2019): 16 filters of 3 × 3, then a dense layer."""

    num_actions: int
    hidden_units: int = 128

    @nn.compact
    def __call__(self, x: jax.Array) -> Any:
        # Theirs is in PyTorch, which draws weights uniformly within 1 / √(fan in).
        uniform = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
        x = x.astype(jnp.float32).reshape(*x.shape[:2], -1)
        x = nn.relu(nn.Conv(16, (3, 3), padding="VALID", kernel_init=uniform)(x))
        x = nn.relu(nn.Dense(self.hidden_units, kernel_init=uniform)(x.reshape(-1)))
        return atari_lib.DQNNetworkType(nn.Dense(self.num_actions, kernel_init=uniform)(x))


class MotionNetwork(nn.Module):
    """A small network for Atari that learns in few steps, and is quick on a CPU.

    It sees the frames at half their resolution, as the differences between them and as the newest
    less its local mean. So a plain background gives no signal, and a ball stands out from the
    first update. Its two convolutions have patches that do not overlap, which makes each one
    matrix product. The frames' sides must be multiples of 12, as Atari's 84 are.
    """

    num_actions: int
    patch_features: int = 32
    block_features: int = 64
    hidden_units: int = 256

    @nn.compact
    def __call__(self, x: jax.Array) -> Any:
        x = nn.relu(_PatchEncoder(self.patch_features, name="Conv_0")(x))
        x = nn.relu(_BlockEncoder(self.block_features, name="Conv_1")(x)).reshape(-1)
        x = nn.Dense(self.hidden_units, kernel_init=_HE_NORMAL)(x)
        x = nn.relu(nn.LayerNorm(use_fast_variance=False)(x))
        small = nn.initializers.variance_scaling(0.02, "fan_in", "normal")
        return atari_lib.DQNNetworkType(nn.Dense(self.num_actions, kernel_init=small)(x))


class _PatchEncoder(nn.Module):
    """The preprocessing, then a convolution of 3 × 3 with a stride of 3, and no bias."""

    features: int

    @nn.compact
    def __call__(self, frames: jax.Array) -> jax.Array:
        height, width, stack = frames.shape
        side = _POOL * _PATCH * _BLOCK
        if height % side or width % side:
            raise ValueError(f"its frames are {height} × {width}, not multiples of {side}.")
        kernel = self.param("kernel", _HE_NORMAL, (_PATCH, _PATCH, stack, self.features))
        # The rest of the preprocessing is linear, so it is cheaper to apply it to the kernel.
        matrix = _preprocessing(stack) @ kernel.reshape(-1, self.features)
        # Of the many ways to cut out patches, XLA turns this one into the quickest loops.
        rows = frames.reshape(height * _BLOCK // side, _PATCH, _POOL, width * _BLOCK // side, -1)
        pooled = rows[:, :, 0].astype(jnp.float32) + rows[:, :, 1].astype(jnp.float32)
        patches = pooled.transpose(0, 2, 1, 3).reshape(-1, len(matrix))
        return (patches @ matrix).reshape(len(rows), -1, self.features)


class _BlockEncoder(nn.Module):
    """A convolution of 2 × 2 with a stride of 2, and no bias."""

    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        height, width, channels = x.shape
        kernel = self.param("kernel", _HE_NORMAL, (_BLOCK, _BLOCK, channels, self.features))
        rows = x.reshape(height // _BLOCK, _BLOCK, width // _BLOCK, -1)
        blocks = jnp.concatenate([rows[:, row] for row in range(_BLOCK)], axis=-1)
        return blocks.reshape(-1, _BLOCK**2 * channels) @ kernel.reshape(-1, self.features)


def _preprocessing(stack: int) -> np.ndarray:
    """Returns the matrix from a patch's pixels, with its rows pooled, to the kernel's inputs."""
    pixels = np.eye(_PATCH * _PATCH * _POOL * stack, dtype=np.float32)
    cells = pixels.reshape(-1, _PATCH * _PATCH, _POOL, stack).sum(axis=2) / (255 * _POOL**2)
    motion = _MOTION_GAIN * np.diff(cells, axis=-1)
    contrast = _CONTRAST_GAIN * (cells[..., -1:] - cells[..., -1:].mean(axis=1, keepdims=True))
    return np.concatenate([motion, contrast], axis=-1).reshape(len(pixels), -1)


class DataEfficientRainbowNetwork(nn.Module):
    """The Atari network of van Hasselt, Hessel and Aslanides (2019), for the full Rainbow agents.

    It has two convolutions of 5 × 5 whose patches do not overlap, and takes a tenth of the
    arithmetic of `FullRainbowNetwork`. Its other arguments are that network's.

    Attributes:
        hidden_units: Those of the advantages' hidden layer, and of the value's.
    """

    num_actions: int
    num_atoms: int
    noisy: bool = True
    dueling: bool = True
    distributional: bool = True
    hidden_units: int = 256

    @nn.compact
    def __call__(
        self, x: jax.Array, support: jax.Array, eval_mode: bool = False, key: Any = None
    ) -> Any:
        x = x.astype(jnp.float32) / 255
        for features in (32, 64):
            rows, columns = (side // _DER_PATCH for side in x.shape[:2])
            x = x[: rows * _DER_PATCH, : columns * _DER_PATCH]
            patches = x.reshape(rows, _DER_PATCH, columns, -1).swapaxes(1, 2)
            x = nn.relu(nn.Dense(features)(patches.reshape(rows, columns, -1)))

        def stream(keys: jax.Array, rows: int) -> jax.Array:
            hidden, output = (networks.feature_layer(k, self.noisy, eval_mode) for k in keys)
            units = nn.relu(hidden(x.reshape(-1), self.hidden_units))
            return output(units, rows * self.num_atoms).reshape(rows, self.num_atoms)

        keys = jax.random.split(key, (2, 2))
        logits = stream(keys[0], self.num_actions)
        if self.dueling:
            logits += stream(keys[1], 1) - logits.mean(axis=0)
        if not self.distributional:
            return atari_lib.DQNNetworkType(logits.sum(axis=1))
        probabilities = nn.softmax(logits)
        return atari_lib.RainbowNetworkType(probabilities @ support, logits, probabilities)


def _axis_of_rows(shape: tuple[int, ...]) -> int:
    """Returns the first of the two neighbouring axes that look most like a picture."""
    pairs = list(itertools.pairwise(shape))
    return pairs.index(max(pairs, key=lambda pair: (min(pair), pair[0] == pair[1])))


class ImageNetwork(nn.Module):
    """The layers that our networks for images share."""

    num_actions: int
    _: dataclasses.KW_ONLY
    hidden_units: int = 256
    channels_first: bool | None = None

    def features(self, state: jax.Array) -> jax.Array:
        """Halves the image by convolutions of 3 × 3 until it is small, then adds a dense layer."""
        if state.ndim < 3:
            raise ValueError(f"it needs an image, and an observation is {state.shape[:-1]}.")
        x = state / 255 if state.dtype == jnp.uint8 else state.astype(jnp.float32)
        rows = _axis_of_rows(x.shape[:-1]) if self.channels_first is None else self.channels_first
        x = jnp.moveaxis(x, (int(rows), rows + 1), (0, 1))
        x = nn.relu(self._convolve(x.reshape(*x.shape[:2], -1), 16))
        while max(x.shape[:2]) > _LARGEST_MAP:
            x = nn.relu(self._convolve(x, min(2 * x.shape[2], 64)))
        x = nn.Dense(self.hidden_units, kernel_init=_HE_NORMAL)(x.reshape(-1))
        return nn.relu(nn.LayerNorm(use_fast_variance=False)(x))

    @staticmethod
    def _convolve(x: jax.Array, features: int) -> jax.Array:
        stride = 2 if max(x.shape[:2]) > _LARGEST_MAP else 1
        return nn.Conv(features, (3, 3), stride, kernel_init=_HE_NORMAL)(x)


class ImageDQNNetwork(ImageNetwork):
    """For DQN and PQN, on images of [height, width] or [height, width, channel].

    Bytes are divided by 255, and other numbers are taken as they are.

    Attributes:
        hidden_units: Those of the dense layer after the convolutions.
        channels_first: Whether an image is [channel, height, width] instead. By default its two
            largest neighbouring axes are the picture, and all others are channels.
    """

    @nn.compact
    def __call__(self, x: jax.Array) -> Any:
        return atari_lib.DQNNetworkType(nn.Dense(self.num_actions)(self.features(x)))


class ImageRainbowNetwork(ImageNetwork):
    """`ImageDQNNetwork` for Rainbow and C51, or for QR-DQN, which gives it no `support`."""

    num_atoms: int

    @nn.compact
    def __call__(self, x: jax.Array, support: jax.Array | None = None) -> Any:
        features = self.features(x)
        logits = nn.Dense(self.num_actions * self.num_atoms)(features).reshape(-1, self.num_atoms)
        probabilities = nn.softmax(logits)
        q_values = logits.mean(axis=1) if support is None else (probabilities * support).sum(axis=1)
        return atari_lib.RainbowNetworkType(q_values, logits, probabilities)


class ClassicControlImplicitQuantileNetwork(nn.Module):
    """A multilayer perceptron whose first layer is modulated by the quantile."""

    num_actions: int
    quantile_embedding_dim: int
    num_layers: int = 2
    hidden_units: int = 512
    min_vals: tuple[float, ...] | None = None
    max_vals: tuple[float, ...] | None = None

    @nn.compact
    def __call__(self, x: jax.Array, num_quantiles: int, rng: jax.Array) -> Any:
        x = x.astype(jnp.float32).reshape(-1)
        if self.min_vals is not None:
            low, high = jnp.array(self.min_vals), jnp.array(self.max_vals)
            x = 2 * (x - low) / (high - low) - 1
        features = nn.relu(nn.Dense(self.hidden_units, kernel_init=_XAVIER)(x))
        return _quantile_values(self, features, self.num_layers - 1, num_quantiles, rng)


class MinatarImplicitQuantileNetwork(nn.Module):
    """MinAtar's usual convolution and dense layer, modulated by the quantile."""

    num_actions: int
    quantile_embedding_dim: int
    hidden_units: int = 128

    @nn.compact
    def __call__(self, x: jax.Array, num_quantiles: int, rng: jax.Array) -> Any:
        x = x.astype(jnp.float32).reshape(*x.shape[:2], -1)
        x = nn.relu(nn.Conv(16, (3, 3), padding="VALID", kernel_init=_XAVIER)(x))
        features = nn.relu(nn.Dense(self.hidden_units, kernel_init=_XAVIER)(x.reshape(-1)))
        return _quantile_values(self, features, 1, num_quantiles, rng)


def _quantile_values(
    network: ClassicControlImplicitQuantileNetwork | MinatarImplicitQuantileNetwork,
    features: jax.Array,
    num_layers: int,
    num_quantiles: int,
    rng: jax.Array,
) -> Any:
    """Applies Equation 4 of the IQN paper, and the layers after it."""
    quantiles = jax.random.uniform(rng, (num_quantiles, 1))
    cosines = jnp.cos(jnp.pi * jnp.arange(1, network.quantile_embedding_dim + 1) * quantiles)
    embedding = nn.Dense(len(features), kernel_init=_XAVIER, name="quantile_embedding")(cosines)
    x = features * nn.relu(embedding)
    for _ in range(num_layers):
        x = nn.relu(nn.Dense(network.hidden_units, kernel_init=_XAVIER)(x))
    values = nn.Dense(network.num_actions, kernel_init=_XAVIER)(x)
    return atari_lib.ImplicitQuantileNetworkType(values, quantiles)
