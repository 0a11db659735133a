"""`Runner.init_from`: founders that start from the weights of another run."""

from typing import Any

import jax
import numpy as np

from lerl.algorithms import Algorithm
from lerl.common.errors import InputError
from lerl.population import MemberState, layer_of, take
from lerl.records import Run, read_weights, split_weights, weights_by_name


def founders_from(
    source: str, algorithm: Algorithm, untrained: MemberState
) -> tuple[MemberState, str]:
    """Gives the members the `source` run's weights. Also returns a sentence on what those reached.

    The first gets its champion's, the next those of its other members in the order of their
    returns, and so on round. A layer that does not fit whole keeps its untrained weights.
    """
    donors = _best_first(source, len(untrained.steps))
    leaves, structure = jax.tree.flatten_with_path(untrained.online)
    names, layers = list(weights_by_name(untrained.online)), [layer_of(path) for path, _ in leaves]
    misfits = misfit_layers(source, algorithm)
    listed = "; ".join(misfits.values())

    def taken(name: str, like: jax.Array) -> np.ndarray:
        rows = [donors[place % len(donors)][name] for place in range(len(like))]
        return np.stack(rows).astype(like.dtype)

    online = [
        leaf if layer in misfits else taken(name, leaf)
        for name, layer, (_, leaf) in zip(names, layers, leaves, strict=True)
    ]
    note = f"The founders start from the weights of {source}."
    if misfits:
        note += f" These layers do not fit, and start untrained: {listed}."
    members = jax.jit(jax.vmap(algorithm.with_weights))(
        untrained, jax.tree.unflatten(structure, online)
    )
    donated = [split_weights(donor)[1] for donor in donors]
    shapes = {name: like.shape[1:] for name, like in (untrained.statistics or {}).items()}
    if shapes and shapes == jax.tree.map(np.shape, donated[0]):
        rows = [donated[place % len(donated)] for place in range(len(untrained.steps))]
        members = members._replace(statistics=jax.tree.map(lambda *each: np.stack(each), *rows))
    return members, note


def misfit_layers(source: str, algorithm: Algorithm) -> dict[Any, str]:
    """Says why each layer that cannot take the `source`'s weights cannot. One at least must."""
    (donor,), shapes = _best_first(source, 1), algorithm.weight_shapes()
    layers = [layer_of(path) for path, _ in jax.tree.leaves_with_path(shapes)]
    misfits: dict[Any, str] = {}
    for layer, (name, like) in zip(layers, weights_by_name(shapes).items(), strict=True):
        if name not in donor:
            misfits.setdefault(layer, f"{layer or name}, which it lacks")
        elif (theirs := donor[name].shape) != like.shape:
            misfits[layer] = f"{layer or name}, which is {theirs} there and {like.shape} here"
    if set(layers) <= misfits.keys():
        listed = "; ".join(misfits.values())
        raise InputError(f"Runner.init_from: no layer of {source} fits this network: {listed}.")
    return misfits


def _best_first(source: str, most: int) -> list[dict[str, np.ndarray]]:
    """Returns the weights of a run's members, but for those that diverged or were dropped."""
    try:
        run, weights = Run.read(source), read_weights(source)
    except InputError as error:
        raise InputError(f"Runner.init_from: {error}") from None
    playoff = run.playoff or run.standing
    returns = np.array(playoff["returns"] if playoff else run.latest_returns[-1], float)
    found = [take(weights, run.champion)]
    for member in np.argsort(-returns, kind="stable").tolist():
        own = take(weights, member)
        is_sound = run.metrics["steps"][-1, member] and all(
            np.isfinite(a).all() for a in own.values()
        )
        if is_sound and member != run.champion:
            found.append(own)
    return found[:most]
