"""Turns Gymnasium's observations into frames, and our actions into Gymnasium's."""

import contextlib
import dataclasses
from typing import Any

import numpy as np
from gymnasium import spaces

from lerl.common.errors import InputError
from lerl.envs.infos import checked_mask, mask_in
from lerl.envs.spec import Spec


class Translation:
    """Stands between one environment's spaces and its `spec`.

    An observation that is not an array, such as a number or a dictionary, is flattened.
    """

    def __init__(
        self, name: str, observations: spaces.Space, actions: spaces.Space, time_limit: int | None
    ) -> None:
        self.observations, self.actions = observations, actions
        if not isinstance(observations, spaces.Box):
            if fault := _unflattenable(observations, "observation"):
                raise InputError(
                    f"{name}'s {fault}, which cannot be made into numbers of a fixed count. Leave "
                    "it out with gymnasium.wrappers.FilterObservation, or turn it into an array "
                    "with TransformObservation."
                )
            observations = spaces.flatten_space(observations)
        dtype = np.dtype(np.uint8 if observations.dtype == np.uint8 else np.float32)
        shape = observations.shape or (1,)
        self.spec = Spec(name, "vector", shape, dtype, our_actions(actions), time_limit=time_limit)
        self._is_array = isinstance(self.observations, spaces.Box)
        self._first_action = int(actions.start) if isinstance(actions, spaces.Discrete) else None

    def read_masks(self) -> None:
        self.spec = dataclasses.replace(self.spec, has_masks=True)

    def frame(self, observation: Any, info: Any = None, is_last: bool = False) -> np.ndarray:
        """Returns the frame, with any mask behind it. An episode's last needs no legal action."""
        flat = observation if self._is_array else spaces.flatten(self.observations, observation)
        # A copy, since an environment may write its next observation into the same array.
        spec, given = self.spec, np.asarray(flat)
        frame = given.astype(spec.frame_dtype)
        if given.dtype != frame.dtype == np.uint8 and not np.array_equal(frame, given):
            raise InputError(
                f"{spec.name} declares its observations as {self.observations}, but gives "
                f"{given.dtype} numbers that are not bytes. Declare a Box of float32."
            )
        frame = frame.reshape(spec.frame_shape)
        if not spec.has_masks:
            return frame
        try:
            mask = checked_mask(mask_in(observation, info() if callable(info) else info), spec)
        except InputError:
            if not is_last:
                raise
            mask = np.ones(sum(spec.choices), bool)
        return np.append(frame, mask)

    def action(self, ours: Any, frame: np.ndarray) -> Any:
        """Returns the environment's own action, for the state in which it gave `frame`."""
        if self.spec.has_masks:
            ours = self._legal(ours, self.spec.unpacked(frame)[1])
        if self._first_action is not None:
            return self._first_action + int(ours)
        space: Any = self.actions
        action = np.array(ours, space.dtype).reshape(space.shape)
        return action + space.start if isinstance(space, spaces.MultiDiscrete) else action

    def _legal(self, ours: Any, mask: np.ndarray) -> Any:
        """Moves an illegal choice to a legal one. Only trials and idle copies make such choices."""
        chosen, start = np.array(ours).reshape(-1), 0
        for part, count in enumerate(self.spec.choices):
            if not mask[start + chosen[part]]:
                legal = np.flatnonzero(mask[start : start + count])
                chosen[part] = legal[chosen[part] % len(legal)]
            start += count
        return chosen.reshape(np.shape(ours))


def our_actions(actions: spaces.Space) -> spaces.Space:
    """Returns the space in the form that a `Spec` has."""
    if isinstance(actions, spaces.Discrete):
        return spaces.Discrete(int(actions.n))
    if isinstance(actions, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(actions.nvec.ravel())
    if isinstance(actions, spaces.MultiBinary):
        return spaces.MultiDiscrete(np.full(actions.shape, 2).ravel())
    return actions


def _unflattenable(space: spaces.Space, path: str) -> str | None:
    """Names the first part of the space that is no array of numbers, if there is one."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        faults = (_unflattenable(part, f"{path}[{key!r}]") for key, part in parts)
        return next(filter(None, faults), None)
    with contextlib.suppress(NotImplementedError):
        if isinstance(spaces.flatten_space(space), spaces.Box):
            return None
    return f"{path} is a {type(space).__name__}"
