"""A user's own functions and classes as settings, which workers are sent and jobs store."""

import functools
import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lerl.experiment.errors import InputError
from lerl.experiment.gin_table import unbind


class Bound(functools.partial):
    """A `functools.partial` that equals its copies, so that every job finds the compiled code."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bound) and repr(to_data(self)) == repr(to_data(other))

    def __hash__(self) -> int:
        return hash(self.func)


def comparable(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(comparable, value))
    if isinstance(value, functools.partial):
        function, arguments = unbind(value)
        return Bound(function, **arguments)
    return value


def name_of(choice: str | Callable[..., Any]) -> str:
    """What records and reports call one of our choices, or the user's part in its place."""
    if isinstance(choice, str):
        return choice
    function, _ = unbind(choice)
    return getattr(function, "__name__", type(function).__name__)


def to_data(value: Any) -> Any:
    """Plain data for JSON, in which a part is its place in a module and its arguments."""
    if isinstance(value, tuple | list):
        return [to_data(item) for item in value]
    if isinstance(value, Mapping):
        return {key: to_data(item) for key, item in value.items()}
    if not callable(value):
        return value
    function, arguments = unbind(value)
    return {"part": f"{function.__module__}:{name_of(function)}", "arguments": to_data(arguments)}


def from_data(data: Any) -> Any:
    """The inverse of `to_data`. It imports the modules that parts come from."""
    if isinstance(data, list):
        return tuple(map(from_data, data))
    if not isinstance(data, Mapping):
        return data
    if data.keys() != {"part", "arguments"}:
        return {key: from_data(item) for key, item in data.items()}
    if str(Path.cwd()) not in sys.path:  # As for an `import` line in Gin.
        sys.path.append(str(Path.cwd()))
    try:
        function = pkgutil.resolve_name(data["part"])
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"The run uses {data['part']}, which cannot be imported: {error}. "
            "Work in that module's folder, or put the folder on PYTHONPATH."
        ) from None
    return Bound(function, **from_data(data["arguments"])) if data["arguments"] else function
