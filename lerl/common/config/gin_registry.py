"""Gin's global state: what is registered, and what is bound. All use of its internals is here."""

import contextlib
import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, TypeAlias

import gin
from gin import config as internals

from lerl.common.config.gin_values import Macro, Reference, map_leaves

Configurable: TypeAlias = internals.Configurable
REQUIRED = gin.REQUIRED
current_scope = gin.current_scope_str
_STAND_INS = "lineage_rl"
_LIBRARIES = ("darlei", "dopamine", "flax", "gin", "jax", "lerl", "optax")
_saved_configs: list[dict[Any, dict[str, Any]]] = []  # By each `own_state`, outermost first.


class Scoped:
    """`@scope/part`, which enters its scope when it is called."""

    def __init__(self, scope: str, part: Callable[..., Any]) -> None:
        functools.update_wrapper(self, part, updated=())
        self.scope, self.part = scope, part

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        with gin.config_scope(self.scope.split("/")):
            return self.part(*arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return Scoped, (self.scope, self.part)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scoped) and (self.scope, self.part) == (other.scope, other.part)

    def __hash__(self) -> int:
        return hash((self.scope, self.part))

    def __repr__(self) -> str:
        return f"{self.scope}/{self.part!r}"


def unscoped(part: Callable[..., Any]) -> tuple[str, Callable[..., Any]]:
    return (part.scope, part.part) if isinstance(part, Scoped) else ("", part)


def registered(selector: str | None = None) -> list[Configurable]:
    """The configurables that answer to `selector`, or else all."""
    if selector is None:
        return [entry for _, entry in internals._REGISTRY.items()]
    in_a_worker = selector.replace("__main__.", "__mp_main__.")
    return internals._REGISTRY.get_all_matches(selector) or internals._REGISTRY.get_all_matches(
        in_a_worker
    )


def registration_of(part: Any) -> Configurable | None:
    return next((e for e in registered() if part is e.wrapper or part is e.wrapped), None)


def is_libraries(entry: Configurable) -> bool:
    """Whether it is Dopamine's or one of our stand-ins, and so not a user's."""
    return entry.module == _STAND_INS or str(entry.wrapped.__module__).startswith("dopamine.")


def is_users_module(name: str) -> bool:
    return name.partition(".")[0] not in _LIBRARIES


def is_decorated(part: Any) -> bool:
    """Whether it is a user's configurable, which Gin fills wherever it is called by its name."""
    entry = registration_of(part)
    return bool(entry and not is_libraries(entry) and named_by_module(part) is entry.wrapper)


def named_by_module(part: Any) -> Any:
    """What `part`'s own module has under its name."""
    return getattr(sys.modules.get(part.__module__), getattr(part, "__name__", ""), None)


def bindings_of(part: Any) -> dict[str, Any]:
    """What Gin would now give to a configurable, by parameter."""
    return gin.get_bindings(part)


def accepts(entry: Configurable, parameter: str) -> bool:
    try:
        internals.ParsedBindingKey.parse(("", entry.selector, parameter))
    except ValueError:
        return False
    return True


def parameters_of(entry: Configurable) -> dict[str, inspect.Parameter]:
    with contextlib.suppress(TypeError, ValueError):  # A built-in may have no signature.
        return dict(inspect.signature(entry.wrapped).parameters)
    return {}


def constant_name(value: Any) -> str | None:
    """The name that `gin.constant` gave to this very object."""
    return next((name for name, each in internals._CONSTANTS.items() if each is value), None)


def parsed() -> tuple[list[ModuleType], list[tuple[str, str, str, Any]]]:
    """What `gin.parse_config` and `gin.bind_parameter` have bound, and the modules that it needs.

    Each binding is (scope, selector, parameter, value). That of a macro is ("", name, "", value).
    """
    names = [statement.module for statement in internals._IMPORTS]

    def as_data(value: Any) -> Any:
        if not isinstance(value, internals.ConfigurableReference):
            return value
        if value.configurable.selector in ("gin.macro", "gin.constant"):
            return Macro("/".join(value.scopes))
        names.append(value.configurable.wrapped.__module__)
        return Reference("/".join([*value.scopes, value.configurable.selector]), value.evaluate)

    bindings = []
    for (scope, selector), values in _outside_runs().items():
        names.append(internals._REGISTRY[selector].wrapped.__module__)
        for parameter, value in values.items():
            key = ("", scope, "") if selector == "gin.macro" else (scope, selector, parameter)
            bindings.append((*key, map_leaves(as_data, value)))
    modules = (sys.modules.get(name) for name in sorted(set(names)) if is_users_module(name))
    return list(filter(None, modules)), bindings


def parsed_defaults() -> dict[str, str]:
    """The default of each parameter that `parsed` binds, by its full name and by its function's."""
    defaults = {}
    for (_, selector), parameters in _outside_runs().items():
        entry = internals._REGISTRY[selector]
        function = getattr(entry.wrapped, "__name__", entry.name)
        owners = () if entry.module == _STAND_INS else (selector, function)
        for owner, name in itertools.product(owners, parameters):
            default = getattr(parameters_of(entry).get(name), "default", None)
            defaults[f"{owner}.{name}"] = repr(default)
    return defaults


def _outside_runs() -> dict[Any, dict[str, Any]]:
    return _saved_configs[0] if _saved_configs else internals._CONFIG


def reference(scope: str, entry: Configurable, called: bool) -> Any:
    return internals.ConfigurableReference(f"{scope}/{entry.selector}".lstrip("/"), called)


def made_configurable(function: Callable[..., Any], name: str, module: str) -> Callable[..., Any]:
    with internals.interactive_mode():  # It replaces one of the same name.
        return gin.configurable(name, module=module)(function)


def register_stand_ins(selectors: Iterable[str]) -> None:
    """Lets Gin bind and query these names, which no function of ours reads from it."""
    for selector in selectors:
        if not registered(selector):
            gin.register(selector, module=_STAND_INS)(lambda **_: None)


def parse(lines: Iterable[str]) -> None:
    """Has Gin itself read the lines, in a process that has only the user's own parts."""
    gin.parse_config(list(lines), skip_unknown=True)


def bind(scope: str, selector: str, parameter: str, value: Any) -> None:
    """`selector` is a whole one. Unlike `gin.bind_parameter`, it takes any of its parameters."""
    internals._CONFIG.setdefault((scope, selector), {})[parameter] = value


@contextlib.contextmanager
def own_state(keeps_parsed: bool) -> Iterator[None]:
    """Undoes what the block binds, with its singletons and its stand-ins."""
    config, singletons = internals._CONFIG, internals._SINGLETONS
    before = {key: dict(values) for key, values in config.items()}, dict(singletons)
    known = {entry.selector for entry in registered()}
    if not keeps_parsed:
        config.clear()
    singletons.clear()
    was_locked = gin.config_is_locked()
    internals._set_config_is_locked(False)
    _saved_configs.append(before[0])
    try:
        yield
    finally:
        _saved_configs.pop()
        internals._set_config_is_locked(was_locked)
        for state, saved in zip((config, singletons), before, strict=True):
            state.clear()
            state.update(saved)
        for entry in registered():
            if entry.module == _STAND_INS and entry.selector not in known:
                internals._REGISTRY.pop(entry.selector)
                del internals._INVERSE_REGISTRY[entry.wrapped]
