"""The networks of SAC and PPO.

Dopamine's need tensorflow-probability, which fails on this JAX. Those with its names have its
layers, so that weights can pass between the two.
"""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from lerl.algorithms.distributions import Gaussian
from lerl.algorithms.dopamine.imports import networks
from lerl.algorithms.dopamine.networks import ImageNetwork

Activation = Literal["tanh", "relu"]
_GLOROT = nn.initializers.glorot_uniform()
_orthogonal = nn.initializers.orthogonal


def _layers(x: jax.Array, count: int, units: int, activation: Any, start: Any) -> jax.Array:
    x = x.astype(jnp.float32).reshape(-1)
    for _ in range(count):
        x = activation(nn.Dense(units, kernel_init=start)(x))
    return x


class _Perceptron(nn.Module):
    outputs: int
    num_layers: int
    hidden_units: int
    activation: Callable[[jax.Array], jax.Array]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = _layers(x, self.num_layers, self.hidden_units, self.activation, _GLOROT)
        return nn.Dense(self.outputs, kernel_init=_GLOROT)(x)


class ActorOutput(NamedTuple):
    mean_action: jax.Array
    sampled_action: jax.Array
    log_probability: jax.Array


class ActorCriticOutput(NamedTuple):
    actor: ActorOutput
    critic: tuple[jax.Array, jax.Array]


class ActorCriticNetwork(nn.Module):
    """SAC's actor and its two critics, as three perceptrons. Actions lie within [-1, 1]."""

    action_shape: tuple[int, ...]
    num_layers: int = 2
    hidden_units: int = 256
    activation: Callable[[jax.Array], jax.Array] = nn.relu

    def setup(self) -> None:
        layers = self.num_layers, self.hidden_units, self.activation
        self._actor = _Perceptron(2 * math.prod(self.action_shape), *layers)
        self._critic1, self._critic2 = _Perceptron(1, *layers), _Perceptron(1, *layers)

    def __call__(
        self, state: jax.Array, key: jax.Array, mean_action: bool = True
    ) -> ActorCriticOutput:
        """Returns the actor's output, and the critics' for its mean action or else its sample."""
        actor = self.actor(state, key)
        action = actor.mean_action if mean_action else actor.sampled_action
        return ActorCriticOutput(actor, self.critic(state, action))

    def actor(self, state: jax.Array, key: jax.Array) -> ActorOutput:
        policy, shape = Gaussian(*jnp.split(self._actor(state), 2)), self.action_shape
        sample, log_density = policy.squashed_sample(key)
        return ActorOutput(jnp.tanh(policy.mode).reshape(shape), sample.reshape(shape), log_density)

    def critic(self, state: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        both = jnp.concatenate([state.astype(jnp.float32).reshape(-1), action.reshape(-1)])
        return self._critic1(both), self._critic2(both)


class PPONetworkType(NamedTuple):
    """What a network for PPO returns.

    Attributes:
        logits: One for each of `num_actions`. For a `continuous` action they are its means.
        value: The state's value, as one number.
        log_scales: The logarithm of each standard deviation of a `continuous` action.
        memory: A `recurrent` network's next memory.
    """

    logits: jax.Array
    value: jax.Array
    log_scales: jax.Array | None = None
    memory: Any = None


def _remembering(x: jax.Array, memory: jax.Array | None, units: int) -> tuple[jax.Array, jax.Array]:
    """Returns the features with a GRU's state beside them, and that state."""
    memory, _ = nn.GRUCell(units, name="memory")(jnp.zeros(units) if memory is None else memory, x)
    return jnp.concatenate([x, memory]), memory


def _log_scales(network: nn.Module, count: int) -> jax.Array:
    return network.param("log_scales", nn.initializers.zeros, (count,))


class _Tower(nn.Module):
    """PPO's actor or its critic."""

    outputs: int
    gain: float  # Of the last layer's first weights.
    has_layer_of_scales: bool  # As in Dopamine, it is given ones, so no state changes them.
    recurrent: bool
    num_layers: int
    hidden_units: int
    activation: Activation

    @nn.compact
    def __call__(self, x: jax.Array, memory: jax.Array | None) -> tuple[jax.Array, Any, Any]:
        activation, start = getattr(nn, self.activation), _orthogonal(math.sqrt(2))
        x = features = _layers(x, self.num_layers, self.hidden_units, activation, start)
        if self.recurrent:
            x, memory = _remembering(x, memory, self.hidden_units)
        outputs = nn.Dense(self.outputs, kernel_init=_orthogonal(self.gain))(x)
        if not self.has_layer_of_scales:
            return outputs, None, memory
        layer = nn.Dense(self.outputs, kernel_init=nn.initializers.zeros)
        return outputs, layer(jnp.ones_like(features)), memory


class PPOActorCriticNetwork(nn.Module):
    """PPO's network for vectors: an actor and a critic, which share no layer and no memory."""

    num_actions: int
    continuous: bool = False
    recurrent: bool = False
    num_layers: int = 2
    hidden_units: int = 64
    activation: Activation = "tanh"
    plain_log_scales: bool = False

    @nn.compact
    def __call__(self, state: jax.Array, memory: jax.Array | None = None) -> PPONetworkType:
        layers = self.recurrent, self.num_layers, self.hidden_units, self.activation
        has_layer = self.continuous and not self.plain_log_scales
        actor = _Tower(self.num_actions, 0.1, has_layer, *layers, name="_actor")
        critic = _Tower(1, 1.0, False, *layers, name="_critic")
        logits, log_scales, first = actor(state, None if memory is None else memory[0])
        value, _, second = critic(state, None if memory is None else memory[1])
        memory = jnp.stack([first, second]) if self.recurrent else None
        if self.continuous and self.plain_log_scales:
            log_scales = _log_scales(self, self.num_actions)
        return PPONetworkType(logits, value[0], log_scales, memory)


def _heads(network: Any, x: jax.Array, memory: jax.Array | None) -> PPONetworkType:
    """Applies Dopamine's actor and critic to the features that they share."""
    log_scales = _log_scales(network, network.num_actions) if network.continuous else None
    if network.recurrent:
        x, memory = _remembering(x, memory, len(x))
    logits = networks.PPOActorNetwork(network.num_actions, name="_actor")(x)
    value = networks.PPOCriticNetwork(name="_critic")(x)
    return PPONetworkType(logits, value[0], log_scales, memory)


class PPODiscreteActorCriticNetwork(nn.Module):
    """PPO's network for Atari: Nature's layers, which the actor and the critic share."""

    num_actions: int
    continuous: bool = False
    recurrent: bool = False

    @nn.compact
    def __call__(self, state: jax.Array, memory: jax.Array | None = None) -> PPONetworkType:
        return _heads(self, networks.PPOSharedNetwork(name="_shared_network")(state), memory)


class ImagePPONetwork(ImageNetwork):
    """`ImageDQNNetwork`'s layers for PPO, which the actor and the critic share."""

    continuous: bool = False
    recurrent: bool = False

    @nn.compact
    def __call__(self, state: jax.Array, memory: jax.Array | None = None) -> PPONetworkType:
        return _heads(self, self.features(state), memory)
