"""Defines the command line that `lerl` and `darlei` share: its parser, flags and subcommands.

It imports nothing heavy, so `--help` answers at once. Handlers import their work when called.
"""

import argparse
import functools
import itertools
import os
import re
import shlex
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from lerl.common import stopping
from lerl.common.errors import InputError, suggestion
from lerl.common.files import user_path
from lerl.common.settings import LARGEST_COUNT
from lerl.common.stopping import exit_status
from lerl.common.terminal import show, use_utf8

if TYPE_CHECKING:
    from lerl.common.sweep import System

Handler = Callable[[argparse.Namespace], None]
DryRun = Callable[[argparse.Namespace], Sequence[str]]  # It returns the lines of a run's cost.

_FLAG = re.compile(r"--?[A-Za-z][\w-]*")
_LONG_FLAG = re.compile(r"--[\w-]+")


class Parser(argparse.ArgumentParser):
    """Reports a bad flag as one line, as for any other bad input."""

    def __init__(self, **options: Any) -> None:
        self._flags: list[str] = []
        self.commands: Collection[str] = ()
        # An abbreviation would stop working as soon as a new flag began the same way.
        super().__init__(allow_abbrev=False, **options)

    def add_argument(self, *names: Any, **options: Any) -> argparse.Action:
        self._flags += [name for name in names if name.startswith("-")]
        if choices := options.get("choices"):
            options["type"] = functools.partial(_choice, choices)
        return super().add_argument(*names, **options)

    def error(self, message: str, hint: str = "") -> NoReturn:
        if message.startswith("unrecognized arguments"):
            hint = " A binding or a path that holds spaces needs quotes around it."
        end = "" if message.endswith("?") else "."
        raise InputError(f"{message}{end}{hint} See `{self.prog} --help`.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        # A group's flags do not pass through `add_argument`, but the usage names them.
        flags = sorted({*self._flags, *_LONG_FLAG.findall(self.format_usage())})
        # First, since argparse would only say that the flag which was meant is missing.
        for word in itertools.takewhile("--".__ne__, sys.argv[1:] if args is None else args):
            name = word.partition("=")[0]
            if self.commands and not name.startswith("-"):
                if word not in self.commands:
                    self.error(f"The command {_not_among(self.commands, word)}")
                break
            if not self.commands and _FLAG.fullmatch(name) and name not in flags:
                self.error(f"{name} is not a known flag", suggestion(name, flags))
        return super().parse_known_args(args, namespace)


def _choice(choices: Collection[str], value: str) -> str:
    if value not in choices:
        raise argparse.ArgumentTypeError(_not_among(choices, value))
    return value


def _not_among(choices: Collection[str], value: str) -> str:
    problem = f"must be one of {', '.join(choices)}, not {value!r}.{suggestion(value, choices)}"
    return problem.removesuffix(".")


def whole_number(at_least: int) -> Callable[[str], int]:
    """Returns the type of a flag that takes a count or a seed."""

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
    """Parses a flag that takes a path. An unset shell variable must not mean `.`."""
    if not text.strip():
        raise argparse.ArgumentTypeError("must not be empty")
    try:
        return user_path(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None


def existing_folder(text: str) -> Path:
    if not folder(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return folder(text)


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


def add_train_flags(parser: argparse.ArgumentParser, train: Handler, dry_run: DryRun) -> None:
    """Makes `parser` the train command: Dopamine's flags, and a seed."""

    def train_until_stopped(flags: argparse.Namespace) -> None:
        with stopping.deferring_signals():
            if flags.dry_run:
                show("\n".join(dry_run(flags)))
            else:
                train(flags)

    parser.add_argument(
        "--base_dir", type=folder, required=True, metavar="DIR", help="where the run is written"
    )
    add_gin_flags(parser)
    parser.add_argument(
        "--seed", type=whole_number(0), metavar="N", help="the seed of the whole run (default: 0)"
    )
    said = "check the settings, and print the steps, time, memory and disk; write nothing"
    parser.add_argument("--dry_run", action="store_true", help=said)
    parser.set_defaults(handler=train_until_stopped)


class Commands:
    """Builds a system's command, with `train`, `configs` and `report`. `add` gives it more."""

    def __init__(
        self,
        system: str,
        description: str,
        train: Handler,
        report: Callable[[Path, Path | None], Path],
        dry_run: DryRun,
    ) -> None:
        self.parser = Parser(prog=system, description=description)
        self._subparsers = self.parser.add_subparsers(required=True, metavar="COMMAND")
        self.parser.commands = self._subparsers.choices
        self.training = self.add("train", "Train a population.", train)
        add_train_flags(self.training, train, dry_run)
        self.add("configs", "List the shipped Gin files.", lambda _: _list_configs(system))
        reporting = self.add(
            "report",
            "Write a run's report.html and figures again, also while it is going.",
            lambda flags: show(report(flags.run, flags.out)),
        )
        _add_run_and_out(reporting)

    def add(self, name: str, description: str, handler: Handler) -> argparse.ArgumentParser:
        parser = self._subparsers.add_parser(name, help=description, description=description)
        parser.set_defaults(handler=handler)
        return parser

    def add_evaluate(self, handler: Handler, episodes: int) -> argparse.ArgumentParser:
        """Adds `evaluate`. The system then adds the flag that chooses an individual."""
        parser = self.add("evaluate", "Play the champion on new seeds.", handler)
        _add_run_and_out(parser)
        parser.add_argument(
            "--episodes",
            type=whole_number(1),
            default=episodes,
            metavar="N",
            help="how many to play (default: %(default)s)",
        )
        parser.add_argument(
            "--seed", type=whole_number(0), default=0, metavar="N", help="the seed of the episodes"
        )
        parser.add_argument(
            "--video", type=folder, metavar="FILE", help="record an episode, as .mp4, .webm or .gif"
        )
        return parser

    def add_export(self, description: str, handler: Handler) -> argparse.ArgumentParser:
        """Adds `export`, with `--onnx`. The system adds any other file, and requires one."""
        parser = self.add("export", description, handler)
        parser.add_argument("run", type=folder, metavar="RUN", help="a run directory")
        parser.add_argument(
            "--onnx", type=folder, metavar="FILE", help="the whole policy, as an ONNX model"
        )
        return parser

    def add_compare(self, handler: Handler) -> argparse.ArgumentParser:
        parser = self.add("compare", "Set runs side by side.", handler)
        parser.add_argument(
            "runs", type=folder, nargs="*", metavar="RUN", help="a run, or a folder of runs"
        )
        parser.add_argument(
            "--out", type=folder, required=True, metavar="DIR", help="where the results go"
        )
        return parser

    def add_sweep(
        self,
        system: Callable[[], "System"],
        compare: Callable[[list[Path], argparse.Namespace], None],
        check: Callable[[argparse.Namespace], object] = lambda _: None,
    ) -> argparse.ArgumentParser:
        """Adds `sweep`, which calls `compare` with the cells' folders once all have finished.

        `check` refuses flags that `compare` would, before any cell has trained.
        """

        def sweep(flags: argparse.Namespace) -> None:
            from lerl.common.conditions import read_sweep
            from lerl.common.sweep import run_sweep

            check(flags)
            settings = read_sweep(
                flags.file,
                flags.gin_files,
                flags.gin_bindings,
                flags.condition,
                flags.grid,
                flags.seeds,
                flags.parallel,
            )
            # Otherwise the first process to touch a GPU takes most of its memory.
            os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
            with stopping.deferring_signals():
                cells = run_sweep(settings, system(), flags.base_dir, flags.dry_run)
            if not flags.dry_run:
                compare(cells, flags)

        parser = self.add("sweep", "Run conditions on several seeds, then compare them.", sweep)
        _add_sweep_flags(parser)
        return parser


def _add_run_and_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=folder, metavar="RUN", help="a run directory")
    parser.add_argument(
        "--out", type=folder, metavar="DIR", help="write there, and not into the run"
    )


def _add_sweep_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=folder, nargs="?", metavar="SWEEP", help="a Gin file of Sweep.* bindings")
    add("--base_dir", type=folder, required=True, metavar="DIR", help="for cells and comparison")
    add_gin_flags(parser)
    add(
        "--condition",
        action="append",
        nargs="+",
        default=[],
        metavar=("NAME", "FILE_OR_BINDING"),
        help="a name, then its Gin files and bindings; repeat it for more",
    )
    add(
        "--grid",
        action="append",
        default=[],
        metavar="NAME=A,B",
        help="a Gin name and its values, crossed with the conditions; repeat it for more",
    )
    add("--seeds", type=whole_number(0), nargs="+", metavar="N", help="(default: 0 1 2 3 4)")
    add("--parallel", type=whole_number(1), metavar="N", help="cells at once (default: the cores)")
    add("--dry_run", action="store_true", help="check every cell and state the cost, but run none")


def run(parser: argparse.ArgumentParser, arguments: Sequence[str] | None) -> int:
    """Calls the handler that `arguments` choose, and returns the exit status."""
    if arguments is None:
        use_utf8()

    def handle() -> None:
        flags = parser.parse_args(arguments)
        try:
            flags.handler(flags)
        except KeyboardInterrupt as stop:
            if "base_dir" in flags:
                typed = sys.orig_argv if arguments is None else [*parser.prog.split(), *arguments]
                stop.add_note(f"To continue: {shlex.join(typed)}")
            raise

    return exit_status(handle)


def _list_configs(system: str) -> None:
    from lerl.common.gin.files import shipped_files

    descriptions = shipped_files(system)
    width = max(map(len, descriptions))
    for name, description in descriptions.items():
        show(f"{name:{width}}  {description}")
