"""Dopamine's agents that learn quantiles: QR-DQN and IQN."""

import dataclasses
from typing import Annotated, ClassVar

import jax

from lerl.algorithms.dopamine.agent import Agent, Model, ReplayScheme, Update, train_arguments
from lerl.algorithms.dopamine.imports import (
    implicit_quantile_agent,
    minatar_env,
    networks,
    quantile_agent,
)
from lerl.algorithms.dopamine.networks import (
    ClassicControlImplicitQuantileNetwork,
    ImageRainbowNetwork,
    MinatarImplicitQuantileNetwork,
)
from lerl.common.settings import Count, Fraction, Natural, Positive, Range
from lerl.population import MemberState, Params
from lerl.replay import Batch


@dataclasses.dataclass(frozen=True, kw_only=True)
class Quantile(Agent):
    """QR-DQN (Dabney and others, 2018): Dopamine's `JaxQuantileAgent`.

    It also takes the settings of `lerl.algorithms.dopamine.Agent`, such as `gamma` and `network`.

    Attributes:
        kappa: The threshold of the Huber loss.
        num_atoms: The quantiles of the value distribution.
        replay_scheme: `'prioritized'` or `'uniform'`.
    """

    min_replay_history: Natural = 50_000
    target_update_period: Count = 10_000
    epsilon_train: Fraction = 0.1
    epsilon_eval: Fraction = 0.05
    epsilon_decay_period: Count = 1_000_000
    kappa: Positive = 1.0
    num_atoms: Annotated[Count, Range(at_least=2)] = 200
    replay_scheme: ReplayScheme = "prioritized"

    default_networks: ClassVar = {
        "atari": networks.QuantileNetwork,
        "image": ImageRainbowNetwork,
        "minatar": minatar_env.MinatarQuantileNetwork,
    }
    network_fields: ClassVar[tuple[str, ...]] = ("num_atoms",)
    image_network: ClassVar[str | None] = "ImageRainbowNetwork"
    loss_tag: ClassVar[str] = "QuantileLoss"

    @property
    def label(self) -> str:
        return "QR-DQN"

    @property
    def is_prioritised(self) -> bool:
        return self.replay_scheme == "prioritized"

    @property
    def has_large_batches(self) -> bool:
        return True  # Its loss has a term for each pair of quantiles.

    def gradient_step(
        self, model: Model, member: MemberState, batch: Batch, key: jax.Array
    ) -> Update:
        optimizer_state, online, losses, _ = quantile_agent.train(
            *train_arguments(model, member, batch),
            self.kappa,
            self.num_atoms,
            self.cumulative_gamma,
        )
        # As in Dopamine, the importance weights reach the logged loss but not the gradient.
        return Update(online, optimizer_state, losses)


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
        "minatar": MinatarImplicitQuantileNetwork,
        "vector": ClassicControlImplicitQuantileNetwork,
    }
    network_fields: ClassVar[tuple[str, ...]] = ("quantile_embedding_dim",)
    loss_tag: ClassVar[str] = "QuantileLoss"

    @property
    def label(self) -> str:
        return "IQN"

    @property
    def has_large_batches(self) -> bool:
        # Each quantile is a row of its own, but the layers for pictures are larger still.
        spec = self.context.spec
        return not (spec.kind == "atari" or spec.has_plain_images)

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
            *self._view(member, state), self.num_quantile_samples, *choice
        )
