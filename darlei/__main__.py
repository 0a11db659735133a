"""The `darlei` command. Handlers import their work when called, so `--help` loads no JAX."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from darlei.run_files import SYSTEM
from darlei.settings import (
    EVALUATION_EPISODES,
    RETRAINING_LIFETIMES,
    TRIAL_SEEDS,
    DerlTaskName,
    GameName,
)
from darlei.train import dry_run, run_command, train
from lerl.common import cli
from lerl.common.errors import InputError
from lerl.common.terminal import show

if TYPE_CHECKING:
    from lerl.common.sweep import System


def _report(run: Path, out: Path | None = None) -> Path:
    from darlei.analysis.report import write_report

    return write_report(run, out=out)


def _refresh_report(run: Path, out: Path | None = None) -> None:
    from darlei.analysis.report import refresh_report

    show(f"Report: {refresh_report(run, out)}")


def _evaluate(flags: argparse.Namespace) -> None:
    from darlei.analysis.scoring import describe, evaluate

    if flags.robustness and flags.course is not None:
        raise InputError("--robustness plays on the run's own ground, so it takes no --course.")
    result = evaluate(
        flags.run,
        individual=flags.individual,
        episodes=flags.episodes,
        seed=flags.seed,
        video=flags.video,
        out=flags.out,
        course=flags.course,
        roughness=flags.roughness,
    )
    show(describe(result))
    if flags.video:
        show(f"Video: {flags.video}")
    if flags.robustness:
        from darlei.analysis import robustness

        chosen = {name: getattr(flags, name) for name in ("individual", "episodes", "seed", "out")}
        show(robustness.describe(robustness.robustness(flags.run, **chosen)))
    if flags.course is None:
        _refresh_report(flags.run, flags.out)


def _retrain(flags: argparse.Namespace) -> None:
    from darlei.trials.retrain import describe, retrain

    show(describe(retrain(flags.run, individual=flags.individual, times=flags.times)))
    _refresh_report(flags.run)


def _compare(runs: Sequence[Path], out: Path) -> None:
    from darlei.analysis.compare import compare

    show(f"Report: {compare(runs, out, verbose=True)}")


def _transfer(flags: argparse.Namespace) -> None:
    from darlei.trials.transfer import transfer

    show(f"Report: {transfer(**_trial_arguments(flags), tasks=flags.tasks)}")


def _contest(flags: argparse.Namespace) -> None:
    from darlei.trials.contest import contest

    report = contest(**_trial_arguments(flags), game=flags.game, hall_of_fame=flags.hall_of_fame)
    show(f"Report: {report}")


def _trial_arguments(flags: argparse.Namespace) -> dict[str, Any]:
    names = ("bodies", "out", "gin_files", "gin_bindings", "seeds", "founders")
    return {name: getattr(flags, name) for name in names}


def _export(flags: argparse.Namespace) -> None:
    written = {"Model": flags.mjcf, "Policy": flags.onnx, "Phylogeny": flags.phylogeny}
    if not any(written.values()):
        raise InputError("Give --mjcf, --onnx or --phylogeny, with the file to write.")
    if flags.phylogeny:
        from darlei.analysis.phylogeny import export_phylogeny

        export_phylogeny(flags.run, flags.phylogeny)
    if flags.mjcf or flags.onnx:
        from darlei.wrappers.export import export

        export(flags.run, mjcf=flags.mjcf, onnx=flags.onnx, individual=flags.individual)
    show("\n".join(f"{name}: {path}" for name, path in written.items() if path))


def _add_trials(commands: cli.Commands) -> None:
    transfer = commands.add("transfer", "Train bodies from scratch on other tasks.", _transfer)
    contest = commands.add("contest", "Play a round robin between bodies.", _contest)
    for parser in (transfer, contest):
        add = parser.add_argument
        body = "an MJCF file, a folder of them, or a run for its champion"
        add("bodies", type=cli.folder, nargs="+", metavar="BODY", help=body)
        add("--out", type=cli.folder, required=True, metavar="DIR", help="where the results go")
        cli.add_gin_flags(parser)
        seeds = f"(default: {' '.join(map(str, TRIAL_SEEDS))})"
        add("--seeds", type=cli.whole_number(0), nargs="+", default=TRIAL_SEEDS, help=seeds)
        add("--founders", action="store_true", help="also the founder of each run's champion")
    transfer.add_argument(
        "--tasks",
        nargs="+",
        default=get_args(DerlTaskName),
        metavar="NAME",
        help="values of Task.name (default: DERL's eight)",
    )
    contest.add_argument("--game", choices=get_args(GameName), required=True)
    contest.add_argument(
        "--hall_of_fame",
        action="store_true",
        help="play the champions of one run's generations, with the policies that they have",
    )


def _system() -> "System":
    from darlei import sweeping

    return sweeping.SYSTEM


def main(arguments: Sequence[str] | None = None) -> int:
    commands = cli.Commands(SYSTEM, "Evolve bodies that learn to move.", train, _report, dry_run)
    evaluate = commands.add_evaluate(_evaluate, EVALUATION_EPISODES)
    evaluate.add_argument(
        "--course",
        type=cli.whole_number(0),
        metavar="SEED",
        help="play on the ground that this Task.seed lays out, and store nothing",
    )
    evaluate.add_argument(
        "--roughness", type=float, metavar="R", help="of that course (default: Task.roughness)"
    )
    evaluate.add_argument(
        "--robustness",
        action="store_true",
        help="also play at a finer timestep, with delay, and with other masses and frictions",
    )
    retrain = commands.add("retrain", "Train the champion again, from scratch.", _retrain)
    retrain.add_argument("run", type=cli.folder, metavar="RUN", help="a run directory")
    retrain.add_argument(
        "--times",
        type=cli.whole_number(1),
        default=RETRAINING_LIFETIMES,
        metavar="N",
        help="lifetimes, each with another seed (default: %(default)s)",
    )
    export = commands.add_export(
        "Write the champion, or the family tree, for other tools.", _export
    )
    export.add_argument(
        "--mjcf", type=cli.folder, metavar="FILE", help="the body, as MuJoCo's model"
    )
    for parser in (evaluate, retrain, export):
        parser.add_argument(
            "--individual",
            type=cli.whole_number(0),
            metavar="ID",
            help="this body, not the champion",
        )
    _add_trials(commands)
    export.add_argument(
        "--phylogeny",
        type=cli.folder,
        metavar="FILE",
        help="the family tree: the ALife standard's table for .csv, and Newick for .nwk",
    )
    commands.add_compare(lambda flags: _compare(flags.runs, flags.out))
    commands.add_sweep(_system, lambda cells, flags: _compare(cells, flags.base_dir))
    return run_command(commands.parser, arguments)


if __name__ == "__main__":
    sys.exit(main())
