"""`python -m lerl.train`: trains a population, with Dopamine's flags."""

import argparse
import sys
from collections.abc import Sequence

from lerl.common import cli
from lerl.common.terminal import show


def train(flags: argparse.Namespace) -> None:
    from lerl.running import run_gin

    report = run_gin(flags.base_dir, flags.gin_files, flags.gin_bindings, seed=flags.seed)
    show(f"Report: {report}")


def dry_run(flags: argparse.Namespace) -> list[str]:
    from lerl import running

    return running.dry_run(flags.base_dir, flags.gin_files, flags.gin_bindings, flags.seed)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = cli.Parser(prog="python -m lerl.train", description="Train a population of agents.")
    cli.add_train_flags(parser, train, dry_run)
    return cli.run(parser, arguments)


if __name__ == "__main__":
    sys.exit(main())
