"""The policy and its critic: one network, with the statistics that scale its inputs and value."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization, traverse_util

from darlei.morphology.anatomy import Joints
from darlei.morphology.genotype import MAX_JOINTS
from darlei.physics.interface import Body, Creatures
from darlei.settings import PPO
from darlei.tasks.rules import SEEN_PARTS, scaled_joint_positions

with contextlib.redirect_stdout(io.StringIO()):  # Brax loads MJX, which misses Warp aloud.
    from brax.training.acme import running_statistics

Statistics: TypeAlias = running_statistics.RunningStatisticsState
OBSERVATION_CLIP = 5.0


class Gaussian(NamedTuple):
    """A policy of independent normal actions. Its methods sum over the joints in `has_joint`."""

    mean: jax.Array
    log_std: jax.Array

    def log_probability(self, action: jax.Array, has_joint: jax.Array) -> jax.Array:
        each = jax.scipy.stats.norm.logpdf(action, self.mean, jnp.exp(self.log_std))
        return jnp.sum(each * has_joint, axis=-1)

    def entropy(self, has_joint: jax.Array) -> jax.Array:
        return jnp.sum((self.log_std + 0.5 * jnp.log(2 * jnp.pi * jnp.e)) * has_joint, axis=-1)

    def kl_to(self, other: Gaussian, has_joint: jax.Array) -> jax.Array:
        spread = jnp.exp(2 * self.log_std) + (self.mean - other.mean) ** 2
        each = other.log_std - self.log_std + spread / (2 * jnp.exp(2 * other.log_std)) - 0.5
        return jnp.sum(each * has_joint, axis=-1)


class ActorCritic(nn.Module):
    """Maps a normalised observation to the policy and the normalised value."""

    settings: PPO

    @nn.compact
    def __call__(
        self, features: jax.Array, joints: Joints | None = None
    ) -> tuple[Gaussian, jax.Array]:
        if self.settings.network is None:
            mean, value = self._perceptron(features)
        else:
            mean, value = self.settings.network(name="network")(features, joints)
        shapes = (*features.shape[:-1], MAX_JOINTS), features.shape[:-1]
        if (mean.shape, value.shape) != shapes:
            raise ValueError(
                f"for features of {features.shape} it must return the shapes {shapes}, not "
                f"{mean.shape, value.shape}"
            )
        initial = nn.initializers.constant(self.settings.initial_log_std)
        return Gaussian(mean, self.param("log_std", initial, (MAX_JOINTS,))), value

    @nn.nowrap
    def _perceptron(self, features: jax.Array) -> tuple[jax.Array, jax.Array]:
        # PyTorch's default, under which the paper's settings were tuned.
        weights = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
        for index, size in enumerate(self.settings.hidden_sizes):
            features = _elu(nn.Dense(size, kernel_init=weights, name=f"hidden{index}")(features))
        mean = nn.Dense(MAX_JOINTS, kernel_init=weights, name="mean")(features)
        return mean, nn.Dense(1, kernel_init=weights, name="value")(features)[..., 0]


class Agent(NamedTuple):
    """A body's learned state: the network's weights, and the running statistics that scale it."""

    params: Any
    observations: Statistics
    values: Statistics
    joints: Joints | None = None  # The body's joints, which only a user's network is given.

    @classmethod
    def create(
        cls, key: jax.Array, observation_size: int, settings: PPO, joints: Joints | None = None
    ) -> Agent:
        """Returns an agent with random weights, which has seen nothing yet."""
        return cls(
            params=ActorCritic(settings).init(
                key, _seen_parts(jnp.zeros(observation_size), settings), joints
            ),
            observations=_initial_statistics((observation_size,)),
            values=_initial_statistics(()),
            joints=joints,
        )

    def features(self, observation: jax.Array, settings: PPO) -> jax.Array:
        """Returns what the network sees: the chosen parts of the normalised observation."""
        normalised = running_statistics.normalize(observation, self.observations, OBSERVATION_CLIP)
        return _seen_parts(normalised, settings)

    def predict(self, observation: jax.Array, settings: PPO) -> tuple[Gaussian, jax.Array]:
        """Returns the policy at `observation`, and its value in units of scaled reward."""
        features = self.features(observation, settings)
        output: Any = ActorCritic(settings).apply(self.params, features, self.joints)
        policy, value = output
        if (limit := settings.max_normalised_value) is not None:
            value = jnp.clip(value, -limit, limit)
        return policy, running_statistics.denormalize(value, self.values)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns plain arrays by path, such as `params/params/mean/kernel`, for `numpy.savez`."""
        flat = traverse_util.flatten_dict(serialization.to_state_dict(self), sep="/")
        return {path: np.asarray(array) for path, array in flat.items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], settings: PPO) -> Agent:
        """Returns the agent whose `to_arrays` gave `arrays`."""
        size = arrays["observations/mean"].size
        joints = Joints.blank() if settings.network else None
        # Only its structure is needed, so nothing is compiled.
        blank = jax.eval_shape(lambda x: cls.create(jax.random.key(0), size, settings, x), joints)
        on_device = {path: jnp.asarray(array) for path, array in arrays.items()}
        stored = {"joints": None} | traverse_util.unflatten_dict(on_device, "/")
        return serialization.from_state_dict(blank, stored)


def with_feedback(action: jax.Array, body: Body, creatures: Creatures, settings: PPO) -> jax.Array:
    """Returns what the motors are given: `action`, less the gains times angles and speeds.

    The feedback is a part of the policy, so the task stays as it is.
    """
    if not (settings.position_gain or settings.velocity_gain):
        return action
    angles = scaled_joint_positions(body, creatures)
    return action - feedback(angles, creatures.joint_velocities, body, settings)


def feedback(angles: jax.Array, speeds: jax.Array, body: Body, settings: PPO) -> jax.Array:
    """Returns what is taken off each action. A joint that turns freely has no pose to hold."""
    pull = settings.position_gain * angles * body.is_limited + settings.velocity_gain * speeds
    return body.motors.feedback * pull


def _seen_parts(observation: jax.Array, settings: PPO) -> jax.Array:
    parts = SEEN_PARTS[settings.observation]
    return jnp.concatenate([observation[..., part] for part in parts], axis=-1)


def _elu(x: jax.Array) -> jax.Array:
    """Computes ELU more quickly than `nn.elu`, whose `expm1` XLA makes of `exp` and `tanh`."""
    return jnp.where(x > 0, x, jnp.exp(jnp.minimum(x, 0)) - 1)


def _initial_statistics(shape: tuple[int, ...]) -> Statistics:
    # A Python float here would change its type after one update, and compile everything twice.
    return running_statistics.init_state(jnp.zeros(shape), std_eps=jnp.float32(1e-5))
