"""Settings as plain data for JSON, in which a user's part is its path and its arguments."""

import functools
import pkgutil
from collections.abc import Mapping
from typing import Any

from darlei.settings.user_parts import name_of
from lerl.common.config.gin_registry import Scoped, unscoped
from lerl.common.config.settings import Settings, unbind
from lerl.common.errors import InputError
from lerl.common.files import add_working_directory_to_path


def to_data(value: Any) -> Any:
    if isinstance(value, Settings):
        return to_data(vars(value))
    if isinstance(value, tuple | list):
        return [to_data(item) for item in value]
    if isinstance(value, Mapping):
        return {key: to_data(item) for key, item in value.items()}
    if not callable(value):
        return value
    function, arguments = unbind(value)
    scope, function = unscoped(function)
    data = {"part": f"{function.__module__}:{name_of(function)}", "arguments": to_data(arguments)}
    return data | ({"scope": scope} if scope else {})


def from_data(data: Any) -> Any:
    """With settings left as dictionaries. It imports the modules that parts come from."""
    if isinstance(data, list):
        return tuple(map(from_data, data))
    if not isinstance(data, Mapping):
        return data
    if data.keys() - {"scope"} != {"part", "arguments"}:
        return {key: from_data(item) for key, item in data.items()}
    add_working_directory_to_path()
    try:
        function = pkgutil.resolve_name(data["part"])
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"The run uses {data['part']}, which cannot be imported: {error}. "
            "Work in that module's folder, or put the folder on PYTHONPATH."
        ) from None
    function = Scoped(data["scope"], function) if "scope" in data else function
    arguments = from_data(data["arguments"])
    return functools.partial(function, **arguments) if arguments else function
