"""Atari through ale-py, whose own preprocessing gives Dopamine's frames."""

import re
from typing import Any

import ale_py
import numpy as np
from ale_py import roms
from ale_py.vector_env import AtariVectorEnv

from lerl.common.errors import InputError
from lerl.envs.interface import HostEnvironment, Spec, TimeStep, VectorEnvironment, match_name

FRAME_SKIP = 4
SCREEN_WIDTH = 160
# ale-py ships these ROMs for several players only, and ends the process on loading one.
_MULTIPLAYER_ONLY = ("combat", "joust", "maze_craze", "warlords")


def create_atari_environment(game_name: str, sticky_actions: bool = True) -> HostEnvironment:
    """An Atari game with Dopamine's preprocessing, whose frames are 84 × 84 in grey.

    Args:
        game_name: Such as `'Pong'`.
        sticky_actions: Whether the last action is repeated with probability 0.25.
    """
    if not isinstance(sticky_actions, bool):
        setting = "create_atari_environment.sticky_actions"
        raise InputError(f"{setting} must be True or False, not {sticky_actions!r}.")
    return Atari(atari_game(game_name, "create_atari_environment.game_name"), sticky_actions)


def atari_game(name: str, setting: str) -> str:
    """Dopamine's spelling, `ChopperCommand`, of `chopper_command` or `ALE/ChopperCommand-v5`."""
    if isinstance(name, str):
        name = re.sub(r"^ALE/|(NoFrameskip)?-v\d$", "", name.strip(), flags=re.IGNORECASE)
    return match_name(name, _roms(), setting)


def frame_of_screen(screen: np.ndarray) -> np.ndarray:
    """An emulator's screen, in colour or in grey, as the 84 × 84 means of its areas in grey."""

    def shrinking(size: int) -> np.ndarray:
        edges, pixels = np.linspace(0, size, 85)[:, None], np.arange(size)
        overlaps = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
        return np.maximum(overlaps, 0) * 84 / size

    screen = np.squeeze(screen)
    grey = np.round(screen @ (0.2989, 0.587, 0.114)) if screen.ndim == 3 else screen
    return np.round(shrinking(len(grey)) @ grey @ shrinking(SCREEN_WIDTH).T).astype(np.uint8)


def _roms() -> dict[str, str]:
    playable = (rom for rom in roms.get_all_rom_ids() if rom not in _MULTIPLAYER_ONLY)
    return {rom.title().replace("_", ""): rom for rom in playable}


def _emulators(game: str, sticky_actions: bool, **options: Any) -> AtariVectorEnv:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return AtariVectorEnv(
        _roms()[game],
        stack_num=1,
        frameskip=FRAME_SKIP,
        noop_max=0,
        use_fire_reset=False,
        reward_clipping=False,
        repeat_action_probability=0.25 if sticky_actions else 0.0,
        max_num_frames_per_episode=100_000,
        **options,
    )


def _timestep(emulators: AtariVectorEnv) -> TimeStep:
    frames, rewards, terminated, truncated, _ = emulators.recv()
    # Dopamine takes the emulator's own limit for the end of the game.
    ended = terminated | truncated
    return TimeStep(frames[:, 0], rewards.astype(np.float32), ended, np.zeros_like(ended))


class Atari(HostEnvironment):
    earliest_truncation = None

    def __init__(self, game: str, sticky_actions: bool, **screen: Any) -> None:
        self._emulator = _emulators(game, sticky_actions, num_envs=1, num_threads=1, **screen)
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

    def receive(self) -> TimeStep:
        return TimeStep(*(column[0] for column in _timestep(self._emulator)))


class VectorAtari(VectorEnvironment):
    """Many emulators of one game, on ale-py's own threads."""

    # A seed loads the ROM again, which takes as long as 200 steps.
    steps_per_seed = 4000

    def __init__(self, spec: Spec, num_envs: int, num_threads: int) -> None:
        sticky_actions, threads = bool(spec.sticky_actions), min(num_threads, num_envs)
        self._emulators = _emulators(
            spec.name, sticky_actions, num_envs=num_envs, num_threads=threads
        )
        self._emulators.reset()  # ale-py resets some only after it has reset all.

    def reset(self, chosen: np.ndarray, seeds: np.ndarray | None) -> np.ndarray:
        frames: np.ndarray = self._emulators.reset(seed=seeds, options={"reset_mask": chosen})[0]
        return frames[chosen, 0]

    def step(self, actions: np.ndarray, chosen: np.ndarray) -> TimeStep:
        self._emulators.send(actions)
        return _timestep(self._emulators)
