"""Ordinary tasks, each of which one of Atari's defaults would get wrong."""

import os

import flax.linen as nn
import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from lerl.networks import DQNNetworkType


class Sale(gymnasium.Env):
    """Action 0 sells all for 40, and ends. Action 1 sells one of three things for 2."""

    observation_space, action_space = spaces.Box(0, 3, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sold = 0
        return self.seen(), {}

    def seen(self):
        return np.float32([self.sold / 3])

    def step(self, action):
        self.sold += 1
        return self.seen(), 2.0 if action else 40.0, not action or self.sold == 3, False, {}


class Wage(Sale):
    """Never ends, and pays 5 for each step."""

    def step(self, action):
        return self.seen(), 5.0, False, False, {}


class Bonus(Sale):
    """Its one-step episodes pay 2 or 1, but 100 or 500 from the 600th on."""

    steps = 0

    def step(self, action):
        self.steps += 1
        prizes = (2.0, 1.0) if self.steps < 600 else (100.0, 500.0)
        return self.seen(), prizes[action], True, False, {}


class Gauge(Sale):
    """One step, which pays for telling 5,001 from 5,000."""

    observation_space = spaces.Box(0, 9000, (1,))

    def seen(self):
        self.is_high = int(self.np_random.integers(2))
        return np.float32([5000 + self.is_high])

    def step(self, action):
        reward = float(action == self.is_high)
        return self.seen(), reward, True, False, {}


def normalised_gauge():
    return wrappers.NormalizeObservation(Gauge())


def normalised_sale():
    return wrappers.NormalizeReward(wrappers.ClipReward(Sale(), 0, 30))


def normalised_wage():
    return wrappers.NormalizeReward(Wage())


def normalised_sales():
    return gymnasium.vector.SyncVectorEnv([normalised_sale] * 2)


class Fractions(Sale):
    observation_space = spaces.Box(0, 255, (1,), np.uint8)


class GlobalDice(Sale):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            np.random.seed(seed)  # noqa: NPY002
        return super().reset(seed=seed)

    def seen(self):
        return np.float32([np.random.random()])  # noqa: NPY002


class Words(spaces.Space):
    pass


class Orders(Sale):
    observation_space = spaces.Dict(stock=Sale.observation_space, order=spaces.Tuple([Words()]))


class Painter(Sale):
    """Has a colour only if it is told at the start to render, and not under SDL's dummy driver."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode=None):
        if render_mode:
            self.colour = [0, 0, 0] if os.environ.get("SDL_VIDEODRIVER") == "dummy" else [250, 0, 0]

    def render(self):
        return np.full((16, 16, 3), self.colour, np.uint8)


def wrapped_painter():
    return wrappers.TimeLimit(Painter(), 5)


class Normed(nn.Module):
    num_actions: int

    @nn.compact
    def __call__(self, state):
        x = nn.BatchNorm(use_running_average=True)(nn.Dense(4)(state.ravel()))
        return DQNNetworkType(nn.Dense(self.num_actions)(x))


gymnasium.register("OrdinaryWage-v0", Wage, max_episode_steps=6)
