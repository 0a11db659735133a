"""Parses Gin text into statements that know their file and line.

Gin's own parser does the work, but binds nothing. So a name needs no registration, and one process
can hold many configurations. What editors and shells do to the text is repaired first.
"""

import ast
import dataclasses
import re
import tokenize
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from gin import config_parser

from lerl.common.errors import InputError
from lerl.common.files import plain_lines

MAX_NESTING = 32
TOO_DEEP = f"brackets and macros are nested more than {MAX_NESTING} deep."
# Among Gin files, and as an origin, it stands for what the process has bound with Gin's functions.
PARSED = "<gin.parse_config>"


@dataclasses.dataclass(frozen=True)
class Binding:
    """`scope/selector.parameter = value`. Without a `parameter`, it defines the macro `selector`.

    Attributes:
        origin: The file and line, or the flag, with which an error about it begins.
        files: The chain of includes that ends with its own file.
        needs_module: Whether its name keeps the modules that qualify `selector`. Most lose them,
            since Dopamine's files qualify our names with Dopamine's modules.
    """

    selector: str
    parameter: str
    value: Any
    origin: str
    scope: str = ""
    files: tuple[Path, ...] = ()
    needs_module: bool = False

    @property
    def is_macro(self) -> bool:
        return not self.parameter

    @property
    def owner(self) -> str:
        """The name of the function, class or group of settings whose parameter it binds."""
        return self.selector if self.needs_module else self.selector.rpartition(".")[2]

    @property
    def name(self) -> str:
        """The left-hand side, in the spelling under which a later binding replaces it."""
        name = self.selector if self.is_macro else f"{self.owner}.{self.parameter}"
        return in_scope(self.scope, name)


class Import(NamedTuple):
    module: str
    origin: str


class Include(NamedTuple):
    file: str
    origin: str


Statement = Binding | Import | Include


@dataclasses.dataclass(frozen=True)
class Reference:
    """`@name`, or `@name()` when `called`. The name may begin with a scope."""

    name: str
    called: bool = False

    @property
    def scope(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def selector(self) -> str:
        return self.name.rpartition("/")[2]

    def __repr__(self) -> str:
        return f"@{self.name}{'()' if self.called else ''}"


@dataclasses.dataclass(frozen=True)
class Macro:
    """`%name`, which may also be a constant."""

    name: str

    def __repr__(self) -> str:
        return f"%{self.name}"


def in_scope(scope: str, name: str) -> str:
    """Returns `scope/name`, or the name alone if the scope is empty."""
    return f"{scope}/{name}" if scope else name


def map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    """Applies `change` to all in `value` that is not a plain list, tuple or dictionary."""
    if type(value) in (list, tuple):
        return type(value)(map_leaves(change, item) for item in value)
    if type(value) is dict:
        return {map_leaves(change, key): map_leaves(change, item) for key, item in value.items()}
    return change(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, value)
    return found


class _Placed(str):
    origin: str


def placed(text: str, origin: str | None) -> str:
    """Makes `text` remember its file and line. A sweep file holds bindings in such strings."""
    if origin is None:
        return text
    remembering = _Placed(text)
    remembering.origin = origin
    return remembering


def origin_of(text: object) -> str | None:
    return text.origin if isinstance(text, _Placed) else None


def parse_file(text: str, name: str) -> list[Statement]:
    """Parses the text of the file `name`, in which a string needs its quotes."""
    return _Parser(text, name, is_file=True).statements()


def parse_binding(text: str) -> list[Statement]:
    """Parses a `--gin_bindings` as it stands, or else with the quotes that a shell removed."""
    source, text = origin_of(text) or f"--gin_bindings={text!r}", plain_lines(text)
    try:
        return _Parser(text, source).statements()
    except InputError as error:
        try:
            return _Parser(_requoted(text), source).statements()
        except InputError:
            raise error from None


def parse_values(text: str, origin: str) -> list[Any]:
    """Returns the Gin values in `1, 2` or `[1, 2]`. A bare word is a string."""
    binding = parse_binding(placed(f"values = [{text}]", origin))[0]
    assert isinstance(binding, Binding)
    values = binding.value
    return list(values[0]) if len(values) == 1 and isinstance(values[0], list | tuple) else values


class _Parser(config_parser.ConfigParser, config_parser.ParserDelegate):
    """Keeps references and macros as data, and knows the line of every string and error."""

    def __init__(self, text: str, source: str, is_file: bool = False) -> None:
        # The bytes of a path that is not UTF-8 become escapes, which Python reads back.
        self._text = _reindented(text).encode(errors="backslashreplace").decode()
        self._source, self._is_file = source, is_file
        self._open_values: list[int] = []  # The line of each value that has not ended.
        self._line = 1

    def statements(self) -> list[Statement]:
        last_line = self._text.count("\n") + 1
        try:
            if "\0" in self._text:
                self._line = self._text.count("\n", 0, self._text.index("\0")) + 1
                raise ValueError("it holds a null character")
            super().__init__(self._text + "\n", self)
            # The header of a block says nothing that its bindings do not repeat.
            parsed = (each for each in self if not isinstance(each, config_parser.BlockDeclaration))
            return list(map(self._with_origin, parsed))
        except InputError:
            raise
        except SyntaxError as error:
            line, problem = error.lineno or self._line, _explain(error)
        except tokenize.TokenError as error:
            line = self._open_values[-1] if self._open_values else min(error.args[1][0], last_line)
            is_open = "EOF" in error.args[0]
            problem = "a bracket or a quote is never closed." if is_open else f"{error.args[0]}."
        except (TypeError, ValueError) as error:
            line, problem = self._line, f"cannot be read as Gin: {error}."
        written = self._text.split("\n")[min(line, last_line) - 1]
        raise InputError(f"{self._place(line)}: {problem}{_advice(written)}")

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

    def _with_origin(self, parsed: Any) -> Statement:
        origin = self._place(parsed.location.line_num)
        if isinstance(parsed, config_parser.ImportStatement):
            return Import(parsed.module, origin)
        if isinstance(parsed, config_parser.IncludeStatement):
            return Include(parsed.filename, origin)
        return Binding(parsed.selector, parsed.arg_name, parsed.value, origin, parsed.scope)

    def _place(self, line: int) -> str:
        return f"{self._source}:{line}" if self._is_file else self._source


def _explain(error: SyntaxError) -> str:
    is_value = "Failed to parse token" in error.msg or error.msg == "Unable to parse value."
    problem = "this is not a Gin value" if is_value else error.msg.splitlines()[0].rstrip(".")
    return f"{problem}, in `{(error.text or '').strip()[:200]}`."


# As strings these would all count as true, so they never get quotes.
_MEANT = {
    **dict.fromkeys(("true", "yes", "on"), "True"),
    **dict.fromkeys(("false", "no", "off"), "False"),
    **dict.fromkeys(("none", "null"), "None"),
}
_BLOCK_HEADER = re.compile(r"\s*[A-Za-z_][\w./]*\s*:\s*(#.*)?")
_BINDING = re.compile(r"(\s*[\w./]+\s*=\s*|\s*include\s+)(.*)")
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""


def _reindented(text: str) -> str:
    """Returns the same Gin line for line, with only the lines of a block indented."""
    lines, header_width, is_in_string = [], None, False
    for line in text.split("\n"):
        content = line.lstrip()
        if is_in_string:
            lines.append(line)
        elif not content or content.startswith("#"):
            lines.append("")
            continue
        else:
            width = len(line[: -len(content)].expandtabs())
            if _BLOCK_HEADER.fullmatch(line):
                header_width = width
            elif header_width is not None and width <= header_width:
                header_width = None
            is_in_block = header_width is not None and width > header_width
            lines.append(f" {content}" if is_in_block else content)
        is_in_string ^= (line.count("'''") + line.count('"""')) % 2 == 1
    return "\n".join(lines)


def _requoted(binding: str) -> str:
    """Puts quotes around each bare word or path in a one-line binding or `include`."""
    head, value = _split(binding)
    if not value or value[0] in "'\"@%":
        return binding
    if value[0] not in "[({":
        return head + _quoted(value)
    ends = r",\[\]{}():" if "{" in value else r",\[\]{}()"
    item = rf"{_STRING}|[^\s'\"{ends}](?:[^{ends}]|\([^()]*\))*"
    return head + re.sub(item, lambda match: _quoted_if_bare(match[0].strip()), value)


def _advice(line: str) -> str:
    """Returns a sentence on how to write a line that Gin refused, or nothing."""
    head, value = _split(line)
    if head and not value:
        return " The value is missing. An empty string is ''."
    for word in re.findall(r"\w+", re.sub(_STRING, "", value)):
        if _MEANT.get(word.lower(), word) != word:
            return f" Did you mean {_MEANT[word.lower()]}? A string needs quotes: '{word}'."
    if re.search("[‘’“”]", value):
        return " Quotes must be straight: ' or \"."
    is_bare = re.search("[A-Za-z/]", value) and value[0] not in "'\"@%"
    if is_bare and _requoted(line) != head + value:
        return f" A string needs quotes: {_requoted(line).strip()}"
    return ""


def _split(binding: str) -> tuple[str, str]:
    """Returns a line up to its value, and the value without a comment."""
    match = _BINDING.fullmatch(binding.rstrip())
    if match is None:
        return "", ""
    return match[1], re.sub(rf"({_STRING})|\s#.*", r"\1", match[2]).strip()


def _quoted(word: str) -> str:
    return word if word.lower() in _MEANT or word[0] in "‘“" else repr(word)


def _quoted_if_bare(item: str) -> str:
    try:
        ast.literal_eval(item)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return item if item[0] in "@%" else _quoted(item)
    return item
