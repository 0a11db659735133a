"""`Runner.init_from`: founders that start from the weights of another run."""

from typing import Any

import jax
import numpy as np

from lerl.algorithms import Algorithm
from lerl.common.errors import InputError
from lerl.population import MemberState, layer_of
from lerl.records import Run, load_weights, weights_by_name


def founders_from(
    source: str, algorithm: Algorithm, untrained: MemberState
) -> tuple[MemberState, str]:
    """The members with the `source` run's weights, and a sentence on which layers those reached.

    The first gets its champion's, the next those of its other members in the order of their
    returns, and so on round. A layer that does not fit whole keeps its untrained weights.
    """
    try:
        donors = _best_first(source, len(untrained.steps))
    except InputError as error:
        raise InputError(f"Runner.init_from: {error}") from None
    leaves, structure = jax.tree.flatten_with_path(untrained.online)
    names, layers = list(weights_by_name(untrained.online)), [layer_of(path) for path, _ in leaves]
    misfits: dict[Any, str] = {}
    for name, layer, (_, leaf) in zip(names, layers, leaves, strict=True):
        if name not in donors[0]:
            misfits.setdefault(layer, f"{layer or name}, which it lacks")
        elif (theirs := donors[0][name].shape) != leaf.shape[1:]:
            misfits[layer] = f"{layer or name}, which is {theirs} there and {leaf.shape[1:]} here"
    listed = "; ".join(misfits.values())
    if set(layers) <= misfits.keys():
        raise InputError(f"Runner.init_from: no layer of {source} fits this network: {listed}.")

    def taken(name: str, like: jax.Array) -> np.ndarray:
        rows = [donors[place % len(donors)][name] for place in range(len(like))]
        return np.stack(rows).astype(like.dtype)

    online = [
        leaf if layer in misfits else taken(name, leaf)
        for name, layer, (_, leaf) in zip(names, layers, leaves, strict=True)
    ]
    children = untrained._replace(online=jax.tree.unflatten(structure, online))
    note = f"The founders start from the weights of {source}."
    note += f" These layers do not fit, and start untrained: {listed}." * bool(misfits)
    return jax.jit(jax.vmap(algorithm.inherit))(untrained, children), note


def _best_first(source: str, most: int) -> list[dict[str, np.ndarray]]:
    """Without any member that has diverged."""
    run, found = Run.read(source), [weights_by_name(load_weights(source))]
    returns = run.playoff["returns"] if run.playoff else run.latest_returns[-1]
    for member in np.argsort(-np.array(returns, float), kind="stable").tolist():
        if len(found) < most and member != run.description["champion"]:
            weights = weights_by_name(load_weights(source, member))
            found += [weights] * all(np.isfinite(array).all() for array in weights.values())
    return found
