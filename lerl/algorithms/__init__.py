"""How a member learns. `base.py` is the interface, and the rest implement it."""

from lerl.algorithms.base import Algorithm, Context, Rollout
from lerl.algorithms.off_policy import OffPolicy
from lerl.algorithms.pqn import PQN

__all__ = ["PQN", "Algorithm", "Context", "OffPolicy", "Rollout"]
