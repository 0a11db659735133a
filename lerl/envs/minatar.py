"""MinAtar through gymnax, set up as the `minatar` package that Dopamine plays."""

import gymnax

from lerl.envs.compiled import CompiledEnvironment
from lerl.envs.interface import match_name

_GYMNAX_NAMES = {
    "asterix": "Asterix-MinAtar",
    "breakout": "Breakout-MinAtar",
    "freeway": "Freeway-MinAtar",
    "seaquest": "Seaquest-MinAtar",
    "space_invaders": "SpaceInvaders-MinAtar",
}
_FREEWAY_STEPS = 2501


def create_minatar_env(game_name: str) -> CompiledEnvironment:
    """A MinAtar game with all six actions, which repeats the last one with probability 0.1."""
    game = match_name(game_name, _GYMNAX_NAMES, "create_minatar_env.game_name")
    environment, params = gymnax.make(_GYMNAX_NAMES[game], use_minimal_action_set=False)
    # Freeway's clock is a rule of the game. The other games' limits are gymnax's own addition.
    return CompiledEnvironment.of(
        environment,
        params.replace(max_steps_in_episode=_FREEWAY_STEPS),
        time_limit="terminates" if game == "freeway" else "ignored",
        repeat_probability=0.1,
    )
