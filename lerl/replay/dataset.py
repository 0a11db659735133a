"""A fixed data set of steps, for learning without interaction."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jax
import numpy as np

from lerl.common import files
from lerl.common.errors import InputError
from lerl.common.files import absolute_path, similar_file, user_path
from lerl.common.settings import LARGEST_COUNT, Range, Settings
from lerl.replay.buffer import GAP, BufferState, ReplayBuffer

_REQUIRED = ("observations", "actions", "rewards", "terminals")
_MASKS = "next_action_masks"
_TIMEOUTS = ("timeouts", "truncations", "truncated")  # The names that other libraries give to cuts.


@dataclasses.dataclass(frozen=True)
class Dataset(Settings):
    """A fixed data set, from which members learn without acting.

    Attributes:
        path: An `.npz` file with `observations`, `actions`, `rewards`, `terminals` and any `cuts`.
        held_out: Without an environment, the share of episodes whose TD loss scores the members.
        timeouts: Whether `timeouts`, `truncations` and `truncated` in the file count as `cuts`.
    """

    path: str
    _: dataclasses.KW_ONLY
    held_out: Annotated[float, Range(above=0, below=1)] = 0.1
    timeouts: bool = True

    def check(self) -> None:
        object.__setattr__(self, "path", absolute_path(self.path))

    def unused_arrays(self) -> list[str]:
        """Returns the names in the file that nothing is learned from."""
        used = (*Steps._fields, *(_TIMEOUTS if self.timeouts else ()))
        with np.load(self.path, allow_pickle=False) as stored:
            return [name for name in stored if name not in used]


class Steps(NamedTuple):
    """Steps in order. Row t has what was seen, the action taken, and what followed it."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminals: np.ndarray
    cuts: np.ndarray  # The episode ends here without being terminal. Optional in a file.
    next_action_masks: np.ndarray | None = None  # The legal actions in what followed.

    @classmethod
    def read(cls, path: str | Path, timeouts: bool = True) -> "Steps":
        path, cuts = user_path(path), ("cuts", *(_TIMEOUTS if timeouts else ()))
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                arrays = {
                    name: stored[name] for name in (*_REQUIRED, *cuts, _MASKS) if name in stored
                }
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            hint = "" if path.exists() else similar_file(path)
            raise InputError(f"Cannot read the data set {path}: {error.strerror}.{hint}") from None
        except MemoryError:
            raise InputError(f"The data set {path} does not fit in memory.") from None
        except Exception:  # A damaged archive can raise anything.
            raise InputError(f"The data set {path} is not an .npz file of plain arrays.") from None
        problem = _problem(arrays)
        if problem:
            raise InputError(f"The data set {path} {problem}.")
        seen = arrays["observations"]
        seen = seen.astype(np.uint8 if seen.dtype in (np.uint8, bool) else np.float32, copy=False)
        return cls(
            observations=seen[:, None] if seen.ndim == 1 else seen,
            actions=arrays["actions"].astype(
                np.int32 if arrays["actions"].ndim == 1 else np.float32
            ),
            rewards=arrays["rewards"].astype(np.float32),
            terminals=arrays["terminals"].astype(bool),
            cuts=np.any([arrays.get(name, np.zeros(len(seen))) for name in cuts], axis=0),
            next_action_masks=arrays[_MASKS].astype(bool) if _MASKS in arrays else None,
        )

    @classmethod
    def of_replay(
        cls, buffer: BufferState, frames_at: Callable[[np.ndarray], np.ndarray], num_envs: int = 1
    ) -> "Steps":
        """Returns a replay's steps by environment, from each one's oldest whole episode.

        Where shared rows interrupt an episode, it is cut, and its rest counts as another.
        """
        slots = buffer.newest_rows(len(buffer.ages), num_envs).T
        ages = np.asarray(buffer.ages)[slots]
        is_first = (np.diff(ages, prepend=GAP - 2) != 1) | (ages == 0)
        is_kept = (np.cumsum(ages <= 0, axis=1) > 0) & (ages != GAP)
        if not is_kept.any():  # The episodes are longer than the replay.
            is_kept = ages != GAP
        is_last = np.roll(is_first, -1)
        actions, rewards, terminals = (np.asarray(column)[slots[is_kept]] for column in buffer[:3])
        cuts = is_last[is_kept] & ~terminals
        masks = jax.tree.map(lambda column: np.asarray(column)[slots[is_kept]], buffer.next_masks)
        return cls(frames_at(slots[is_kept]), actions, rewards, terminals, cuts, masks)

    def write(self, path: Path) -> None:
        with files.replacing(path) as file:
            np.savez_compressed(file, **{k: v for k, v in self._asdict().items() if v is not None})

    def episodes(self) -> np.ndarray:
        """Returns the number of each step's episode."""
        ends = self.terminals | self.cuts
        return np.cumsum(ends) - ends

    def split(self, held_out: float) -> tuple["Steps", "Steps"]:
        """Divides the episodes into those to learn from and to hold out, alike in every run."""
        episodes = self.episodes()
        count = int(episodes[-1]) + 1
        if count < 2:
            raise InputError("The data set has one episode, so none can be held out.")
        chosen = np.random.default_rng(0).permutation(count)[
            : np.clip(round(held_out * count), 1, count - 1)
        ]
        is_held = np.isin(episodes, chosen)
        return jax.tree.map(lambda c: c[~is_held], self), jax.tree.map(lambda c: c[is_held], self)

    def as_buffer(self, like: ReplayBuffer, clip_rewards: bool) -> tuple[ReplayBuffer, BufferState]:
        """Makes a replay in which step t has slot t. No frame follows a cut to learn from."""
        masks = self.next_action_masks
        buffer = dataclasses.replace(
            like,
            capacity=len(self.actions) + like.stack_size + like.horizon,
            mask_size=0 if masks is None else masks.shape[1],
        )
        episodes = self.episodes()
        ages = (np.arange(len(episodes)) - np.searchsorted(episodes, episodes)).astype(np.int32)
        rewards = np.clip(self.rewards, -1, 1) if clip_rewards else self.rewards

        def add(state: BufferState, step: Any) -> tuple[BufferState, None]:
            action, reward, terminal, age, mask = step
            yes = jax.numpy.array(True)
            return buffer.add(state, action, reward, terminal, age, ~yes, yes, mask), None

        actions = self.actions.reshape(-1, *like.action_shape)
        state, _ = jax.lax.scan(
            add, buffer.empty(), (actions, rewards, self.terminals, ages, masks)
        )
        if state.sampler.is_empty():
            raise InputError("The data set has too few steps to make one whole transition.")
        return buffer, state


def _problem(arrays: dict[str, np.ndarray]) -> str | None:
    missing = [name for name in _REQUIRED if name not in arrays]
    if missing:
        return f"lacks {', '.join(missing)}"
    if arrays["observations"].size == 0 or arrays["observations"].ndim == 0:
        return "has no steps"
    count = len(arrays["observations"])
    for name, array in arrays.items():
        axes = {"observations": array.ndim, "actions": max(array.ndim, 1), _MASKS: 2}.get(name, 1)
        if array.ndim != axes or len(array) != count:
            return f"has {count} observations, but {name} has the shape {array.shape}"
        if array.dtype.kind not in "biuf" or not _fits_float32(array):
            return f"has {name} that are not all finite numbers"
        if name in ("terminals", "cuts", _MASKS, *_TIMEOUTS) and not np.isin(array, (0, 1)).all():
            return f"has {name} other than 0 and 1"
    actions = arrays["actions"].astype(float)
    if actions.ndim == 1 and np.any((actions < 0) | (actions > LARGEST_COUNT) | (actions % 1 != 0)):
        return "has actions that are not whole numbers from 0. Give continuous ones a second axis"
    return None


def _fits_float32(array: np.ndarray) -> bool:
    largest = float(np.finfo(np.float32).max)
    return -largest <= float(array.min()) and float(array.max()) <= largest
