"""Frozen dataclasses that check themselves against their annotations.

    @dataclasses.dataclass(frozen=True)
    class Schedule(Settings):
        iterations: Count = 200
        kind: Literal["train", "both"] = "train"

Validation libraries either accept `True` and `'5'` as numbers or refuse `1e6` as a count. Gin users
need the opposite of both.

A setting may be a "part": a function or class, or a `functools.partial` of one with its arguments.
"""

import collections.abc
import dataclasses
import functools
import inspect
import numbers
import re
import sys
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, Literal

from lerl.common.errors import InputError, suggestion


@dataclasses.dataclass(frozen=True)
class Range:
    """Bounds on a number, as in `Annotated[float, Range(above=0)]`."""

    at_least: float | None = None
    at_most: float | None = None
    above: float | None = None
    below: float | None = None

    def __contains__(self, value: float) -> bool:
        return (
            (self.at_least is None or value >= self.at_least)
            and (self.at_most is None or value <= self.at_most)
            and (self.above is None or value > self.above)
            and (self.below is None or value < self.below)
        )

    def __str__(self) -> str:
        words = {
            "at least": self.at_least,
            "above": self.above,
            "at most": self.at_most,
            "below": self.below,
        }
        return " and ".join(f"{word} {bound}" for word, bound in words.items() if bound is not None)


# Counters live in 32-bit integers on the device.
LARGEST_COUNT = 2**31 - 1

Count = Annotated[int, Range(at_least=1), Range(at_most=LARGEST_COUNT)]
Natural = Annotated[int, Range(at_least=0), Range(at_most=LARGEST_COUNT)]
Fraction = Annotated[float, Range(at_least=0, at_most=1)]
Positive = Annotated[float, Range(above=0)]
NonNegative = Annotated[float, Range(at_least=0)]


class SettingError(InputError):
    """One field is wrong. It keeps the field apart, so that Gin can put the user's name for it."""

    def __init__(self, owner: str, field: str, problem: str) -> None:
        super().__init__(owner, field, problem)
        self.owner, self.field, self.problem = owner, field, problem

    def __str__(self) -> str:
        return f"{self.owner}.{self.field} {self.problem}"


@dataclasses.dataclass(frozen=True)
class Settings:
    """Checks each field's type and range, then the rules between fields in `check`."""

    def __post_init__(self) -> None:
        annotations = typing.get_type_hints(type(self), include_extras=True)
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            try:
                object.__setattr__(self, field.name, _conform(value, annotations[field.name]))
            except _Mismatch as expected:
                choices = _choices(annotations[field.name])
                hint = suggestion(value, choices) if isinstance(value, str) else ""
                self.refuse(field.name, f"must be {expected}, not {value!r}.{hint}")
        self.check()

    def check(self) -> None:
        """Does nothing. A subclass overrides it to `refuse` values that do not fit together."""

    def refuse(self, field: str, problem: str) -> typing.NoReturn:
        raise SettingError(type(self).__name__, field, problem) from None


def checked_argument(name: str, value: Any, annotation: Any) -> Any:
    """Holds an argument of one of our public functions to the rules of a setting."""
    try:
        return _conform(value, annotation)
    except _Mismatch as expected:
        raise InputError(f"{name} must be {expected}, not {value!r}.") from None


def as_list(given: Any) -> list[Any]:
    """Makes a list, in which a lone path or binding is one item and not its letters."""
    return [given] if isinstance(given, str) or hasattr(given, "__fspath__") else list(given)


def conform_argument(value: Any, parameter: inspect.Parameter, owner: str) -> Any:
    """Checks an argument of someone else's function, by its annotation or else its default.

    1e6 becomes an int where one is meant, and a string is refused for a number or a switch.
    """
    is_annotated = parameter.annotation is not parameter.empty
    kinds = set(
        re.findall(r"\w+", inspect.formatannotation(parameter.annotation))
        if is_annotated
        else [type(parameter.default).__name__]
    )
    if isinstance(value, str) and kinds & {"int", "float", "bool"} and "str" not in kinds:
        expected = "True or False" if "bool" in kinds else "a number"
        raise SettingError(owner, parameter.name, f"must be {expected}, not {value!r}.")
    return _whole(value) if "int" in kinds and "float" not in kinds else value


def _whole(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_whole, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _choices(annotation: Any) -> list[str]:
    """Returns the strings of every `Literal` in `annotation`."""
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) is Literal:
        return [choice for choice in arguments if isinstance(choice, str)]
    return [choice for argument in arguments for choice in _choices(argument)]


def unbind(part: Callable[..., Any]) -> tuple[Callable[..., Any], dict[str, Any]]:
    """Returns the function or class behind a `functools.partial`, and its bound arguments."""
    if isinstance(part, functools.partial):
        by_position = zip(inspect.signature(part.func).parameters, part.args, strict=False)
        return part.func, dict(by_position) | part.keywords
    return part, {}


class _EqualPartial(functools.partial):
    """A `functools.partial` that equals its copies, so that every job finds the compiled code."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _EqualPartial) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(self.func)


def comparable(value: Any) -> Any:
    """Makes the parts in `value` equal to their copies, and its lists tuples."""
    if isinstance(value, tuple | list):
        return tuple(map(comparable, value))
    if isinstance(value, functools.partial):
        function, arguments = unbind(value)
        ordered = {name: comparable(arguments[name]) for name in sorted(arguments)}
        return _EqualPartial(function, **ordered)
    return value


def name_of(choice: str | Callable[..., Any]) -> str:
    """Returns what records and reports call one of our choices, or the user's part in its place."""
    if isinstance(choice, str):
        return choice
    function, _ = unbind(choice)
    return getattr(function, "__name__", type(function).__name__)


class _Mismatch(Exception):
    """Says what was expected."""


def _conform(value: Any, annotation: Any) -> Any:
    """Returns `value` as the annotated type: 1e6 becomes an int, and a list a tuple."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is Any:
        return value
    if origin is Annotated:
        value = _conform(value, arguments[0])
        for bounds in arguments[1:]:
            _expect(value in bounds, str(bounds))
        return value
    if origin in (typing.Union, types.UnionType):
        return _conform_to_any(value, arguments)
    if origin is Literal:
        _expect(value in arguments, "one of " + ", ".join(map(repr, arguments)))
        return value
    if origin is tuple:
        return _conform_items(value, arguments)
    if origin is collections.abc.Callable:
        _expect(callable(value), "a function or class (in Gin, @name)")
        return value
    if annotation in (int, float):
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        is_finite = is_number and abs(value) <= sys.float_info.max
        if annotation is int:
            _expect(is_finite and value == int(value), "a whole number")
        else:
            _expect(is_finite, "a finite number")
        return annotation(value)
    if annotation is str and hasattr(value, "__fspath__"):
        return str(value)
    kind = origin or annotation
    words = {bool: "True or False", str: "a string in quotes", types.NoneType: "None"}
    words[collections.abc.Mapping] = "a dictionary"
    _expect(isinstance(value, kind), words.get(kind, f"a {kind.__name__}"))
    return value


def _conform_to_any(value: Any, choices: tuple[Any, ...]) -> Any:
    expected = []
    for choice in choices:
        try:
            return _conform(value, choice)
        except _Mismatch as mismatch:
            expected.append(str(mismatch))
    raise _Mismatch(" or ".join(expected))


def _conform_items(value: Any, kinds: tuple[Any, ...]) -> tuple[Any, ...]:
    _expect(isinstance(value, tuple | list), "a list")
    if kinds[-1] is Ellipsis:
        kinds = kinds[:1] * len(value)
    _expect(len(value) == len(kinds), f"a list of {len(kinds)} items")
    try:
        return tuple(map(_conform, value, kinds))
    except _Mismatch as expected:
        raise _Mismatch(f"a list whose items are each {expected}") from None


def _expect(holds: bool, expected: str) -> None:
    if not holds:
        raise _Mismatch(expected)
