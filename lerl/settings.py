"""Everything that decides a LERL run."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

from lerl.agents import DQN, Agent, Optimizer
from lerl.evolution import Evolution
from lerl.experiment.errors import InputError
from lerl.experiment.settings import LARGEST_COUNT, Count, Natural, Settings
from lerl.replay import Replay


@dataclasses.dataclass(frozen=True)
class Runner(Settings):
    """Dopamine's `Runner`, and the `schedule` of its `create_runner`. Steps are per member."""

    schedule: Literal["continuous_train", "continuous_train_and_eval"] = "continuous_train_and_eval"
    num_iterations: Count = 200
    training_steps: Count = 250_000
    evaluation_steps: Natural = 125_000
    max_steps_per_episode: Count = 27_000
    clip_rewards: bool = True

    @property
    def evaluates(self) -> bool:
        return self.schedule == "continuous_train_and_eval" and self.evaluation_steps > 0

    def check(self) -> None:
        # Half, which leaves room for the episodes that run past each iteration's end.
        if self.num_iterations * self.training_steps > LARGEST_COUNT // 2:
            self.refuse(
                "training_steps",
                f"× num_iterations must be at most {LARGEST_COUNT // 2:,} steps for each member.",
            )


@dataclasses.dataclass(frozen=True)
class Experiment(Settings):
    """`create_environment` takes no arguments, and returns a Gymnasium or gymnax environment."""

    create_environment: Callable[[], Any]
    agent: Agent = dataclasses.field(default_factory=DQN)
    optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
    replay: Replay = dataclasses.field(default_factory=Replay)
    runner: Runner = dataclasses.field(default_factory=Runner)
    evolution: Evolution = dataclasses.field(default_factory=Evolution)
    seed: Natural = 0

    def check(self) -> None:
        if self.evolution.score == "evaluation" and not self.runner.evaluates:
            raise InputError(
                "Evolution.score = 'evaluation' needs the schedule 'continuous_train_and_eval', "
                "with Runner.evaluation_steps above 0."
            )
