"""Everything that decides a LERL run."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import gymnasium
import jax.numpy as jnp
import numpy as np

from lerl.algorithms import Algorithm
from lerl.algorithms.dopamine import DQN, Optimizer
from lerl.common.errors import InputError
from lerl.common.files import absolute_path
from lerl.common.settings import LARGEST_COUNT, Count, Natural, Range, SettingError, Settings
from lerl.envs import HostEnvironment, Spec
from lerl.envs.compiled import CompiledEnvironment
from lerl.envs.opening import closing_environments, open_environment
from lerl.evolution import Evolution
from lerl.records import COLUMNS
from lerl.replay import Dataset, Replay, Steps

# Half, which leaves room for the episodes that run past each iteration's end.
_MOST_STEPS = LARGEST_COUNT // 2
_DOPAMINES_LONGEST_EPISODE = 27_000
_MOST_EPISODES = Range(at_most=100_000)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Runner(Settings):
    """The schedule of a run: Dopamine's `Runner` and `create_runner`. Steps are per member.

    Attributes:
        schedule: `'continuous_train'`, or `'continuous_train_and_eval'` to end each iteration with
            an evaluation phase.
        num_iterations: The length of the run. Raising it extends a finished run, and lowering it
            ends an unfinished one early.
        training_steps: The training steps in one iteration, in all of a member's environments.
        evaluation_steps: The steps of one evaluation phase.
        evaluation_episodes: If given, an evaluation phase is this many episodes instead.
        exact_steps: Whether an iteration's training stops at `training_steps`, and the next goes on
            with that episode. Otherwise an off-policy agent with one environment finishes it first.
        max_steps_per_episode: An episode is truncated at this length. By default that is Dopamine's
            27,000, or the environment's own time limit if it declares a longer one.
        clip_rewards: Whether the rewards that are learned from are clipped to [-1, 1]. By default
            they are on Atari, MinAtar and Dopamine's four classic tasks, and not elsewhere.
        action_masks: Whether members keep to the legal actions, where the environment gives an
            `action_mask` in its `info` or in a dictionary observation. By default they do.
        export_replay: Whether the champion's replay is written to `replay.npz` at the end.
        num_envs: The environments of each member.
        playoff_episodes: At the end each member plays this many episodes, and the best becomes the
            champion. By default it is 10, or fewer if they are long beside the training. With 0,
            the last iteration's training return decides.
        playoff_steps: If given, the play-off starts no more episodes that would take the
            members' steps beyond this, to judge by its longest so far.
        random_episodes: The report sets the champion beside this many episodes of random play.
        target_return: The run finishes after an iteration in which a member's training return
            reaches this.
        init_from: A run whose weights the founders start from, the first from its champion's.
        wandb_project: The Weights & Biases project to which each iteration is logged.
        member_mapping: `'vmap'` runs all members in one program, and `'separate'` each in its own
            thread. `'auto'` is the latter on a CPU, and on a GPU for large rollouts from the host.
        replay_frames: With emulators, `'device'` keeps the replays' frames raw on the device, and
            `'host'` compressed. `'auto'` is the former if they are small, or fit an accelerator.
        stepping: Where an environment that Python steps lives: `'inline'` in the loop's own calls,
            in a `'thread'`, or in a `'process'`. `'auto'` tries it, and takes what it needs.
        deterministic: Has XLA use only deterministic kernels on a GPU, which is slower.
    """

    schedule: Literal["continuous_train", "continuous_train_and_eval"] = "continuous_train_and_eval"
    num_iterations: Count = 200
    training_steps: Count = 250_000
    evaluation_steps: Natural = 125_000
    evaluation_episodes: Annotated[Count, _MOST_EPISODES] | None = None
    exact_steps: bool = False
    max_steps_per_episode: Count | None = None
    clip_rewards: bool | None = None
    action_masks: bool | None = None
    export_replay: bool = False
    num_envs: Count = 1
    playoff_episodes: Annotated[Natural, _MOST_EPISODES] | None = None
    playoff_steps: Count | None = None
    random_episodes: Annotated[Natural, _MOST_EPISODES] = 0
    target_return: float | None = None
    init_from: str | None = None
    wandb_project: str | None = None
    member_mapping: Literal["auto", "vmap", "separate"] = "auto"
    replay_frames: Literal["auto", "device", "host"] = "auto"
    stepping: Literal["auto", "inline", "thread", "process"] = "auto"
    deterministic: bool = False

    @property
    def compiler_options(self) -> dict[str, Any]:
        """Returns options for `jax.jit`. Autotuning goes by the clock, and so varies."""
        options = {"xla_gpu_deterministic_ops": True, "xla_gpu_autotune_level": 0}
        return options if self.deterministic else {}

    @property
    def longest_episode(self) -> int:
        """Returns the steps after which the loop truncates an episode."""
        return self.max_steps_per_episode or _DOPAMINES_LONGEST_EPISODE

    def with_defaults(self, spec: Spec) -> "Runner":
        """Returns a copy with the settings that were left to the environment."""
        clips = spec.has_dopamines_protocol if self.clip_rewards is None else self.clip_rewards
        own = min(max(spec.time_limit or 0, _DOPAMINES_LONGEST_EPISODE), LARGEST_COUNT)
        longest = self.max_steps_per_episode or own
        return dataclasses.replace(
            self,
            clip_rewards=clips,
            max_steps_per_episode=longest,
            action_masks=self.action_masks is not False,
        )

    def clipped(self, rewards: Any) -> Any:
        """Returns the rewards that are learned from."""
        return jnp.clip(rewards, -1, 1) if self.clip_rewards else rewards

    def is_reached_by(self, train_returns: np.ndarray) -> bool:
        """Tells whether any of the members' returns reaches `target_return`."""
        return self.target_return is not None and bool(np.any(train_returns >= self.target_return))

    def check(self) -> None:
        if self.init_from is not None:
            object.__setattr__(self, "init_from", absolute_path(self.init_from))
        if self.num_iterations * self.training_steps > _MOST_STEPS:
            self.refuse(
                "training_steps",
                f"× num_iterations must be at most {_MOST_STEPS:,} steps for each member.",
            )


@dataclasses.dataclass(frozen=True)
class Experiment(Settings):
    """All the settings of a LERL run, for `run_experiment`.

    Attributes:
        create_environment: Takes no arguments, and returns a new Gymnasium or gymnax environment.
            It may be None in a run on a data set.
        agent: The algorithm with which every member learns.
        optimizer: The optimiser's settings, for Dopamine's agents only.
        replay: The replay's settings, for an `OffPolicy` algorithm such as Dopamine's agents.
        runner: The schedule.
        evolution: The population and how it evolves.
        seed: Every random stream of the run follows from it.
        dataset: If given, members learn from it alone, and the environment only evaluates them.
        bindings: Lines of Gin for your own `@gin.configurable` functions and classes.
    """

    create_environment: Callable[[], Any] | None
    _: dataclasses.KW_ONLY
    agent: Algorithm = dataclasses.field(default_factory=DQN)
    optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
    replay: Replay = dataclasses.field(default_factory=Replay)
    runner: Runner = dataclasses.field(default_factory=Runner)
    evolution: Evolution = dataclasses.field(default_factory=Evolution)
    seed: Natural = 0
    dataset: Dataset | None = None
    bindings: tuple[str, ...] = ()

    @property
    def evaluates(self) -> bool:
        """Tells whether each iteration ends with an evaluation phase."""
        if self.dataset is not None:
            return self.create_environment is not None
        return self.runner.schedule == "continuous_train_and_eval" and self._has_evaluation_length

    @property
    def plays_whole_episodes(self) -> bool:
        """Tells whether each iteration ends with an episode, as in Dopamine, or with a rollout."""
        spans_iterations = self.runner.num_envs > 1 or self.runner.exact_steps
        return self.agent.has_replay and (self.dataset is not None or not spans_iterations)

    @property
    def holds_playoff(self) -> bool:
        """Tells whether play chooses the champion at the end."""
        evolution, asked = self.evolution, self.runner.playoff_episodes
        is_last_halving = evolution.halvings and evolution.halvings[-1] < self.runner.num_iterations
        has_choice = evolution.population_size > 1 and not (
            evolution.single_agent or is_last_halving
        )
        return bool(asked) or (asked is None and has_choice and self.create_environment is not None)

    @property
    def _has_evaluation_length(self) -> bool:
        return bool(self.runner.evaluation_episodes or self.runner.evaluation_steps)

    def check(self) -> None:
        if self.dataset is None and self.create_environment is None:
            raise InputError("A run needs Runner.create_environment_fn, or a Dataset.path.")
        if self.dataset is not None and self.runner.export_replay:
            raise InputError("Runner.export_replay has nothing to export in a run on a data set.")
        if self.evaluates and not self._has_evaluation_length:
            raise InputError(
                "Runner.evaluation_steps must be above 0, to score a data set's agents."
            )
        if self.dataset is not None and self.runner.num_envs > 1:
            raise InputError("Runner.num_envs must be 1 in a run on a data set.")
        if self.dataset is not None and self.runner.target_return is not None:
            raise InputError(
                "Runner.target_return needs training episodes, and a data set has none."
            )
        if self.create_environment is None and self.runner.playoff_episodes:
            raise InputError("Runner.playoff_episodes needs an environment to play in.")
        if self.evolution.halvings:
            self._check_halvings()
        self._check_algorithm()
        if self.evolution.shared_replay:
            self._check_sharing()
        if self.evolution.score == "evaluation" and not self.evaluates:
            raise InputError(
                "Evolution.score = 'evaluation' needs the schedule 'continuous_train_and_eval', "
                "with Runner.evaluation_steps above 0."
            )

    def _check_halvings(self) -> None:
        if self.runner.member_mapping == "vmap":
            raise InputError(
                "Evolution.halvings cannot stop a member under Runner.member_mapping = 'vmap'."
            )
        if self.runner.playoff_episodes:
            raise InputError(
                "Evolution.halvings leave one member, so Runner.playoff_episodes must be 0."
            )

    def _check_algorithm(self) -> None:
        agent, evolution = self.agent, self.evolution
        if evolution.varies_learning_rate and "learning_rate" not in agent.hyperparameters:
            raise InputError(
                "Evolution.learning_rate_spread and learning_rate_change need an algorithm that "
                f"lists 'learning_rate' in its `hyperparameters`, and {agent.label} does not."
            )
        for name, ends in evolution.hyperparameters.items():
            self._check_evolvable(name, ends)
        if evolution.crossover == "fitted" and type(agent).q_values is Algorithm.q_values:
            raise InputError(f"Evolution.crossover = 'fitted' needs {agent.label}.q_values.")
        uses_of_a_replay = {
            "Dataset.path": self.dataset is not None,
            "Evolution.shared_replay": evolution.shared_replay,
            "Runner.export_replay": self.runner.export_replay,
            "Experiment.replay": self.replay != Replay(),
        }
        for name, is_set in uses_of_a_replay.items():
            if is_set and not agent.has_replay:
                raise InputError(
                    f"{name} is for Dopamine's agents and other subclasses of lerl.OffPolicy. "
                    f"{agent.label} has no replay."
                )
        if self.optimizer != Optimizer() and "optimizer" not in agent.run_settings:
            raise InputError(
                f"Experiment.optimizer is for Dopamine's agents. {agent.label} has its own."
            )

    def _check_evolvable(self, name: str, ends: tuple[float, float]) -> None:
        agent, setting = self.agent, "Evolution.hyperparameters"
        if name not in agent.hyperparameters:
            listed = ", ".join(agent.hyperparameters) or "none"
            raise InputError(
                f"{setting} has {name!r}, but {agent.label} can evolve only: {listed}."
            )
        if name in (*COLUMNS, "held_out_loss"):
            raise InputError(
                f"{setting} has {name!r}, which is a column of metrics.csv. Rename it."
            )
        is_optimizers = name == "learning_rate" and "optimizer" in agent.run_settings
        owner: Any = self.optimizer if is_optimizers else agent
        if name not in {field.name for field in dataclasses.fields(owner)}:
            raise InputError(f"{setting} has {name!r}, which is no field of {agent.label}.")
        if name in ("gamma", "learning_rate") and getattr(owner, name) == 0:
            raise InputError(f"{setting} has {name!r}, so that setting itself must be above 0.")
        for end in ends:
            try:
                dataclasses.replace(owner, **{name: end})
            except SettingError as error:
                raise InputError(f"In {setting}, {name} {error.problem}") from None

    def _check_sharing(self) -> None:
        if self.dataset is not None:
            raise InputError("Evolution.shared_replay has nothing to share in a run on a data set.")
        stored = self.evolution.population_size * self.runner.training_steps
        if self.replay.max_capacity < stored:
            raise InputError(
                f"With Evolution.shared_replay, each replay takes in {stored:,} steps an "
                f"iteration, but ReplayBuffer.max_capacity is {self.replay.max_capacity:,}. Raise "
                "it, or lower Runner.training_steps."
            )
        if stored * self.runner.num_iterations > _MOST_STEPS:
            raise InputError(
                "With Evolution.shared_replay, Runner.training_steps × num_iterations × the "
                f"members must be at most {_MOST_STEPS:,}."
            )


def environment_spec(experiment: Experiment) -> Spec:
    """Returns the spec of the experiment's environment, or else that of its data set."""
    with closing_environments():
        return open_sources(experiment, for_training=False)[2]


def open_sources(
    experiment: Experiment, for_training: bool
) -> tuple[CompiledEnvironment | HostEnvironment | None, Steps | None, Spec]:
    """Opens the environment, reads any data set that is needed, and returns both with the spec."""
    create, dataset = experiment.create_environment, experiment.dataset
    environment = open_environment(create) if create else None
    if environment and not (dataset and for_training):
        return environment, None, environment.spec
    assert dataset is not None
    steps = Steps.read(dataset.path, dataset.timeouts)
    shape, space = steps.observations.shape[1:], _action_space(steps.actions)
    if environment is None:
        is_minatar = len(shape) == 3 and shape[:2] == (10, 10)
        kind: Any = "atari" if shape == (84, 84) else "minatar" if is_minatar else "vector"
        return (
            None,
            steps,
            Spec(Path(dataset.path).name, kind, shape, steps.observations.dtype, space),
        )
    spec, masks = environment.spec, steps.next_action_masks
    if isinstance(space, gymnasium.spaces.Discrete):
        fits = bool(spec.choices) and int(space.n) <= spec.num_actions
        fits &= masks is None or masks.shape[1] == spec.num_actions
    else:
        fits = not spec.choices and space.shape == spec.action_space.shape
    if math.prod(shape) != math.prod(spec.frame_shape) or not fits:
        raise InputError(
            f"The data set {dataset.path} has observations of {shape} and {_counted(space)}, but "
            f"{spec.name} has {spec.frame_shape} and {_counted(spec.action_space)}."
        )
    return environment, steps, spec


def _action_space(actions: np.ndarray) -> gymnasium.Space:
    """Returns the smallest space that holds a data set's actions."""
    if actions.ndim == 1:
        return gymnasium.spaces.Discrete(int(actions.max()) + 1)
    return gymnasium.spaces.Box(actions.min(axis=0), actions.max(axis=0))


def _counted(space: Any) -> str:
    if isinstance(space, gymnasium.spaces.Box):
        return f"continuous actions of {space.shape}"
    return f"{np.prod(space.nvec) if space.shape else space.n} actions"
