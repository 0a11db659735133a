"""MinAtar through gymnax, set up as the `minatar` package that Dopamine plays."""

from typing import Any

import gymnax
import jax
import jax.numpy as jnp
from gymnax.environments.minatar.asterix import MinAsterix

from lerl.common.settings import Fraction, checked_argument
from lerl.envs.compiled import CompiledEnvironment
from lerl.envs.seaquest import Seaquest
from lerl.envs.spec import match_name

_GYMNAX_NAMES = {
    "asterix": "Asterix-MinAtar",
    "breakout": "Breakout-MinAtar",
    "freeway": "Freeway-MinAtar",
    "seaquest": "Seaquest-MinAtar",
    "space_invaders": "SpaceInvaders-MinAtar",
}
_FREEWAY_STEPS = 2501


def create_minatar_env(
    game_name: str, sticky_actions: bool = False, action_repeat_probability: float = 0.25
) -> CompiledEnvironment:
    """Returns a MinAtar game with all six actions, which repeats the last one with probability 0.1.

    Args:
        game_name: `'asterix'`, `'breakout'`, `'freeway'`, `'seaquest'` or `'space_invaders'`.
        sticky_actions: Whether Dopamine's repetition comes on top of MinAtar's own. It repeats the
            last action that was chosen in the episode, unless that was the no-op.
        action_repeat_probability: How often it does so.
    """
    stickiness = 0.0
    if checked_argument("create_minatar_env.sticky_actions", sticky_actions, bool):
        setting = "create_minatar_env.action_repeat_probability"
        stickiness = checked_argument(setting, action_repeat_probability, Fraction)
    game = match_name(game_name, _GYMNAX_NAMES, "create_minatar_env.game_name")
    environment, params = gymnax.make(_GYMNAX_NAMES[game], use_minimal_action_set=False)
    if game == "asterix":
        environment = _Asterix(use_minimal_action_set=False)
    elif game == "seaquest":
        environment = Seaquest()
    # Freeway's clock is a rule of the game. The other games' limits are gymnax's own addition.
    return CompiledEnvironment.of(
        environment,
        params.replace(max_steps_in_episode=_FREEWAY_STEPS),
        time_limit="terminates" if game == "freeway" else "ignored",
        repeat_probability=0.1,
        stickiness=stickiness,
    )


class _Asterix(MinAsterix):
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
