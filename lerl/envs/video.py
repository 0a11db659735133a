"""Renders an environment's episodes for a video, without a display."""

import dataclasses
import inspect
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from typing import Any, cast
from unittest import mock

import gymnasium
import jax
import numpy as np

from lerl.envs.atari import Atari
from lerl.envs.compiled import CompiledBatch
from lerl.envs.gym import GymnasiumEnvironment, on_host
from lerl.envs.spec import Spec, TimeStep
from lerl.envs.stepped import HostEnvironment

_SIDE = 400
_CHANNEL_COLOURS = np.array(
    [
        *([240, 240, 240], [230, 159, 0], [120, 90, 30], [86, 180, 233], [0, 158, 115]),
        *([240, 228, 66], [0, 114, 178], [213, 94, 0], [204, 121, 167], [150, 150, 150]),
    ],
    np.uint8,
)
# Gymnasium draws these from the same state variables, in the same order.
_GYMNASIUM_DRAWS = (
    "Acrobot-v1",
    "CartPole-v1",
    "MountainCar-v0",
    "MountainCarContinuous-v0",
    "Pendulum-v1",
)


@dataclasses.dataclass(frozen=True)
class RecordedBatch(CompiledBatch):
    """One gymnax environment, which notes its state and frame before each step."""

    noted: list[tuple[Any, np.ndarray]] = dataclasses.field(default_factory=list)

    def reset(self, simulators: None, seed: jax.Array) -> tuple[Any, jax.Array]:
        env_states, frames = super().reset(simulators, seed)
        return (env_states, frames), frames

    def step(
        self, simulators: Any, actions: jax.Array, is_last: jax.Array, is_taken: Any
    ) -> tuple[Any, TimeStep, jax.Array]:
        jax.debug.callback(self._note, is_taken, simulators[0].state, simulators[1])
        env_states, timestep, frames = super().step(simulators[0], actions, is_last, is_taken)
        return (env_states, frames), timestep, frames

    def pictures(self) -> Iterator[np.ndarray]:
        """Yields a picture for each step that was noted."""
        name = self.environment.environment.name
        if name not in _GYMNASIUM_DRAWS:
            yield from map(_renderer(self.environment.spec), (frame for _, frame in self.noted))
            return
        renderer: Any = gymnasium.make(name, render_mode="rgb_array").unwrapped
        with closing(renderer):
            for state, _ in self.noted:
                variables = [value[0] for key, value in vars(state).items() if key != "time"]
                renderer.state = np.array(variables, float)
                yield renderer.render()

    def _note(self, is_taken: Any, state: Any, frames: jax.Array) -> None:
        if is_taken:
            self.noted.append((jax.tree.map(np.array, state), np.array(frames)[0]))


class RecordedEnvironment(HostEnvironment):
    """Hands `show` a picture before each step that it plays, until drawing has taken `seconds`."""

    def __init__(
        self,
        create: Callable[[], Any],
        show: Callable[[np.ndarray], None],
        seconds: float = math.inf,
    ) -> None:
        environment = _made_to_render(create)
        self.spec, self._show, self._seconds_left = environment.spec, show, seconds
        # The agent's frames are small and grey, so a second emulator plays along in colour.
        twins = [environment.in_colour()] if isinstance(environment, Atari) else []
        self._environments = [environment, *twins]
        self._draw = _own_renderer(environment) or _renderer(self.spec)
        self._frames: list[np.ndarray] = []

    def reset(self, seed: int | None = None) -> np.ndarray:
        self._frames = [environment.reset(seed) for environment in self._environments]
        return self._frames[0]

    def send(self, action: Any) -> None:
        if self._seconds_left > 0:
            started = time.monotonic()
            picture = self._draw(self._frames[-1])
            self._seconds_left -= time.monotonic() - started
            self._show(picture)
        for environment in self._environments:
            environment.send(action)

    def receive(self) -> TimeStep:
        timesteps = [environment.receive() for environment in self._environments]
        self._frames = [timestep.frame for timestep in timesteps]
        return timesteps[0]

    def normalisers(self) -> list[Sequence[Any]]:
        return self._environments[0].normalisers()

    def close(self) -> None:
        self._environments[0].close()


def without_a_screen() -> AbstractContextManager[Any]:
    """Keeps pygame and MuJoCo, which Gymnasium draws with, from needing a window or greeting."""
    # Some environments take the video driver `dummy` to mean that nobody wants a picture.
    quiet = {
        "SDL_VIDEODRIVER": "offscreen",
        "SDL_AUDIODRIVER": "dummy",
        "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    }
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        quiet["MUJOCO_GL"] = "egl"
    return mock.patch.dict(os.environ, {**quiet, **os.environ})


def _made_to_render(create: Callable[[], Any]) -> HostEnvironment:
    """Makes the environment with `render_mode` given to its class, however deep that is called.

    Many prepare to draw only then, and the user's function takes no such argument.
    """
    environment = cast(HostEnvironment, on_host(create()))
    if not _can_draw(environment):
        return environment
    kind = type(cast(GymnasiumEnvironment, environment).innermost)
    signature, original = inspect.signature(kind.__init__), kind.__init__
    if "render_mode" not in signature.parameters:
        return environment
    environment.close()

    def drawing(*arguments: Any, **options: Any) -> None:
        given = signature.bind_partial(*arguments, **options)
        given.arguments["render_mode"] = "rgb_array"
        original(*given.args, **given.kwargs)

    with mock.patch.object(kind, "__init__", drawing):
        return cast(HostEnvironment, on_host(create()))


def _can_draw(environment: HostEnvironment) -> bool:
    inner = environment.innermost if isinstance(environment, GymnasiumEnvironment) else None
    return isinstance(inner, gymnasium.Env) and "rgb_array" in inner.metadata.get(
        "render_modes", ()
    )


def _own_renderer(environment: HostEnvironment) -> Callable[[np.ndarray], np.ndarray] | None:
    if not _can_draw(environment):
        return None
    inner = cast(GymnasiumEnvironment, environment).innermost
    inner.render_mode = "rgb_array"
    return lambda _: np.asarray(inner.render())


def _renderer(spec: Spec) -> Callable[[np.ndarray], np.ndarray]:
    """Returns the function that makes a picture of a frame."""
    if spec.kind == "atari":
        return _enlarged
    if spec.kind == "minatar":
        return lambda frame: _enlarged(
            _CHANNEL_COLOURS[frame.argmax(-1)] * (frame.max(-1, keepdims=True) > 0)
        )
    return lambda frame: _shades(spec.unpacked(frame)[0])


def _shades(frame: np.ndarray) -> np.ndarray:
    """Returns the observation itself, for an environment that cannot draw."""
    values = frame.reshape(len(frame) if frame.ndim > 1 else 1, -1)
    grey = values if values.dtype == np.uint8 else 127.5 * (1 + np.tanh(values))
    return _enlarged(np.repeat(grey.astype(np.uint8)[..., None], 3, axis=-1))


def _enlarged(picture: np.ndarray) -> np.ndarray:
    factor = max(1, round(_SIDE / max(picture.shape[:2])))
    return picture.repeat(factor, axis=0).repeat(factor, axis=1)
