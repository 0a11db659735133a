"""Fits an experiment to its environment, and finds what does not fit before anything is written."""

import dataclasses
import math
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lerl.agents import Agent, Learner
from lerl.agents.convolution import WithMatrixConvolutions
from lerl.envs import CompiledEnvironment, HostEnvironment, Spec, open_environment
from lerl.envs.adapt import refuse_shared
from lerl.evolution import Evolution
from lerl.experiment.errors import InputError
from lerl.experiment.gin_table import unbind
from lerl.replay import Index, IndexState, Steps
from lerl.settings import Experiment


class Data(NamedTuple):
    """Part of a data set, in the form of a full replay."""

    layout: Index
    state: IndexState
    frames: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    experiment: Experiment  # With nothing left for the environment to decide.
    environment: CompiledEnvironment | HostEnvironment | None
    spec: Spec
    learner: Learner
    index: Index
    perception: frozenset[str]
    data: Data | None = None
    held_out: Data | None = None

    @property
    def evolution(self) -> Evolution:
        """The settings in force. Without a perception to swap, crossovers become mutants."""
        settings = self.experiment.evolution
        if self.perception or settings.crossover == "mean":
            return settings
        mutants = settings.num_mutants + settings.num_crossovers
        return dataclasses.replace(settings, num_mutants=mutants, num_crossovers=0)


def fit_agent(agent: Agent, spec: Spec) -> Agent:
    """`agent`, with the network and the stack size that it left to the environment."""
    if agent.network is None and spec.kind not in agent.default_networks:
        raise InputError(
            f"Dopamine has no {agent.label} network for {spec.name}. Give the agent a `network`."
        )
    shape = agent.observation_shape
    if shape is not None and math.prod(shape) != math.prod(spec.frame_shape):
        raise InputError(
            f"The agent's observation_shape is {shape}, but {spec.name} gives {spec.frame_shape}."
        )
    return dataclasses.replace(
        agent,
        network=agent.network or agent.default_networks[spec.kind],
        stack_size=agent.stack_size or (4 if spec.kind == "atari" else 1),
    )


def environment_spec(experiment: Experiment) -> Spec:
    return _sources(experiment, for_training=False)[2]


def set_up(experiment: Experiment, for_training: bool = True) -> Setup:
    """Without `for_training`, it leaves alone what only training reads, such as a data set."""
    environment, steps, spec = _sources(experiment, for_training)
    if experiment.create_environment and environment:
        refuse_shared(experiment.create_environment, environment)
    agent = fit_agent(experiment.agent, spec)
    assert agent.network is not None
    assert agent.stack_size is not None

    capacity, needed = experiment.replay.max_capacity, agent.stack_size + agent.update_horizon
    if capacity < needed:
        raise InputError(
            f"ReplayBuffer.max_capacity is {capacity}, but one transition needs {needed} slots: "
            "stack_size plus update_horizon."
        )
    index = Index(
        capacity, agent.stack_size, agent.update_horizon, agent.gamma, agent.is_prioritised
    )

    loops_on_cpu = isinstance(environment, CompiledEnvironment) and jax.default_backend() == "cpu"
    wrap: Any = WithMatrixConvolutions if loops_on_cpu else lambda network: network
    try:
        learner = Learner(
            agent=agent,
            network=agent.build_network(spec.num_actions, wrap),
            optimizer=experiment.optimizer.create(agent.optimizer),
            num_actions=spec.num_actions,
            state_shape=(*(agent.observation_shape or spec.frame_shape), agent.stack_size),
            state_dtype=spec.frame_dtype,
        )
        _rehearse(learner, index, experiment.replay.batch_size * agent.batches_per_update)
    except InputError:
        raise
    except Exception as error:  # A network is anyone's code, and may raise anything.
        cause = str(error).strip().partition("\n")[0]
        network, arguments = unbind(agent.network)
        given = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
        raise InputError(
            f"{getattr(network, '__name__', 'The network')}({given}) cannot serve a {agent.label} "
            f"agent on {spec.name}: {type(error).__name__}: {cause}"
        ) from error

    perception = learner.perception(experiment.evolution.perception)
    _rehearse_potential(experiment.evolution)
    fitted = dataclasses.replace(experiment, agent=agent)
    setup = Setup(fitted, environment, spec, learner, index, perception)
    return _with_data(setup, steps) if steps and for_training else setup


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
        return (
            None,
            steps,
            Spec(Path(dataset.path).name, kind, shape, steps.observations.dtype, actions),
        )
    spec = environment.spec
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

    def indexed(steps: Steps, like: Index) -> Data:
        index, state = steps.indexed(like, experiment.runner.clip_rewards)
        return Data(index, state, steps.observations.reshape(len(steps.actions), -1))

    if setup.environment is not None:
        return dataclasses.replace(setup, data=indexed(steps, setup.index))
    kept, held_out = steps.split(experiment.dataset.held_out)
    uniform = dataclasses.replace(setup.index, prioritised=False)
    return dataclasses.replace(
        setup, data=indexed(kept, setup.index), held_out=indexed(held_out, uniform)
    )


def _rehearse(learner: Learner, index: Index, batch_size: int) -> None:
    """Traces one update and one action. JAX keeps the traces, so little time is lost."""

    def update_and_act(key: jax.Array) -> None:
        member = learner.init(key)
        draw = index.draw(index.empty(), key, jnp.int32(0), batch_size)
        frames = jnp.zeros(
            (*draw.frame_slots.shape, *learner.state_shape[:-1]), learner.state_dtype
        )
        learner.update(member, draw.with_frames(frames), key)
        learner.select_action(member, learner.blank_state(), eval_mode=False)

    jax.eval_shape(update_and_act, jax.random.PRNGKey(0))


def _rehearse_potential(evolution: Evolution) -> None:
    if evolution.potential is None:
        return
    values = jax.ShapeDtypeStruct((evolution.population_size,), jnp.float32)
    problem = "Evolution.potential must be a JAX function from (scores, lineage) to one value each"
    try:
        shape = jax.eval_shape(evolution.potential, values, values).shape
    except Exception as error:  # Anyone's code, again.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{problem}. It raised {type(error).__name__}: {cause}") from error
    if shape != values.shape:
        raise InputError(f"{problem}. It gave the shape {shape} for {values.shape[0]} members.")
