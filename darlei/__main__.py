"""The `darlei` command."""

import sys
from collections.abc import Sequence

from darlei.run_files import SYSTEM
from darlei.train import report, train
from lerl.experiment import cli


def main(arguments: Sequence[str] | None = None) -> int:
    commands = cli.Commands(SYSTEM, "Evolve bodies that learn to move.", train, report)
    return cli.run(commands.parser, arguments)


if __name__ == "__main__":
    sys.exit(main())
