"""Reads Gin files and `--gin_bindings` into plain bindings.

Gin parses the text, but its global registry is never filled. So Dopamine's names cannot clash with
ours, one process can hold many configurations, and every binding keeps its file and line.
"""

import dataclasses
import importlib
import importlib.resources
import sys
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import gin
from gin import config_parser

from lerl.experiment.errors import InputError, suggestion

SHIPPED = Path(str(importlib.resources.files("gin_configs")))
MAX_INCLUDE_DEPTH = 32


@dataclasses.dataclass(frozen=True)
class Reference:
    """`@name`, or `@name()` when `called`."""

    name: str
    called: bool = False

    def __repr__(self) -> str:
        return f"@{self.name}{'()' if self.called else ''}"


@dataclasses.dataclass(frozen=True)
class Binding:
    """`selector.parameter = value`, with the place where it stands."""

    selector: str
    parameter: str
    value: Any
    origin: str

    @property
    def name(self) -> str:
        """The name without the modules that may qualify it."""
        return f"{self.selector.rpartition('.')[2]}.{self.parameter}"


@dataclasses.dataclass(frozen=True)
class GinText:
    """The bindings in the order read, and the user's modules that `import` lines named."""

    bindings: tuple[Binding, ...]
    modules: tuple[ModuleType, ...]


@dataclasses.dataclass(frozen=True)
class _Macro:
    name: str


class _KeepAsData(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Reference:
        return Reference(scoped_configurable_name, evaluate)

    def macro(self, macro_name: str) -> _Macro:
        return _Macro(macro_name)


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
    statements = [statement for file in files for statement in _read_file(str(file), ())]
    for text in bindings:
        statements += _parse(text, f"--gin_bindings={text!r}", ())

    macros: dict[str, Any] = {}
    modules, found = [], []
    for statement, origin in statements:
        if isinstance(statement, config_parser.ImportStatement):
            if statement.module.partition(".")[0] not in answered_imports:
                modules.append(_import(statement.module, origin))
        elif not statement.arg_name:
            macros["/".join(filter(None, [statement.scope, statement.selector]))] = statement.value
        elif statement.scope:
            raise InputError(f"{origin}: Gin scopes such as {statement.scope}/ are not supported.")
        else:
            found.append(Binding(statement.selector, statement.arg_name, statement.value, origin))

    def expand(value: Any, origin: str, within: tuple[str, ...] = ()) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(expand(item, origin, within) for item in value)
        if isinstance(value, dict):
            return {key: expand(item, origin, within) for key, item in value.items()}
        if not isinstance(value, _Macro):
            return value
        if value.name in within:
            raise InputError(f"{origin}: the macro %{value.name} is defined by itself.")
        if value.name in macros:
            return expand(macros[value.name], origin, (*within, value.name))
        return _constant(value.name, constants or {}, macros, origin)

    expanded = (dataclasses.replace(b, value=expand(b.value, b.origin)) for b in found)
    return GinText(tuple(expanded), tuple(modules))


def shipped_files(system: str) -> dict[str, str]:
    """Each shipped Gin file of `system`, with the description on its first line."""
    return {
        f"gin_configs/{path.relative_to(SHIPPED).as_posix()}": _read_text(path)
        .partition("\n")[0]
        .lstrip("# ")
        for pattern in ("*.gin", "sweeps/*.gin")
        for path in sorted((SHIPPED / system).glob(pattern))
    }


def find_file(name: str, beside: Path | None = None, origin: str | None = None) -> Path:
    """Looks in the working directory, then beside the including file, then in the package."""
    path = Path(name).expanduser()
    candidates = [path] if beside is None else [path, beside.parent / path]
    if path.parts[:1] == ("gin_configs",):
        candidates.append(SHIPPED.parent / path)
    for candidate in candidates:
        if candidate.exists():
            return candidate
    shipped = [f"gin_configs/{p.relative_to(SHIPPED).as_posix()}" for p in SHIPPED.rglob("*.gin")]
    hint = suggestion(name, shipped) or suggestion(f"gin_configs/{name}", shipped)
    raise InputError(f"{origin + ': ' if origin else ''}There is no file {name}.{hint}")


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not a UTF-8 text file.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _read_file(
    name: str, includers: tuple[Path, ...], origin: str | None = None
) -> Iterator[tuple[Any, str]]:
    path = find_file(name, includers[-1] if includers else None, origin)
    if path.resolve() in includers:
        raise InputError(f"{origin}: {name} includes itself.")
    if len(includers) > MAX_INCLUDE_DEPTH:
        raise InputError(f"{origin}: includes are nested more than {MAX_INCLUDE_DEPTH} deep.")
    return _parse(_read_text(path), name, (*includers, path.resolve()), numbered=True)


def _parse(
    text: str, source: str, includers: tuple[Path, ...], numbered: bool = False
) -> Iterator[tuple[Any, str]]:
    def place(line: int | None) -> str:
        return f"{source}:{line}" if numbered and line else source

    try:
        statements = list(config_parser.ConfigParser(text, _KeepAsData()))
    except SyntaxError as error:
        raise InputError(f"{place(error.lineno)}: {_explain(error)}") from None
    except tokenize.TokenError:
        raise InputError(f"{source}: a bracket or a quote is never closed.") from None
    except (RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{source}: cannot be read as Gin ({error}).") from None
    for statement in statements:
        origin = place(statement.location.line_num)
        if isinstance(statement, config_parser.IncludeStatement):
            yield from _read_file(statement.filename, includers, origin)
        elif not isinstance(statement, config_parser.BlockDeclaration):
            yield statement, origin


def _explain(error: SyntaxError) -> str:
    line = (error.text or "").strip()
    name, _, value = (part.strip() for part in line.partition("="))
    if "Failed to parse token" in error.msg and value[:1].isalpha():
        return (
            f"{value} is not a Gin value. A string needs quotes that outlive the shell: "
            f"\"{name}='{value}'\""
        )
    return f"{error.msg.splitlines()[0].rstrip('.')}, in `{line}`."


def _import(module: str, origin: str) -> ModuleType:
    # `python -m` finds modules in the working directory, so the console scripts must too.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"{origin}: cannot import {module}: {error}.") from None


def _constant(
    name: str, constants: Mapping[str, Any], macros: Mapping[str, Any], origin: str
) -> Any:
    """As in Gin, a constant answers to any ending of its dotted name."""
    for full_name, value in constants.items():
        if f".{full_name}".endswith(f".{name}"):
            return value
    try:
        return gin.query_parameter(name)  # The user's gin.constant.
    except ValueError:
        hint = suggestion(name, [*constants, *macros])
        raise InputError(f"{origin}: there is no macro or constant %{name}.{hint}") from None
