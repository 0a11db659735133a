"""Mutation whose size is measured in Q-values, after Lehman and others (2018)."""

import jax
import jax.numpy as jnp

from lerl.evolution.probe import Probe
from lerl.population import Params

_ROUNDS = 3  # The change is nearly linear in the step, so a few corrections are enough.


def rescale(parent: Params, mutant: Params, q_change: float, probe: Probe) -> Params:
    """Moves from `parent` toward `mutant`, or past it, until the Q-values have changed enough.

    The change is a root mean square, as a share of the spread between the parent's actions.
    """
    before = probe.q_values(parent)
    wanted = q_change * jnp.sqrt(jnp.mean(jnp.var(before, axis=1)))

    def moved(length: jax.Array) -> Params:
        return jax.tree.map(lambda old, new: old + length * (new - old), parent, mutant)

    def correct(_: int, length: jax.Array) -> jax.Array:
        change = jnp.sqrt(jnp.mean((probe.q_values(moved(length)) - before) ** 2))
        return jnp.where(change > 0, length * wanted / change, length)

    return moved(jax.lax.fori_loop(0, _ROUNDS, correct, jnp.float32(1)))
