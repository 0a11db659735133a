"""Fits an experiment to its environment, and finds what does not fit before anything is written."""

import dataclasses
import math
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from lerl.algorithms import Algorithm, Context, Rollout
from lerl.common.config.gin_table import unbind
from lerl.common.config.settings import LARGEST_COUNT
from lerl.common.errors import InputError
from lerl.config.stepping import choose_stepping
from lerl.envs import HostEnvironment, Spec
from lerl.envs.adapt import closing_environments, open_environment
from lerl.envs.compiled import CompiledEnvironment
from lerl.envs.source import Source
from lerl.evolution import Evolution, halving
from lerl.replay import BufferState, ReplayBuffer, Steps
from lerl.settings import Experiment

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
    source: Source | None = None  # Of more environments, where Python steps them.
    warnings: tuple[str, ...] = ()
    data: Data | None = None
    held_out: Data | None = None

    @property
    def evolution(self) -> Evolution:
        """The settings in force. Without a perception to swap, crossovers become mutants."""
        settings = self.experiment.evolution
        if settings.single_agent:
            return _ONE_AGENT
        if self.perception or settings.crossover == "mean":
            return settings
        mutants = settings.num_mutants + settings.num_crossovers
        return dataclasses.replace(settings, num_mutants=mutants, num_crossovers=0)

    @property
    def training_steps(self) -> int:
        """Of one member in the first iteration, without the end of a last episode."""
        return self.training_steps_in(0)

    def training_steps_in(self, iteration: int) -> int:
        """As `training_steps`. Where fewer members run than were asked for, they share the rest."""
        asked, evolution = self.experiment.runner.training_steps, self.experiment.evolution
        unit = 1 if self.experiment.plays_whole_episodes else self.algorithm.rollout_size
        in_all = -(-asked // unit) * evolution.population_size
        running = halving.num_running(evolution, iteration)
        # What does not divide is carried into the next iteration, so that a search loses no steps.
        return (in_all * (iteration + 1) // running - in_all * iteration // running) * unit

    @property
    def evaluation_steps(self) -> int:
        """The same for evaluation. Those of a fixed number of episodes are not known, and so 0."""
        runner = self.experiment.runner
        is_counted = self.experiment.evaluates and not runner.evaluation_episodes
        return runner.evaluation_steps * is_counted

    @property
    def steps_per_iteration(self) -> int:
        """Of all members, in training and evaluation."""
        return self.evolution.population_size * (self.training_steps + self.evaluation_steps)


def environment_spec(experiment: Experiment) -> Spec:
    with closing_environments():
        return _sources(experiment, for_training=False)[2]


def set_up(experiment: Experiment, for_training: bool = True) -> Setup:
    """Without `for_training`, it leaves alone what only training reads, such as a data set."""
    environment, steps, spec = _sources(experiment, for_training)
    source, warnings = None, list[str]()
    if isinstance(environment, HostEnvironment):
        experiment = _with_whole_vectors(experiment, environment)
        source, warnings = choose_stepping(experiment, environment)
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
    is_control = experiment.evolution.single_agent or bool(experiment.evolution.halvings)
    algorithm = _annealed_for_one(agent, experiment) if is_control else agent
    rollout = algorithm.rollout_size
    runner = experiment.runner
    steps_each = runner.num_iterations * -(-runner.training_steps // rollout) * rollout
    most = halving.winners_steps(experiment.evolution, steps_each, runner.training_steps)
    if most > LARGEST_COUNT:
        raise InputError(
            f"In rollouts of {rollout:,} steps, the run would pass {LARGEST_COUNT:,} for each "
            "member. Lower Runner.num_envs or Runner.num_iterations."
        )
    try:
        _validate(algorithm, experiment.evolution)
    except InputError:
        raise
    except Exception as error:  # A network is anyone's code, and may raise anything.
        raise InputError(_failure(algorithm, error)) from error

    if for_training and spec.has_plain_images and _is_dense(algorithm):
        warnings.append(
            f"Warning: {spec.name} gives images of {spec.frame_shape}, and the network has only "
            f"dense layers. {algorithm.image_advice}"
        )
    perception = algorithm.perception(experiment.evolution.perception)
    _validate_potential(experiment.evolution)
    resolved = dataclasses.replace(experiment, agent=agent)
    setup = Setup(resolved, environment, spec, algorithm, perception, source, tuple(warnings))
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


def _annealed_for_one(agent: Algorithm, experiment: Experiment) -> Algorithm:
    """A rate that fell over one member's steps would stop a control's learning early in its run."""

    unit = 1 if experiment.plays_whole_episodes else agent.rollout_size
    each = -(-experiment.runner.training_steps // unit) * unit

    def lengthened(settings: Any, period: float = 1) -> Any:
        if getattr(settings, "anneal_steps", None) is None:
            return settings
        steps = halving.winners_steps(experiment.evolution, settings.anneal_steps * period, each)
        return dataclasses.replace(settings, anneal_steps=min(round(steps / period), LARGEST_COUNT))

    optimizer = lengthened(experiment.optimizer, agent.steps_per_update)
    return lengthened(agent).bind(dataclasses.replace(agent.context, optimizer=optimizer))


def _is_dense(algorithm: Algorithm) -> bool:
    shapes = jax.tree.leaves(algorithm.weight_shapes())
    return hasattr(algorithm, "network") and all(weights.ndim <= 2 for weights in shapes)


def _max_truncations(
    experiment: Experiment, environment: CompiledEnvironment | HostEnvironment | None
) -> int:
    """The most that a replay holds. Each environment that feeds it may have one in its old part."""
    shortest = experiment.runner.max_steps_per_episode
    if environment is not None and environment.earliest_truncation is not None:
        shortest = min(shortest, environment.earliest_truncation)
    feeders = experiment.evolution.population_size if experiment.evolution.shared_replay else 1
    return experiment.replay.max_capacity // shortest + feeders * experiment.runner.num_envs


def _failure(algorithm: Algorithm, error: Exception) -> str:
    name = algorithm.context.spec.name
    cause = _first_line(error)
    parts = ("loss_type", "optimizer", "exploration_fn")
    if own := [part for part in parts if callable(getattr(algorithm, part, None))]:
        return f"{algorithm.label}, with your {' and '.join(own)}, cannot train on {name}: {cause}"
    if getattr(algorithm, "network", None) is None:
        return f"{algorithm.label} cannot train on {name}: {cause}"
    network, arguments = unbind(vars(algorithm)["network"])
    given = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    return (
        f"{getattr(network, '__name__', 'The network')}({given}) cannot serve a {algorithm.label} "
        f"agent on {name}: {cause}"
    )


def _sources(
    experiment: Experiment, for_training: bool
) -> tuple[CompiledEnvironment | HostEnvironment | None, Steps | None, Spec]:
    create, dataset = experiment.create_environment, experiment.dataset
    environment = open_environment(create) if create else None
    if environment and not (dataset and for_training):
        return environment, None, environment.spec
    assert dataset is not None
    steps = Steps.read(dataset.path)
    shape, actions = steps.observations.shape[1:], int(steps.actions.max()) + 1
    if environment is None:
        is_minatar = len(shape) == 3 and shape[:2] == (10, 10)
        kind: Any = "atari" if shape == (84, 84) else "minatar" if is_minatar else "vector"
        name = Path(dataset.path).name
        space: gymnasium.Space = gymnasium.spaces.Discrete(actions)
        return None, steps, Spec(name, kind, shape, steps.observations.dtype, space)
    spec = environment.spec
    if not spec.has_discrete_actions:
        raise InputError(f"A data set has discrete actions, but {spec.name} does not.")
    if math.prod(shape) != math.prod(spec.frame_shape) or actions > spec.num_actions:
        raise InputError(
            f"The data set {dataset.path} has observations of {shape} and {actions} actions, but "
            f"{spec.name} has {spec.frame_shape} and {spec.num_actions}."
        )
    return environment, steps, spec


def _with_data(setup: Setup, steps: Steps) -> Setup:
    """Where no environment can score the members, some episodes are held out to do that."""
    experiment = setup.experiment
    assert experiment.dataset is not None

    def as_buffer(steps: Steps, like: ReplayBuffer) -> Data:
        buffer, state = steps.as_buffer(like, experiment.runner.clip_rewards)
        return Data(buffer, state, steps.observations.reshape(len(steps.actions), -1))

    agent, held_out = setup.algorithm, None
    if setup.environment is None:
        steps, others = steps.split(experiment.dataset.held_out)
        held_out = as_buffer(others, dataclasses.replace(agent.buffer, prioritised=False))
    data = as_buffer(steps, agent.buffer)
    replay = dataclasses.replace(experiment.replay, max_capacity=data.buffer.capacity)
    agent = agent.bind(dataclasses.replace(agent.context, replay=replay))
    return dataclasses.replace(setup, algorithm=agent, data=data, held_out=held_out)


def _validate(algorithm: Algorithm, evolution: Evolution) -> None:
    """Traces `init`, `act` and `train`. JAX keeps some of the traces, so little time is lost."""
    shape, spec = (algorithm.rollout_steps, algorithm.num_envs), algorithm.context.spec

    def one_rollout(key: jax.Array) -> None:
        state = algorithm.init(key)._replace(replay=algorithm.init_replay())
        leaves = jax.tree.leaves(state)
        if any(jax.dtypes.issubdtype(jnp.result_type(x), jax.dtypes.prng_key) for x in leaves):
            raise InputError(
                f"{algorithm.label}'s state, or its optimiser's, holds a key from jax.random.key, "
                "which cannot be saved. Keep one from jax.random.PRNGKey there."
            )
        if evolution.hyperparameters:
            values = dict.fromkeys(evolution.hyperparameters, jnp.ones(()))
            factor = values.get("learning_rate")
            state = state._replace(hyperparameters=values, rate_factor=factor)
        if not _is_dictionary_of_arrays(state.online):
            raise ValueError("the online weights must be nested dictionaries of arrays, by name.")
        blank = algorithm.blank_observation()
        observations = jnp.broadcast_to(blank, (shape[1], *blank.shape))
        acted, actions, extras = algorithm.act(state, observations, False)
        evaluated = state._replace(target=None, optimizer_state=None, replay=None)
        _, one_action, _ = algorithm.act(evaluated, blank[None], True)
        action = spec.blank_action
        if (actions.shape, one_action.shape) != ((shape[1], *action.shape), (1, *action.shape)):
            raise ValueError("act must give one action for each observation.")
        for given in (actions, one_action):
            if action.dtype == np.int32 and jnp.issubdtype(given.dtype, jnp.floating):
                raise ValueError(f"an action must be an integer, not {given.dtype}.")
        counts, flags = jnp.zeros(shape[1], jnp.int32), jnp.zeros(shape[1], bool)
        frames = jnp.zeros((shape[1], *spec.frame_shape), spec.frame_dtype)
        rewards, actions = jnp.zeros(shape[1], jnp.float32), actions.astype(action.dtype)
        step = Rollout(observations, actions, rewards, flags, flags, frames, counts, extras)
        observed, kept = algorithm.observe(acted, step, True)
        rollout = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (shape[0], *leaf.shape)), kept)
        trained, _ = algorithm.train(observed, rollout)
        if jax.tree.map(jnp.shape, trained) != jax.tree.map(jnp.shape, state):
            raise ValueError("train must return a state of the structure that it was given.")

    jax.eval_shape(one_rollout, jax.random.PRNGKey(0))


def _is_dictionary_of_arrays(weights: Any) -> bool:
    """Evolution finds its layers by their names, and `weights.npz` its arrays."""
    paths = [path for path, _ in jax.tree.leaves_with_path(weights)]
    keys = [getattr(entry, "key", None) for path in paths for entry in path]
    return bool(keys) and all(isinstance(key, str) for key in keys)


def _validate_potential(evolution: Evolution) -> None:
    if evolution.potential is None:
        return
    values = jax.ShapeDtypeStruct((evolution.population_size,), jnp.float32)
    problem = "Evolution.potential must be a JAX function from (scores, lineage) to one value each"
    try:
        shape = jax.eval_shape(evolution.potential, values, values).shape
    except Exception as error:  # Anyone's code, again.
        raise InputError(f"{problem}. It raised {_first_line(error)}") from error
    if shape != values.shape:
        raise InputError(f"{problem}. It gave the shape {shape} for {values.shape[0]} members.")


def _first_line(error: Exception) -> str:
    line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {line}"
