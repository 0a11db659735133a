"""The settings that one lifetime depends on."""

import dataclasses
import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, get_type_hints

from darlei.settings import parts
from lerl.experiment.settings import (
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Range,
    Settings,
)

BackendName = Literal["auto", "mujoco", "mjx", "warp"]
Part = Callable[..., Any]

# 128 times the paper's. A step takes more than a kilobyte while it is learned from.
MAX_BATCH_SIZE = 2**24
# What `evaluate` plays and `retrain` trains, unless they are told otherwise.
FRESH_EPISODES = 100
FURTHER_LIFETIMES = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lifetime(Settings):
    """Section 2.2: how long one body learns, and how its fitness is measured."""

    num_steps: Count = 30_000_000
    num_envs: Count = 8192
    horizon: Count = 16
    fitness: Literal["episode_return", "step_reward", "last_steps"] | Part = "episode_return"
    fitness_episodes: Count = 100
    # Beyond the paper, and off by default.
    inherited_steps: Count | None = None
    early_stop: Annotated[float, Range(at_least=0, below=1)] = 0.0

    def check(self) -> None:
        object.__setattr__(self, "fitness", parts.comparable(self.fitness))
        if self.batch_size < 2:
            self.refuse("horizon", "must be above 1 with one environment, to compare advantages.")
        if self.batch_size > MAX_BATCH_SIZE:
            self.refuse(
                "num_envs",
                f"× Lifetime.horizon is {self.batch_size:,}, and a batch may have at most "
                f"{MAX_BATCH_SIZE:,} steps. Lower one of them.",
            )

    def of_heir(self) -> "Lifetime":
        """That of a child which starts from its parent's policy."""
        return dataclasses.replace(self, num_steps=self.inherited_steps or self.num_steps)

    @property
    def batch_size(self) -> int:
        return self.num_envs * self.horizon

    @property
    def num_updates(self) -> int:
        """The budget is rounded up to whole batches."""
        return math.ceil(self.num_steps / self.batch_size)

    @property
    def steps_taken(self) -> int:
        return self.num_updates * self.batch_size


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPO(Settings):
    """Isaac Gym's settings for its Ant. A `target_kl` of None keeps the step size fixed."""

    hidden_sizes: tuple[Count, ...] = (256, 128, 64)
    initial_log_std: Annotated[float, Range(at_least=-10, at_most=2)] = 0.0
    epochs: Count = 4
    minibatch_size: Count = 32_768
    clip: Positive = 0.2
    value_coefficient: NonNegative = 2.0
    entropy_coefficient: NonNegative = 0.0
    bound_coefficient: NonNegative = 1e-4
    learning_rate: Positive = 3e-4
    target_kl: Positive | None = 0.008
    max_gradient_norm: Positive = 1.0
    discount: Fraction = 0.99
    gae_lambda: Fraction = 0.95
    reward_scale: Positive = 0.01


@dataclasses.dataclass(frozen=True)
class Task(Settings):
    """`name` may be a subclass of `Rules`. `seed` and `roughness` make `variable_terrain`'s course.

    Each of `rewards` adds a term under its own name, or replaces the term of that name.
    """

    name: Literal["flat", "variable_terrain", "push_box"] | Part = "flat"
    _: dataclasses.KW_ONLY
    episode_steps: Count = 1000
    seed: Natural = 0
    rewards: tuple[Part, ...] = ()
    roughness: Annotated[float, Range(at_least=0.01, at_most=1)] = 1.0

    def check(self) -> None:
        for field in ("name", "rewards"):
            object.__setattr__(self, field, parts.comparable(getattr(self, field)))
        names = [*map(parts.name_of, self.rewards), "death", "forfeit"]
        if twice := [name for name in names if names.count(name) > 1]:
            self.refuse("rewards", f"has a term called {twice[0]}, and that name is taken.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arena(Settings):
    """Section 3.2: `copies` share each world, 2 × `radius` apart. With None, each is alone."""

    radius: Annotated[float, Range(at_least=0.25, at_most=100)] | None = None
    copies: Annotated[Count, Range(at_most=64)] = 9

    @property
    def creatures_per_world(self) -> int:
        return 1 if self.radius is None else self.copies


@dataclasses.dataclass(frozen=True)
class Physics(Settings):
    """`auto` is `mujoco` on a CPU, `warp` on an NVIDIA GPU if it is installed, and else `mjx`."""

    backend: BackendName = "auto"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Upbringing(Settings):
    """The settings that one lifetime depends on."""

    lifetime: Lifetime = dataclasses.field(default_factory=Lifetime)
    ppo: PPO = dataclasses.field(default_factory=PPO)
    task: Task = dataclasses.field(default_factory=Task)
    physics: Physics = dataclasses.field(default_factory=Physics)
    arena: Arena = dataclasses.field(default_factory=Arena)

    @classmethod
    def groups(cls) -> dict[str, type[Settings]]:
        """The class of each field."""
        return get_type_hints(cls)
