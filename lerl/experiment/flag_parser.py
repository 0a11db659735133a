"""argparse, with one-line errors that offer the nearest right name."""

import argparse
import itertools
import re
import sys
from typing import Any, NoReturn

from lerl.experiment.errors import InputError, suggestion


class Parser(argparse.ArgumentParser):
    """Reports a bad flag as one line, as for any other bad input."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation would stop working as soon as a new flag began the same way.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str, hint: str = "") -> NoReturn:
        if message.startswith("unrecognized arguments"):
            hint = " A binding or a path that holds spaces needs quotes around it."
        raise InputError(f"{message}.{hint} See `{self.prog} --help`.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        # First, since argparse would only say that the flag which was meant is missing.
        if self._subparsers is None:
            self._refuse_unknown_flags(sys.argv[1:] if args is None else args)
        return super().parse_known_args(args, namespace)

    def _refuse_unknown_flags(self, words: list[str]) -> None:
        flags = self._option_string_actions
        for word in itertools.takewhile(lambda word: word != "--", words):
            name = word.partition("=")[0]
            is_flag = re.fullmatch(r"--?[A-Za-z][\w-]*", name)
            if is_flag and name not in flags:
                self.error(f"{name} is not a known flag", suggestion(name, flags))

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            name, choices = [*action.option_strings, "The command"][0], list(action.choices)
            problem = f"{name} must be one of {', '.join(choices)}, not {value!r}"
            self.error(problem, suggestion(value, choices))
