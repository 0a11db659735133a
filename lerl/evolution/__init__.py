"""Algorithm 2 of Zhang and Yin, "Lineage Evolution Reinforcement Learning", as pure functions."""

from lerl.evolution.algorithm import Record, evolve
from lerl.evolution.founding import found
from lerl.evolution.probe import Probe
from lerl.evolution.selection import Role
from lerl.evolution.settings import Evolution

__all__ = ["Evolution", "Probe", "Record", "Role", "evolve", "found"]
