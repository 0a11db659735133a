"""Tries an experiment's parts before its run: traces the algorithm, and plays the environment."""

import dataclasses
import functools
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, jaxprs_in_params

from lerl.algorithms import Algorithm, Rollout
from lerl.common.errors import InputError
from lerl.common.machine import available_cores
from lerl.common.settings import unbind
from lerl.envs import HostEnvironment
from lerl.envs.atari import Atari, Emulators
from lerl.envs.gym import GymnasiumEnvironment, with_masks
from lerl.envs.source import Source
from lerl.envs.trial import fault_in_a_process, try_environment
from lerl.evolution import Evolution
from lerl.population import take
from lerl.settings import Experiment

# A step through a pipe costs some 50 µs more, and a process takes a second or so to start.
_SLOW_STEP_SECONDS = 250e-6
_SLOW_RUN_SECONDS = 20
# Making an emulator holds the GIL for a tenth of a second.
_MANY_EMULATORS = 128


def validate_by_tracing(algorithm: Algorithm, evolution: Evolution) -> int:
    """Refuses an algorithm or a potential that cannot work, and names the part to blame.

    Returns:
        The bytes of all its products and convolutions, by which its working memory is estimated.
    """
    try:
        traced = jax.make_jaxpr(partial(_one_rollout, algorithm, evolution))(jax.random.PRNGKey(0))
    except InputError:
        raise
    except Exception as error:  # A network is anyone's code, and may raise anything.
        raise InputError(_failure(algorithm, error)) from error
    _validate_potential(evolution)
    return _product_bytes(traced.jaxpr)


def _product_bytes(program: Jaxpr) -> int:
    total = 0
    for equation in program.eqns:
        total += sum(map(_product_bytes, jaxprs_in_params(equation.params)))
        if equation.primitive.name in ("dot_general", "conv_general_dilated"):
            result: Any = equation.outvars[0].aval
            total += result.size * result.dtype.itemsize
    return total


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


def _one_rollout(algorithm: Algorithm, evolution: Evolution, key: jax.Array) -> None:
    """Calls `init`, `act` and `train` on zeros. JAX keeps some traces, so little time is lost."""
    shape, spec = (algorithm.rollout_steps, algorithm.num_envs), algorithm.context.spec
    state = algorithm.init(key)._replace(replay=algorithm.init_replay())
    leaves = jax.tree.leaves(state)
    if any(jax.dtypes.issubdtype(jnp.result_type(x), jax.dtypes.prng_key) for x in leaves):
        raise InputError(
            f"{algorithm.label}'s state, or its optimiser's, holds a key from jax.random.key, "
            "which cannot be saved. Keep one from jax.random.PRNGKey there."
        )
    varied = [
        *evolution.hyperparameters,
        *(["learning_rate"] if evolution.varies_learning_rate else []),
    ]
    state = state._replace(hyperparameters=dict.fromkeys(varied, jnp.ones(())) or None)
    if not _is_dictionary_of_arrays(state.online):
        raise ValueError("the online weights must be nested dictionaries of arrays, by name.")
    blank = algorithm.blank_observation()
    observations = jnp.broadcast_to(blank, (shape[1], *blank.shape))
    mask, action = algorithm.actions.blank_mask, algorithm.actions.blank
    masks = None if mask is None else jnp.broadcast_to(mask, (shape[1], len(mask)))
    acted, actions, extras = algorithm.choose(state, observations, masks, False)
    memory = algorithm.blank_memory()
    evaluated = state._replace(target=None, optimizer_state=None, replay=None, memory=memory)
    _, one_action, _ = algorithm.choose(evaluated, blank[None], take(masks, np.s_[:1]), True)
    if (actions.shape, one_action.shape) != ((shape[1], *action.shape), (1, *action.shape)):
        raise ValueError("act must give one action for each observation.")
    for given in (actions, one_action):
        if action.dtype == np.int32 and jnp.issubdtype(given.dtype, jnp.floating):
            raise ValueError(f"an action must be an integer, not {given.dtype}.")
    counts, flags = jnp.zeros(shape[1], jnp.int32), jnp.zeros(shape[1], bool)
    frames = jnp.zeros((shape[1], *spec.frame_shape), spec.frame_dtype)
    rewards, actions = jnp.zeros(shape[1], jnp.float32), actions.astype(action.dtype)
    step = Rollout(
        observations, actions, rewards, flags, flags, frames, counts, extras, masks, masks
    )
    observed, kept = algorithm.observe(acted, step, True)
    rollout = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (shape[0], *leaf.shape)), kept)
    trained, _ = algorithm.train(observed, rollout)
    if jax.tree.map(jnp.shape, trained) != jax.tree.map(jnp.shape, state):
        raise ValueError("train must return a state of the structure that it was given.")


def _is_dictionary_of_arrays(weights: Any) -> bool:
    """Tells whether all weights have names, by which evolution and `weights.npz` find them."""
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


class Choice(NamedTuple):
    source: Source
    remarks: list[str]  # For the log, warnings among them.


def choose_stepping(experiment: Experiment, environment: HostEnvironment) -> Choice:
    """Takes `Runner.stepping`, or for `'auto'` what a trial of the environment calls for."""
    assert experiment.create_environment is not None
    runner, spec = experiment.runner, environment.spec
    asked, in_all = runner.stepping, experiment.evolution.population_size * runner.num_envs
    create = experiment.create_environment
    create = functools.partial(with_masks, create) if spec.has_masks else create
    source = Source(create, width=environment.width)
    has_cores = available_cores() > 1 and in_all > environment.width
    if type(environment) is Atari:
        is_many = has_cores and in_all >= _MANY_EMULATORS
        stepping = ("process" if is_many else "inline") if asked == "auto" else asked
        create = functools.partial(Atari, *environment.settings)
        return Choice(Source(create, stepping, steps_per_seed=Emulators.steps_per_seed), [])
    if not isinstance(environment, GymnasiumEnvironment):
        return Choice(source, [])

    trial = try_environment(create)
    remarks, registered = trial.warnings, gymnasium.registry.get(spec.name)
    source = dataclasses.replace(
        source, statistics=trial.statistics, bindings=experiment.bindings, registered=registered
    )
    steps = experiment.evolution.population_size * runner.num_iterations * runner.training_steps
    least = max(_SLOW_STEP_SECONDS, _SLOW_RUN_SECONDS / steps)
    is_slow = has_cores and trial.seconds_per_step > least
    # Only episodes that repeat can show that another process has the same environment.
    gains = (is_slow or trial.uses_jax) and trial.played is not None
    if asked == "process" or (asked == "auto" and gains):
        fault = fault_in_a_process(source, spec, trial)
        if fault is None:
            remark = f"{spec.name} is stepped in processes of its own."
            return Choice(dataclasses.replace(source, stepping="process"), [*remarks, remark])
        problem = f"{spec.name} cannot be stepped in another process, since {fault}."
        if asked == "process":
            raise InputError(f"Runner.stepping is 'process', but {problem}")
        remarks = [*remarks, f"{problem} So its members share one core."]
    if asked == "auto":
        asked = "thread" if trial.is_bound_to_thread else "inline"
    return Choice(dataclasses.replace(source, stepping=asked), remarks)
