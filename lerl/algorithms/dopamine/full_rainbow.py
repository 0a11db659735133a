"""Dopamine's `JaxFullRainbowAgent`."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import jax

from lerl.algorithms.dopamine.agent import Model, Update, train_arguments
from lerl.algorithms.dopamine.imports import full_rainbow_agent, networks
from lerl.algorithms.dopamine.rainbow import Rainbow
from lerl.common.config.settings import Count, Range
from lerl.population import MemberState, Params
from lerl.replay import Batch


@dataclasses.dataclass(frozen=True, kw_only=True)
class FullRainbow(Rainbow):
    """Rainbow with all six of its parts (Hessel and others, 2018), and `Rainbow`'s settings too.

    Attributes:
        noisy: Whether noisy layers explore in place of ε.
        dueling: Whether the network has separate heads for the value and the advantages.
        double_dqn: Whether the online network chooses the next action.
        distributional: Whether it learns distributions of returns, rather than their means.
        mse_loss: Without `distributional`, whether the loss is the squared error and not Huber's.
        num_updates_per_train_step: The updates in each `update_period`.
    """

    noisy: bool = True
    dueling: bool = True
    double_dqn: bool = True
    distributional: bool = True
    mse_loss: bool = False
    num_updates_per_train_step: Annotated[Count, Range(at_most=256)] = 1

    default_networks: ClassVar = {
        "atari": networks.FullRainbowNetwork,
    }
    network_fields: ClassVar[tuple[str, ...]] = ("num_atoms", "noisy", "dueling", "distributional")
    image_network: ClassVar[str | None] = None

    @property
    def label(self) -> str:
        return "Full Rainbow"

    @property
    def hyperparameters(self) -> tuple[str, ...]:  # type: ignore[override]
        """Noisy layers leave no ε to evolve."""
        return tuple(
            n for n in Rainbow.hyperparameters if not (self.noisy and n == "epsilon_train")
        )

    @property
    def updates_per_period(self) -> int:
        return self.num_updates_per_train_step

    @property
    def exploration(self) -> Callable[..., Any]:
        return full_rainbow_agent.zero_epsilon if self.noisy else self.epsilon_fn

    def init_params(self, key: jax.Array, state: jax.Array) -> Params:
        # Without a key, Dopamine's network seeds its noise from the clock.
        return self.model.network.init(key, state, support=self.support, key=key)

    def gradient_step(
        self, model: Model, member: MemberState, batch: Batch, key: jax.Array
    ) -> Update:
        optimizer_state, online, losses, _, _ = full_rainbow_agent.train(
            *train_arguments(model, member, batch),
            batch.weights,
            self.support,
            self.cumulative_gamma,
            self.double_dqn,
            self.distributional,
            self.mse_loss,
            key,
        )
        return Update(online, optimizer_state, losses)

    def q_values(self, params: Params, observation: jax.Array) -> jax.Array:
        key = jax.random.PRNGKey(0)
        return self.model.network.apply(
            params, observation, self.support, eval_mode=True, key=key
        ).q_values

    def sampled_q_values(self, params: Params, observation: jax.Array, key: jax.Array) -> jax.Array:
        return self.model.network.apply(params, observation, self.support, key=key).q_values

    def select_action(
        self, member: MemberState, state: jax.Array, eval_mode: bool
    ) -> tuple[jax.Array, jax.Array]:
        choice = self._choice(member, eval_mode)
        return full_rainbow_agent.select_action(
            self.model.network, member.online, state, member.key, *choice, self.support
        )
