"""Writes settings as Gin text.

Resuming compares this text, line by line, with what a release stored. So every name and value has
one spelling, which must not change. `gin.config_str` has none: it shortens each name as far as the
process's other configurables allow.
"""

import ast
import dataclasses
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from lerl.common.errors import InputError
from lerl.common.gin import registry
from lerl.common.gin.parse import Reference, in_scope, leaves
from lerl.common.settings import unbind

OTHER_BINDINGS = "# Gin gives these to your own code."


@dataclasses.dataclass(frozen=True)
class Called:
    """`@part()`."""

    part: Callable[..., Any]


def format_gin(
    values: Mapping[str, Any],
    parts: Mapping[str, Callable[..., Any]] | None = None,
    others: Sequence[str] = (),
) -> str:
    """Returns Gin text that binds `values`, with the imports and arguments of their parts.

    `parts` are written by their bare names, so stored files do not depend on our module layout.
    `others` are lines from `GinTable.other_bindings`.
    """
    writer = _Writer(parts or {})
    writer.bind(values)
    imports = {*writer.import_lines(), *(line for line in others if line.startswith("import "))}
    groups: dict[str, list[str]] = {"": sorted(imports)}
    for name, text in writer.lines.items():
        groups.setdefault(name.rpartition(".")[0], []).append(f"{name} = {text}")
    taken = {*imports, *writer.lines}
    if rest := [line for line in others if line.partition(" = ")[0] not in taken]:
        groups[OTHER_BINDINGS] = [OTHER_BINDINGS, *rest]
    return "\n\n".join("\n".join(group) for group in groups.values() if group) + "\n"


def gin_lines(
    values: Mapping[str, Any], parts: Mapping[str, Callable[..., Any]], modules: Iterable[str]
) -> tuple[str, ...]:
    """Returns the lines of Gin that import `modules` and bind `values`.

    A value that would not be read back as it is, such as an array, is written in a comment.
    """
    writer = _Writer(parts, set(modules))
    writer.bind({name: value for name, value in values.items() if is_storable(value)})
    comments = [
        f"# {name} = {' '.join(repr(value).split())}"
        for name, value in values.items()
        if not is_storable(value)
    ]
    lines = (f"{name} = {text}" for name, text in writer.lines.items())
    return (*writer.import_lines(), *lines, *comments)


def is_storable(value: Any) -> bool:
    """Tells whether Gin text can give a value that is equal to this one, and of its kind."""

    def has_text(leaf: Any) -> bool:
        if isinstance(leaf, Called | Reference) or registry.constant_name(leaf):
            return True
        if callable(leaf):
            part = registry.unscoped(unbind(leaf)[0])[1]
            return bool(registry.registration_of(part) or registry.named_by_module(part))
        return type(leaf).__module__ in ("builtins", Reference.__module__) and _is_literal(leaf)

    return all(map(has_text, leaves(value)))


def unstored_names(config: str) -> list[str]:
    """Returns the names that `config` binds only in a comment, so that Python must bind them."""
    return re.findall(r"(?m)^# (\S+) = ", config.partition(OTHER_BINDINGS)[2])


def left_to_gin(part: Callable[..., Any], others: Sequence[str]) -> set[str]:
    """Returns the arguments of `part` that the lines `others` bind in its scope."""
    scope, part = registry.unscoped(unbind(part)[0])
    entry = registry.registration_of(part)
    if entry is None:
        return set()
    arguments = set()
    for line in others:
        bound_in, _, name = line.removeprefix("# ").partition(" = ")[0].rpartition("/")
        owner, _, parameter = name.rpartition(".")
        if owner == entry.selector and registry.applies_in(bound_in, scope):
            arguments.add(parameter)
    return arguments


@dataclasses.dataclass
class _Writer:
    """Collects the text of each value by its name, and the modules that those texts need."""

    parts: Mapping[str, Callable[..., Any]]
    imports: set[str] = dataclasses.field(default_factory=set)
    lines: dict[str, str] = dataclasses.field(default_factory=dict)
    _bindings_of: dict[str, dict[str, str]] = dataclasses.field(default_factory=dict)

    def import_lines(self) -> list[str]:
        return [f"import {module}" for module in sorted(self.imports)]

    def bind(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self.lines[name] = self._write(value)

    def _write(self, value: Any) -> str:
        if isinstance(value, Called):
            return f"{self._write_part(value.part)}()"
        if callable(value):
            return self._write_part(value)
        if (name := registry.constant_name(value)) and not _is_literal(value):
            return f"%{name}"
        if hasattr(value, "tolist"):  # NumPy's numbers and arrays.
            value = value.tolist()
        if isinstance(value, list | tuple):
            items = ", ".join(map(self._write, value))
            if isinstance(value, list):
                return f"[{items}]"
            return f"({items},)" if len(value) == 1 else f"({items})"
        if isinstance(value, dict):
            pairs = (f"{self._write(key)}: {self._write(item)}" for key, item in value.items())
            return "{" + ", ".join(pairs) + "}"
        return " ".join(repr(value).splitlines())

    def _write_part(self, value: Callable[..., Any]) -> str:
        part, arguments = unbind(value)
        scope, part = registry.unscoped(part)
        selector, reference = self._names_of(part)
        selector, reference = in_scope(scope, selector), in_scope(scope, reference)
        bindings = {f"{selector}.{key}": self._write(each) for key, each in arguments.items()}
        if self._bindings_of.setdefault(selector, bindings) != bindings:
            raise InputError(
                f"{selector} is used twice with different arguments, which config.gin cannot "
                "record. Give one use a subclass or a function with a name of its own."
            )
        self.lines.update(bindings)
        return f"@{reference}"

    def _names_of(self, part: Callable[..., Any]) -> tuple[str, str]:
        """Returns the name under which a part's arguments are bound, and its name after `@`."""
        name = getattr(part, "__name__", type(part).__name__)
        if self.parts.get(name) is part:
            return name, name
        # Optax defines its functions in private modules, which a stored run must not depend on.
        for module in ("optax", "optax.contrib"):
            if getattr(sys.modules.get(module), name, None) is part:
                self.imports.add(module)
                return name, f"{module}.{name}"
        if part.__module__:
            self.imports.add(part.__module__)
        entry = registry.registration_of(part)
        is_found = entry and registry.named_by_module(part) in (entry.wrapper, entry.wrapped)
        if entry and entry.name != name and not is_found:
            return entry.selector, entry.selector
        if name == "<lambda>":  # It cannot be read back, but two of them can be told apart.
            name = f"lambda_at_line_{part.__code__.co_firstlineno}"
        return name, f"{part.__module__}.{name}"


def _is_literal(value: Any) -> bool:
    try:
        return not isinstance(ast.literal_eval(repr(value)), set)
    except (SyntaxError, ValueError):
        return False
