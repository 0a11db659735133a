"""Fits an experiment to its environment, and finds what does not fit before anything is written."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from lerl.algorithms import Algorithm, Context
from lerl.common.errors import InputError
from lerl.common.settings import LARGEST_COUNT
from lerl.envs import HostEnvironment, Spec
from lerl.envs.compiled import CompiledEnvironment
from lerl.envs.interface import Interface
from lerl.envs.source import Source
from lerl.envs.trial import Rewards, offers_masks, random_rewards
from lerl.evolution import Evolution, halving
from lerl.population import Params
from lerl.records import split_weights, weights_by_name
from lerl.replay import BufferState, ReplayBuffer, Steps
from lerl.settings import Experiment, open_sources
from lerl.training.checks import choose_stepping, validate_by_tracing

_ONE_AGENT = Evolution(cycle=None, num_elite=1, num_general=0, num_mutants=0, num_crossovers=0)


class Data(NamedTuple):
    """Part of a data set, in the form of a full replay."""

    buffer: ReplayBuffer
    state: BufferState
    frames: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    experiment: Experiment  # With nothing left for the environment to decide.
    environment: CompiledEnvironment | HostEnvironment | None
    spec: Spec
    algorithm: Algorithm  # `experiment.agent`, bound to this run and annealed over it.
    perception: frozenset[str]
    product_bytes: int  # Of the products and convolutions with which one member acts and learns.
    source: Source | None = None  # Of more environments, where Python steps them.
    warnings: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()  # On what was changed for training.
    data: Data | None = None
    held_out: Data | None = None

    @property
    def evolution(self) -> Evolution:
        """Returns the settings in force. With no perception to swap, crossovers become mutants."""
        settings = self.experiment.evolution
        if settings.single_agent:
            return _ONE_AGENT
        if self.perception or settings.crossover == "mean":
            return settings
        mutants = settings.num_mutants + settings.num_crossovers
        return dataclasses.replace(settings, num_mutants=mutants, num_crossovers=0)

    @property
    def training_steps(self) -> int:
        """Returns one member's steps in the first iteration, without the end of a last episode."""
        return self.training_steps_in(0)

    def training_steps_in(self, iteration: int) -> int:
        """Returns one member's steps. Where fewer run than were asked for, they share the rest."""
        asked, evolution = self.experiment.runner.training_steps, self.experiment.evolution
        unit = 1 if self.experiment.plays_whole_episodes else self.algorithm.rollout_size
        in_all = -(-asked // unit) * evolution.population_size
        running = halving.num_running(evolution, iteration)
        # What does not divide is carried into the next iteration, so that a search loses no steps.
        return (in_all * (iteration + 1) // running - in_all * iteration // running) * unit

    @property
    def evaluation_steps(self) -> int:
        """Returns one member's steps of evaluation. Those of a number of episodes count as 0."""
        runner = self.experiment.runner
        is_counted = self.experiment.evaluates and not runner.evaluation_episodes
        return runner.evaluation_steps if is_counted else 0

    @property
    def steps_per_iteration(self) -> int:
        """Returns the steps of all members, in training and evaluation."""
        return self.evolution.population_size * (self.training_steps + self.evaluation_steps)

    def first_statistics(self, members: int) -> dict[str, np.ndarray] | None:
        """Returns `MemberState.statistics` for founders."""
        first = self.source.statistics if self.source else {}
        return {name: np.stack([value] * members) for name, value in first.items()} or None

    def weights_from(self, stored: Mapping[str, np.ndarray]) -> tuple[Params, Any]:
        """Returns `online` and `statistics` from arrays as `weights.npz` has them."""
        online = online_from(self.algorithm, stored)
        first = self.first_statistics(len(jax.tree.leaves(online)[0]))
        return online, first and first | split_weights(stored)[1]

    @property
    def interface(self) -> Interface:
        return Interface.of(self.environment, self.spec)


def online_from(algorithm: Algorithm, stored: Mapping[str, np.ndarray]) -> Params:
    """Returns members' weights from arrays as `weights.npz` has them."""
    shapes, (network, _) = algorithm.weight_shapes(), split_weights(stored)
    expected = {name: like.shape for name, like in weights_by_name(shapes).items()}
    if expected != {name: array.shape[1:] for name, array in network.items()}:
        raise InputError("The run's weights do not fit the network that its settings name.")
    return jax.tree.unflatten(jax.tree.structure(shapes), [network[name] for name in expected])


def set_up(experiment: Experiment, for_training: bool = True) -> Setup:
    """Fits an experiment to its environment. A data set is read only `for_training`."""
    environment, steps, spec = open_sources(experiment, for_training)
    source, warnings = None, list[str]()
    if environment and experiment.runner.action_masks is not False and offers_masks(environment):
        environment = cast(Any, environment).with_masks()
        spec = environment.spec
    if isinstance(environment, HostEnvironment):
        experiment = _with_whole_vectors(experiment, environment)
        source, warnings = choose_stepping(experiment, environment)
    experiment = dataclasses.replace(experiment, runner=experiment.runner.with_defaults(spec))
    truncations = _max_truncations(experiment, environment)
    context = Context(
        spec,
        experiment.runner.num_envs,
        experiment.optimizer,
        experiment.replay,
        truncations,
        experiment.plays_whole_episodes,
    )
    agent = experiment.agent.bind(context)
    if for_training and agent.value_range and not spec.has_dopamines_protocol:
        rewards = _rewards(experiment, environment, steps)
        agent = agent.fitted_to_returns(functools.partial(_bound, experiment, rewards)).bind(
            context
        )
        largest = rewards.largest_return(vars(agent)["gamma"])
        warnings += filter(None, [narrow_support(agent, largest, "a discounted return")])
    algorithm, remarks = with_fitted_schedules(agent, experiment)
    if for_training and experiment.dataset and (unused := experiment.dataset.unused_arrays()):
        remarks.append(f"These arrays of the data set are not used: {', '.join(unused)}.")
    rollout = algorithm.rollout_size
    runner = experiment.runner
    steps_each = runner.num_iterations * -(-runner.training_steps // rollout) * rollout
    most = halving.winners_steps(experiment.evolution, steps_each, runner.training_steps)
    if most > LARGEST_COUNT:
        raise InputError(
            f"In rollouts of {rollout:,} steps, the run would pass {LARGEST_COUNT:,} for each "
            "member. Lower Runner.num_envs or Runner.num_iterations."
        )
    product_bytes = validate_by_tracing(algorithm, experiment.evolution)
    if for_training and spec.has_plain_images and _is_dense(algorithm):
        warnings.append(
            f"Warning: {spec.name} gives images of {spec.frame_shape}, and the network has only "
            f"dense layers. {algorithm.image_advice}"
        )
    perception = algorithm.perception(experiment.evolution.perception)
    resolved = dataclasses.replace(experiment, agent=agent)
    setup = Setup(
        resolved,
        environment,
        spec,
        algorithm,
        perception,
        product_bytes,
        source,
        tuple(warnings),
        tuple(remarks),
    )
    return _with_data(setup, steps) if steps and for_training else setup


def _with_whole_vectors(experiment: Experiment, environment: HostEnvironment) -> Experiment:
    """Gives each member all of a user's vector environment, or several of them."""
    runner, width = experiment.runner, environment.width
    if runner.num_envs == 1 and experiment.dataset is None:
        return dataclasses.replace(experiment, runner=dataclasses.replace(runner, num_envs=width))
    if runner.num_envs > 1 and runner.num_envs % width:
        raise InputError(
            f"Runner.num_envs is {runner.num_envs}, but {environment.spec.name} comes as a vector "
            f"of {width}. Leave it at 1, or give a multiple of {width}."
        )
    return experiment


def _rewards(
    experiment: Experiment,
    environment: CompiledEnvironment | HostEnvironment | None,
    steps: Steps | None,
) -> Rewards:
    """Returns some rewards as they are learned from: a data set's, or else random play's."""
    if steps is None:
        assert environment is not None
        values, ends = random_rewards(environment)
    else:
        values, ends = steps.rewards, steps.terminals
    return Rewards(np.nan_to_num(experiment.runner.clipped(values), posinf=0, neginf=0), ends)


def _bound(experiment: Experiment, rewards: Rewards, gamma: float) -> float:
    highest = experiment.evolution.hyperparameters.get("gamma", (gamma,))[-1]
    return rewards.bound(highest, experiment.runner.longest_episode)


def narrow_support(algorithm: Algorithm, size: float, what: str) -> str | None:
    """Returns a warning if the algorithm cannot learn a value of that `size`."""
    if algorithm.value_range is None or size <= max(map(abs, algorithm.value_range)):
        return None
    low, high = algorithm.value_range
    return (
        f"Warning: {what} of {size:.3g} in size lies beyond the agent's support, {low:g} to "
        f"{high:g}, so it cannot tell the best actions apart. Bind a larger vmax."
    )


def _is_dense(algorithm: Algorithm) -> bool:
    shapes = jax.tree.leaves(algorithm.weight_shapes())
    return hasattr(algorithm, "network") and all(weights.ndim <= 2 for weights in shapes)


def _max_truncations(
    experiment: Experiment, environment: CompiledEnvironment | HostEnvironment | None
) -> int:
    """Returns the most truncations that a replay holds, and one for each feeding environment."""
    shortest = experiment.runner.longest_episode
    if environment is not None and environment.earliest_truncation is not None:
        shortest = min(shortest, environment.earliest_truncation)
    feeders = experiment.evolution.population_size if experiment.evolution.shared_replay else 1
    return experiment.replay.max_capacity // shortest + feeders * experiment.runner.num_envs


def _with_data(setup: Setup, steps: Steps) -> Setup:
    """Adds a data set. Where no environment can score the members, some episodes are held out."""
    experiment = setup.experiment
    assert experiment.dataset is not None

    def as_buffer(steps: Steps, like: ReplayBuffer) -> Data:
        buffer, state = steps.as_buffer(like, bool(experiment.runner.clip_rewards))
        return Data(buffer, state, steps.observations.reshape(len(steps.actions), -1))

    agent, held_out = setup.algorithm, None
    if setup.environment is None:
        steps, others = steps.split(experiment.dataset.held_out)
        held_out = as_buffer(others, dataclasses.replace(agent.buffer, prioritised=False))
    data = as_buffer(steps, agent.buffer)
    replay = dataclasses.replace(experiment.replay, max_capacity=data.buffer.capacity)
    agent = agent.bind(dataclasses.replace(agent.context, replay=replay))
    return dataclasses.replace(setup, algorithm=agent, data=data, held_out=held_out)


def with_fitted_schedules(agent: Algorithm, experiment: Experiment) -> tuple[Algorithm, list[str]]:
    """Returns the agent as it is to learn, and a sentence on each change to its `anneal_steps`."""
    runner, evolution = experiment.runner, experiment.evolution
    unit = 1 if experiment.plays_whole_episodes else agent.rollout_size
    each = -(-runner.training_steps // unit) * unit
    idle = 0 if experiment.dataset else agent.steps_before_learning
    learning = runner.num_iterations * each - idle

    def to_the_end(steps: float) -> float:
        return learning if steps <= learning - each else steps

    changes: dict[str, Callable[[float], float]] = {
        "The run is longer than its learning rate's fall": to_the_end
    }
    if evolution.single_agent or evolution.halvings:
        changes["One agent takes the members' steps"] = lambda steps: halving.winners_steps(
            evolution, steps, each
        )
    remarks = []
    for reason, change in changes.items():
        before, agent = _anneal_steps(agent), _lengthened(agent, change)
        if _anneal_steps(agent) != before:
            remarks.append(f"{reason}, so anneal_steps is {_anneal_steps(agent):,}.")
    return agent, remarks


def _lengthened(agent: Algorithm, change: Callable[[float], float]) -> Algorithm:
    """Applies a `change` of steps to the agent's schedule, and to its optimiser's in updates."""

    def changed(settings: Any, period: float = 1) -> Any:
        if getattr(settings, "anneal_steps", None) is None:
            return settings
        count = round(change(settings.anneal_steps * period) / period)
        return dataclasses.replace(settings, anneal_steps=min(count, LARGEST_COUNT))

    optimizer = agent.context.optimizer
    if optimizer.anneal_learning_rate:
        optimizer = changed(optimizer, agent.steps_per_update)
    if (own := changed(agent)) == agent and optimizer == agent.context.optimizer:
        return agent
    return own.bind(dataclasses.replace(agent.context, optimizer=optimizer))


def _anneal_steps(algorithm: Algorithm) -> int | None:
    optimizer = algorithm.context.optimizer
    of_optimizer = optimizer.anneal_steps if optimizer.anneal_learning_rate else None
    return getattr(algorithm, "anneal_steps", of_optimizer)
