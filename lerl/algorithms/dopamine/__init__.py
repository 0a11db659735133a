"""Dopamine's JAX agents, as frozen settings with pure functions of one member."""

from lerl.algorithms.dopamine.agent import Agent, Optimizer
from lerl.algorithms.dopamine.dqn import DQN
from lerl.algorithms.dopamine.gapls import Gapls
from lerl.algorithms.dopamine.quantile import ImplicitQuantile, Quantile
from lerl.algorithms.dopamine.rainbow import Atari100kRainbow, FullRainbow, Rainbow

__all__ = [
    "DQN",
    "Agent",
    "Atari100kRainbow",
    "FullRainbow",
    "Gapls",
    "ImplicitQuantile",
    "Optimizer",
    "Quantile",
    "Rainbow",
]
