"""Makes the environments of Gymnasium's registry by name."""

import dataclasses
import importlib
import warnings
from typing import Any

import gymnasium

from lerl.common.config.settings import checked_argument
from lerl.common.errors import InputError, in_one_line
from lerl.common.user_files import add_working_directory_to_path
from lerl.envs.gym import GymnasiumEnvironment
from lerl.envs.interface import match_name

# These have a compiled twin with the same dynamics. CartPole's versions differ only in the limit.
_COMPILED = {
    "Acrobot-v1": "Acrobot-v1",
    "CartPole-v0": "CartPole-v1",
    "CartPole-v1": "CartPole-v1",
    "MountainCar-v0": "MountainCar-v0",
}
CLASSIC = ("Acrobot", "CartPole", "LunarLander", "MountainCar")  # Dopamine has files for these.
SUCCESSORS = {"LunarLander-v2": "LunarLander-v3"}


def create_gym_environment(
    environment_name: str, version: str = "v0", *, time_limit: bool | None = None
) -> Any:
    """A registered Gymnasium environment.

    Args:
        environment_name: Such as `'CartPole'`, or `'my_module:Maze'` if a module registers it.
        version: Such as `'v1'`.
        time_limit: Whether it keeps its own time limit. By default it does, but for Acrobot,
            CartPole, LunarLander and MountainCar, from which Dopamine takes it off.
    """
    setting = "create_gym_environment.environment_name"
    full_name = f"{without_module(environment_name, setting)}-{version}"
    name = SUCCESSORS.get(full_name, full_name)
    name = match_name(name, gymnasium.registry, f"{setting}, with its version,")
    is_classic = name.rpartition("-")[0] in CLASSIC
    checked_argument("create_gym_environment.time_limit", time_limit, bool | None)
    time_limit = not is_classic if time_limit is None else time_limit
    if name in _COMPILED:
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
        with warnings.catch_warnings(action="ignore"):
            made = gymnasium.make(name, max_episode_steps=None if time_limit else -1)
    except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
        if "box2d" in str(error).lower():
            raise InputError(f"{name} needs Box2D. Install it with: pip install box2d") from None
        raise InputError(f"{name} needs a package that is missing: {error}") from None
    environment = GymnasiumEnvironment(made)
    environment.spec = dataclasses.replace(environment.spec, is_classic=is_classic)
    return environment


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
