"""The paper's crossover (section 4.5), the mean of the parents, and the fitted crossover."""

import dataclasses
from collections.abc import Callable, Collection
from typing import TypeVar

import jax
import jax.numpy as jnp
import optax

from lerl.population import Params, layer_of, with_trained

Tree = TypeVar("Tree")

# For the fitted crossover.
PROBED_STATES = 1024
STEPS, BATCH_SIZE, LEARNING_RATE = 400, 32, 5e-3


def cross(perceiver: Tree, thinker: Tree, perception: Collection[str]) -> Tree:
    """Takes the layers in `perception` from one parent, and the rest from the other (Equation 9).

    It joins optimiser states in the same way, so each layer's moments follow the layer.
    """
    return jax.tree.map_with_path(
        lambda path, perceives, thinks: perceives if layer_of(path) in perception else thinks,
        perceiver,
        thinker,
    )


def mean_of(parents: Tree, counts: jax.Array) -> Tree:
    """Averages the `parents` that `counts` marks. An integer, like Adam's count, is the first's.

    Kin have their hidden units in one order. Each has followed noisy gradients from the same start,
    so their mean keeps what all have learned and cancels much of the noise.
    """

    def mean(leaf: jax.Array) -> jax.Array:
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf[0]
        return jnp.mean(leaf, axis=0, where=jnp.expand_dims(counts, range(1, leaf.ndim)))

    return jax.tree.map(mean, parents)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Probe:
    """States from a replay, and the function from (weights, one state) to each action's value."""

    states: jax.Array
    q_function: Callable[[Params, jax.Array], jax.Array] = dataclasses.field(
        metadata={"static": True}
    )

    def q_values(self, params: Params, chosen: jax.Array | slice = slice(None)) -> jax.Array:
        """Returns the values of the `chosen` states, as [state, action]."""
        return jax.vmap(self.q_function, in_axes=(None, 0))(params, self.states[chosen])


def fit_thinking(
    key: jax.Array, perceiver: Params, thinker: Params, perception: Collection[str], probe: Probe
) -> Params:
    """Returns the paper's child, with its thinking fitted to the mean of its parents' Q-values.

    It descends the squared error, which asks nothing of the network's structure. A fit that ends
    further from the parents than it began, as with close kin, is dropped.
    """
    goals = (probe.q_values(perceiver) + probe.q_values(thinker)) / 2
    optimizer = optax.adam(optax.cosine_decay_schedule(LEARNING_RATE, STEPS))

    def error(params: Params, chosen: jax.Array | slice = slice(None)) -> jax.Array:
        child = cross(perceiver, params, perception)
        return jnp.mean((probe.q_values(child, chosen) - goals[chosen]) ** 2)

    def step(
        carry: tuple[Params, optax.OptState], chosen: jax.Array
    ) -> tuple[tuple[Params, optax.OptState], None]:
        params, state = carry
        updates, state = optimizer.update(jax.grad(error)(params, chosen), state)
        return (with_trained(params, optax.apply_updates(params, updates)), state), None

    batches = jax.random.randint(key, (STEPS, BATCH_SIZE), 0, len(goals))
    (fitted, _), _ = jax.lax.scan(step, (thinker, optimizer.init(thinker)), batches)
    is_better = error(fitted) < error(thinker)
    best = jax.tree.map(lambda new, old: jnp.where(is_better, new, old), fitted, thinker)
    return cross(perceiver, best, perception)
