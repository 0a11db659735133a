"""How a member learns. `base.py` is the interface, and the rest implement it."""

from lerl.algorithms.base import Algorithm, Context, Rollout
from lerl.algorithms.off_policy import OffPolicy
from lerl.algorithms.ppo import PPO
from lerl.algorithms.pqn import PQN
from lerl.algorithms.sac import SAC

__all__ = ["PPO", "PQN", "SAC", "Algorithm", "Context", "OffPolicy", "Rollout"]
