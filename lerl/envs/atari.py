"""Atari through ale-py, whose own preprocessing gives Dopamine's frames."""

import re
from typing import Any

import ale_py
import numpy as np
from ale_py import roms
from ale_py.vector_env import AtariVectorEnv

from lerl.envs.interface import HostEnvironment, Outcome, Spec, match_name
from lerl.experiment.errors import InputError

FRAME_SKIP = 4
# ale-py ships these ROMs for several players only, and ends the process on loading one.
_MULTIPLAYER_ONLY = ("combat", "joust", "maze_craze", "warlords")


def create_atari_environment(game_name: str, sticky_actions: bool = True) -> HostEnvironment:
    """An Atari game, under the name and arguments of Dopamine's function."""
    if not isinstance(sticky_actions, bool):
        setting = "create_atari_environment.sticky_actions"
        raise InputError(f"{setting} must be True or False, not {sticky_actions!r}.")
    return Atari(atari_game(game_name, "create_atari_environment.game_name"), sticky_actions)


def atari_game(name: str, setting: str) -> str:
    """Dopamine's spelling, `ChopperCommand`, of `chopper_command` or `ALE/ChopperCommand-v5`."""
    if isinstance(name, str):
        name = re.sub(r"^ALE/|(NoFrameskip)?-v\d$", "", name.strip(), flags=re.IGNORECASE)
    return match_name(name, _roms(), setting)


def _roms() -> dict[str, str]:
    playable = (rom for rom in roms.get_all_rom_ids() if rom not in _MULTIPLAYER_ONLY)
    return {rom.title().replace("_", ""): rom for rom in playable}


class Atari(HostEnvironment):
    def __init__(self, game: str, sticky_actions: bool, **screen: Any) -> None:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self._emulator = AtariVectorEnv(
            _roms()[game],
            num_envs=1,
            num_threads=1,
            stack_num=1,
            frameskip=FRAME_SKIP,
            noop_max=0,
            use_fire_reset=False,
            reward_clipping=False,
            repeat_action_probability=0.25 if sticky_actions else 0.0,
            max_num_frames_per_episode=100_000,
            **screen,
        )
        num_actions = int(self._emulator.single_action_space.n)  # type: ignore[attr-defined]
        self.spec = Spec(
            game, "atari", (84, 84), np.dtype(np.uint8), num_actions, FRAME_SKIP, sticky_actions
        )

    def in_colour(self) -> "Atari":
        """The same game at full size. The same seed and actions keep the two in step."""
        sticky_actions = bool(self.spec.sticky_actions)
        return Atari(self.spec.name, sticky_actions, grayscale=False, img_height=210, img_width=160)

    def reset(self, seed: int | None = None) -> np.ndarray:
        frames: np.ndarray = self._emulator.reset(seed=seed)[0]
        return frames[0, 0]

    def send(self, action: int) -> None:
        self._emulator.send(np.array([action]))

    def receive(self) -> Outcome:
        frames, rewards, terminated, truncated, _ = self._emulator.recv()
        # Dopamine takes the emulator's own limit for the end of the game.
        return Outcome(frames[0, 0], rewards[0], terminated[0] or truncated[0], False)
