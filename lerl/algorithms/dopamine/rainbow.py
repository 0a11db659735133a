"""Dopamine's agents that learn a categorical distribution: C51, Rainbow and their extensions."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax

from lerl.algorithms.dopamine.agent import (
    Agent,
    Model,
    ReplayScheme,
    Update,
    train_arguments,
)
from lerl.algorithms.dopamine.imports import (
    atari_100k_rainbow_agent,
    full_rainbow_agent,
    minatar_env,
    networks,
    rainbow_agent,
)
from lerl.algorithms.dopamine.networks import ImageRainbowNetwork
from lerl.common.settings import Count, Range
from lerl.envs import Spec
from lerl.population import MemberState, Params
from lerl.replay import Batch

_DOPAMINES_VMAX = 10.0
_AVERAGING_RATE = 0.01  # For each batch.
_LEAST_STOPPING = 1e-4  # Undiscounted returns that never end are infinite.


class Widening(NamedTuple):
    """How far a member has widened its support, and the running means that decide it.

    Rewards are divided by `factor`, which comes to the same. It changes no greedy action, so only
    the update needs to know it.
    """

    factor: jax.Array
    reward: jax.Array  # In size.
    stopping: jax.Array  # One less the discount of the next state. A mean value is their ratio.

    @classmethod
    def first(cls) -> "Widening":
        return cls(jnp.float32(1), jnp.float32(0), jnp.float32(1))

    def after(self, batch: Batch, gamma: float, limit: float) -> "Widening":
        """Makes room within `limit` for the batch's largest reward, followed by a mean value."""
        sizes, discounts = jnp.abs(batch.rewards), gamma * (1 - batch.terminals)
        means = sizes.mean(), 1 - discounts.mean()
        reward, stopping = optax.incremental_update(means, self[1:], _AVERAGING_RATE)
        needed = jnp.max(sizes + discounts * reward / jnp.maximum(stopping, _LEAST_STOPPING))
        factor = jnp.maximum(self.factor, 2 ** jnp.ceil(jnp.log2(needed / limit)))
        return Widening(factor, reward, stopping)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rainbow(Agent):
    """C51 (Bellemare and others, 2017) with prioritised replay: Dopamine's `JaxRainbowAgent`.

    It also takes the settings of `lerl.algorithms.dopamine.Agent`, such as `gamma` and `network`.

    Attributes:
        num_atoms: The points of the value distribution's support.
        vmin: The lowest of them. None means `-vmax`.
        vmax: The highest of them. None means Dopamine's 10 on Atari, MinAtar and its four classic
            tasks. Elsewhere it is fitted to `gamma` and to the rewards of some random play.
        widen_support: Whether a member doubles its support whenever the rewards that it meets have
            outgrown it. By default it does where `vmax` was fitted.
        replay_scheme: `'prioritized'` or `'uniform'`.
    """

    num_atoms: Count = 51
    vmin: float | None = None
    vmax: float | None = None
    widen_support: bool | None = None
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
    stock: ClassVar[Any] = rainbow_agent  # Dopamine's module for this agent.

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
        if self.widen_support or not getattr(self, "distributional", True):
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
        # Divided rewards would fall beneath a positive `vmin`.
        widens = self.widen_support is None and (self.vmin or 0) <= 0
        return dataclasses.replace(self, vmax=vmax + max(self.vmin or 0, 0), widen_support=widens)

    def init_optimizer(self, params: Params) -> Any:
        state = super().init_optimizer(params)
        return (state, Widening.first()) if self.widen_support else state

    def update(
        self, state: MemberState, batch: Batch, key: jax.Array
    ) -> tuple[MemberState, jax.Array]:
        if not self.widen_support:
            return super().update(state, batch, key)
        moments, widening = state.optimizer_state
        limit = max(self._highest_value, -self._lowest_value)
        widening = widening.after(batch, self.cumulative_gamma, limit)
        batch = batch._replace(rewards=batch.rewards / widening.factor)
        state, loss = super().update(state._replace(optimizer_state=moments), batch, key)
        return state._replace(optimizer_state=(state.optimizer_state, widening)), loss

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
        return self.stock.select_action(*self._view(member, state), *choice, self.support)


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
    stock: ClassVar[Any] = full_rainbow_agent

    @property
    def label(self) -> str:
        return "Full Rainbow"

    @property
    def hyperparameters(self) -> tuple[str, ...]:  # type: ignore[override]
        """Lists the settings that can evolve. Noisy layers leave no ε among them."""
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Atari100kRainbow(FullRainbow):
    """`FullRainbow` with the image augmentation of DrQ (Kostrikov and others, 2020).

    Attributes:
        data_augmentation: Whether each state that is learned from is shifted by up to four pixels,
            and brightened or darkened by up to a tenth.
    """

    data_augmentation: bool = False

    @property
    def label(self) -> str:
        return "Atari 100k Rainbow"

    def gradient_step(
        self, model: Model, member: MemberState, batch: Batch, key: jax.Array
    ) -> Update:
        if self.data_augmentation:
            key, first, second = jax.random.split(key, 3)
            batch = batch._replace(
                states=_augmented(first, batch.states),
                next_states=_augmented(second, batch.next_states),
            )
        return super().gradient_step(model, member, batch, key)


def _augmented(key: jax.Array, states: jax.Array) -> jax.Array:
    """Applies DrQ's augmentation. Dopamine divides by 255 before it, and our network after it."""
    if states.ndim < 4:
        raise ValueError("data_augmentation needs observations that are images.")
    images = states.reshape(*states.shape[:3], -1).astype(jnp.float32)
    return atari_100k_rainbow_agent.drq_image_augmentation(key, images).reshape(states.shape)
