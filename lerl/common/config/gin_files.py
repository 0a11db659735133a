"""Reads Gin files and `--gin_bindings` into plain bindings.

Gin parses the text, but binds nothing yet. So a name needs no registration, one process can hold
many configurations, and every binding keeps its file and line.
"""

import contextlib
import dataclasses
import importlib
import itertools
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import gin
from gin import config_parser

from lerl.common.config import gin_registry, gin_spelling
from lerl.common.config.gin_overlays import order_of_bindings
from lerl.common.config.gin_paths import find_file
from lerl.common.config.gin_values import (
    MAX_NESTING,
    TOO_DEEP,
    Macro,
    Macros,
    Reference,
    origin_of,
    placed,
)
from lerl.common.errors import InputError, suggestion
from lerl.common.files import add_working_directory_to_path, plain_lines, read_text

MAX_INCLUDE_DEPTH = 32
MAX_INCLUDES = 1000
# Among Gin files, it stands for what this process has bound with Gin's own functions.
PARSED = "<gin.parse_config>"

_Statement = tuple[Any, str, tuple[Path, ...]]  # With its origin, and the files that led to it.
_bound_by_imports: set[str] = set()


@dataclasses.dataclass(frozen=True)
class Binding:
    """`scope/selector.parameter = value`, with the place where it stands."""

    selector: str
    parameter: str
    value: Any
    origin: str
    scope: str = ""
    needs_module: bool = False  # To be told from one of our names, or from another's alias.

    @property
    def name(self) -> str:
        """The name, without the modules that may qualify it unless it needs them."""
        selector = self.selector if self.needs_module else self.selector.rpartition(".")[2]
        return f"{self.scope}/{selector}.{self.parameter}".lstrip("/")


@dataclasses.dataclass(frozen=True)
class GinText:
    """The bindings in the order read, and the user's modules that `import` lines named.

    `idle_macros` has the origin of each macro that was given as a binding, and that nothing uses.
    `macros` has their values, if there is a module that might ask for them.
    """

    bindings: tuple[Binding, ...]
    modules: tuple[ModuleType, ...]
    idle_macros: Mapping[str, str] = dataclasses.field(default_factory=dict)
    macros: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def read_gin(
    files: Sequence[str | Path],
    bindings: Sequence[str] = (),
    *,
    constants: Mapping[str, Any] | None = None,
    answered_imports: tuple[str, ...] = (),
) -> GinText:
    """Reads `files`, then `bindings`.

    `constants` are the values of `%module.NAME`. An `import` of a package in `answered_imports`
    does nothing, because the caller knows that package's names itself.
    """
    includes = itertools.count(1)
    read = [
        None if file == PARSED else list(_read_file(str(file), (), origin_of(file), includes))
        for file in files
    ]
    typed = [statement for text in bindings for statement in _parse_binding(text)]
    read.append(list(_with_includes(typed, (), includes)))
    known = set(map(repr, gin_registry.parsed()[1]))
    modules = [
        _import(statement.module, origin)
        for statement, origin, _ in itertools.chain(*filter(None, read))
        if isinstance(statement, config_parser.ImportStatement)
        and statement.module.partition(".")[0] not in answered_imports
    ]
    parsed_modules, parsed = gin_registry.parsed()
    _bound_by_imports.update(set(map(repr, parsed)) - known)
    if PARSED not in files:
        parsed_modules, parsed = [], []
    defined, origins, found, chains = {}, {}, [], []
    # What the imports have bound lies beneath everything, since they do it in every process.
    by_imports = _assignments(None, [each for each in parsed if repr(each) in _bound_by_imports])
    by_program = [each for each in parsed if repr(each) not in _bound_by_imports]
    for assignments in (by_imports, *(_assignments(each, by_program) for each in read)):
        for (scope, selector, parameter, value), origin, chain in assignments:
            if parameter:
                found.append(Binding(selector, parameter, value, origin, scope))
                chains.append(chain)
            else:
                name = f"{scope}/{selector}".lstrip("/")
                defined[name], origins[name] = value, origin
    found = [found[place] for place in order_of_bindings([b.name for b in found], chains)]
    macros = Macros(defined, lambda name, origin: _constant(name, constants or {}, defined, origin))
    expanded = tuple(dataclasses.replace(b, value=macros.expand(b.value, b.origin)) for b in found)
    typed_at = {origin for _, origin in typed}
    idle = {name: at for name, at in origins.items() if at in typed_at and name not in macros.used}
    modules, values = [*modules, *parsed_modules], {}
    for name in defined if modules else ():
        with contextlib.suppress(InputError):  # Nothing uses it, or it would have been refused.
            values[name] = macros.expand(Macro(name), origins[name])
    return GinText(expanded, tuple(modules), idle, values)


def usable_lines(config: str) -> list[str]:
    """The lines of a `config.gin` that can be read here. A lambda's module may be gone, say."""
    usable = []
    for line in config.split("\n"):
        with contextlib.suppress(InputError):
            if _Parser(line, "").statements() and read_gin([], [line]):
                usable.append(line)
    return usable


def _assignments(
    statements: Sequence[_Statement] | None, parsed: Sequence[tuple[Any, ...]]
) -> list[_Statement]:
    if statements is None:
        return [(binding, PARSED, ()) for binding in parsed]
    return [
        (statement[:4], origin, chain)
        for statement, origin, chain in statements
        if isinstance(statement, config_parser.BindingStatement)
    ]


def parse_values(text: str, origin: str) -> list[Any]:
    """The Gin values in `1, 2` or `[1, 2]`. A bare word is a string."""
    values = _parse_binding(placed(f"values = [{text}]", origin))[0][0].value
    return list(values[0]) if len(values) == 1 and isinstance(values[0], list | tuple) else values


def _read_file(
    name: str, includers: tuple[Path, ...], origin: str | None, includes: Iterator[int]
) -> Iterator[_Statement]:
    path = find_file(name, includers[-1] if includers else None, origin)
    if path.resolve() in includers:
        raise InputError(f"{origin}: {name} includes itself.")
    if len(includers) > MAX_INCLUDE_DEPTH:
        raise InputError(f"{origin}: includes are nested more than {MAX_INCLUDE_DEPTH} deep.")
    # A file that was found beside its includer is named in full, so that it can be opened.
    source = str(path) if includers and path.parent != Path(name).parent else name
    statements = _Parser(read_text(path), source, is_file=True).statements()
    return _with_includes(statements, (*includers, path.resolve()), includes)


def _with_includes(
    statements: Sequence[tuple[Any, str]], includers: tuple[Path, ...], includes: Iterator[int]
) -> Iterator[_Statement]:
    for statement, origin in statements:
        if isinstance(statement, config_parser.IncludeStatement):
            if next(includes) > MAX_INCLUDES:
                raise InputError(f"{origin}: there are more than {MAX_INCLUDES:,} includes.")
            yield from _read_file(statement.filename, includers, origin, includes)
        elif not isinstance(statement, config_parser.BlockDeclaration):
            yield statement, origin, includers


def _parse_binding(text: str) -> list[tuple[Any, str]]:
    """As it stands, or else with the quotes that a shell removed."""
    source, text = origin_of(text) or f"--gin_bindings={text!r}", plain_lines(text)
    try:
        return _Parser(text, source).statements()
    except InputError as error:
        try:
            return _Parser(gin_spelling.requoted(text), source).statements()
        except InputError:
            raise error from None


class _Parser(config_parser.ConfigParser, config_parser.ParserDelegate):
    """Keeps references and macros as data, and knows the line of every string and error."""

    def __init__(self, text: str, source: str, is_file: bool = False) -> None:
        # The bytes of a path that is not UTF-8 become escapes, which Python reads back.
        self._text = gin_spelling.reindented(text).encode(errors="backslashreplace").decode()
        self._source, self._is_file = source, is_file
        self._open_values: list[int] = []  # The line of each value that has not ended.
        self._line = 1

    def statements(self) -> list[tuple[Any, str]]:
        try:
            if "\0" in self._text:
                self._line = self._text.count("\n", 0, self._text.index("\0")) + 1
                raise ValueError("it holds a null character")
            super().__init__(self._text + "\n", self)
            return [(statement, self._place(statement.location.line_num)) for statement in self]
        except InputError:
            raise
        except SyntaxError as error:
            line, problem = error.lineno or self._line, _explain(error)
        except tokenize.TokenError as error:
            line = self._open_values[-1] if self._open_values else min(error.args[1][0], self._end)
            is_open = "EOF" in error.args[0]
            problem = "a bracket or a quote is never closed." if is_open else f"{error.args[0]}."
        except (TypeError, ValueError) as error:
            line, problem = self._line, f"cannot be read as Gin: {error}."
        written = self._text.split("\n")[min(line, self._end) - 1]
        raise InputError(f"{self._place(line)}: {problem}{gin_spelling.advice(written)}")

    def parse_value(self) -> Any:
        line = self._line = self.current_token.start[0]
        if len(self._open_values) > MAX_NESTING:
            raise InputError(f"{self._place(line)}: {TOO_DEEP}")
        self._open_values.append(line)
        value = super().parse_value()
        self._open_values.pop()
        return placed(value, self._place(line)) if isinstance(value, str) else value

    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Reference:
        return Reference(scoped_configurable_name, evaluate)

    def macro(self, macro_name: str) -> Macro:
        return Macro(macro_name)

    @property
    def _end(self) -> int:
        return self._text.count("\n") + 1

    def _place(self, line: int) -> str:
        return f"{self._source}:{line}" if self._is_file else self._source


def _explain(error: SyntaxError) -> str:
    is_value = "Failed to parse token" in error.msg or error.msg == "Unable to parse value."
    problem = "this is not a Gin value" if is_value else error.msg.splitlines()[0].rstrip(".")
    return f"{problem}, in `{(error.text or '').strip()[:200]}`."


def _import(module: str, origin: str) -> ModuleType:
    add_working_directory_to_path()
    try:
        return importlib.import_module(module)
    except Exception as error:  # The user's module can raise anything.
        cause = error if isinstance(error, ImportError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{origin}: cannot import {module}: {cause}.") from None


def _constant(
    name: str, constants: Mapping[str, Any], macros: Mapping[str, Any], origin: str
) -> Any:
    """As in Gin, a constant answers to any ending of its dotted name."""
    for full_name, value in constants.items():
        if f".{full_name}".endswith(f".{name}"):
            return value
    try:
        return gin.query_parameter(name)  # The user's gin.constant.
    except (KeyError, ValueError):
        hint = suggestion(name, [*constants, *macros])
        raise InputError(f"{origin}: there is no macro or constant %{name}.{hint}") from None
