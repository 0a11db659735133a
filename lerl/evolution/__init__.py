"""Algorithm 2 of Zhang and Yin, "Lineage Evolution Reinforcement Learning", as pure functions."""

from lerl.evolution.algorithm import Record, evolve
from lerl.evolution.selection import Role
from lerl.evolution.settings import Evolution

__all__ = ["Evolution", "Record", "Role", "evolve"]
