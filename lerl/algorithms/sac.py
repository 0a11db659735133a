"""SAC: Haarnoja and others, "Soft Actor-Critic Algorithms and Applications" (2018)."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import gymnasium
import jax
import jax.numpy as jnp
import optax

from lerl import cpu
from lerl.algorithms.actions import Bounds
from lerl.algorithms.actor_critics import ActorCriticNetwork
from lerl.algorithms.dopamine.agent import OptimizerKind, ReplayScheme
from lerl.algorithms.off_policy import OffPolicy
from lerl.algorithms.precision import ComputeDtype, for_computing
from lerl.common.errors import InputError
from lerl.common.settings import Count, Fraction, Positive, unbind
from lerl.envs import Spec
from lerl.population import MemberState, Params, with_trained
from lerl.replay import Batch


class Learning(NamedTuple):
    """SAC's `optimizer_state`. So a child inherits the temperature α, and no mutation meets it."""

    log_alpha: jax.Array
    moments: Any  # For the pair of the weights and `log_alpha`.


@dataclasses.dataclass(frozen=True, kw_only=True)
class SAC(OffPolicy):
    """Soft actor-critic, for continuous actions: Dopamine's `SACAgent`.

    Its networks see each action scaled from the environment's bounds to [-1, 1].

    Attributes:
        network: A Flax module like `ActorCriticNetwork`, which is the default.
        num_layers: The hidden layers of the actor, and of each critic.
        hidden_units: The units in each.
        reward_scale_factor: Multiplies the rewards that are learned from, but not those reported.
        target_update_type: `'soft'` moves the target network after each update. `'hard'` copies
            the weights every `target_update_period` steps.
        target_smoothing_coefficient: The share of the way that a soft update moves.
        target_entropy: The entropy toward which the temperature is learned. By default it is minus
            half of the numbers in an action.
        optimizer: `'adam'`, `'rmsprop'`, `'sgd'`, or a function from `learning_rate` to an Optax
            transformation.
        replay_scheme: `'uniform'`, or `'prioritized'` by the critics' loss.
        compute_dtype: `'bfloat16'` rounds the operands of the network's products, for a GPU's sake.
    """

    update_period: Count = 1
    target_update_period: Count = 1_000
    network: Callable[..., Any] | None = None
    num_layers: Count = 2
    hidden_units: Count = 256
    reward_scale_factor: Positive = 1.0
    target_update_type: Literal["soft", "hard"] = "soft"
    target_smoothing_coefficient: Fraction = 0.005
    target_entropy: float | None = None
    optimizer: OptimizerKind = "adam"
    replay_scheme: ReplayScheme = "uniform"
    compute_dtype: ComputeDtype = "float32"

    action_spaces: ClassVar = (gymnasium.spaces.Box,)
    run_settings: ClassVar[tuple[str, ...]] = ("optimizer", "replay")
    network_fields: ClassVar[tuple[str, ...]] = ("action_shape", "num_layers", "hidden_units")
    loss_tag: ClassVar[str] = "Losses/Critic"
    hyperparameters: ClassVar[tuple[str, ...]] = (
        "learning_rate",
        "gamma",
        "reward_scale_factor",
        "target_smoothing_coefficient",
        "target_entropy",
    )

    def init(self, key: jax.Array) -> MemberState:
        key, init_key = jax.random.split(key)
        online = self._network.init(init_key, self.blank_observation(), init_key)
        return self.with_weights(MemberState(None, None, None, key, jnp.int32(0)), online)

    def with_weights(self, untrained: MemberState, online: Params) -> MemberState:
        log_alpha = jnp.float32(0)
        learning = Learning(log_alpha, self._optimizer.init((online, log_alpha)))
        return untrained._replace(online=online, target=online, optimizer_state=learning)

    def act(
        self, state: MemberState, observations: jax.Array, eval_mode: bool
    ) -> tuple[MemberState, jax.Array, None]:
        """Samples an action, or takes the mean in evaluation. Until it learns, any will do."""
        key, action_key = jax.random.split(state.key)
        keys = jax.random.split(action_key, len(observations))
        mean, sampled, _ = cpu.fast_products(self._actor)(state.online, observations, keys)
        if not eval_mode:
            at_random = jax.random.uniform(action_key, mean.shape, minval=-1, maxval=1)
            sampled = jnp.where(self.is_warm(state), sampled, at_random)
        return state._replace(key=key), self._bounds.scaled(mean if eval_mode else sampled), None

    def update(
        self, state: MemberState, batch: Batch, key: jax.Array
    ) -> tuple[MemberState, jax.Array]:
        """Makes Dopamine's update, by the gradient of the mean. Returns the critics' losses."""
        batch = batch._replace(actions=self._bounds.in_units(batch.actions))
        learning, gradient = state.optimizer_state, jax.grad(self._loss, has_aux=True)
        trained = state.online, learning.log_alpha
        gradients, losses = cpu.fast_products(gradient, True)(trained, state, batch, key)
        changes, moments = self._optimizer.update(gradients, learning.moments, trained)
        online, log_alpha = optax.apply_updates(trained, self.at_own_rate(changes, state))
        online, target = with_trained(state.online, online), state.target
        if self.target_update_type == "soft":
            share = self.value_of("target_smoothing_coefficient", state)
            target = optax.incremental_update(online, target, share)
        learning = Learning(log_alpha, moments)
        return state._replace(online=online, target=target, optimizer_state=learning), losses

    def _loss(
        self, trained: tuple[Params, jax.Array], state: MemberState, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Sums the paper's three losses. Gradients pass through `trained`, and not `state`."""
        (params, log_alpha), alpha = trained, jnp.exp(state.optimizer_state.log_alpha)
        keys = jax.vmap(jax.random.split)(jax.random.split(key, len(batch.rewards)))

        # As in Dopamine, the target network's own actor gives the next action, which is its mean.
        later, _, log_density = self._actor(state.target, batch.next_states, keys[:, 0])
        value = self._critics(state.target, batch.next_states, later).min(0) - alpha * log_density
        rewards = self.value_of("reward_scale_factor", state) * batch.rewards
        targets = rewards + self.cumulative_gamma * (1 - batch.terminals) * value
        critic_losses = ((self._critics(params, batch.states, batch.actions) - targets) ** 2).sum(0)

        _, actions, log_density = self._actor(params, batch.states, keys[:, 1])
        worth = self._critics(state.online, batch.states, actions).min(0)
        excess = jax.lax.stop_gradient(-log_density - self.value_of("target_entropy", state))
        losses = (
            batch.weights * critic_losses / 2 + alpha * log_density - worth + log_alpha * excess
        )
        return losses.mean(), critic_losses

    def _actor(self, params: Params, states: jax.Array, keys: jax.Array) -> Any:
        return jax.vmap(functools.partial(self._network.apply, params, method="actor"))(
            states, keys
        )

    def _critics(self, params: Params, states: jax.Array, actions: jax.Array) -> jax.Array:
        """Returns values as [critic, transition]."""
        critic = functools.partial(self._network.apply, params, method="critic")
        return jnp.stack(jax.vmap(critic)(states, actions)).reshape(2, -1)

    def sync_target(self, state: MemberState) -> MemberState:
        return state if self.target_update_type == "soft" else super().sync_target(state)

    def q_values(self, params: Params, observation: jax.Array) -> jax.Array:
        """Returns the mean action and its values, for a crossover to be fitted to."""
        action = self._actor(params, observation[None], jax.random.PRNGKey(0)[None])[0]
        values = self._critics(params, observation[None], jax.lax.stop_gradient(action))
        return jnp.append(action, values)

    def readings(self, state: MemberState, observations: jax.Array) -> dict[str, jax.Array]:
        outputs = jax.vmap(self.q_values, in_axes=(None, 0))(state.online, observations)
        return {"values": outputs[:, -2:].min(axis=1)}

    @property
    def has_large_batches(self) -> bool:
        return True

    @property
    def is_prioritised(self) -> bool:
        return self.replay_scheme == "prioritized"

    def with_defaults(self, spec: Spec) -> Self:
        fitted, space = super().with_defaults(spec), spec.action_space
        if not Bounds.of(space).is_bounded.all():
            raise InputError(
                f"SAC needs actions with bounds, and {spec.name}'s are {space}. Give them bounds, "
                "or set create_agent.agent_name to 'ppo'."
            )
        usual = -math.prod(space.shape or ()) / 2
        entropy = usual if self.target_entropy is None else self.target_entropy
        network = self.network or ActorCriticNetwork
        return dataclasses.replace(fitted, network=network, target_entropy=entropy)

    def perception(self, names: Sequence[str] | None = None) -> frozenset[str]:
        """Names the layers that perceive. In our network, they are the first of all three parts."""
        assert self.network is not None
        if names is None and unbind(self.network)[0] is ActorCriticNetwork:
            names = [f"{part}/Dense_0" for part in ("_actor", "_critic1", "_critic2")]
        return super().perception(names)

    @property
    def action_shape(self) -> tuple[int, ...]:
        return self.actions.blank.shape

    @functools.cached_property
    def _network(self) -> Any:
        assert self.network is not None
        given = {name: getattr(self, name) for name in self.network_fields}
        return for_computing(self.network(**given), self.compute_dtype)

    @functools.cached_property
    def _optimizer(self) -> optax.GradientTransformation:
        return self.context.optimizer.create(self.optimizer)

    @property
    def _bounds(self) -> Bounds:
        return Bounds.of(self.action_space)
