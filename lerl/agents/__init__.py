"""Dopamine's JAX agents, as frozen settings with pure functions of one member."""

from lerl.agents.agent import Agent, Optimizer
from lerl.agents.dqn import DQN
from lerl.agents.full_rainbow import FullRainbow
from lerl.agents.gapls import Gapls
from lerl.agents.implicit_quantile import ImplicitQuantile
from lerl.agents.learner import Learner
from lerl.agents.quantile import Quantile
from lerl.agents.rainbow import Rainbow

__all__ = [
    "DQN",
    "Agent",
    "FullRainbow",
    "Gapls",
    "ImplicitQuantile",
    "Learner",
    "Optimizer",
    "Quantile",
    "Rainbow",
]
