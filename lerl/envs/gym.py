"""Gymnasium environments with discrete actions."""

import dataclasses
import warnings

import gymnasium
import gymnax
import numpy as np

from lerl.common.errors import InputError
from lerl.envs.compiled import CompiledEnvironment
from lerl.envs.interface import HostEnvironment, Spec, TimeStep, match_name

# These have a compiled twin with the same dynamics. CartPole's versions differ only in the limit.
_COMPILED = {
    "Acrobot-v1": "Acrobot-v1",
    "CartPole-v0": "CartPole-v1",
    "CartPole-v1": "CartPole-v1",
    "MountainCar-v0": "MountainCar-v0",
}
SUCCESSORS = {"LunarLander-v2": "LunarLander-v3"}
OLD_API_ADVICE = (
    "It seems to follow the old Gym API. In Gymnasium's, `reset(seed=None, options=None)` returns "
    "(observation, info), and `step` returns (observation, reward, terminated, truncated, info). "
    "Change those two, or wrap it in `shimmy.GymV21CompatibilityV0(env=...)`."
)


def create_gym_environment(
    environment_name: str, version: str = "v0"
) -> CompiledEnvironment | HostEnvironment:
    """A registered Gymnasium environment. As in Dopamine, its own time limit is taken off.

    Args:
        environment_name: Such as `'CartPole'`. Its actions must be discrete.
        version: Such as `'v1'`.
    """
    full_name = f"{environment_name}-{version}"
    setting = "create_gym_environment.environment_name, with its version,"
    name = match_name(SUCCESSORS.get(full_name, full_name), gymnasium.registry, setting)
    if name in _COMPILED:
        twin = CompiledEnvironment.of(*gymnax.make(_COMPILED[name]), time_limit="ignored")
        return dataclasses.replace(twin, spec=dataclasses.replace(twin.spec, name=name))
    if str(gymnasium.registry[name].entry_point).startswith("ale_py"):
        raise InputError(f"{name} would miss Atari's preprocessing. Use create_atari_environment.")
    try:
        with warnings.catch_warnings(action="ignore"):
            return GymnasiumEnvironment(gymnasium.make(name, max_episode_steps=-1))
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        if "box2d" in str(error).lower():
            raise InputError(f"{name} needs Box2D. Install it with: pip install box2d") from None
        raise InputError(f"{name} needs a package that is missing: {error}") from None


class GymnasiumEnvironment(HostEnvironment):
    """An observation that is not an array, such as a number or a dictionary, is flattened."""

    def __init__(self, environment: gymnasium.Env) -> None:
        name = environment.spec.id if environment.spec else type(environment.unwrapped).__name__
        actions = environment.action_space
        if not isinstance(actions, gymnasium.spaces.Discrete):
            raise InputError(f"{name} does not have discrete actions, as LERL needs: {actions}.")
        space = environment.observation_space
        self.unflattened_space = None if isinstance(space, gymnasium.spaces.Box) else space
        if self.unflattened_space is not None:
            if not space.is_np_flattenable:
                raise InputError(f"{name}'s observations have no fixed size: {space}.")
            environment = gymnasium.wrappers.FlattenObservation(environment)
            space = environment.observation_space
        dtype = np.dtype(np.uint8 if space.dtype == np.uint8 else np.float32)
        self.spec = Spec(name, "vector", space.shape or (1,), dtype, int(actions.n))
        self.gymnasium, self.first_action = environment, int(actions.start)
        self._action = 0

    def reset(self, seed: int | None = None) -> np.ndarray:
        result = self.gymnasium.reset(seed=seed)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise InputError(f"{self.spec.name}.reset does not return a pair. {OLD_API_ADVICE}")
        return self._stored(result[0])

    def send(self, action: int) -> None:
        self._action = self.first_action + action

    def receive(self) -> TimeStep:
        frame, reward, terminated, truncated, _ = self.gymnasium.step(self._action)
        numbers = (np.asarray(each).item() for each in (reward, terminated, truncated))
        return TimeStep(self._stored(frame), *numbers)

    def close(self) -> None:
        self.gymnasium.close()

    def _stored(self, frame: np.ndarray) -> np.ndarray:
        # A copy, since an environment may write its next observation into the same array.
        return np.array(frame, self.spec.frame_dtype).reshape(self.spec.frame_shape)
