"""The task as a Gymnasium environment."""

import functools
from typing import Any

import gymnasium
import jax
import mujoco
import numpy as np

from darlei.analysis.render.motion import Motion
from darlei.analysis.render.video import Camera
from darlei.morphology.spaces import AnyGenotype, space_of
from darlei.physics.mujoco_backend import MujocoBackend
from darlei.physics.world import CONTROL_STEP
from darlei.settings import Arena, Physics, Task
from darlei.tasks.building import build_world
from darlei.tasks.environment import Episodes
from darlei.wrappers import single


class GymnasiumEnv(gymnasium.Env):
    """One creature's task. A fall or success terminates it, and `episode_steps` truncates it."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / CONTROL_STEP)}  # noqa: RUF012

    def __init__(
        self, body: AnyGenotype, task: Task, physics: Physics, render_mode: str | None
    ) -> None:
        self.render_mode, self._body = render_mode, body
        self._environment = single.open_for(self, body, task, physics, worlds=1)
        if isinstance(self._environment.backend, MujocoBackend):
            self._environment = jax.device_put(self._environment, jax.devices("cpu")[0])
        self._episode: Episodes | None = None
        self._camera: Camera | None = None
        rate = round(1 / space_of(body).control_step(body))
        self.metadata = self.metadata | {"render_fps": rate}
        observation = jax.eval_shape(single.reset, self._environment, jax.random.key(0)).observation
        self.action_space = gymnasium.spaces.Box(-1, 1, (self._environment.body.motors.count,))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, observation.shape)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        key = jax.random.key(self.np_random.integers(2**31))
        self._episode = episode = single.reset(self._environment, key)
        self._camera = None
        return np.array(episode.observation), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._episode is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        action = np.asarray(action, np.float32)
        if action.shape != self.action_space.shape:
            raise ValueError(
                f"An action has the shape {self.action_space.shape}, not {action.shape}."
            )
        self._episode, timestep = single.step(self._environment, self._episode, action)
        observation, timestep = jax.device_get((self._episode.observation, timestep))
        info = {f"reward_{name}": float(term) for name, term in timestep.terms.items()}
        info |= {"advance": float(timestep.advance), "blew_up": bool(timestep.blew_up)}
        ends = bool(timestep.terminated), bool(timestep.timed_out)
        return observation.copy(), float(timestep.reward), *ends, info

    def render(self) -> Any:
        """Returns an RGB picture, from a camera that follows the head over the ground."""
        if self._episode is None:
            raise gymnasium.error.ResetNeeded("Call reset before render.")
        creatures = jax.tree.map(lambda x: x[None, None], self._episode.creatures)
        scene = self._environment.scene(creatures)._asdict()
        scene = {name: np.asarray(part[0]) for name, part in scene.items() if part is not None}
        motion = Motion.of(self._body, self._model, np.asarray(creatures.qpos[0]), scene)
        here = motion.ends[0, 0, 0, :2]
        ground = motion.terrain.under(here[None])[0] if motion.terrain else 0
        self._camera = self._camera or Camera(motion.distance, motion.height - ground, motion.tilt)
        return self._camera.picture(motion, 0, np.append(here, ground))

    @functools.cached_property
    def _model(self) -> mujoco.MjModel:
        return build_world(self._body, self._environment.task, Arena()).compile()
