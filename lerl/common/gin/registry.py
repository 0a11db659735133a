"""Gin's global state: what is registered, and what is bound.

Gin has no public way to list, save or restore that state, so this module reads its private tables.
`gin.config_str` does not serve, since it leaves out each value that has no text.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, TypeAlias

import gin
from gin import config as internals

from lerl.common.gin.parse import PARSED, Binding, Macro, Reference, map_leaves

Configurable: TypeAlias = gin.config.Configurable
REQUIRED = gin.REQUIRED
current_scope = gin.current_scope_str
constant = gin.query_parameter
bindings_of = gin.get_bindings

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
    """Returns the scope that a part enters, and the function or class that it then calls."""
    return (part.scope, part.part) if isinstance(part, Scoped) else ("", part)


def applies_in(bound_in: str, scope: str) -> bool:
    """Tells whether Gin gives a call in `scope` what was bound in the scope `bound_in`."""
    return not bound_in or f"{scope}/".startswith(f"{bound_in}/")


def registered(selector: str | None = None) -> list[Configurable]:
    """Returns the configurables that answer to `selector`, or else all."""
    if selector is None:
        return [entry for _, entry in internals._REGISTRY.items()]
    matches = internals._REGISTRY.get_all_matches
    # A worker process imports the main script under another name.
    return matches(selector) or matches(selector.replace("__main__.", "__mp_main__."))


def registration_of(part: Any) -> Configurable | None:
    return next((e for e in registered() if part is e.wrapper or part is e.wrapped), None)


def is_users(entry: Configurable) -> bool:
    """Tells a user's configurable from Dopamine's, and from our stand-ins."""
    return entry.module != _STAND_INS and not str(entry.wrapped.__module__).startswith("dopamine.")


def is_users_module(name: str) -> bool:
    return name.partition(".")[0] not in _LIBRARIES


def is_decorated(part: Any) -> bool:
    """Tells whether `part` is a user's configurable that Gin fills wherever it is called."""
    entry = registration_of(part)
    return bool(entry and is_users(entry) and named_by_module(part) is entry.wrapper)


def named_by_module(part: Any) -> Any:
    """Returns what `part`'s own module has under its name."""
    return getattr(sys.modules.get(part.__module__), getattr(part, "__name__", ""), None)


def parameters_of(entry: Configurable) -> dict[str, inspect.Parameter]:
    with contextlib.suppress(TypeError, ValueError):  # A built-in may have no signature.
        return dict(inspect.signature(entry.wrapped).parameters)
    return {}


def constant_name(value: Any) -> str | None:
    """Returns the name that `gin.constant` gave to this very object."""
    return next((name for name, each in internals._CONSTANTS.items() if each is value), None)


def parsed() -> tuple[list[ModuleType], list[Binding]]:
    """Returns the user's modules and the bindings that the process has given to Gin itself."""
    names = [statement.module for statement in internals._IMPORTS]

    def as_data(value: Any) -> Any:
        if not isinstance(value, gin.config.ConfigurableReference):
            return value
        if value.configurable.selector in ("gin.macro", "gin.constant"):
            return Macro("/".join(value.scopes))
        names.append(value.configurable.wrapped.__module__)
        return Reference("/".join([*value.scopes, value.configurable.selector]), value.evaluate)

    bindings = []
    for (scope, selector), values in _outside_runs().items():
        names.append(internals._REGISTRY[selector].wrapped.__module__)
        for parameter, value in map_leaves(as_data, values).items():
            if selector == "gin.macro":  # Gin keeps a macro's name as a scope.
                bindings.append(Binding(scope, "", value, PARSED))
            else:
                bindings.append(Binding(selector, parameter, value, PARSED, scope))
    modules = (sys.modules.get(name) for name in sorted(set(names)) if is_users_module(name))
    return list(filter(None, modules)), bindings


def parsed_defaults() -> dict[str, str]:
    """Returns the default of each parameter in `parsed`, by its full name and by its function's."""
    defaults: dict[str, str] = {}
    for binding in parsed()[1]:
        for entry in [] if binding.is_macro else registered(binding.selector):
            default = getattr(parameters_of(entry).get(binding.parameter), "default", None)
            owners = (entry.selector, getattr(entry.wrapped, "__name__", entry.name))
            if entry.module != _STAND_INS:
                defaults |= {f"{owner}.{binding.parameter}": repr(default) for owner in owners}
    return defaults


def _outside_runs() -> dict[Any, dict[str, Any]]:
    return _saved_configs[0] if _saved_configs else internals._CONFIG


def gins_reference(reference: Reference) -> Any:
    """Returns Gin's own object for a reference to a configurable, which Gin then evaluates."""
    return gin.config.parse_value(repr(reference))


def made_configurable(function: Callable[..., Any], name: str, module: str) -> Callable[..., Any]:
    """Registers `function`, in place of any configurable of the same name."""
    with gin.config.interactive_mode():
        return gin.configurable(name, module=module)(function)


def register_stand_ins(selectors: Iterable[str]) -> None:
    """Lets Gin bind and query these names, which no function of ours reads from it."""
    for selector in selectors:
        if not registered(selector):
            gin.register(selector, module=_STAND_INS)(lambda **_: None)


def parse(lines: Iterable[str]) -> None:
    """Has Gin itself read the lines, in a process that has only the user's own parts."""
    gin.parse_config(list(lines), skip_unknown=True)


def bind(scope: str, entry: Configurable, parameter: str, value: Any) -> bool:
    """Offers Gin a value for a parameter of `entry`, and tells whether Gin took it."""
    with gin.unlock_config():
        try:
            gin.bind_parameter((scope, entry.selector, parameter), value)
        except ValueError:
            return False
    return True


def bind_macro(name: str, value: Any) -> None:
    with gin.unlock_config():
        gin.bind_parameter((name, "gin.macro", "value"), value)


def accepts(entry: Configurable, parameter: str) -> bool:
    """Asks Gin whether it would bind this parameter of `entry`."""
    with own_state(keeps_parsed=True):
        return bind("", entry, parameter, None)


@contextlib.contextmanager
def own_state(keeps_parsed: bool) -> Iterator[None]:
    """Undoes what the block binds, with its singletons and its stand-ins.

    The block starts with no bindings, unless it `keeps_parsed`.
    """
    config, singletons = internals._CONFIG, internals._SINGLETONS
    before = {key: dict(values) for key, values in config.items()}, dict(singletons)
    known = {entry.selector for entry in registered()}
    if not keeps_parsed:
        config.clear()
    singletons.clear()
    _saved_configs.append(before[0])
    # Gin does not lock its bindings again after an error, so it is not told of one.
    unlocked = contextlib.ExitStack()
    unlocked.enter_context(gin.unlock_config())
    try:
        yield
    finally:
        unlocked.close()
        _saved_configs.pop()
        for state, saved in zip((config, singletons), before, strict=True):
            state.clear()
            state.update(saved)
        for entry in registered():
            if entry.module == _STAND_INS and entry.selector not in known:
                internals._REGISTRY.pop(entry.selector)
                del internals._INVERSE_REGISTRY[entry.wrapped]
