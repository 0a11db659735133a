"""LERL: populations of Dopamine agents that learn, and evolve by score and lineage.

Names load on first use, so that `darlei` can import `lerl.experiment` without loading Dopamine.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lerl.agents import DQN, FullRainbow, ImplicitQuantile, Optimizer, Quantile, Rainbow
    from lerl.envs import create_atari_environment, create_gym_environment, create_minatar_env
    from lerl.evolution import Evolution
    from lerl.experiment.errors import InputError
    from lerl.records import load_weights
    from lerl.replay import Replay
    from lerl.running import run_experiment, run_gin
    from lerl.settings import Experiment, Runner

__all__ = [
    "DQN",
    "Evolution",
    "Experiment",
    "FullRainbow",
    "ImplicitQuantile",
    "InputError",
    "Optimizer",
    "Quantile",
    "Rainbow",
    "Replay",
    "Runner",
    "create_atari_environment",
    "create_gym_environment",
    "create_minatar_env",
    "load_weights",
    "run_experiment",
    "run_gin",
]

_HOMES = {
    "lerl.agents": ("DQN", "FullRainbow", "ImplicitQuantile", "Optimizer", "Quantile", "Rainbow"),
    "lerl.envs": ("create_atari_environment", "create_gym_environment", "create_minatar_env"),
    "lerl.evolution": ("Evolution",),
    "lerl.experiment.errors": ("InputError",),
    "lerl.records": ("load_weights",),
    "lerl.replay": ("Replay",),
    "lerl.running": ("run_experiment", "run_gin"),
    "lerl.settings": ("Experiment", "Runner"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(module), name)
    raise AttributeError(f"module 'lerl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
