"""MinAtar's Asterix: gymnax's, with two of its faults mended."""

from typing import Any

import jax
import jax.numpy as jnp
from gymnax.environments.minatar.asterix import MinAsterix


class Asterix(MinAsterix):
    """Corrects what gymnax gets wrong once the game is crowded and fast.

    Its spawn can miss a free row, and then deletes a live entity. And its ramp goes on to a move
    interval of 0, at which nothing moves again.
    """

    def step_env(self, key: jax.Array, state: Any, action: Any, params: Any) -> Any:
        side, kind, row_key = jax.random.split(key, 3)
        is_free = state.entities[:, 4] == 0
        row = jax.random.categorical(row_key, jnp.where(is_free, 0.0, -jnp.inf))
        goes_right, is_gold = jax.random.bernoulli(side), jax.random.bernoulli(kind, 1 / 3)
        entity = jnp.array([9 * ~goes_right, row + 1, goes_right, is_gold, 1])
        is_time = state.spawn_timer == 0
        state = state.replace(
            entities=jnp.where(
                is_time & is_free[row], state.entities.at[row].set(entity), state.entities
            ),
            # Above 0, so that gymnax spawns nothing itself.
            spawn_timer=jnp.where(is_time, state.spawn_speed, state.spawn_timer),
        )
        frame, state, *rest = super().step_env(key, state, action, params)
        return frame, state.replace(move_speed=jnp.maximum(state.move_speed, 1)), *rest
