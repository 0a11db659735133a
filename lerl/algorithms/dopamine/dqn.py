"""Dopamine's `JaxDQNAgent`."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import optax

from lerl.algorithms.actions import masked
from lerl.algorithms.dopamine.agent import Agent, Model, Update, train_arguments
from lerl.algorithms.dopamine.imports import dqn_agent, minatar_env, networks
from lerl.algorithms.dopamine.networks import ImageDQNNetwork
from lerl.population import MemberState, Params
from lerl.replay import Batch

QFunction = Callable[[Params, jax.Array], jax.Array]
_LOSSES: dict[Any, Callable[..., Any]] = {"mse": optax.squared_error, "huber": optax.huber_loss}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DQN(Agent):
    """Deep Q-learning (Mnih and others, 2015): Dopamine's `JaxDQNAgent`.

    It also takes the settings of `lerl.algorithms.dopamine.Agent`, such as `gamma` and `network`.
    A subclass may override `targets`.

    Attributes:
        loss_type: `'mse'`, `'huber'`, or `f(predictions, targets)` with a loss for each transition.
    """

    loss_type: Literal["mse", "huber"] | Callable[..., Any] = "mse"

    default_networks: ClassVar = {
        "atari": networks.NatureDQNNetwork,
        "image": ImageDQNNetwork,
        "minatar": minatar_env.MinatarDQNNetwork,
        "vector": networks.ClassicControlDQNNetwork,
    }
    image_network: ClassVar[str | None] = "ImageDQNNetwork"
    loss_tag: ClassVar[str] = "HuberLoss"

    @property
    def label(self) -> str:
        return type(self).__name__ if self._has_own_targets else "DQN"

    def targets(self, q: QFunction, member: MemberState, batch: Batch) -> jax.Array:
        """Returns what the values of the actions taken should be. No gradient passes through them.

        Args:
            q: From weights and a batch of states to each action's value, as [batch, action]. In
                `batch.next_states`, an illegal action has a value far below all others.
            member: Has the `online` and the `target` weights.
            batch: Has `states`, `actions`, `rewards`, `next_states` and `terminals`. A next state's
                value counts `self.cumulative_gamma * (1 - batch.terminals)` times.
        """
        values = q(member.target, batch.next_states).max(axis=1)
        return batch.rewards + self.cumulative_gamma * (1 - batch.terminals) * values

    def gradient_step(
        self, model: Model, member: MemberState, batch: Batch, key: jax.Array
    ) -> Update:
        if self._has_own_targets or callable(self.loss_type):
            return self._own_update(model, member, batch)
        optimizer_state, online, loss = dqn_agent.train(
            *train_arguments(model, member, batch),
            self.cumulative_gamma,
            self.loss_type,
        )
        return Update(online, optimizer_state, loss)

    @property
    def _has_own_targets(self) -> bool:
        return type(self).targets is not DQN.targets

    def _own_update(self, model: Model, member: MemberState, batch: Batch) -> Update:
        """Makes Dopamine's update with a user's targets or loss, which its code does not take."""

        def q(params: Params, states: jax.Array) -> jax.Array:
            values = jax.vmap(lambda state: model.network.apply(params, state).q_values)(states)
            return masked(values, batch.next_action_masks if states is batch.next_states else None)

        def loss(params: Params) -> jax.Array:
            taken = q(params, batch.states)[jnp.arange(len(targets)), batch.actions]
            measure = self.loss_type if callable(self.loss_type) else _LOSSES[self.loss_type]
            return jnp.mean(measure(taken, targets))

        targets = self.targets(q, member, batch)
        if targets.shape != batch.rewards.shape:
            raise ValueError(
                f"targets must give one number for each transition, not {targets.shape}."
            )
        value, gradient = jax.value_and_grad(loss)(member.online)
        change, state = model.optimizer.update(gradient, member.optimizer_state, member.online)
        return Update(optax.apply_updates(member.online, change), state, value)
