"""The settings that one lifetime depends on."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_type_hints

from lerl.common.settings import (
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Range,
    Settings,
    comparable,
    name_of,
)

BackendName = Literal["auto", "mujoco", "mjx", "warp"]
Part = Callable[..., Any]
EpisodeCount = Annotated[Count, Range(at_most=100_000)]
DerlTaskName = Literal[
    "patrol",
    "point_navigation",
    "obstacles",
    "exploration",
    "escape",
    "incline",
    "push_box_incline",
    "manipulate_ball",
]
GameName = Literal["race", "sumo"]
TaskName = Literal["flat", "variable_terrain", "push_box", DerlTaskName, GameName]

CONTROL_STEP = 1 / 60  # Seconds from one action to the next. A robot's is near to this.
# 128 times the paper's. A step takes more than a kilobyte while it is learned from.
MAX_BATCH_SIZE = 2**24
MAX_VARIANTS = 256
# What `evaluate` plays and `retrain` trains, unless they are told otherwise.
EVALUATION_EPISODES = 100
RETRAINING_LIFETIMES = 3
TRIAL_SEEDS = (0, 1, 2)  # Of `transfer` and `contest`.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Lifetime(Settings):
    """How long one body learns, and how its fitness is measured (section 2.2).

    Attributes:
        num_steps: The learning steps of each body, rounded up to whole batches.
        num_envs: The copies of the body that learn together.
        horizon: The steps of each copy between updates. With `num_envs` it makes a batch.
        fitness: The fitness episodes' `'episode_return'`, `'step_reward'` or `'distance'`, the
            reward per step in the `'last_steps'` (100,000) of learning, or a function
            `f(episodes, genotype)`.
        fitness_episodes: The episodes that are played after learning, with the mean action.
        inherited_steps: If set, a child starts from its parent's policy, and learns for this long.
        early_stop: A child whose predicted return is below this quantile stops learning early.
    """

    num_steps: Count = 30_000_000
    num_envs: Count = 8192
    horizon: Count = 16
    fitness: Literal["episode_return", "step_reward", "distance", "last_steps"] | Part = (
        "episode_return"
    )
    fitness_episodes: EpisodeCount = 100
    inherited_steps: Count | None = None
    early_stop: Annotated[float, Range(at_least=0, below=1)] = 0.0

    def check(self) -> None:
        object.__setattr__(self, "fitness", comparable(self.fitness))
        if self.batch_size < 2:
            self.refuse("horizon", "must be above 1 with one environment, to compare advantages.")
        if self.batch_size > MAX_BATCH_SIZE:
            self.refuse(
                "num_envs",
                f"× Lifetime.horizon is {self.batch_size:,}, and a batch may have at most "
                f"{MAX_BATCH_SIZE:,} steps. Lower one of them.",
            )

    def with_inheritance(self) -> "Lifetime":
        """Returns the settings of a child that starts from its parent's policy."""
        return dataclasses.replace(self, num_steps=self.inherited_steps or self.num_steps)

    @property
    def batch_size(self) -> int:
        return self.num_envs * self.horizon

    @property
    def num_updates(self) -> int:
        """The updates of a lifetime, whose `num_steps` are rounded up to whole batches."""
        return math.ceil(self.num_steps / self.batch_size)

    @property
    def steps_taken(self) -> int:
        return self.num_updates * self.batch_size


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPO(Settings):
    """How each body learns. The defaults are Isaac Gym's for its Ant, as in the paper.

    Attributes:
        hidden_sizes: The widths of the layers that the actor and the critic share.
        network: In place of those layers, a Flax module from `(features, joints)` to the mean
            action and the value.
        observation: With `'kinematic'`, the network sees neither forces nor the last action.
            With `'proprioceptive'` it also lacks all that the task adds, such as the ground ahead.
        position_gain: Each motor's action is lowered by this times its joint's angle, from -1 to 1
            over its range. So the policy chooses a pose to move toward, rather than torques.
        velocity_gain: It is also lowered by this times the joint's speed, in radians a second.
        initial_log_std: The log of the action noise at birth.
        epochs: The passes over each batch.
        minibatch_size: A batch is split evenly into as many of these as fit, and at least one.
        clip: The clipping range of the probability ratio and of the normalised value.
        value_coefficient: The weight of half the value's squared error.
        entropy_coefficient: The weight of the entropy bonus.
        bound_coefficient: The weight of the loss on mean actions beyond ±1.1.
        learning_rate: Adam's at birth. Adaptation holds it between 1e-6 and 1e-2.
        target_kl: The KL divergence that the learning rate adapts to. None keeps the rate fixed.
        adapt_every: The learning rate adapts after each `'epoch'`, or as in rl_games after each
            `'minibatch'`, to the divergence since the last pass over its steps.
        max_gradient_norm: Gradients are clipped to this global norm. None leaves them as they are.
        max_normalised_value: If set, normalised values and their targets are clipped at ± this.
        discount: γ.
        anneal_after: From this age, in steps, `target_kl` falls in inverse proportion to the age.
            So does 1 − γ, until γ is `final_discount`. Both stay if either setting is None.
        final_discount: The most that γ rises to under `anneal_after`.
        gae_lambda: The λ of generalised advantage estimation.
        reward_scale: Multiplies the rewards that are learned from, but not those reported.
        phase_in_power: If set, the term `power` counts in them by a share that rises to 1 over this
            many steps. Charged for power from birth, a body learns to stand still.
    """

    hidden_sizes: tuple[Count, ...] = (256, 128, 64)
    network: Part | None = None
    observation: Literal["full", "kinematic", "proprioceptive"] = "full"
    position_gain: NonNegative = 0.0
    velocity_gain: NonNegative = 0.0
    initial_log_std: Annotated[float, Range(at_least=-10, at_most=2)] = 0.0
    epochs: Annotated[Count, Range(at_most=1000)] = 4
    minibatch_size: Count = 32_768
    clip: Positive = 0.2
    value_coefficient: NonNegative = 2.0
    entropy_coefficient: NonNegative = 0.0
    bound_coefficient: NonNegative = 1e-4
    learning_rate: Positive = 3e-4
    target_kl: Positive | None = 0.008
    adapt_every: Literal["epoch", "minibatch"] = "epoch"
    max_gradient_norm: Positive | None = 1.0
    max_normalised_value: Positive | None = None
    discount: Fraction = 0.99
    anneal_after: Count | None = None
    final_discount: Fraction = 0.995
    gae_lambda: Fraction = 0.95
    reward_scale: Positive = 0.01
    phase_in_power: Count | None = None

    def check(self) -> None:
        object.__setattr__(self, "network", comparable(self.network))


_AUTO: Any = "auto"
_PLAIN_TASK = {"courses": 1, "posture_weight": 1.0, "fall_penalty": 0.0, "speed_limit": None}
# Paid for its posture, and with no smooth course to begin on, a body learns to stand still.
_ROUGH_GROUND = {"courses": 10, "posture_weight": 0.0, "fall_penalty": 100.0, "speed_limit": 1.8}


def _automatic_values(name: Any) -> dict[str, Any]:
    return _ROUGH_GROUND if name == "variable_terrain" else _PLAIN_TASK


@dataclasses.dataclass(frozen=True)
class Task(Settings):
    """What a body is rewarded for.

    On `variable_terrain`, `'auto'` is 10 `courses`, a `posture_weight` of 0, a `fall_penalty` of
    100 and a `speed_limit` of 1.8. On any other task it is 1, 1, 0 and None.

    Attributes:
        name: `'flat'`, `'variable_terrain'`, `'push_box'`, one of DERL's eight test tasks, the
            game `'race'` or `'sumo'`, or a subclass of `Rules`.
        episode_steps: The control steps until an episode times out.
        seed: Lays out the ground of `variable_terrain`, `obstacles` and `escape`.
        rewards: Functions `f(body, before, after, action)`. Each adds a reward term under its own
            name, or replaces the term of that name.
        roughness: Scales the heights of `variable_terrain`'s course.
        courses: Those of `variable_terrain` that lie side by side, with seeds from `seed` up, and
            roughness in even steps up to `roughness`. Each episode is on one of them.
        posture_weight: Multiplies the terms `alive`, `upright` and `heading`. With 0, standing
            still earns nothing.
        fall_penalty: What a fall costs, on top of the task's own reward for it.
        speed_limit: If set, the term `speeding` costs 1 a step for each m/s above it. Where
            progress earns as much, going faster then earns nothing.
        power_cost: If set, the term `power` costs this times the motors' power over the body's
            weight, which is in m/s. So a gait pays if its cost of transport is under 1 / this.
        drop_height: If set, each episode starts with the head at least this many metres high.
    """

    name: TaskName | Part = "flat"
    _: dataclasses.KW_ONLY
    episode_steps: Annotated[Count, Range(at_most=1_000_000)] = 1000
    seed: Natural = 0
    rewards: tuple[Part, ...] = ()
    roughness: Annotated[float, Range(at_least=0.01, at_most=1)] = 1.0
    courses: Annotated[Count, Range(at_most=32)] = _AUTO
    posture_weight: NonNegative = _AUTO
    fall_penalty: NonNegative = _AUTO
    speed_limit: Positive | None = _AUTO
    power_cost: NonNegative = 0.0
    drop_height: Annotated[float, Range(above=0, at_most=10)] | None = None

    def __post_init__(self) -> None:
        for field, value in _automatic_values(self.name).items():
            if isinstance(getattr(self, field), str) and getattr(self, field) == _AUTO:
                object.__setattr__(self, field, value)
        super().__post_init__()

    def renamed(self, name: Any) -> "Task":
        """Returns another task. A value that was this one's default becomes that one's."""
        defaults = _automatic_values(self.name).items()
        automatic = {field: _AUTO for field, value in defaults if getattr(self, field) == value}
        return dataclasses.replace(self, name=name, **automatic)

    def check(self) -> None:
        for field in ("name", "rewards"):
            object.__setattr__(self, field, comparable(getattr(self, field)))
        names = [*map(name_of, self.rewards), "death", "forfeit"]
        if twice := [name for name in names if names.count(name) > 1]:
            self.refuse("rewards", f"has a term called {twice[0]}, and that name is taken.")
        if self.is_game and self.fall_penalty:
            self.refuse("fall_penalty", "must be 0 in a game, where a fall costs the bout.")

    @property
    def is_game(self) -> bool:
        return self.name in get_args(GameName)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contest(Settings):
    """How a body learns `race` or `sumo`, against opponents that do not learn meanwhile.

    Attributes:
        opponents: The champions from the hall of fame that each child meets.
        rounds: The equal parts of a lifetime. Each is against the next opponent.
        final_shaping: The pay for moving well fades from 1 in the first round to this in the last,
            and in the fitness episodes.
    """

    opponents: Count = 3
    rounds: Count = 6
    final_shaping: Fraction = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arena(Settings):
    """Copies of a body that share a world, and can collide (section 3.2).

    Attributes:
        radius: Half the distance between neighbours, in metres. None keeps each creature alone.
        copies: The creatures in each world.
    """

    radius: Annotated[float, Range(at_least=0.25, at_most=100)] | None = None
    copies: Annotated[Count, Range(at_most=64)] = 9

    @property
    def creatures_per_world(self) -> int:
        return 1 if self.radius is None else self.copies


@dataclasses.dataclass(frozen=True)
class Physics(Settings):
    """The simulator.

    Attributes:
        backend: `'mujoco'`, `'mjx'` or `'warp'`. `'auto'` is the one that should be quickest for
            these lifetimes on this machine, and the log says why.
        model: `'explicit'` is Euler's integrator, with heads that resist spinning. `'implicit'` is
            the slower model of release 0.2. `'auto'` is a stored run's own, and else the first.
        timestep: The seconds of one step of the physics. It must divide the control step of 1/60.
            A robot keeps its own file's timestep and integrator, and takes neither setting.
    """

    backend: BackendName = "auto"
    _: dataclasses.KW_ONLY
    model: Literal["auto", "explicit", "implicit"] = "auto"
    timestep: Annotated[float, Range(at_least=1e-4, at_most=0.017)] = CONTROL_STEP / 2

    def check(self) -> None:
        if abs(CONTROL_STEP / self.timestep - self.substeps) > 0.02:
            self.refuse(
                "timestep",
                f"must divide the control step of 1/60 s, as {CONTROL_STEP / self.substeps:.4g} "
                f"does, and is {self.timestep:g}.",
            )
        # Gin has no fractions, so a rounded value stands for the exact one.
        object.__setattr__(self, "timestep", CONTROL_STEP / self.substeps)

    @property
    def substeps(self) -> int:
        """The steps of the physics in one control step."""
        return round(CONTROL_STEP / self.timestep)


class Variant(NamedTuple):
    """One of the worlds that `Changes` draws from."""

    refinement: int = 1
    mass: float = 1.0
    friction: float = 1.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Changes(Settings):
    """How the world differs between episodes, so that no gait can rely on the simulator's numbers.

    Each episode draws one value of each list, in learning and in fitness and evaluation episodes.

    Attributes:
        delays: The control steps after which an action reaches the motors.
        masses: Factors on the mass and the inertia of the whole body.
        frictions: Factors on every sliding friction.
        refinements: The parts into which each step of the physics is split.
    """

    delays: tuple[Annotated[Natural, Range(at_most=30)], ...] = (0,)
    masses: tuple[Annotated[float, Range(at_least=0.1, at_most=10)], ...] = (1.0,)
    frictions: tuple[Annotated[float, Range(at_least=0.01, at_most=10)], ...] = (1.0,)
    refinements: tuple[Annotated[Count, Range(at_most=1024)], ...] = (1,)

    def check(self) -> None:
        for name, values in vars(self).items():
            if not values:
                self.refuse(name, "must list at least one value.")
        if (count := len(self.masses) * len(self.frictions) * len(self.refinements)) > MAX_VARIANTS:
            self.refuse(
                "masses",
                f"× Changes.frictions × Changes.refinements has {count:,} combinations, of at most "
                f"{MAX_VARIANTS}.",
            )

    @property
    def variants(self) -> list[Variant]:
        combined = itertools.product(self.refinements, self.masses, self.frictions)
        return list(itertools.starmap(Variant, combined))


@dataclasses.dataclass(frozen=True, kw_only=True)
class LifetimeConfig(Settings):
    """The settings that one lifetime depends on."""

    lifetime: Lifetime = dataclasses.field(default_factory=Lifetime)
    ppo: PPO = dataclasses.field(default_factory=PPO)
    task: Task = dataclasses.field(default_factory=Task)
    physics: Physics = dataclasses.field(default_factory=Physics)
    arena: Arena = dataclasses.field(default_factory=Arena)
    contest: Contest = dataclasses.field(default_factory=Contest)
    changes: Changes = dataclasses.field(default_factory=Changes)

    def refined(self, times: int) -> "LifetimeConfig":
        """Returns the settings with each step of the physics split into that many."""
        finer = tuple(times * each for each in self.changes.refinements)
        return dataclasses.replace(
            self, changes=dataclasses.replace(self.changes, refinements=finer)
        )

    @property
    def fills_an_accelerator(self) -> bool:
        """Whether updates are large enough to run on a GPU, also if the physics does not."""
        return min(self.ppo.minibatch_size, self.lifetime.batch_size) >= 4096

    @classmethod
    def groups(cls) -> dict[str, type[Settings]]:
        """Returns the class of each field that holds settings."""
        return {name: kind for name, kind in get_type_hints(cls).items() if name != "bindings"}
