"""One spelling for each game, so that two ways to type it make one run."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import gymnasium

from lerl.common.errors import InputError, suggestion
from lerl.envs.atari import atari_game, create_atari_environment
from lerl.envs.compiled import create_gymnax_environment, gymnax_name
from lerl.envs.gym import (
    CLASSIC,
    SUCCESSORS,
    create_gym_environment,
    has_no_version,
    without_module,
)
from lerl.envs.minatar import GYMNAX_NAMES, create_minatar_env
from lerl.envs.spec import match_name

_VERSION = re.compile(r"-(v\d+)\s*$", re.IGNORECASE)
_TRIMMINGS = re.compile(
    r"^(ALE|MinAtar)/|[-_ ]MinAtar$|(NoFrameskip|Deterministic)?-v\d+$|[.'’*!]", re.IGNORECASE
)


def canonical_arguments(create: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arguments of one of our `create` functions, with the game in its one spelling."""
    key = "environment_name" if "environment_name" in arguments else "game_name"
    if key not in arguments or not hasattr(create, "__name__"):
        return dict(arguments)
    name, setting = arguments[key], f"{create.__name__}.{key}"
    if create is create_atari_environment:
        name = atari_game(_bare(name), setting)
    elif create is create_minatar_env:
        name = match_name(_bare(name), GYMNAX_NAMES, setting)
        if not arguments.get("sticky_actions"):  # Then the probability makes no other run.
            arguments = {k: v for k, v in arguments.items() if k != "action_repeat_probability"}
    elif create is create_gymnax_environment:
        name = gymnax_name(name)
    elif create is create_gym_environment:
        spelt = {**arguments, **_gym_arguments(name, arguments.get("version", "v0"), setting)}
        if "time_limit" in spelt and spelt["time_limit"] is None:
            spelt["time_limit"] = spelt[key].rpartition(":")[2] not in CLASSIC
        return spelt
    return {**arguments, key: name}


def without_version(name: Any) -> Any:
    return _VERSION.sub("", name) if isinstance(name, str) else name


def game_among(given: str, played: Collection[str], setting: str) -> str:
    """Returns the one of the `played` environments that `given` spells, or else the Atari game."""
    for spelling in (_letters, lambda name: _letters(_bare(name))):
        found = sorted({name for name in played if spelling(name) == spelling(given)})
        if len(found) > 1:
            found = [name for name in found if _bare(name) == name] or found  # Atari's comes first.
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(f"{setting} {given} may be {' or '.join(found)}. Give one in full.")
    try:
        return atari_game(_bare(given), setting)
    except InputError:
        if hint := suggestion(given, played):
            raise InputError(f"{setting} is {given!r}, which no run plays.{hint}") from None
        raise


def _gym_arguments(name: Any, version: Any, setting: str) -> dict[str, str]:
    """Returns the registry's name and version. A version in the name wins over `version`."""
    module = f"{name.partition(':')[0].strip()}:" if isinstance(name, str) and ":" in name else ""
    name = without_module(name, setting)
    if has_no_version(name):
        return {"environment_name": module + name}
    if isinstance(name, str) and not _VERSION.search(name):
        name = f"{name}-v{str(version).lstrip('vV')}"
    name, _, version = match_name(name, [*gymnasium.registry, *SUCCESSORS], setting).rpartition("-")
    return {"environment_name": module + name, "version": version}


def _bare(name: Any) -> Any:
    """Strips a name to its game, such as `Asterix` for `ALE/Asterix-v5` or `Asterix-MinAtar`."""
    return _TRIMMINGS.sub("", name.strip()) if isinstance(name, str) else name


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
