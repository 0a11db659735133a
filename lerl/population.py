"""The population as one pytree, and the layers of its networks as evolution sees them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from lerl.common.errors import InputError, suggestion

Params = Any
INITIAL_LINEAGE = 0.5


class MemberState(NamedTuple):
    """All that one agent has learned. In a `Population`, each leaf has a leading member axis.

    Attributes:
        online: The weights that act, which evolution mutates and `weights.npz` stores.
        target: A target network's weights, or None.
        optimizer_state: Anything else that a child inherits. Leaves that lie under a layer's own
            keys, as an optimiser's moments do, follow that layer through a crossover.
        key: The member's random stream.
        steps: Its training steps so far in all of its environments, which LERL counts.
        statistics: Those of its environment's normalising wrappers, which LERL keeps.
        replay: What `Algorithm.init_replay` made. It is set only while the member trains, so that
            evolution never copies it.
        hyperparameters: Its own values of the settings that evolve. See `Algorithm.value_of`.
        memory: Any arrays by environment that `act` carries through an episode. `init` gives their
            shapes, and LERL sets them to 0 as an episode begins.
        action_masks: Within `act`, which actions are legal, as [environment, action]. It is None if
            the environment does not say.
    """

    online: Params
    target: Params
    optimizer_state: Any
    key: jax.Array
    steps: jax.Array
    statistics: Any = None
    replay: Any = None
    hyperparameters: dict[str, jax.Array] | None = None
    memory: Any = None
    action_masks: jax.Array | None = None


class Population(NamedTuple):
    members: MemberState
    lineage: jax.Array  # φ
    evolutions: jax.Array  # g, the number of evolutions so far


def found_population(members: MemberState) -> Population:
    lineage = jnp.full(len(members.steps), INITIAL_LINEAGE, jnp.float32)
    return Population(members, lineage, jnp.zeros((), jnp.int32))


def take(tree: Any, index: Any) -> Any:
    """Indexes the member axis of every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


@jax.jit
def has_finite_weights(online: Params) -> jax.Array:
    """Tells for each member whether all of its weights are finite."""
    finite = [jnp.isfinite(leaf).reshape(len(leaf), -1).all(1) for leaf in jax.tree.leaves(online)]
    return jnp.stack(finite).all(0)


def with_trained(variables: Params, trained: Params) -> Params:
    """Returns Flax's `variables` with the `params` of `trained`. Other collections do not learn."""
    return {**variables, "params": trained["params"]} if "params" in variables else trained


def layer_of(path: jax.tree_util.KeyPath) -> str | None:
    """Names the layer of a leaf, such as `Conv_0` or `encoder/Dense_1`, for kernel and bias alike.

    An optimiser keeps its moments under the parameters' own keys, so this names theirs too. It is
    None for a leaf that belongs to no layer, such as Adam's count.
    """
    keys = _keys(path)
    if "params" in keys:
        return "/".join(keys[keys.index("params") + 1 : -1])
    return "/".join(keys[:-1] or keys) if keys else None


def layer_names(params: Params) -> list[str]:
    """Names the layers that evolve: those of Flax's `params` if there is that, or else all."""
    paths = [path for path, _ in jax.tree.leaves_with_path(params)]
    trained = [path for path in paths if "params" in _keys(path)] or paths
    return sorted({layer for path in trained if (layer := layer_of(path)) is not None})


def _keys(path: jax.tree_util.KeyPath) -> list[str]:
    return [str(entry.key) for entry in path if isinstance(entry, jax.tree_util.DictKey)]


def perception_layers(init: Callable[[], Params], names: Sequence[str] | None) -> frozenset[str]:
    """Names the layers that perceive in the network that `init` builds, or none if it has only one.

    They are those that `names` lists, each with all inside it. By default they are the
    convolutions, or else the first layer that the network calls. The order of the parameters' keys
    says nothing: `final_layer` sorts before `layers_0`.
    """
    called: list[str] = []

    def note_call(method: Callable[..., Any], arguments: Any, options: Any, context: Any) -> Any:
        if context.method_name != "setup":
            called.append("/".join(context.module.path))
        return method(*arguments, **options)

    with nn.intercept_methods(note_call):
        params = jax.eval_shape(lambda: init())  # A new function, or JAX would not trace it.
    layers = layer_names(params)
    if names is not None:
        return _named(layers, names)
    convolutions = {
        layer_of(path) for path, leaf in jax.tree.leaves_with_path(params) if leaf.ndim > 2
    }
    chosen = [layer for layer in layers if layer in convolutions]
    if len(chosen) in (0, len(layers)):
        chosen = [layer for layer in called if layer and layer in layers][:1]
    return frozenset(chosen if len(layers) > 1 else ())


def _named(layers: Sequence[str], names: Sequence[str]) -> frozenset[str]:
    chosen: set[str] = set()
    for name in names:
        inside = {layer for layer in layers if f"{layer}/".startswith(f"{name}/")}
        if not inside:
            raise InputError(
                f"Evolution.perception names {name!r}, but the network's layers are "
                f"{', '.join(layers)}.{suggestion(name, layers)}"
            )
        chosen |= inside
    if len(chosen) == len(layers):
        raise InputError("Evolution.perception names every layer, and leaves none for thinking.")
    return frozenset(chosen)
