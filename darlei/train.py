"""`python -m darlei.train`: evolves a population of bodies, then writes its report."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from lerl.experiment import cli
from lerl.experiment.errors import InputError


def train(flags: argparse.Namespace) -> None:
    from darlei.config import from_gin

    if not flags.gin_files and not flags.gin_bindings:
        raise InputError("Give --gin_files. `darlei configs` lists the shipped ones.")
    seed = [] if flags.seed is None else [f"Run.seed = {flags.seed}"]
    experiment = from_gin(flags.gin_files, flags.gin_bindings + seed)

    os.environ["MUJOCO_GL"] = "disable"  # Nothing is rendered, so MuJoCo need not seek OpenGL.
    from darlei.training import coordinator

    coordinator.train(experiment, flags.base_dir)
    print(f"Report: {report(flags.base_dir)}")


def report(run: Path) -> Path:
    from darlei.analysis.report import write_report

    return write_report(run)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = cli.Parser(prog="python -m darlei.train", description="Evolve bodies that learn.")
    cli.add_train_flags(parser, train)
    return cli.run(parser, arguments)


if __name__ == "__main__":
    sys.exit(main())
