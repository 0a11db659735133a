"""The flags, subcommands and exit statuses that both systems share.

It imports nothing heavy, so `--help` answers at once. Handlers import their work when called.
"""

import argparse
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from lerl.experiment import stopping
from lerl.experiment.errors import InputError, RunError
from lerl.experiment.settings import LARGEST_COUNT

Handler = Callable[[argparse.Namespace], None]


class Parser(argparse.ArgumentParser):
    """Reports a bad flag as one line, as for any other bad input."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def whole_number(at_least: int) -> Callable[[str], int]:
    """The type of a flag that takes a count or a seed."""

    def parse(text: str) -> int:
        try:
            if float(text).is_integer() and at_least <= float(text) <= LARGEST_COUNT:
                return int(float(text))
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(
            f"must be a whole number from {at_least} to {LARGEST_COUNT}, not {text!r}"
        )

    return parse


def folder(text: str) -> Path:
    """The type of a flag that takes a path. An unset shell variable must not mean `.`."""
    if not text.strip():
        raise argparse.ArgumentTypeError("must not be empty")
    return Path(text).expanduser()


def add_gin_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gin_files",
        action="append",
        default=[],
        metavar="FILE",
        help="a Gin file; repeat it for more, and the later one wins",
    )
    parser.add_argument(
        "--gin_bindings",
        action="append",
        default=[],
        metavar="BINDING",
        help="such as 'Name.parameter=1'; repeat it for more; these win over the files",
    )


def add_train_flags(parser: argparse.ArgumentParser, train: Handler) -> None:
    """Makes `parser` the train command: Dopamine's flags, and a seed."""

    def train_until_stopped(flags: argparse.Namespace) -> None:
        with stopping.deferring_signals():
            train(flags)

    parser.add_argument(
        "--base_dir", type=folder, required=True, metavar="DIR", help="where the run is written"
    )
    add_gin_flags(parser)
    parser.add_argument(
        "--seed", type=whole_number(0), metavar="N", help="the seed of the whole run (default: 0)"
    )
    parser.set_defaults(handler=train_until_stopped)


class Commands:
    """A system's command, with `train`, `configs` and `report`. `add` gives it more."""

    def __init__(
        self, system: str, description: str, train: Handler, report: Callable[[Path], Path]
    ) -> None:
        self.parser = Parser(prog=system, description=description)
        self._subparsers = self.parser.add_subparsers(required=True, metavar="COMMAND")
        add_train_flags(self.add("train", "Train a population.", train), train)
        self.add("configs", "List the shipped Gin files.", lambda _: _list_configs(system))
        self.add(
            "report",
            "Write a run's report.html and figures again, also while it is going.",
            lambda flags: print(report(flags.run)),
        ).add_argument("run", type=folder, metavar="RUN", help="a run directory")

    def add(self, name: str, description: str, handler: Handler) -> argparse.ArgumentParser:
        parser = self._subparsers.add_parser(name, help=description, description=description)
        parser.set_defaults(handler=handler)
        return parser


def run(parser: argparse.ArgumentParser, arguments: Sequence[str] | None) -> int:
    """Calls the handler that `arguments` choose, and returns the exit status."""
    try:
        flags = parser.parse_args(arguments)
        flags.handler(flags)
    except (InputError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt as stop:
        number = stop.signal_number if isinstance(stop, stopping.Stopped) else signal.SIGINT
        print(f"Stopped by {signal.Signals(number).name}.", file=sys.stderr)
        return 128 + number
    return 0


def _list_configs(system: str) -> None:
    from lerl.experiment.gin_files import shipped_files

    descriptions = shipped_files(system)
    width = max(map(len, descriptions))
    for name, description in descriptions.items():
        print(f"{name:{width}}  {description}")
