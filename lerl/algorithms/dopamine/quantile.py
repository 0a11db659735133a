"""Dopamine's `JaxQuantileAgent`."""

import dataclasses
from typing import Annotated, ClassVar

import jax

from lerl.algorithms.dopamine.agent import Agent, Model, ReplayScheme, Update, train_arguments
from lerl.algorithms.dopamine.image_networks import ImageRainbowNetwork
from lerl.algorithms.dopamine.imports import minatar_env, networks, quantile_agent
from lerl.common.config.settings import Count, Fraction, Natural, Positive, Range
from lerl.population import MemberState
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
