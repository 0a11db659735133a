"""The distributions from which PPO and SAC draw actions. Any axes may come before an action's."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

_LOG_ROOT_OF_2_PI = math.log(2 * math.pi) / 2


class Categorical(NamedTuple):
    """Independent choices, one for each part of an action."""

    log_probabilities: jax.Array  # [part, choice]

    @property
    def mode(self) -> jax.Array:
        return self.log_probabilities.argmax(axis=-1)

    @property
    def entropy(self) -> jax.Array:
        return -jnp.sum(jnp.exp(self.log_probabilities) * self.log_probabilities, axis=(-2, -1))

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.categorical(key, self.log_probabilities)

    def log_probability(self, actions: jax.Array) -> jax.Array:
        is_chosen = jnp.arange(self.log_probabilities.shape[-1]) == actions[..., None]
        return jnp.sum(self.log_probabilities, axis=(-2, -1), where=is_chosen)


class Gaussian(NamedTuple):
    """Independent normal numbers."""

    mode: jax.Array
    log_scales: jax.Array

    @property
    def entropy(self) -> jax.Array:
        return jnp.sum(self.log_scales + _LOG_ROOT_OF_2_PI + 0.5, axis=-1)

    def sample(self, key: jax.Array) -> jax.Array:
        return self.mode + jnp.exp(self.log_scales) * jax.random.normal(key, self.mode.shape)

    def log_probability(self, actions: jax.Array) -> jax.Array:
        return self._log_density((actions - self.mode) * jnp.exp(-self.log_scales))

    def squashed_sample(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the tanh of a sample, and its log density (Haarnoja and others, 2018)."""
        noise = jax.random.normal(key, self.mode.shape)
        sample = self.mode + jnp.exp(self.log_scales) * noise
        # This is log(1 − tanh²), in a form that stays finite where tanh rounds to 1.
        log_slopes = 2 * (math.log(2) - sample - jax.nn.softplus(-2 * sample))
        return jnp.tanh(sample), self._log_density(noise) - log_slopes.sum(axis=-1)

    def _log_density(self, noise: jax.Array) -> jax.Array:
        return -jnp.sum(noise**2 / 2 + self.log_scales + _LOG_ROOT_OF_2_PI, axis=-1)
