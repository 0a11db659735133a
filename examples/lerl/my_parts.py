"""Parts of one's own, for the Gin files beside this one. They need no decorator."""

import flax.linen as nn
import gymnasium
import jax.numpy as jnp
import numpy as np

from lerl.networks import DQNNetworkType


class Corridor(gymnasium.Env):
    """Any Gymnasium environment with discrete actions. Here, reach the far end of a corridor."""

    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Box(0, 1, (1,))

    def __init__(self, length=5):
        self.length = length

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.place = max(0, self.place + (1 if action else -1))
        arrived = self.place == self.length
        return np.float32([self.place / self.length]), 1.0 if arrived else -0.1, arrived, False, {}


class TwoPartNetwork(nn.Module):
    """A network takes `num_actions`, and maps one state, without a batch axis, to its Q-values."""

    num_actions: int
    width: int = 64

    @nn.compact
    def __call__(self, state):
        x = nn.relu(nn.Dense(self.width, name="retina")(state.reshape(-1)))
        x = nn.relu(nn.Dense(self.width, name="cortex")(x))
        return DQNNetworkType(nn.Dense(self.num_actions, name="decision")(x))


def score_memory(scores, potential, memory=0.5):
    """A potential that remembers scores, not ranks. A diverged member's score is NaN."""
    return (scores - jnp.nanmean(scores)) / (jnp.nanstd(scores) + 1e-8) + memory * potential
