"""PQN: Gallici and others, "Simplifying Deep Temporal Difference Learning" (2024)."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, Self, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from lerl import cpu
from lerl.algorithms.actions import masked
from lerl.algorithms.base import Algorithm, Context, Rollout, optimizer_label, own_optimizer
from lerl.algorithms.dopamine.imports import atari_lib
from lerl.algorithms.dopamine.networks import ImageDQNNetwork
from lerl.algorithms.precision import ComputeDtype, for_computing
from lerl.algorithms.returns import lambda_returns, next_values
from lerl.common.errors import InputError
from lerl.common.settings import Count, Fraction, Positive, Range, unbind
from lerl.cpu.batch_last import dense_of_normalised_convolution
from lerl.envs import Spec
from lerl.population import MemberState, Params, take, with_trained

_HE_NORMAL = nn.initializers.he_normal()


class _Normalised(nn.Module):
    """A layer, LayerNorm and ReLU. They are one module, so that a crossover keeps them together."""

    create_layer: Callable[[], nn.Module]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return nn.relu(nn.LayerNorm(use_fast_variance=False)(self.create_layer()(x)))


def _dense(name: str, units: int, **options: Any) -> nn.Module:
    return _Normalised(lambda: nn.Dense(units, **options), name=name)


def _convolution(name: str, features: int, size: int, stride: int) -> nn.Module:
    shape = features, (size, size), stride, "VALID"
    return _Normalised(lambda: nn.Conv(*shape, kernel_init=_HE_NORMAL), name=name)


class PQNDenseNetwork(nn.Module):
    """PQN's network for vectors: dense layers, each with LayerNorm."""

    num_actions: int
    num_layers: int = 2
    hidden_units: int = 256

    @nn.compact
    def __call__(self, x: jax.Array) -> Any:
        x = x.astype(jnp.float32).reshape(-1)
        for layer in range(self.num_layers):
            x = _dense(f"dense_{layer}", self.hidden_units)(x)
        return atari_lib.DQNNetworkType(nn.Dense(self.num_actions, name="output")(x))


class PQNMinatarNetwork(nn.Module):
    """PQN's network for MinAtar: Young and Tian's, with LayerNorm after each hidden layer."""

    num_actions: int
    hidden_units: int = 128

    @nn.compact
    def __call__(self, x: jax.Array) -> Any:
        x = _convolution("conv_0", 16, 3, 1)(x.astype(jnp.float32).reshape(*x.shape[:2], -1))
        x = _dense("dense_0", self.hidden_units, kernel_init=_HE_NORMAL)(x.reshape(-1))
        return atari_lib.DQNNetworkType(nn.Dense(self.num_actions, name="output")(x))


def _minatar_q_values(params: Params, observations: jax.Array) -> jax.Array:
    """Applies `PQNMinatarNetwork` to a batch, in the form that a CPU is quickest at."""
    first, second, output = (params["params"][name] for name in ("conv_0", "dense_0", "output"))
    images = observations.reshape(*observations.shape[:3], -1)
    x = dense_of_normalised_convolution(
        images, first["Conv_0"], first["LayerNorm_0"], second["Dense_0"]
    )
    normalised = nn.LayerNorm(use_fast_variance=False).apply({"params": second["LayerNorm_0"]}, x)
    return nn.relu(cast(jax.Array, normalised)) @ output["kernel"] + output["bias"]


class PQNNatureNetwork(nn.Module):
    """PQN's network for Atari: Nature's, with LayerNorm after each hidden layer."""

    num_actions: int
    hidden_units: int = 512

    @nn.compact
    def __call__(self, x: jax.Array) -> Any:
        x = x.astype(jnp.float32) / 255
        for layer, shape in enumerate([(32, 8, 4), (64, 4, 2), (64, 3, 1)]):
            x = _convolution(f"conv_{layer}", *shape)(x)
        x = _dense("dense_0", self.hidden_units, kernel_init=_HE_NORMAL)(x.reshape(-1))
        return atari_lib.DQNNetworkType(nn.Dense(self.num_actions, name="output")(x))


_DEFAULT_NETWORKS = {
    "vector": PQNDenseNetwork,
    "minatar": PQNMinatarNetwork,
    "atari": PQNNatureNetwork,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PQN(Algorithm):
    """Q(λ) on rollouts from many environments, with no replay and no target network.

    Set `Runner.num_envs` with it. The defaults are the authors' for Atari, where they use 128
    environments. Schedules count a member's steps in all of its environments.

    Attributes:
        network: A Flax module that takes `num_actions`, and maps one observation to a
            `DQNNetworkType`. By default it is the authors' for the kind of environment.
        num_steps: The steps of each environment in one rollout.
        num_epochs: The passes over each rollout.
        num_minibatches: The updates in one pass. It must divide `num_steps` × `Runner.num_envs`.
        gamma: The discount.
        lambda_: The λ of the returns. 0 gives one-step Q-learning.
        reward_scale: Multiplies the rewards that are learned from, but not those reported.
        learning_rate: The optimiser's.
        anneal_steps: The learning rate falls linearly to 0 at this step, or at the run's end if
            that is an iteration or more later. None keeps it constant.
        optimizer: In place of RAdam, a function from `learning_rate` to an Optax transformation.
        max_gradient_norm: Gradients are clipped to this global norm.
        epsilon_train: The ε to which exploration falls from 1.
        epsilon_decay_period: The steps over which it falls.
        epsilon_eval: The ε in evaluation.
        exploration_fn: `f(key, q_values, epsilon)` gives an action in training, in place of
            ε-greedy.
        compute_dtype: `'bfloat16'` rounds the operands of the network's products, for a GPU's sake.
    """

    network: Callable[..., Any] | None = None
    num_steps: Count = 32
    num_epochs: Annotated[Count, Range(at_most=1_000)] = 2
    num_minibatches: Count = 32
    gamma: Fraction = 0.99
    lambda_: Fraction = 0.65
    reward_scale: Positive = 1.0
    learning_rate: Positive = 2.5e-4
    anneal_steps: Count | None = None
    optimizer: Callable[..., Any] | None = None
    max_gradient_norm: Positive = 10.0
    epsilon_train: Fraction = 0.001
    epsilon_decay_period: Count = 5_000_000
    epsilon_eval: Fraction = 0.001
    exploration_fn: Callable[..., Any] | None = None
    compute_dtype: ComputeDtype = "float32"

    image_network: ClassVar[str | None] = "ImageDQNNetwork"
    hyperparameters: ClassVar[tuple[str, ...]] = (
        "learning_rate",
        "gamma",
        "lambda_",
        "epsilon_train",
    )

    def init(self, key: jax.Array) -> MemberState:
        key, init_key = jax.random.split(key)
        online = self._network.init(init_key, self.blank_observation())
        return MemberState(online, None, self._optimizer.init(online), key, jnp.int32(0))

    def act(
        self, state: MemberState, observations: jax.Array, eval_mode: bool
    ) -> tuple[MemberState, jax.Array, jax.Array]:
        """Acts ε-greedily. The extras are the values that the returns bootstrap from."""
        key, explore_key, action_key = jax.random.split(state.key, 3)
        q_values = masked(self._fast_q_values(state.online, observations), state.action_masks)
        epsilon = self.epsilon_eval if eval_mode else self.epsilon_of(state)
        explores = jax.random.uniform(explore_key, (len(q_values),)) < epsilon
        random_actions = jax.random.randint(action_key, (len(q_values),), 0, self.num_actions)
        actions = jnp.where(explores, random_actions, q_values.argmax(axis=1))
        if self.exploration_fn is not None and not eval_mode:
            keys = jax.random.split(explore_key, len(q_values))
            actions = jax.vmap(self.exploration_fn, (0, 0, None))(keys, q_values, epsilon)
        return state._replace(key=key), actions, q_values.max(axis=1)

    def train(self, state: MemberState, rollout: Rollout) -> tuple[MemberState, jax.Array]:
        targets = lambda_returns(
            self.reward_scale * rollout.rewards,
            self._next_values(state.online, rollout),
            rollout.terminated,
            rollout.truncated,
            self.value_of("gamma", state),
            self.value_of("lambda_", state),
        )
        observations = rollout.observations.reshape(targets.size, -1)
        examples = observations, rollout.actions.ravel(), targets.ravel()
        rate = self._annealed(self.value_of("learning_rate", state), state.steps - targets.size)

        def update(carry: tuple[Params, Any], chosen: jax.Array) -> tuple[Any, jax.Array]:
            online, optimizer_state = carry
            gradient = self._fast(jax.value_and_grad(self._loss), large_batch=True)
            loss, gradients = gradient(online, *take(examples, chosen))
            directions, optimizer_state = self._optimizer.update(gradients, optimizer_state, online)
            stepped = jax.tree.map(lambda weight, step: weight - rate * step, online, directions)
            return (with_trained(online, stepped), optimizer_state), loss

        keys = jax.random.split(state.key, 1 + self.num_epochs)
        orders = jax.vmap(lambda key: jax.random.permutation(key, targets.size))(keys[1:])
        minibatches = orders.reshape(self.num_epochs * self.num_minibatches, -1)
        (online, optimizer_state), losses = jax.lax.scan(
            update, (state.online, state.optimizer_state), minibatches
        )
        state = state._replace(online=online, optimizer_state=optimizer_state, key=keys[0])
        return state, losses.mean()

    def with_weights(self, untrained: MemberState, online: Params) -> MemberState:
        """Starts the optimiser afresh too, since some keep a copy of their first weights."""
        return untrained._replace(online=online, optimizer_state=self._optimizer.init(online))

    def q_values(self, params: Params, observation: jax.Array) -> jax.Array:
        return self._network.apply(params, observation).q_values

    def epsilon_of(self, state: MemberState) -> jax.Array:
        last = self.value_of("epsilon_train", state)
        return jnp.asarray(optax.linear_schedule(1.0, last, self.epsilon_decay_period)(state.steps))

    @property
    def rollout_steps(self) -> int:
        return self.num_steps

    @property
    def optimizer_name(self) -> str:
        return "radam" if self.optimizer is None else optimizer_label(self.optimizer)

    def with_defaults(self, spec: Spec) -> Self:
        network = self.network or {**_DEFAULT_NETWORKS, "image": ImageDQNNetwork}[spec.network_kind]
        return dataclasses.replace(super().with_defaults(spec), network=network)

    def perception(self, names: Sequence[str] | None = None) -> frozenset[str]:
        """Names the layers that perceive. In our own networks, each brings its LayerNorm along."""
        layers, (network, _) = super().perception(names), unbind(cast(Any, self.network))
        if names is None and network in _DEFAULT_NETWORKS.values():
            return super().perception([layer.partition("/")[0] for layer in layers])
        return layers

    def bind(self, context: Context) -> Self:
        steps = self.num_steps * context.num_envs
        if steps % self.num_minibatches:
            raise InputError(
                f"PQNAgent.num_minibatches is {self.num_minibatches}, which does not divide a "
                f"rollout of {steps:,} steps: PQNAgent.num_steps × Runner.num_envs."
            )
        return super().bind(context)

    def _next_values(self, params: Params, rollout: Rollout) -> jax.Array:
        def value_after(step: Rollout) -> jax.Array:
            q_values = self._fast_q_values(params, step.next_observations)
            return masked(q_values, step.next_action_masks).max(axis=1)

        return next_values(rollout, rollout.extras, value_after)

    def _loss(
        self, params: Params, observations: jax.Array, actions: jax.Array, targets: jax.Array
    ) -> jax.Array:
        params = with_trained(jax.lax.stop_gradient(params), params)
        q_values = self._batch_q_values(params, observations)
        chosen = jnp.sum(q_values * jax.nn.one_hot(actions, self.num_actions), axis=1)
        return optax.l2_loss(chosen, targets).mean()

    def _batch_q_values(self, params: Params, observations: jax.Array) -> jax.Array:
        observations = observations.reshape(-1, *self.blank_observation().shape)
        if self._is_batch_last:
            return _minatar_q_values(params, observations)
        return jax.vmap(self.q_values, in_axes=(None, 0))(params, observations)

    def _fast_q_values(self, params: Params, observations: jax.Array) -> jax.Array:
        return self._fast(self._batch_q_values, len(observations) > 1)(params, observations)

    def _fast(self, function: Callable[..., Any], large_batch: bool) -> Callable[..., Any]:
        return function if self._is_batch_last else cpu.fast_products(function, large_batch)

    @functools.cached_property
    def _is_batch_last(self) -> bool:
        assert self.network is not None
        is_ours = type(self.network(num_actions=self.num_actions)) is PQNMinatarNetwork
        return is_ours and self.compute_dtype == "float32" and cpu.is_enabled()

    def _annealed(self, rate: Any, steps: jax.Array) -> jax.Array | float:
        if self.anneal_steps is None:
            return rate
        return rate * jnp.maximum(1 - steps / self.anneal_steps, 0)

    @functools.cached_property
    def _network(self) -> Any:
        assert self.network is not None
        return for_computing(self.network(num_actions=self.num_actions), self.compute_dtype)

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        """Returns an optimiser that gives the step up the loss, for a learning rate of 1."""
        scaling = optax.scale_by_radam()
        if self.optimizer is not None:
            own = own_optimizer(self.optimizer, self.learning_rate)
            scaling = optax.chain(own, optax.scale(-1 / self.learning_rate))
        return optax.chain(optax.clip_by_global_norm(self.max_gradient_norm), scaling)
