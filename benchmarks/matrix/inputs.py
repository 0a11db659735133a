"""The inputs on which agents are timed, with the sizes that we and the peers share.

None of them has been tuned to. The module is light, since the peers import it too.
"""

from collections.abc import Callable
from typing import NamedTuple

import gymnasium
import numpy as np

GAME, UNITS, MANY, CAPACITY = "Seaquest", 128, 16, 20_000


class Chase(gymnasium.Env):
    """A square chases another on a grey picture of 64 × 64."""

    observation_space = gymnasium.spaces.Box(0, 255, (64, 64), np.uint8)
    action_space = gymnasium.spaces.Discrete(4)
    _MOVES = np.array([(0, 4), (0, -4), (4, 0), (-4, 0)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._places = 4 * self.np_random.integers(16, size=(2, 2))
        return self._picture(), {}

    def step(self, action):
        self._places[0] = np.clip(self._places[0] + self._MOVES[action], 0, 60)
        is_caught = bool((self._places[0] == self._places[1]).all())
        return self._picture(), float(is_caught), is_caught, False, {}

    def _picture(self):
        picture = np.zeros((64, 64), np.uint8)
        for shade, (row, column) in zip((255, 128), self._places, strict=True):
            picture[row : row + 4, column : column + 4] = shade
        return picture


def acrobot(render_mode: str | None = None) -> gymnasium.Env:
    return gymnasium.make("Acrobot-v1", render_mode=render_mode)


def mountain_car() -> gymnasium.Env:
    return gymnasium.make("MountainCarContinuous-v0", max_episode_steps=200)


def chase() -> gymnasium.Env:
    return gymnasium.wrappers.TimeLimit(Chase(), 64)


def atari(render_mode: str | None = None) -> gymnasium.Env:
    """Returns the game as a peer plays it, with Dopamine's preprocessing."""
    game = gymnasium.make(f"ale_py:ALE/{GAME}-v5", frameskip=1, render_mode=render_mode)
    return gymnasium.wrappers.AtariPreprocessing(game, noop_max=0)


class Input(NamedTuple):
    """An environment, with the sizes that suit it.

    Attributes:
        steps: Those of one timed stretch, for an agent with a replay.
        batch: That agent's.
        ppo: PPO's rollout, batch and epochs.
    """

    name: str
    kind: str
    create: Callable[..., gymnasium.Env]
    steps: int
    batch: int
    ppo: tuple[int, int, int]


ACROBOT = Input("Acrobot", "vector", acrobot, 2048, 64, (2048, 64, 10))
MOUNTAIN_CAR = Input("MountainCarContinuous", "vector", mountain_car, 400, 128, (2048, 64, 10))
CHASE = Input("Chase", "image", chase, 256, 32, (512, 128, 4))
ATARI = Input(GAME, "atari", atari, 128, 32, (512, 128, 4))
WARM_UP = 96  # The steps in a replay before its first update.
