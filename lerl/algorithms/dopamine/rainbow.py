"""Dopamine's `JaxRainbowAgent`, which is also its C51."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, Self

import jax
import jax.numpy as jnp

from lerl.algorithms.dopamine.agent import (
    Agent,
    Model,
    ReplayScheme,
    Update,
    train_arguments,
)
from lerl.algorithms.dopamine.image_networks import ImageRainbowNetwork
from lerl.algorithms.dopamine.imports import minatar_env, networks, rainbow_agent
from lerl.common.config.settings import Count
from lerl.envs import Spec
from lerl.population import MemberState, Params
from lerl.replay import Batch

_DOPAMINES_VMAX = 10.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rainbow(Agent):
    """C51 (Bellemare and others, 2017) with prioritised replay: Dopamine's `JaxRainbowAgent`.

    It also takes the settings of `lerl.algorithms.dopamine.Agent`, such as `gamma` and `network`.

    Attributes:
        num_atoms: The points of the value distribution's support.
        vmin: The lowest of them. None means `-vmax`.
        vmax: The highest of them. None means Dopamine's 10 on Atari, MinAtar and its four classic
            tasks. Elsewhere it is fitted to `gamma` and to the rewards of some random play.
        replay_scheme: `'prioritized'` or `'uniform'`.
    """

    num_atoms: Count = 51
    vmin: float | None = None
    vmax: float | None = None
    replay_scheme: ReplayScheme = "prioritized"

    default_networks: ClassVar = {
        "atari": networks.RainbowNetwork,
        "image": ImageRainbowNetwork,
        "minatar": minatar_env.MinatarRainbowNetwork,
        "vector": networks.ClassicControlRainbowNetwork,
    }
    network_fields: ClassVar[tuple[str, ...]] = ("num_atoms",)
    image_network: ClassVar[str | None] = "ImageRainbowNetwork"
    loss_tag: ClassVar[str] = "CrossEntropyLoss"

    def check(self) -> None:
        if self.num_atoms < 2 and getattr(self, "distributional", True):
            self.refuse("num_atoms", "must be at least 2 for a distribution.")
        if self.vmax is not None and self.vmax <= self._lowest_value:
            self.refuse("vmax", f"must be above vmin, which is {self._lowest_value}.")

    @property
    def label(self) -> str:
        return "C51" if self.update_horizon == 1 and not self.is_prioritised else "Rainbow"

    @property
    def is_prioritised(self) -> bool:
        return self.replay_scheme == "prioritized"

    @property
    def support(self) -> jax.Array:
        return jnp.linspace(self._lowest_value, self._highest_value, self.num_atoms)

    @property
    def _lowest_value(self) -> float:
        return -self._highest_value if self.vmin is None else self.vmin

    @property
    def _highest_value(self) -> float:
        return _DOPAMINES_VMAX if self.vmax is None else self.vmax

    @property
    def value_range(self) -> tuple[float, float] | None:
        if not getattr(self, "distributional", True):
            return None
        return self._lowest_value, self._highest_value

    def with_defaults(self, spec: Spec) -> Self:
        fitted = super().with_defaults(spec)
        if spec.has_dopamines_protocol or self.value_range is None:
            return dataclasses.replace(fitted, vmax=self._highest_value)
        return fitted

    def fitted_to_returns(self, bound: Callable[[float], float]) -> Self:
        if self.vmax is not None:
            return self
        # With room to spare, since random play may have missed the largest reward.
        vmax = max(float(f"{1.2 * bound(self.gamma):.2g}"), _DOPAMINES_VMAX)
        return dataclasses.replace(self, vmax=vmax + max(self.vmin or 0, 0))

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
