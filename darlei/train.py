"""`python -m darlei.train`: evolves a population of bodies, then writes its report."""

import argparse
import os
import sys
from collections.abc import Sequence

from lerl.common import cli
from lerl.common.errors import InputError
from lerl.common.runs.directory import holds_run
from lerl.common.terminal import show


def train(flags: argparse.Namespace) -> None:
    if not (flags.gin_files or flags.gin_bindings or holds_run(flags.base_dir)):
        raise InputError("Give --gin_files. `darlei configs` lists the shipped ones.")
    from darlei.running import run_gin

    report = run_gin(flags.base_dir, flags.gin_files, flags.gin_bindings, seed=flags.seed)
    show(f"Report: {report}")


def dry_run(flags: argparse.Namespace) -> list[str]:
    from darlei import running

    return running.dry_run(flags.base_dir, flags.gin_files, flags.gin_bindings, flags.seed)


def run_command(parser: argparse.ArgumentParser, arguments: Sequence[str] | None) -> int:
    os.environ["MUJOCO_GL"] = "disable"  # MuJoCo renders nothing, so it need not seek OpenGL.
    return cli.run(parser, arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = cli.Parser(prog="python -m darlei.train", description="Evolve bodies that learn.")
    cli.add_train_flags(parser, train, dry_run)
    return run_command(parser, arguments)


if __name__ == "__main__":
    sys.exit(main())
