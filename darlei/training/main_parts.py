"""Sends workers what they cannot import or read: a notebook's parts, and objects bound in Gin."""

import functools
import importlib
import inspect
import io
import pickle
import sys
from collections.abc import Sequence
from typing import Any

import cloudpickle

from darlei.settings import Experiment, Task
from darlei.settings.user_parts import name_of
from lerl.common.config import gin_registry
from lerl.common.config.gin_registry import made_configurable, registration_of, unscoped
from lerl.common.config.gin_runs import parts_of
from lerl.common.config.gin_writing import is_storable
from lerl.common.errors import InputError
from lerl.common.workers.processes import main_script

_BOUND = "<bound in Gin>"  # No part can have this name.


class _Pickler(cloudpickle.Pickler):
    """Gin's wrapper of a function holds Gin's own state, so the worker's Gin makes another."""

    def reducer_override(self, value: Any) -> Any:
        is_local = inspect.isfunction(value) and value.__module__ == "__main__"
        entry = registration_of(value) if is_local else None
        if entry and value is entry.wrapper:
            return made_configurable, (entry.wrapped, entry.name, entry.module)
        return super().reducer_override(value)


def pickled_main_parts(experiment: Experiment, tasks: Sequence[Task] = ()) -> bytes:
    """With their code, and the globals that they use. A local worker imports a script itself."""
    is_imported = experiment.workers.executor == "local" and main_script() is not None
    parts = (unscoped(part)[1] for part in parts_of([experiment.lifetime_config, *tasks]))
    own = {name_of(p): p for p in parts if p.__module__ == "__main__" and not is_imported}
    modules, bindings = gin_registry.parsed()
    unstored = [binding for binding in bindings if not is_storable(binding[-1])]
    imports = [module.__name__ for module in modules if module.__name__ != "__main__"]
    names = [*own, *(f"{owner}.{key}" for _, owner, key, _ in unstored)]
    try:
        return pickled_part(own | ({_BOUND: (imports, unstored)} if unstored else {}))
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"{' or '.join(names)} uses something that cannot be sent to workers: {error}. Move it "
            "to a module that they can import."
        ) from None


def pickled_part(part: Any) -> bytes:
    pickled = io.BytesIO()
    _Pickler(pickled).dump(part)
    return pickled.getvalue()


@functools.cache
def install_main_parts(pickled: bytes) -> None:
    """Once, so that every job finds the same functions, and so their compiled code."""
    parts = pickle.loads(pickled)
    imports, bindings = parts.pop(_BOUND, ((), ()))
    vars(sys.modules["__main__"]).update(parts)
    for name in imports:
        importlib.import_module(name)
    for scope, selector, parameter, value in bindings:
        if not parameter:
            gin_registry.bind(selector, "gin.macro", "value", value)
        for entry in gin_registry.registered(selector) if parameter else ():
            gin_registry.bind(scope, entry.selector, parameter, value)
