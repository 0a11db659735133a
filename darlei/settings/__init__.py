"""Everything that a run can be told. Each class is a Gin name."""

from darlei.settings.experiment import Experiment, Founders, Run, Tournament
from darlei.settings.upbringing import (
    FRESH_EPISODES,
    FURTHER_LIFETIMES,
    PPO,
    Arena,
    BackendName,
    Lifetime,
    Physics,
    Task,
    Upbringing,
)
from darlei.settings.workers import Workers

__all__ = [
    "FRESH_EPISODES",
    "FURTHER_LIFETIMES",
    "PPO",
    "Arena",
    "BackendName",
    "Experiment",
    "Founders",
    "Lifetime",
    "Physics",
    "Run",
    "Task",
    "Tournament",
    "Upbringing",
    "Workers",
]
