"""How an operator sees what a network does, rather than what its weights are."""

import dataclasses
from collections.abc import Callable

import jax

from lerl.population import Params

PROBED_STATES = 1024


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Probe:
    """States from a replay, and the function from (weights, one state) to each action's value."""

    states: jax.Array
    q_function: Callable[[Params, jax.Array], jax.Array] = dataclasses.field(
        metadata={"static": True}
    )

    def q_values(self, params: Params, chosen: jax.Array | slice = slice(None)) -> jax.Array:
        """[state, action], for the `chosen` states."""
        return jax.vmap(self.q_function, in_axes=(None, 0))(params, self.states[chosen])
