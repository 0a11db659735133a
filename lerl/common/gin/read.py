"""Reads Gin files and `--gin_bindings` into one list of bindings, in which the later wins.

It follows includes, runs imports and expands macros. Gin would expand a macro only when a function
is called, which is too late to store its value, or to refuse a cycle with its file and line.
"""

import contextlib
import dataclasses
import importlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from lerl.common.errors import InputError, suggestion
from lerl.common.files import add_working_directory_to_path, read_text
from lerl.common.gin import registry
from lerl.common.gin.files import combine_overlays, find_file
from lerl.common.gin.parse import (
    MAX_NESTING,
    PARSED,
    TOO_DEEP,
    Binding,
    Import,
    Include,
    Macro,
    Reference,
    Statement,
    in_scope,
    origin_of,
    parse_binding,
    parse_file,
)

MAX_INCLUDE_DEPTH = 32
MAX_INCLUDES = 1000
MAX_VALUES = 250_000

GinFiles = Sequence[str | Path]

# The `repr` of each binding that a module made while an `import` line ran it.
_bound_by_imports: set[str] = set()


@dataclasses.dataclass(frozen=True)
class GinText:
    """All that some Gin files and bindings say.

    Attributes:
        bindings: With their macros expanded. The later of two wins.
        modules: The modules that `import` lines named.
        macros: Each macro's value, if there is a module that might ask Gin for it.
        idle_macros: The macros of `--gin_bindings` that nothing uses, and so may be misspelt names.
    """

    bindings: tuple[Binding, ...]
    modules: tuple[ModuleType, ...]
    macros: Mapping[str, Any]
    idle_macros: tuple[Binding, ...]


def read_gin(
    files: GinFiles,
    bindings: Sequence[str] = (),
    *,
    constants: Mapping[str, Any] | None = None,
    answered_imports: tuple[str, ...] = (),
    beneath: Callable[[str | Path], Iterable[Binding]] = lambda file: (),
) -> GinText:
    """Reads `files`, then `bindings`.

    Args:
        files: Paths. `PARSED` among them stands for what the process has bound with Gin.
        bindings: Gin text, whose strings may lack their quotes.
        constants: The values of `%module.NAME`, beside those of `gin.constant`.
        answered_imports: Packages that are not imported, because the caller knows their names.
        beneath: Gives the bindings that a file implies, which all others win over.
    """
    includes = itertools.count(1)
    sources = [
        None if file == PARSED else list(_read_file(str(file), (), origin_of(file), includes))
        for file in files
    ]
    typed = [statement for text in bindings for statement in parse_binding(text)]
    sources.append(list(_with_includes(typed, (), includes)))
    modules = _run_imports(itertools.chain(*filter(None, sources)), answered_imports)

    parsed_modules, parsed = registry.parsed() if PARSED in files else ([], [])
    modules += parsed_modules
    # What the imports have bound lies beneath everything, since they do it in every process.
    found = [binding for binding in parsed if repr(binding) in _bound_by_imports]
    by_program = [binding for binding in parsed if repr(binding) not in _bound_by_imports]
    for source in sources:
        found += by_program if source is None else [s for s in source if isinstance(s, Binding)]

    macros = _Macros(found, constants or {})
    expanded = [
        dataclasses.replace(binding, value=macros.expand(binding.value, binding.origin))
        for binding in combine_overlays([binding for binding in found if not binding.is_macro])
    ]
    typed_at = {statement.origin for statement in typed}
    idle = tuple(macro for macro in macros.unused() if macro.origin in typed_at)
    implied = (binding for file in files for binding in beneath(file))
    return GinText((*implied, *expanded), tuple(modules), macros.values() if modules else {}, idle)


def read_usable_lines(config: str) -> GinText:
    """Reads a `config.gin`, but for lines that cannot be read here. A module may be gone, say."""
    usable = []
    for line in config.split("\n"):
        with contextlib.suppress(InputError):
            if parse_file(line, "") and read_gin([], [line]):
                usable.append(line)
    return read_gin([], usable)


def _read_file(
    name: str, includers: tuple[Path, ...], origin: str | None, includes: Iterator[int]
) -> Iterator[Binding | Import]:
    path = find_file(name, includers[-1] if includers else None, origin)
    if path.resolve() in includers:
        raise InputError(f"{origin}: {name} includes itself.")
    if len(includers) > MAX_INCLUDE_DEPTH:
        raise InputError(f"{origin}: includes are nested more than {MAX_INCLUDE_DEPTH} deep.")
    # A file that was found beside its includer is named in full, so that it can be opened.
    source = str(path) if includers and path.parent != Path(name).parent else name
    statements = parse_file(read_text(path), source)
    return _with_includes(statements, (*includers, path.resolve()), includes)


def _with_includes(
    statements: Sequence[Statement], files: tuple[Path, ...], includes: Iterator[int]
) -> Iterator[Binding | Import]:
    """Puts each included file's statements in its place. `includes` counts them for the limit."""
    for statement in statements:
        if isinstance(statement, Include):
            if next(includes) > MAX_INCLUDES:
                problem = f"there are more than {MAX_INCLUDES:,} includes."
                raise InputError(f"{statement.origin}: {problem}")
            yield from _read_file(statement.file, files, statement.origin, includes)
        elif isinstance(statement, Binding):
            yield dataclasses.replace(statement, files=files)
        else:
            yield statement


def _run_imports(statements: Iterable[Statement], answered: tuple[str, ...]) -> list[ModuleType]:
    """Imports the modules that `statements` name, and notes what those bind meanwhile."""
    before = set(map(repr, registry.parsed()[1]))
    modules = [
        _import(statement)
        for statement in statements
        if isinstance(statement, Import) and statement.module.partition(".")[0] not in answered
    ]
    _bound_by_imports.update(set(map(repr, registry.parsed()[1])) - before)
    return modules


def _import(statement: Import) -> ModuleType:
    add_working_directory_to_path()
    try:
        return importlib.import_module(statement.module)
    except Exception as error:  # The user's module can raise anything.
        cause = error if isinstance(error, ImportError) else f"{type(error).__name__}: {error}"
        problem = f"cannot import {statement.module}: {cause}."
        raise InputError(f"{statement.origin}: {problem}") from None


class _Macros:
    """Expands macros and constants, within the limits on nesting and on the number of values."""

    def __init__(self, bindings: Sequence[Binding], constants: Mapping[str, Any]) -> None:
        self._defined = {binding.name: binding for binding in bindings if binding.is_macro}
        self._has_scopes = any(binding.scope for binding in bindings)
        self._constants = constants
        self._used: set[str] = set()
        self._count = 0

    def expand(self, value: Any, origin: str, within: tuple[str, ...] = ()) -> Any:
        """Expands a value. `within` names each macro around it, and has "" for each bracket."""
        self._count += 1
        if self._count > MAX_VALUES:
            raise InputError(f"{origin}: the bindings hold more than {MAX_VALUES:,} values.")
        if len(within) > MAX_NESTING:
            raise InputError(f"{origin}: {TOO_DEEP}")
        if type(value) in (list, tuple):
            return type(value)(self.expand(item, origin, (*within, "")) for item in value)
        if type(value) is dict:
            pairs = [
                [self.expand(x, origin, (*within, "")) for x in pair] for pair in value.items()
            ]
            try:
                return dict(pairs)
            except TypeError as error:
                raise InputError(f"{origin}: a macro cannot be a key here: {error}.") from None
        if isinstance(value, Reference) and value.called and not value.scope and self._has_scopes:
            # Gin makes a macro's calls in a scope of the macro's name, whoever uses it. That
            # matters only beside a scoped binding, so the others keep their stored spelling.
            macro = next(filter(None, reversed(within)), "")
            return Reference(in_scope(macro, value.name), called=True)
        if not isinstance(value, Macro):
            return value
        if value.name in within:
            raise InputError(f"{origin}: the macro {value} is defined by itself.")
        if value.name not in self._defined:
            return self._constant(value.name, origin)
        self._used.add(value.name)
        return self.expand(self._defined[value.name].value, origin, (*within, value.name))

    def unused(self) -> list[Binding]:
        return [macro for name, macro in self._defined.items() if name not in self._used]

    def values(self) -> dict[str, Any]:
        values = {}
        for name, macro in self._defined.items():
            with contextlib.suppress(InputError):  # Nothing uses it, or it would have been refused.
                values[name] = self.expand(macro.value, macro.origin)
        return values

    def _constant(self, name: str, origin: str) -> Any:
        """Looks a constant up by any ending of its dotted name, as Gin does."""
        for full_name, value in self._constants.items():
            if f".{full_name}".endswith(f".{name}"):
                return value
        try:
            return registry.constant(name)
        except (KeyError, ValueError):
            hint = suggestion(name, [*self._constants, *self._defined])
            raise InputError(f"{origin}: there is no macro or constant %{name}.{hint}") from None
