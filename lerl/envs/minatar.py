"""MinAtar through gymnax, set up as the `minatar` package that Dopamine plays."""

from lerl.common.settings import Fraction, checked_argument
from lerl.envs.compiled import CompiledEnvironment
from lerl.envs.spec import match_name

GYMNAX_NAMES = {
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
    import gymnax

    from lerl.envs.asterix import Asterix
    from lerl.envs.seaquest import Seaquest

    stickiness = 0.0
    if checked_argument("create_minatar_env.sticky_actions", sticky_actions, bool):
        setting = "create_minatar_env.action_repeat_probability"
        stickiness = checked_argument(setting, action_repeat_probability, Fraction)
    game = match_name(game_name, GYMNAX_NAMES, "create_minatar_env.game_name")
    environment, params = gymnax.make(GYMNAX_NAMES[game], use_minimal_action_set=False)
    if game == "asterix":
        environment = Asterix(use_minimal_action_set=False)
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
