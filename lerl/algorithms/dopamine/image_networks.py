"""Convolutional networks for images of any size, such as a Gymnasium environment's."""

import dataclasses
import itertools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from lerl.algorithms.dopamine.imports import atari_lib

_LARGEST_MAP = 10
_HE_NORMAL = nn.initializers.he_normal()


def _axis_of_rows(shape: tuple[int, ...]) -> int:
    """Returns the first of the two neighbouring axes that look most like a picture."""
    pairs = list(itertools.pairwise(shape))
    return pairs.index(max(pairs, key=lambda pair: (min(pair), pair[0] == pair[1])))


class _ImageNetwork(nn.Module):
    num_actions: int
    _: dataclasses.KW_ONLY
    hidden_units: int = 256
    channels_first: bool | None = None

    def features(self, state: jax.Array) -> jax.Array:
        """Convolutions of 3 × 3 that halve the image until it is small, then a dense layer."""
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


class ImageDQNNetwork(_ImageNetwork):
    """For DQN and PQN, on images of [height, width] or [height, width, channel].

    Bytes are divided by 255, and other numbers are taken as they are.

    Attributes:
        hidden_units: Those of the dense layer after the convolutions.
        channels_first: Whether an image is [channel, height, width] instead. By default its two
            largest neighbouring axes are the picture, and all others are channels.
    """

    @nn.compact
    def __call__(self, state: jax.Array) -> Any:
        features = self.features(state)
        return atari_lib.DQNNetworkType(nn.Dense(self.num_actions)(features))


class ImageRainbowNetwork(_ImageNetwork):
    """`ImageDQNNetwork` for Rainbow and C51, or for QR-DQN, which gives it no `support`."""

    num_atoms: int

    @nn.compact
    def __call__(self, state: jax.Array, support: jax.Array | None = None) -> Any:
        features = self.features(state)
        logits = nn.Dense(self.num_actions * self.num_atoms)(features).reshape(-1, self.num_atoms)
        probabilities = nn.softmax(logits)
        q_values = logits.mean(axis=1) if support is None else (probabilities * support).sum(axis=1)
        return atari_lib.RainbowNetworkType(q_values, logits, probabilities)
