"""`python -m lerl.train`: trains a population, with Dopamine's flags."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

from lerl.common import cli
from lerl.common.errors import InputError
from lerl.common.terminal import show


def train(flags: argparse.Namespace) -> None:
    from lerl.running import run_gin

    report = run_gin(flags.base_dir, *_gin(flags), seed=flags.seed)
    show(f"Report: {report}")


def dry_run(flags: argparse.Namespace) -> list[str]:
    from lerl import running

    return running.dry_run(flags.base_dir, *_gin(flags), flags.seed)


def _gin(flags: argparse.Namespace) -> tuple[Any, list[str]]:
    """Returns the files and the bindings, after those that `--env` and `--steps` stand for."""
    if flags.env is None and flags.steps is None:
        return flags.gin_files, flags.gin_bindings
    if flags.env is None or flags.steps is None:
        raise InputError("--env and --steps go together, as in --env CartPole-v1 --steps 1e5.")
    from lerl.config.fitting import fitted_gin

    return fitted_gin(flags.env, flags.steps, flags.base_dir, flags.gin_files, flags.gin_bindings)


def add_fit_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--env",
        metavar="NAME",
        help="a Gymnasium id, module:id or module:function; all other settings are then chosen",
    )
    parser.add_argument(
        "--steps", type=cli.whole_number(1), metavar="N", help="with --env, the steps in all"
    )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = cli.Parser(prog="python -m lerl.train", description="Train a population of agents.")
    cli.add_train_flags(parser, train, dry_run)
    add_fit_flags(parser)
    return cli.run(parser, arguments)


if __name__ == "__main__":
    sys.exit(main())
