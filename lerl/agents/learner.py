"""An agent fitted to an environment: its network and optimiser, built."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from lerl.agents.agent import Agent, Model, Network, Update
from lerl.agents.products import with_quick_products
from lerl.agents.split import perception_layers
from lerl.population import Member, Params
from lerl.replay import Batch


@dataclasses.dataclass(frozen=True)
class Learner:
    """Pure functions of one member. Callers add `vmap`."""

    agent: Agent
    network: Network
    optimizer: optax.GradientTransformation
    num_actions: int
    state_shape: tuple[int, ...]  # The observation's shape, then the stack.
    state_dtype: np.dtype

    def blank_state(self) -> jax.Array:
        return jnp.zeros(self.state_shape, self.state_dtype)

    def init(self, key: jax.Array) -> Member:
        key, init_key = jax.random.split(key)
        online = self.agent.init_params(self.network, init_key, self.blank_state())
        optimizer_state = self.agent.init_optimizer(self.optimizer, online)
        return Member(online, online, optimizer_state, key, jnp.zeros((), jnp.int32))

    def weight_shapes(self) -> Params:
        return jax.eval_shape(self.init, jax.random.PRNGKey(0)).online

    def update(self, member: Member, batch: Batch, key: jax.Array) -> Update:
        update = functools.partial(self.agent.update, Model(self.network, self.optimizer))
        result = _tuned(update)(member, batch, key)
        if member.rate_factor is None:
            return result
        # Each of Dopamine's optimisers takes a step that is proportional to its learning rate.
        online = optax.incremental_update(result.online, member.online, member.rate_factor)
        return result._replace(online=online)

    def q_values(self, params: Params, state: jax.Array) -> jax.Array:
        return self.agent.q_values(self.network, params, state)

    def td_loss(self, member: Member, batch: Batch, key: jax.Array) -> jax.Array:
        return self.agent.td_loss(Model(self.network, self.optimizer), member, batch, key)

    def select_action(
        self, member: Member, state: jax.Array, eval_mode: bool
    ) -> tuple[jax.Array, jax.Array]:
        def select(member: Member, state: jax.Array) -> tuple[jax.Array, jax.Array]:
            return self.agent.select_action(
                self.network, member, state, self.num_actions, eval_mode
            )

        return _tuned(select)(member, state)

    def perception(self, names: Sequence[str] | None = None) -> frozenset[str]:
        names = self.agent.perception_names if names is None else names
        return perception_layers(lambda: self.init(jax.random.PRNGKey(0)).online, names)


def _tuned(function: Callable[..., Any]) -> Callable[..., Any]:
    return with_quick_products(function) if jax.default_backend() == "cpu" else function
