"""The `lerl` command. Each handler imports its own work, so that `--help` is quick."""

import sys
from collections.abc import Sequence
from pathlib import Path

from lerl.experiment import cli
from lerl.train import train


def _report(run: Path) -> Path:
    from lerl.analysis.report import write_report

    return write_report(run)


def main(arguments: Sequence[str] | None = None) -> int:
    commands = cli.Commands("lerl", "Lineage evolution for Dopamine's agents.", train, _report)
    return cli.run(commands.parser, arguments)


if __name__ == "__main__":
    sys.exit(main())
