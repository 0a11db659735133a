"""Atari through ale-py, whose own preprocessing gives Dopamine's frames."""

import re
from collections.abc import Callable
from typing import Any

import ale_py
import numpy as np
from ale_py import roms
from ale_py.vector_env import AtariVectorEnv

from lerl.common.errors import InputError
from lerl.common.settings import LARGEST_COUNT, Count, checked_argument
from lerl.envs.spec import AtariPreprocessing, Spec, TimeStep, match_name
from lerl.envs.stepped import HostEnvironment, VectorEnvironment

SCREEN_WIDTH = 160
_USUAL = AtariPreprocessing()
# ale-py ships these ROMs for several players only, and ends the process on loading one.
_MULTIPLAYER_ONLY = ("combat", "joust", "maze_craze", "warlords")


def create_atari_environment(
    game_name: str,
    sticky_actions: bool = True,
    *,
    frame_skip: int = 4,
    terminal_on_life_loss: bool = False,
    screen_size: int = 84,
    max_noops: int = 0,
    last_frame: int | None = None,
) -> HostEnvironment:
    """Returns an Atari game with Dopamine's preprocessing, whose frames are square and grey.

    Args:
        game_name: Such as `'Pong'`.
        sticky_actions: Whether the last action is repeated with probability 0.25.
        frame_skip: The emulator's frames in one step. Of several, a member sees the maximum of the
            last two.
        terminal_on_life_loss: Whether learning takes a lost life for the end of an episode. The
            game goes on, and returns are still those of whole games.
        screen_size: The side of a frame, in pixels.
        max_noops: Each game begins with a random number of idle frames, which is below this.
        last_frame: If given, a game ends as terminal at this frame, as Dopamine 4.1.2's do at
            100,000. Otherwise `Runner.max_steps_per_episode` truncates it, as in Dopamine's curves.
    """
    if not isinstance(sticky_actions, bool):
        setting = "create_atari_environment.sticky_actions"
        raise InputError(f"{setting} must be True or False, not {sticky_actions!r}.")
    game = atari_game(game_name, "create_atari_environment.game_name")
    preprocessing = AtariPreprocessing(frame_skip, terminal_on_life_loss, screen_size, max_noops)
    last_frame = checked_argument("create_atari_environment.last_frame", last_frame, Count | None)
    return Atari(game, sticky_actions, preprocessing, last_frame)


def atari_game(name: str, setting: str) -> str:
    """Returns Dopamine's spelling of a game, such as `ChopperCommand` for `chopper_command`."""
    if isinstance(name, str):
        name = re.sub(r"^ALE/|(NoFrameskip)?-v\d$", "", name.strip(), flags=re.IGNORECASE)
    return match_name(name, _roms(), setting)


def frame_of_screen(screen: np.ndarray, side: int) -> np.ndarray:
    """Shrinks an emulator's screen, coloured or grey, to the `side` × `side` means of its areas."""

    def shrinking(size: int) -> np.ndarray:
        edges, pixels = np.linspace(0, size, side + 1)[:, None], np.arange(size)
        overlaps = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
        return np.maximum(overlaps, 0) * side / size

    screen = np.squeeze(screen)
    grey = np.round(screen @ (0.2989, 0.587, 0.114)) if screen.ndim == 3 else screen
    return np.round(shrinking(len(grey)) @ grey @ shrinking(SCREEN_WIDTH).T).astype(np.uint8)


def _roms() -> dict[str, str]:
    playable = (rom for rom in roms.get_all_rom_ids() if rom not in _MULTIPLAYER_ONLY)
    return {rom.title().replace("_", ""): rom for rom in playable}


class Emulators(VectorEnvironment):
    """Many emulators of one game, on ale-py's own threads."""

    # A seed loads the ROM again, which takes as long as 200 steps.
    steps_per_seed = 4000

    def __init__(
        self,
        game: str,
        sticky_actions: bool,
        preprocessing: AtariPreprocessing,
        last_frame: int | None,
        **options: Any,
    ) -> None:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        options = dict.fromkeys(("img_height", "img_width"), preprocessing.screen_size) | options
        self.ale = AtariVectorEnv(
            _roms()[game],
            stack_num=1,
            frameskip=preprocessing.frame_skip,
            noop_max=preprocessing.max_noops,
            use_fire_reset=False,
            reward_clipping=False,
            repeat_action_probability=0.25 if sticky_actions else 0.0,
            max_num_frames_per_episode=last_frame or LARGEST_COUNT,
            **options,
        )
        self._counts_lives = preprocessing.terminal_on_life_loss
        self._has_started = False

    def reset(self, places: list[int], seeds: list[int] | None) -> list[np.ndarray]:
        chosen = np.isin(np.arange(self.ale.num_envs), places)
        if not (self._has_started or chosen.all()):
            self.ale.reset()  # ale-py resets some only after it has reset all.
        self._has_started, options = True, None if chosen.all() else {"reset_mask": chosen}
        frames: np.ndarray
        frames, info = self.ale.reset(seed=seeds and np.array(seeds), options=options)  # type: ignore[arg-type]
        self._lives = info["lives"]
        return list(frames[chosen, 0])

    def send(self, actions: list[Any]) -> None:
        self.ale.send(np.array([action or 0 for action in actions]))

    def receive(self) -> list[TimeStep]:
        frames, rewards, terminated, truncated, info = self.ale.recv()
        ended, truncated = terminated | truncated, np.zeros_like(truncated)
        # ale-py's own signal for a lost life cannot be told from the end of the game.
        life_lost, self._lives = (info["lives"] < self._lives) & self._counts_lives, info["lives"]
        signals = (column.tolist() for column in (rewards, ended, truncated, life_lost))
        return list(map(TimeStep, frames[:, 0], *signals))


class Atari(HostEnvironment):
    earliest_truncation = None

    def __init__(
        self,
        game: str,
        sticky_actions: bool,
        preprocessing: AtariPreprocessing = _USUAL,
        last_frame: int | None = None,
        **screen: Any,
    ) -> None:
        self.settings = game, sticky_actions, preprocessing, last_frame
        self._emulator = Emulators(*self.settings, num_envs=1, num_threads=1, **screen)
        self.spec = Spec(
            name=game,
            kind="atari",
            frame_shape=(preprocessing.screen_size,) * 2,
            frame_dtype=np.dtype(np.uint8),
            action_space=self._emulator.ale.single_action_space,
            frames_per_step=preprocessing.frame_skip,
            sticky_actions=sticky_actions,
            preprocessing=preprocessing,
        )

    def in_colour(self) -> "Atari":
        """Returns the same game at full size. The same seed and actions keep the two in step."""
        return Atari(*self.settings, grayscale=False, img_height=210, img_width=SCREEN_WIDTH)

    def reset(self, seed: int | None = None) -> np.ndarray:
        return self._emulator.reset([0], None if seed is None else [seed])[0]

    def send(self, action: int) -> None:
        self._emulator.send([action])

    def receive(self) -> TimeStep:
        return self._emulator.receive()[0]

    def widened(self, count: int, threads: int, another: Callable[[], Any]) -> Emulators:
        if count == 1:
            return self._emulator
        return Emulators(*self.settings, num_envs=count, num_threads=min(threads, count))
