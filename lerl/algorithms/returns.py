"""The returns of a rollout, from which PQN and PPO learn."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from lerl.algorithms.base import Rollout


def next_values(
    rollout: Rollout, values: jax.Array, value_after: Callable[[Rollout], jax.Array]
) -> jax.Array:
    """Returns the values of the observations that the steps led to.

    Most are among the `values` that were acted on. `value_after` is asked for the others, which
    follow a rollout's last step or a truncated one.
    """

    def one_step(step: tuple[Rollout, jax.Array, jax.Array]) -> jax.Array:
        transitions, known, is_missing = step
        return jax.lax.cond(is_missing, lambda: value_after(transitions), lambda: known)

    is_missing = rollout.truncated.any(axis=1).at[-1].set(True)
    return jax.lax.map(one_step, (rollout, jnp.roll(values, -1, axis=0), is_missing))


def lambda_returns(
    rewards: jax.Array,
    next_values: jax.Array,
    terminated: jax.Array,
    truncated: jax.Array,
    gamma: jax.Array | float,
    lambda_: jax.Array | float,
) -> jax.Array:
    """Works out λ-returns backwards over a rollout. Arrays are [step, environment].

    `next_values` are those of the observations that the steps led to. A truncated step, like the
    rollout's last, bootstraps from that value alone.
    """

    def step(later: jax.Array, now: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        reward, value, is_terminated, is_truncated = now
        future = jnp.where(is_truncated, value, (1 - lambda_) * value + lambda_ * later)
        total = reward + gamma * jnp.where(is_terminated, 0, future)
        return total, total

    steps = rewards, next_values, terminated, truncated
    return jax.lax.scan(step, next_values[-1], steps, reverse=True)[1]
