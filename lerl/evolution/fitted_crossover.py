"""Mends a crossover whose parents' hidden units mean different things."""

from collections.abc import Collection

import jax
import jax.numpy as jnp
import optax

from lerl.evolution.crossover import cross
from lerl.evolution.probe import Probe
from lerl.population import Params

STEPS, BATCH_SIZE, LEARNING_RATE = 400, 32, 5e-3


def fit_thinking(
    key: jax.Array, perceiver: Params, thinker: Params, perception: Collection[str], probe: Probe
) -> Params:
    """The paper's child, with its thinking fitted to the mean of its parents' Q-values.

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
        return (optax.apply_updates(params, updates), state), None

    batches = jax.random.randint(key, (STEPS, BATCH_SIZE), 0, len(goals))
    (fitted, _), _ = jax.lax.scan(step, (thinker, optimizer.init(thinker)), batches)
    is_better = error(fitted) < error(thinker)
    best = jax.tree.map(lambda new, old: jnp.where(is_better, new, old), fitted, thinker)
    return cross(perceiver, best, perception)
