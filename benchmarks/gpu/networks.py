"""Networks for CartPole, for the two agents that have none for vectors."""

import flax.linen as nn
import jax.numpy as jnp

from lerl.algorithms.dopamine.imports import atari_lib, networks

_USUAL_SIZES = (2.4, 2.0, 0.2, 2.0)


def _features(x):
    x = x.reshape(-1) / jnp.array(_USUAL_SIZES)
    return nn.relu(nn.Dense(64)(nn.relu(nn.Dense(64)(x))))


class Quantiles(nn.Module):
    num_actions: int
    num_atoms: int

    @nn.compact
    def __call__(self, x):
        values = nn.Dense(self.num_actions * self.num_atoms)(_features(x))
        values = values.reshape(self.num_actions, -1)
        return atari_lib.RainbowNetworkType(values.mean(axis=1), values, nn.softmax(values))


class NoisyDistribution(nn.Module):
    num_actions: int
    num_atoms: int
    noisy: bool
    dueling: bool
    distributional: bool

    @nn.compact
    def __call__(self, x, support, eval_mode=False, key=None):
        layer = networks.feature_layer(key, self.noisy, eval_mode=eval_mode)
        logits = layer(_features(x), features=self.num_actions * self.num_atoms)
        logits = logits.reshape(self.num_actions, -1)
        chances = nn.softmax(logits)
        return atari_lib.RainbowNetworkType(chances @ support, logits, chances)
