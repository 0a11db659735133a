"""Writes settings as Gin text."""

import ast
import dataclasses
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from lerl.common.config import gin_registry
from lerl.common.config.gin_values import Reference, leaves
from lerl.common.config.settings import unbind
from lerl.common.errors import InputError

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
    """Gin text that binds `values`, with the imports and arguments of any callables among them.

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
    """As `format_gin`, line by line, with the imports of `modules` too.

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
    """Whether Gin text can give a value that is equal to it, and of the same kind."""

    def has_text(leaf: Any) -> bool:
        if isinstance(leaf, Called | Reference) or gin_registry.constant_name(leaf):
            return True
        if callable(leaf):
            part = gin_registry.unscoped(unbind(leaf)[0])[1]
            return bool(gin_registry.registration_of(part) or gin_registry.named_by_module(part))
        return type(leaf).__module__ in ("builtins", Reference.__module__) and _is_literal(leaf)

    return all(map(has_text, leaves(value)))


def unstored_names(config: str) -> list[str]:
    """Those whose values `config` has only in a comment, so that Python must bind them again."""
    return re.findall(r"(?m)^# (\S+) = ", config.partition(OTHER_BINDINGS)[2])


def left_to_gin(part: Callable[..., Any], others: Sequence[str]) -> set[str]:
    """The arguments of `part` that are bound among `others`, in its scope."""
    scope, part = gin_registry.unscoped(unbind(part)[0])
    entry = gin_registry.registration_of(part)
    if entry is None:
        return set()
    owners = [f"{prefix}{entry.selector}" for prefix in scope_prefixes(scope)]
    names = (line.removeprefix("# ").partition(" = ")[0].rpartition(".") for line in others)
    return {parameter for owner, _, parameter in names if owner in owners}


def scope_prefixes(scope: str) -> list[str]:
    """`['a/b/', 'a/', '']` for `a/b`: whose bindings apply in a scope, with the strongest first."""
    names = scope.split("/") if scope else []
    return ["".join(f"{name}/" for name in names[:end]) for end in range(len(names), -1, -1)]


@dataclasses.dataclass
class _Writer:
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
        if (name := gin_registry.constant_name(value)) and not _is_literal(value):
            return f"%{name}"
        if hasattr(value, "tolist"):  # NumPy's numbers and arrays.
            value = value.tolist()
        if isinstance(value, list | tuple):
            items = ", ".join(map(self._write, value))
            return (
                f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
            )
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key!r}: {self._write(x)}" for key, x in value.items()) + "}"
        return " ".join(repr(value).splitlines())

    def _write_part(self, value: Callable[..., Any]) -> str:
        part, arguments = unbind(value)
        scope, part = gin_registry.unscoped(part)
        selector, reference = self._names_of(part)
        selector, reference = (f"{scope}/{name}".lstrip("/") for name in (selector, reference))
        bindings = {f"{selector}.{key}": self._write(each) for key, each in arguments.items()}
        if self._bindings_of.setdefault(selector, bindings) != bindings:
            raise InputError(
                f"{selector} is used twice with different arguments, which config.gin cannot "
                "record. Give one use a subclass or a function with a name of its own."
            )
        self.lines.update(bindings)
        return f"@{reference}"

    def _names_of(self, part: Callable[..., Any]) -> tuple[str, str]:
        """That under which its arguments are bound, and that by which it is referred to."""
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
        entry = gin_registry.registration_of(part)
        is_found = entry and gin_registry.named_by_module(part) in (entry.wrapper, entry.wrapped)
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
