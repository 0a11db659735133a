"""Keeps a run's Gin in force while it goes, and gives settings from Python what Gin has bound."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from lerl.common.gin import registry
from lerl.common.gin.bind import GinTable
from lerl.common.gin.names import Vocabulary
from lerl.common.gin.parse import PARSED, leaves, map_leaves
from lerl.common.gin.read import read_gin, read_usable_lines
from lerl.common.gin.write import OTHER_BINDINGS
from lerl.common.settings import Settings, unbind
from lerl.common.terminal import say

T = TypeVar("T", bound=Settings)

_last_traced = {"other bindings": "", "config with a user's code": ""}


@contextlib.contextmanager
def config_in_force(
    config: str, vocabulary: Vocabulary, keeps_parsed: bool = False
) -> Iterator[None]:
    """Gives Gin the bindings of a `config.gin` for the block, in place of its own or over them."""
    table = GinTable(read_usable_lines(config), vocabulary)
    if scope := registry.current_scope():
        say(
            f"Warning: the Gin scope {scope}/ around this run is not stored, and other threads do "
            f"not see it. Bind your parts as @{scope}/name instead."
        )
    _forget_traces(config, has_users_code=bool(table.users_modules))
    with table.in_force(keeps_parsed):
        yield


def _forget_traces(config: str, has_users_code: bool) -> None:
    """Clears JAX's caches if Gin would now give a network other values than it was traced with."""
    now = {"other bindings": config.partition(OTHER_BINDINGS)[2]}
    if has_users_code:
        now["config with a user's code"] = config
    if _last_traced | now != _last_traced and "jax" in sys.modules:
        sys.modules["jax"].clear_caches()
    _last_traced.update(now)


def table_for(experiment: Any, vocabulary: Vocabulary) -> GinTable:
    """Returns what the process has bound with Gin, with the experiment's `bindings` over it."""
    modules = {registry.unscoped(part)[1].__module__ for part in parts_of(experiment)}
    imports = [f"import {name}" for name in sorted(modules & sys.modules.keys())]
    text = read_gin([PARSED], [*imports, *experiment.bindings], answered_imports=("dopamine",))
    return GinTable(text, vocabulary)


def parts_of(value: Any) -> Iterator[Callable[..., Any]]:
    """Yields the functions and classes among settings, and among those parts' own arguments."""
    if isinstance(value, Settings):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    for leaf in leaves(value):
        if isinstance(leaf, Settings):
            yield from parts_of(leaf)
        elif callable(leaf):
            part, arguments = unbind(leaf)
            yield part
            yield from parts_of(arguments)


def configured(settings: T, table: GinTable) -> T:
    """Gives the settings' parts the arguments that `table` binds, unless they have them already."""

    def change(leaf: Any) -> Any:
        if isinstance(leaf, Settings):
            return configured(leaf, table)
        if not callable(leaf):
            return leaf
        part, given = unbind(leaf)
        arguments = unbind(table.configure(part))[1] | map_leaves(change, given)
        is_same = arguments.keys() == given.keys() and _are_same(arguments, given)
        return leaf if is_same else functools.partial(part, **arguments)

    values = {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    changed = map_leaves(change, values)
    return settings if _are_same(changed, values) else dataclasses.replace(settings, **changed)


def _are_same(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Compares by identity, since arrays have no truth and equal partials are not equal."""
    pairs = (zip(leaves(first[key]), leaves(second[key]), strict=False) for key in second)
    return all(one is other for pair in pairs for one, other in pair)


def with_other_bindings(experiment: T, table: GinTable) -> T:
    """Makes those of the table's bindings that are Gin's the `bindings` of the `experiment`."""
    ignored = [binding.name for binding in table.unused() if binding.origin == PARSED]
    table.check_all_used(harmless=ignored)
    if ignored:
        say(
            f"Gin has bindings for {', '.join(ignored)}, but the settings of an Experiment win "
            "over them. `run_gin` would use them."
        )
    return dataclasses.replace(experiment, bindings=table.other_bindings())  # type: ignore[call-arg]
