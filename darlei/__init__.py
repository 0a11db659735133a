"""DARLEI (Nair, Shafiee and Wong): bodies evolve, and each learns to move within its lifetime.

An `Experiment` describes a run, and `run_experiment` runs it. The public names are imported when
one is first used, which keeps the command's `--help` quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from darlei._public import *  # noqa: F403

__all__ = [  # noqa: F405
    "PPO",
    "Arena",
    "Changes",
    "Contest",
    "Design",
    "Direction",
    "Experiment",
    "Founders",
    "Genotype",
    "InputError",
    "Joint",
    "Lifetime",
    "Limb",
    "Physics",
    "Racing",
    "Robot",
    "Rules",
    "Run",
    "RunError",
    "Search",
    "Task",
    "Tournament",
    "Workers",
    "brax_env",
    "compare",
    "contest",
    "draw_body",
    "evaluate",
    "export",
    "export_phylogeny",
    "from_gin",
    "gymnasium_env",
    "load_policy",
    "read_body",
    "read_robot",
    "retrain",
    "robustness",
    "run_experiment",
    "run_gin",
    "transfer",
    "write_body",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'darlei' has no attribute {name!r}")
    return getattr(importlib.import_module("darlei._public"), name)


def __dir__() -> list[str]:
    return __all__
