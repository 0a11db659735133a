"""Fits an experiment to its environment, and finds what does not fit before anything is written."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from lerl.agents import Agent, Learner
from lerl.agents.convolution import WithMatrixConvolutions
from lerl.envs import CompiledEnvironment, HostEnvironment, Spec, open_environment
from lerl.evolution import Evolution
from lerl.experiment.errors import InputError
from lerl.experiment.gin_table import unbind
from lerl.replay import Index
from lerl.settings import Experiment


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    experiment: Experiment  # With nothing left for the environment to decide.
    environment: CompiledEnvironment | HostEnvironment
    spec: Spec
    learner: Learner
    index: Index
    perception: frozenset[str]

    @property
    def evolution(self) -> Evolution:
        """The settings in force. Without a perception to swap, crossovers become mutants."""
        settings = self.experiment.evolution
        if self.perception:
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


def set_up(experiment: Experiment) -> Setup:
    environment = open_environment(experiment.create_environment)
    spec = environment.spec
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

    try:
        given = {name: getattr(agent, name) for name in agent.network_fields}
        network = agent.network(num_actions=spec.num_actions, **given)
        if isinstance(environment, CompiledEnvironment) and jax.default_backend() == "cpu":
            network = WithMatrixConvolutions(network)
        learner = Learner(
            agent=agent,
            network=network,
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
        raise InputError(
            f"{getattr(unbind(agent.network)[0], '__name__', 'The network')}, as it is set, cannot "
            f"serve a {agent.label} agent on {spec.name}: {type(error).__name__}: {cause}"
        ) from error

    perception = learner.perception(experiment.evolution.perception)
    _rehearse_potential(experiment.evolution)
    fitted = dataclasses.replace(experiment, agent=agent)
    return Setup(fitted, environment, spec, learner, index, perception)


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
