"""Gymnasium's environments in our terms: a user's own, single or vector, and the registry's."""

import contextlib
import dataclasses
import functools
import importlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import starmap
from typing import Any, Self, cast

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.vector import utils as vector_utils

from lerl.common.errors import InputError, in_one_line
from lerl.common.files import add_working_directory_to_path
from lerl.common.settings import checked_argument
from lerl.envs.infos import mask_in
from lerl.envs.spec import TimeStep, match_name
from lerl.envs.stepped import HostEnvironment, Joined, VectorEnvironment
from lerl.envs.translation import Translation
from lerl.envs.wrappers import (
    RewardTap,
    normalisers_of,
    time_limit_of,
    truncates_only_by_time,
    with_ppo_preprocessing,
    with_wrappers_at_hand,
)

OLD_API_ADVICE = (
    "It seems to follow the old Gym API. In Gymnasium's, `reset(seed=None, options=None)` returns "
    "(observation, info), and `step` returns (observation, reward, terminated, truncated, info). "
    "Change those two, or wrap it in `shimmy.GymV21CompatibilityV0(env=...)`."
)
# These have a compiled twin with the same dynamics. CartPole's versions differ only in the limit.
_COMPILED = {
    "Acrobot-v1": "Acrobot-v1",
    "CartPole-v0": "CartPole-v1",
    "CartPole-v1": "CartPole-v1",
    "MountainCar-v0": "MountainCar-v0",
}
CLASSIC = ("Acrobot", "CartPole", "LunarLander", "MountainCar")  # Dopamine has files for these.
_MUJOCO = (
    "Ant",
    "HalfCheetah",
    "Hopper",
    "Humanoid",
    "HumanoidStandup",
    "InvertedDoublePendulum",
    "InvertedPendulum",
    "Reacher",
    "Swimmer",
    "Walker2d",
)
# Versions that no longer run, with the nearest that do.
SUCCESSORS = {
    "LunarLander-v2": "LunarLander-v3",
    "Pusher-v2": "Pusher-v5",
    **{f"{task}-v{old}": f"{task}-v4" for task in _MUJOCO for old in (2, 3)},
}


class GymnasiumEnvironment(HostEnvironment):
    def __init__(self, environment: gymnasium.Env) -> None:
        self.gymnasium: Any = environment
        self.translation = _translation(
            environment, environment.observation_space, environment.action_space
        )
        self.spec, self._tap = self.translation.spec, RewardTap.within(environment)
        # A replay keeps room for the last frame of each truncated episode. Stored replays of
        # discrete actions have that room for every step.
        if not self.spec.choices and truncates_only_by_time(environment):
            self.earliest_truncation = self.spec.time_limit

    def offers_masks(self) -> bool:
        """Starts an episode, and tells whether that says which actions are legal."""
        return bool(self.spec.choices) and mask_in(*self._start(0)) is not None

    def with_masks(self) -> Self:
        self.translation.read_masks()
        self.spec = dataclasses.replace(self.spec, has_masks=True)
        return self

    def normalisers(self) -> list[Sequence[Any]]:
        return [normalisers_of(each) for each in _copies_of(self.gymnasium)]

    @property
    def innermost(self) -> Any:
        return _copies_of(self.gymnasium)[0].unwrapped

    def reset(self, seed: int | None = None) -> np.ndarray:
        self._frame = self.translation.frame(*self._start(seed))
        return self._frame

    def _start(self, seed: int | None) -> Sequence[Any]:
        result = self.gymnasium.reset(seed=seed)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise InputError(f"{self.spec.name}.reset does not return a pair. {OLD_API_ADVICE}")
        return result

    def send(self, action: Any) -> None:
        self._action = self.translation.action(action, self._frame)

    def receive(self) -> TimeStep:
        seen, reward, terminated, truncated, info = self.gymnasium.step(self._action)
        if type(reward) is not float:
            reward = np.asarray(reward).item()
        terminated, truncated = bool(terminated), bool(truncated)
        self._frame = frame = self.translation.frame(seen, info, terminated or truncated)
        unscaled = self._tap and self._tap.taken()
        return TimeStep(frame, reward, terminated, truncated, False, unscaled, info)

    def close(self) -> None:
        self.gymnasium.close()


class GymnasiumVector(VectorEnvironment):
    """A user's vector environment. Whatever its own way of resetting, we reset it by a mask."""

    def __init__(self, environment: VectorEnv) -> None:
        self.gymnasium: Any = environment
        self.translation = _translation(
            environment, environment.single_observation_space, environment.single_action_space
        )
        self._any_action = self.translation.spec.random_actions(1)[0]
        self._taps = [RewardTap.within(each) for each in _copies_of(environment)]
        # Some can be reset only after all have been.
        self.first = self._each(*environment.reset(seed=0))
        self._latest: dict[int, np.ndarray] = {}  # Frames, by place.

    def reset(self, places: list[int], seeds: list[int] | None) -> list[np.ndarray]:
        everywhere, given = (
            range(self.gymnasium.num_envs),
            dict(zip(places, seeds or (), strict=False)),
        )
        seen, info = self.gymnasium.reset(
            seed=[given.get(place) for place in everywhere] if seeds else None,
            options={"reset_mask": np.isin(everywhere, places)},
        )
        each = self._each(seen, info)
        self._latest = self._latest or dict(enumerate(starmap(self.translation.frame, self.first)))
        self._latest |= {place: self.translation.frame(*each[place]) for place in places}
        return [self._latest[place] for place in places]

    def send(self, actions: list[Any]) -> None:
        self._actions = actions

    def receive(self) -> list[TimeStep]:
        given = [self._any_action if action is None else action for action in self._actions]
        seen, rewards, terminated, truncated, info = self.gymnasium.step(
            np.array([self.translation.action(a, self._latest[n]) for n, a in enumerate(given)])
        )
        each, ended = self._each(seen, info), (terminated | truncated).tolist()
        if "final_obs" in info:  # It has started the next episodes already.
            for place in np.flatnonzero(ended).tolist():
                last_info = functools.partial(_info_at, info["final_info"], place)
                each[place] = info["final_obs"][place], last_info
        signals = (np.asarray(column).tolist() for column in (rewards, terminated, truncated))
        steps = [
            TimeStep(self.translation.frame(one, said, ends or cut), reward, ends, cut, info=said)
            for (one, said), reward, ends, cut in zip(each, *signals, strict=True)
        ]
        self._latest = {place: step.frame for place, step in enumerate(steps)}
        for place in np.flatnonzero(ended).tolist():
            if self._actions[place] is None:  # No caller will, and it may not be stepped again.
                self.reset([place], None)
        for place, tap in enumerate(self._taps):
            if tap is not None:
                steps[place] = steps[place]._replace(unscaled_reward=tap.taken())
        return steps

    def normalisers(self) -> list[Sequence[Any]]:
        return [normalisers_of(each) for each in _copies_of(self.gymnasium)]

    def close(self) -> None:
        self.gymnasium.close()

    def _each(self, seen: Any, info: Any) -> list[tuple[Any, Any]]:
        """Returns each copy's observation, and a function that gives its `info`."""
        each = enumerate(vector_utils.iterate(self.gymnasium.observation_space, seen))
        return [(own, functools.partial(_info_at, info, place)) for place, own in each]


def _info_at(info: Mapping[str, Any], place: int) -> dict[str, Any]:
    """Returns one copy's part of a vector's `info`, in which `_name` says who has `name`."""
    return {
        key: _info_at(value, place) if isinstance(value, Mapping) else value[place]
        for key, value in info.items()
        if not str(key).startswith("_")
        and (isinstance(value, Mapping) or np.ndim(value))
        and (f"_{key}" not in info or info[f"_{key}"][place])
    }


class FirstOfVector(GymnasiumEnvironment):
    """The first of a user's vector of environments, for where a member plays in one."""

    def __init__(self, environment: VectorEnv) -> None:
        self._vector = GymnasiumVector(_with_masked_resets(with_wrappers_at_hand(environment)))
        self.gymnasium, self.translation = self._vector.gymnasium, self._vector.translation
        self.spec, self.width = self.translation.spec, environment.num_envs

    def _start(self, seed: int | None) -> Sequence[Any]:
        observation, info = self._vector.first[0]
        return observation, info()

    def reset(self, seed: int | None = None) -> np.ndarray:
        return self._vector.reset([0], None if seed is None else [seed])[0]

    def send(self, action: Any) -> None:
        self._vector.send([action, *[None] * (self.width - 1)])

    def receive(self) -> TimeStep:
        return self._vector.receive()[0]

    def widened(self, count: int, threads: int, another: Callable[[], Any]) -> VectorEnvironment:
        if count < self.width:
            return super().widened(count, threads, another)
        parts = [self._vector, *(another()._vector for _ in range(count // self.width - 1))]
        return Joined(parts, [self.width] * len(parts))


def on_host(made: Any) -> HostEnvironment | None:
    """Returns what a user's function `made` in our terms, or None if Python does not step it."""
    match made:
        case HostEnvironment():
            return made
        case gymnasium.Env():
            return GymnasiumEnvironment(made)
        case VectorEnv():
            return FirstOfVector(made)
    return None


def _with_masked_resets(environment: VectorEnv) -> VectorEnv:
    """Returns a vector environment that can reset one copy alone, as time limits and seeds need."""
    # These can, and a normaliser within them would make the trial below come out unequal.
    if isinstance(environment.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        return environment
    size, mask = environment.num_envs, np.arange(environment.num_envs) == 0

    def reset(seed: Any, **options: Any) -> np.ndarray:
        seen, _ = environment.reset(seed=seed, options=options or None)
        return np.array(spaces.flatten(environment.observation_space, seen))

    try:
        before = reset(0)
        reset([1] * size, reset_mask=mask)
        if np.array_equal(reset([0] * size, reset_mask=mask), before):
            return environment
    except (TypeError, AssertionError, gymnasium.error.Error):  # It takes no list of seeds.
        pass
    environment.close()
    spec = environment.spec
    if environment is environment.unwrapped and spec and spec.entry_point:
        return gymnasium.make_vec(
            dataclasses.replace(spec, kwargs=spec.kwargs | {"vectorization_mode": "sync"})
        )
    raise InputError(
        f"{_name_of(environment)} cannot reset one of its environments alone. Its `reset` must "
        "take a list of seeds and `options={'reset_mask': ...}`, as those of SyncVectorEnv and "
        "AsyncVectorEnv do. Or return a single environment, and set Runner.num_envs."
    )


def with_masks(create: Callable[[], Any]) -> HostEnvironment:
    """Makes a user's environment, and has it give the legal actions with each frame."""
    return cast(GymnasiumEnvironment, on_host(create())).with_masks()


def _translation(
    environment: Any, observations: spaces.Space, actions: spaces.Space
) -> Translation:
    limit = time_limit_of(_copies_of(environment)[0])
    return Translation(_name_of(environment), observations, actions, limit)


def _copies_of(environment: Any) -> list[Any]:
    """Returns the environments of a vector that has them at hand, and any other as it is."""
    inner = environment.unwrapped
    return list(inner.envs) if isinstance(inner, gymnasium.vector.SyncVectorEnv) else [environment]


def _name_of(environment: gymnasium.Env | VectorEnv) -> str:
    first = _copies_of(environment)[0]
    return first.spec.id if first.spec else type(first.unwrapped).__name__


def create_gym_environment(
    environment_name: str,
    version: str = "v0",
    *,
    time_limit: bool | None = None,
    use_ppo_preprocessing: bool = False,
) -> Any:
    """Returns a registered Gymnasium environment.

    Args:
        environment_name: Such as `'CartPole'`, or `'my_module:Maze'` if a module registers it.
        version: Such as `'v1'`. It is ignored for an environment that is registered without one.
        time_limit: Whether it keeps its own time limit. By default it does, but for Acrobot,
            CartPole, LunarLander and MountainCar, from which Dopamine takes it off.
        use_ppo_preprocessing: Whether Gymnasium's wrappers clip its actions, and normalise its
            observations and rewards, as in Dopamine's `ppo.gin`.
    """
    setting = "create_gym_environment.environment_name"
    bare = without_module(environment_name, setting)
    full_name = bare if has_no_version(bare) else f"{bare}-{version}"
    name = SUCCESSORS.get(full_name, full_name)
    name = match_name(name, gymnasium.registry, f"{setting}, with its version,")
    is_classic = name.rpartition("-")[0] in CLASSIC
    checked_argument("create_gym_environment.time_limit", time_limit, bool | None)
    checked_argument("create_gym_environment.use_ppo_preprocessing", use_ppo_preprocessing, bool)
    time_limit = not is_classic if time_limit is None else time_limit
    if name in _COMPILED and not use_ppo_preprocessing:
        # Here, so that a process which only steps environments does not load JAX.
        import gymnax

        from lerl.envs.compiled import CompiledEnvironment

        twin, params = gymnax.make(_COMPILED[name])
        params = params.replace(max_steps_in_episode=gymnasium.registry[name].max_episode_steps)
        twin = CompiledEnvironment.of(
            twin, params, time_limit="truncates" if time_limit else "ignored"
        )
        spec = dataclasses.replace(twin.spec, name=name, is_classic=True)
        return dataclasses.replace(twin, spec=spec)
    if str(gymnasium.registry[name].entry_point).startswith("ale_py"):
        raise InputError(f"{name} would miss Atari's preprocessing. Use create_atari_environment.")
    try:
        with warnings.catch_warnings(action="ignore"), _without_mujocos_warnings(name):
            made = gymnasium.make(name, max_episode_steps=None if time_limit else -1)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        if "box2d" in str(error).lower():
            raise InputError(f"{name} needs Box2D. Install it with: pip install box2d") from None
        raise InputError(f"{name} needs a package that is missing: {error}") from None
    environment = GymnasiumEnvironment(
        with_ppo_preprocessing(made) if use_ppo_preprocessing else made
    )
    environment.spec = dataclasses.replace(environment.spec, is_classic=is_classic)
    return environment


@contextlib.contextmanager
def _without_mujocos_warnings(name: str) -> Iterator[None]:
    """Keeps MuJoCo's remarks on Gymnasium's own models off the screen, and out of a stray log."""
    if not str(gymnasium.registry[name].entry_point).startswith("gymnasium.envs.mujoco"):
        yield
        return
    import mujoco

    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)


def has_no_version(name: Any) -> bool:
    """Tells whether an environment is registered under this name, without any version."""
    spec = gymnasium.registry.get(name) if isinstance(name, str) else None
    return spec is not None and spec.version is None


def without_module(name: Any, setting: str) -> Any:
    """Imports any module before a colon, which registers the environment, and returns the rest."""
    if not isinstance(name, str) or ":" not in name:
        return name
    module, _, name = name.partition(":")
    add_working_directory_to_path()
    try:
        importlib.import_module(module.strip())
    except Exception as error:  # A module is anyone's code.
        cause = in_one_line(error).rstrip(".")
        raise InputError(
            f"{setting} names the module {module!r}, which fails to import: {cause}."
        ) from error
    return name
