"""Dopamine's `JaxImplicitQuantileAgent`."""

import dataclasses
from typing import ClassVar

import jax

from lerl.algorithms.dopamine import quantile_networks
from lerl.algorithms.dopamine.agent import Agent, Model, Update, train_arguments
from lerl.algorithms.dopamine.imports import implicit_quantile_agent, networks
from lerl.common.config.settings import Count, Positive
from lerl.population import MemberState, Params
from lerl.replay import Batch


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImplicitQuantile(Agent):
    """IQN (Dabney and others, 2018): Dopamine's `JaxImplicitQuantileAgent`.

    It also takes the settings of `lerl.algorithms.dopamine.Agent`, such as `gamma` and `network`.

    Attributes:
        kappa: The threshold of the Huber loss.
        num_tau_samples: The online network's quantile samples in the loss.
        num_tau_prime_samples: The target network's quantile samples in the loss.
        num_quantile_samples: The quantile samples that make a Q-value.
        quantile_embedding_dim: The size of a quantile's cosine embedding.
        double_dqn: Whether the online network chooses the next action.
    """

    kappa: Positive = 1.0
    num_tau_samples: Count = 32
    num_tau_prime_samples: Count = 32
    num_quantile_samples: Count = 32
    quantile_embedding_dim: Count = 64
    double_dqn: bool = False

    default_networks: ClassVar = {
        "atari": networks.ImplicitQuantileNetwork,
        "minatar": quantile_networks.MinatarImplicitQuantileNetwork,
        "vector": quantile_networks.ClassicControlImplicitQuantileNetwork,
    }
    network_fields: ClassVar[tuple[str, ...]] = ("quantile_embedding_dim",)
    loss_tag: ClassVar[str] = "QuantileLoss"

    @property
    def label(self) -> str:
        return "IQN"

    def init_params(self, key: jax.Array, state: jax.Array) -> Params:
        return self.model.network.init(key, state, num_quantiles=self.num_tau_samples, rng=key)

    def gradient_step(
        self, model: Model, member: MemberState, batch: Batch, key: jax.Array
    ) -> Update:
        _, optimizer_state, online, loss = implicit_quantile_agent.train(
            *train_arguments(model, member, batch),
            self.num_tau_samples,
            self.num_tau_prime_samples,
            self.num_quantile_samples,
            self.cumulative_gamma,
            self.double_dqn,
            self.kappa,
            key,
        )
        return Update(online, optimizer_state, loss)

    def q_values(self, params: Params, observation: jax.Array) -> jax.Array:
        return self.sampled_q_values(params, observation, jax.random.PRNGKey(0))

    def sampled_q_values(self, params: Params, observation: jax.Array, key: jax.Array) -> jax.Array:
        count = self.num_quantile_samples
        return self.model.network.apply(
            params, observation, num_quantiles=count, rng=key
        ).quantile_values.mean(0)

    def select_action(
        self, member: MemberState, state: jax.Array, eval_mode: bool
    ) -> tuple[jax.Array, jax.Array]:
        choice = self._choice(member, eval_mode)
        return implicit_quantile_agent.select_action(
            self.model.network, member.online, state, member.key, self.num_quantile_samples, *choice
        )
