"""Writes a trained member as an ONNX model, which plays without Python."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lerl import records
from lerl.algorithms import Algorithm
from lerl.common.errors import InputError
from lerl.common.files import user_path
from lerl.common.onnx import write_onnx
from lerl.common.runs.directory import RunDirectory
from lerl.common.settings import name_of
from lerl.envs.interface import Interface
from lerl.envs.wrappers import Statistics, has_observations, outermost_scaling
from lerl.playing import blank_past, one_step
from lerl.policy import chosen_weights, stored_algorithm, stored_setup
from lerl.population import Params, take
from lerl.settings import Experiment
from lerl.training.setup import online_from


def export(
    run: str | Path,
    onnx: str | Path,
    *,
    member: int | None = None,
    best: bool = False,
    experiment: Experiment | None = None,
) -> Path:
    """Writes the champion's whole policy to the file `onnx`, and returns its path.

    The model never explores. The other arguments are those of `load_policy`.
    """
    directory, path = records.read_run(run).directory, user_path(onnx)
    stored = chosen_weights(run, member, best, experiment)[1]
    scaled = _as_its_wrappers(directory, experiment, take(records.split_weights(stored)[1], 0))
    with stored_algorithm(directory, experiment) as (algorithm, interface):
        write_policy(algorithm, interface, take(online_from(algorithm, stored), 0), path, scaled)
    return path


def write_policy(
    algorithm: Algorithm,
    interface: Interface,
    weights: Params,
    path: Path,
    scaled: Callable[[Any], Any],
) -> None:
    """Writes one member, whose network sees each observation once it is `scaled`."""
    spec, blank = interface.spec, blank_past(algorithm)
    step = functools.partial(
        one_step,
        algorithm.without_exploration(),
        interface.actions,
        weights,
        jax.random.PRNGKey(0),
    )
    inputs = {"observation": jax.ShapeDtypeStruct(spec.frame_shape, np.float32)}
    if spec.has_masks:
        inputs["action_mask"] = jax.ShapeDtypeStruct((sum(spec.choices),), bool)
    inputs |= {name: jax.ShapeDtypeStruct(one.shape, np.float32) for name, one in blank.items()}

    @jax.named_scope(name_of(getattr(algorithm, "network", None) or algorithm.label))
    def play(*arrays: jax.Array) -> dict[str, jax.Array]:
        given = dict(zip(inputs, arrays, strict=True))
        frame = scaled(given["observation"]).astype(spec.frame_dtype)
        past = {name: given[name].astype(one.dtype) for name, one in blank.items()}
        _, past, outputs = step(past, frame, given.get("action_mask"))
        return outputs | {f"next_{name}": jnp.float32(each) for name, each in past.items()}

    names = sorted(jax.eval_shape(play, *inputs.values()))  # The action comes first.
    write_onnx(
        jax.vmap(lambda *arrays: [each for _, each in sorted(play(*arrays).items())]),
        inputs,
        names,
        path,
        {"environment": spec.name, "agent": algorithm.label},
    )


def _as_its_wrappers(
    run: RunDirectory, experiment: Experiment | None, statistics: Statistics
) -> Callable[[Any], Any]:
    """Returns the function by which the environment's wrappers normalise an observation."""
    if not has_observations(statistics):
        return lambda observation: observation
    with stored_setup(run, experiment) as setup:
        scaling = outermost_scaling(getattr(setup.environment, "gymnasium", None), statistics)
    if scaling is None:
        raise InputError(
            f"{setup.spec.name} has another wrapper around its NormalizeObservation, which ONNX "
            "cannot hold. Put the normaliser last, or use PPOAgent.normalise_observations."
        )
    mean, deviation, limit = scaling
    return lambda observation: jnp.clip((observation - mean) / deviation, -limit, limit)
