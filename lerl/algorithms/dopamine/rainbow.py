"""Dopamine's `JaxRainbowAgent`, which is also its C51."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from lerl.algorithms.dopamine.agent import (
    Agent,
    Model,
    ReplayScheme,
    Update,
    train_arguments,
)
from lerl.algorithms.dopamine.imports import minatar_env, networks, rainbow_agent
from lerl.common.config.settings import Count
from lerl.population import MemberState, Params
from lerl.replay import Batch


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rainbow(Agent):
    """C51 (Bellemare and others, 2017) with prioritised replay: Dopamine's `JaxRainbowAgent`.

    It also takes the settings of `lerl.algorithms.dopamine.Agent`, such as `gamma` and `network`.

    Attributes:
        num_atoms: The points of the value distribution's support.
        vmin: The lowest of them. None means `-vmax`.
        vmax: The highest of them.
        replay_scheme: `'prioritized'` or `'uniform'`.
    """

    num_atoms: Count = 51
    vmin: float | None = None
    vmax: float = 10.0
    replay_scheme: ReplayScheme = "prioritized"

    default_networks: ClassVar = {
        "atari": networks.RainbowNetwork,
        "minatar": minatar_env.MinatarRainbowNetwork,
        "vector": networks.ClassicControlRainbowNetwork,
    }
    network_fields: ClassVar[tuple[str, ...]] = ("num_atoms",)
    image_network: ClassVar[str | None] = "ImageRainbowNetwork"
    loss_tag: ClassVar[str] = "CrossEntropyLoss"

    def check(self) -> None:
        if self.num_atoms < 2 and getattr(self, "distributional", True):
            self.refuse("num_atoms", "must be at least 2 for a distribution.")
        if self.vmax <= self._lowest_value:
            self.refuse("vmax", f"must be above vmin, which is {self._lowest_value}.")

    @property
    def label(self) -> str:
        return "C51" if self.update_horizon == 1 and not self.is_prioritised else "Rainbow"

    @property
    def is_prioritised(self) -> bool:
        return self.replay_scheme == "prioritized"

    @property
    def support(self) -> jax.Array:
        return jnp.linspace(self._lowest_value, self.vmax, self.num_atoms)

    @property
    def _lowest_value(self) -> float:
        return -self.vmax if self.vmin is None else self.vmin

    def init_params(self, key: jax.Array, state: jax.Array) -> Params:
        return self.model.network.init(key, state, self.support)

    def gradient_step(
        self, model: Model, member: MemberState, batch: Batch, key: jax.Array
    ) -> Update:
        optimizer_state, online, losses, _ = rainbow_agent.train(
            *train_arguments(model, member, batch),
            batch.weights,
            self.support,
            self.cumulative_gamma,
        )
        return Update(online, optimizer_state, losses)

    def q_values(self, params: Params, observation: jax.Array) -> jax.Array:
        return self.model.network.apply(params, observation, self.support).q_values

    def select_action(
        self, member: MemberState, state: jax.Array, eval_mode: bool
    ) -> tuple[jax.Array, jax.Array]:
        choice = self._choice(member, eval_mode)
        return rainbow_agent.select_action(
            self.model.network, member.online, state, member.key, *choice, self.support
        )
