"""Everything that a run can be told. Each class is a Gin name."""

from darlei.settings.experiment import Experiment, Founders, Run, Tournament, Workers
from darlei.settings.lifetime import (
    CONTROL_STEP,
    EVALUATION_EPISODES,
    PPO,
    RETRAINING_LIFETIMES,
    TRIAL_SEEDS,
    Arena,
    BackendName,
    Contest,
    DerlTaskName,
    GameName,
    Lifetime,
    LifetimeConfig,
    Physics,
    Task,
    TaskName,
)
from darlei.settings.racing import Racing, Stage

__all__ = [
    "CONTROL_STEP",
    "EVALUATION_EPISODES",
    "PPO",
    "RETRAINING_LIFETIMES",
    "TRIAL_SEEDS",
    "Arena",
    "BackendName",
    "Contest",
    "DerlTaskName",
    "Experiment",
    "Founders",
    "GameName",
    "Lifetime",
    "LifetimeConfig",
    "Physics",
    "Racing",
    "Run",
    "Stage",
    "Task",
    "TaskName",
    "Tournament",
    "Workers",
]
