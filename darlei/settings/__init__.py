"""Everything that a run can be told. Each class is a Gin name."""

from darlei.settings.design import Design
from darlei.settings.experiment import Experiment, Founders, Racing, Run, Stage, Tournament, Workers
from darlei.settings.lifetime import (
    CONTROL_STEP,
    EVALUATION_EPISODES,
    PPO,
    RETRAINING_LIFETIMES,
    TRIAL_SEEDS,
    Arena,
    BackendName,
    Changes,
    Contest,
    DerlTaskName,
    GameName,
    Lifetime,
    LifetimeConfig,
    Physics,
    Task,
    TaskName,
)

__all__ = [
    "CONTROL_STEP",
    "EVALUATION_EPISODES",
    "PPO",
    "RETRAINING_LIFETIMES",
    "TRIAL_SEEDS",
    "Arena",
    "BackendName",
    "Changes",
    "Contest",
    "DerlTaskName",
    "Design",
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
