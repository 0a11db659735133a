"""Follows a member's episodes from step to step, and sums up what happens in a phase."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lerl.algorithms.base import push_frame
from lerl.envs import TimeStep
from lerl.evolution.crossover import PROBED_STATES


class Metrics(NamedTuple):
    """Sums over a phase: JAX arrays during it, and NumPy arrays by member afterwards."""

    steps: Any
    rewards: Any  # Of all those steps, whether or not their episodes ended.
    episodes: Any  # Those that ended.
    returns: Any
    lengths: Any
    largest_reward: Any  # In size, as it is before any clipping of ours.
    updates: Any  # The calls of `train` that gave a loss.
    losses: Any
    # The first step, from 1, at which the environment gave a number that is not finite. Or else 0.
    bad_reward_step: Any
    bad_frame_step: Any
    bad_mask_step: Any  # Likewise, at which it left no legal action.
    # In training, the sums of the numbers in episodes' last infos, by name. Afterwards their means.
    infos: Any = None

    @classmethod
    def zeros(cls, members: int) -> "Metrics":
        count, total = np.zeros(members, np.int32), np.zeros(members, np.float32)
        return cls(count, total, count, total, count, total, count, total, count, count, count)

    def with_step(self, before: "Episodes", timestep: TimeStep) -> "Metrics":
        """Counts one step of every environment, whose episodes were as `before`."""
        steps, ended = self.steps + len(timestep.reward), timestep.is_last

        def first_fault(so_far: jax.Array, values: jax.Array) -> jax.Array:
            if not jnp.issubdtype(values.dtype, jnp.floating):
                return so_far
            return jnp.where(~jnp.isfinite(values).all() & (so_far == 0), steps, so_far)

        def with_info(total: jax.Array, numbers: jax.Array) -> jax.Array:
            return total + jnp.sum(numbers, where=ended)

        return self._replace(
            steps=steps,
            rewards=self.rewards + timestep.earned.sum(),
            episodes=self.episodes + ended.sum(),
            returns=self.returns + jnp.sum(before.returns + timestep.earned, where=ended),
            lengths=self.lengths + jnp.sum(before.steps + 1, where=ended),
            largest_reward=jnp.maximum(self.largest_reward, jnp.abs(timestep.reward).max()),
            bad_reward_step=first_fault(self.bad_reward_step, timestep.reward),
            bad_frame_step=first_fault(self.bad_frame_step, timestep.frame),
            infos=self.infos and jax.tree.map(with_info, self.infos, timestep.info),
        )

    def with_masks(self, have_legal_action: jax.Array) -> "Metrics":
        """Notes whether the observations that come next all leave a legal action."""
        is_first = ~have_legal_action.all() & (self.bad_mask_step == 0)
        return self._replace(bad_mask_step=jnp.where(is_first, self.steps + 1, self.bad_mask_step))

    def mean_infos(self) -> dict[str, np.ndarray]:
        """Returns a finished phase's means by member, which are NaN where no episode ended."""
        episodes = np.where(self.episodes, self.episodes, np.nan)
        return {name: sums / episodes for name, sums in (self.infos or {}).items()}

    def with_loss(self, loss: jax.Array) -> "Metrics":
        """Counts a call of `train`, unless its loss is NaN, which stands for no update."""
        is_update = ~jnp.isnan(loss)
        losses = self.losses + jnp.where(is_update, loss, 0)
        return self._replace(updates=self.updates + is_update, losses=losses)


class Episodes(NamedTuple):
    """One member's episodes under way, and the last that ended, by environment."""

    observations: jax.Array
    steps: jax.Array
    returns: jax.Array
    last_steps: jax.Array
    last_returns: jax.Array
    ages: jax.Array  # The steps since the frame stack began, with the episode or a new life.
    recent_observations: jax.Array | None  # For a fitted crossover, with the newest last.
    action_masks: jax.Array | None = None  # The environment's, for the `observations`.

    @classmethod
    def first(cls, blank: jax.Array, frames: jax.Array, keeps_recent: bool) -> "Episodes":
        """Begins episodes with their first `frames`. `blank` is one observation of zeros."""
        observations = push_frame(jnp.zeros((len(frames), *blank.shape), blank.dtype), frames)
        steps, returns = jnp.zeros(len(frames), jnp.int32), jnp.zeros(len(frames), jnp.float32)
        recent = jnp.zeros((PROBED_STATES, *blank.shape), blank.dtype) if keeps_recent else None
        return cls(observations, steps, returns, steps, returns, steps, recent)

    def after(self, timestep: TimeStep, frames: jax.Array) -> "Episodes":
        """Takes in one step of every environment. `frames` are those to act on next."""
        ended, steps, returns = timestep.is_last, self.steps + 1, self.returns + timestep.earned
        is_new, recent = ended | timestep.life_lost, self.recent_observations
        is_blank = jnp.expand_dims(is_new, range(1, self.observations.ndim))
        if recent is not None:
            recent = jnp.concatenate([recent, self.observations])[-PROBED_STATES:]
        return Episodes(
            observations=push_frame(jnp.where(is_blank, 0, self.observations), frames),
            steps=jnp.where(ended, 0, steps),
            returns=jnp.where(ended, 0, returns),
            last_steps=jnp.where(ended, steps, self.last_steps),
            last_returns=jnp.where(ended, returns, self.last_returns),
            ages=jnp.where(is_new, 0, self.ages + 1),
            recent_observations=recent,
        )

    def score(self) -> np.ndarray:
        """Returns the mean return of each environment's longer episode, of the two that it has."""
        steps, returns, last_steps, last_returns = jax.device_get(self[1:5])
        return np.where(steps > last_steps, returns, last_returns).mean(axis=-1, dtype=float)
