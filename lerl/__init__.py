"""LERL: populations of Dopamine agents that learn, and evolve by score and lineage.

Names load on first use, so that `darlei` can import `lerl.common` without loading Dopamine.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lerl._public import *  # noqa: F403

__all__ = [  # noqa: F405
    "DQN",
    "PPO",
    "PQN",
    "SAC",
    "Algorithm",
    "Atari100kRainbow",
    "Dataset",
    "Evolution",
    "Experiment",
    "FullRainbow",
    "Gapls",
    "ImplicitQuantile",
    "InputError",
    "MemberState",
    "OffPolicy",
    "Optimizer",
    "Policy",
    "Quantile",
    "Rainbow",
    "Replay",
    "Rollout",
    "RunError",
    "Runner",
    "compare",
    "create_atari_environment",
    "create_gym_environment",
    "create_gymnax_environment",
    "create_minatar_env",
    "evaluate",
    "export",
    "fit",
    "load_policy",
    "load_weights",
    "run_experiment",
    "run_gin",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name == "networks":
        return importlib.import_module("lerl.networks")
    if name in __all__:
        return getattr(importlib.import_module("lerl._public"), name)
    raise AttributeError(f"module 'lerl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
