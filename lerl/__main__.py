"""The `lerl` command. Each handler imports its own work, so that `--help` is quick."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lerl.common import cli
from lerl.common.errors import InputError
from lerl.common.terminal import show
from lerl.seeds import EVALUATION_EPISODES
from lerl.train import add_fit_flags, dry_run, train

if TYPE_CHECKING:
    from lerl.common.sweep import System


def _report(run: Path, out: Path | None = None) -> Path:
    from lerl.analysis.report import write_report

    return write_report(run, out=out)


def _evaluate(flags: argparse.Namespace) -> None:
    from lerl.analysis.report import refresh_report
    from lerl.analysis.scoring import evaluate

    result = evaluate(
        flags.run,
        member=flags.member,
        best=flags.best,
        episodes=flags.episodes,
        seed=flags.seed,
        video=flags.video,
        out=flags.out,
    )
    when = " at its best" if flags.best else ""
    interval = "" if result.estimate.low is None else ", with its 95% interval"
    show(
        f"Member {result.individual}{when}: mean return {result.estimate} over "
        f"{len(result.returns)} evaluation episodes{interval}."
    )
    if flags.video:
        show(f"Video: {flags.video}")
    refresh_report(flags.run, flags.out)


def _export(flags: argparse.Namespace) -> None:
    from lerl.exporting import export

    if flags.onnx is None:
        raise InputError("Name the file to write, as in --onnx policy.onnx.")
    show(f"Policy: {export(flags.run, flags.onnx, member=flags.member, best=flags.best)}")


def _add_choice_of_member(parser: argparse.ArgumentParser) -> None:
    chosen = parser.add_mutually_exclusive_group()
    chosen.add_argument("--best", action="store_true", help="take the best weights, not the last")
    chosen.add_argument(
        "--member", type=cli.whole_number(0), metavar="N", help="take this one, not the champion"
    )


def _compare(runs: Sequence[Path], out: Path, game: str | None, flags: argparse.Namespace) -> None:
    from lerl.analysis.compare import compare

    report = compare(
        runs,
        out,
        baselines=flags.baselines,
        baseline_set=flags.baseline_set,
        game=game,
        last=flags.last,
        auc=flags.auc,
        verbose=True,
    )
    show(f"Report: {report}")


def _check_window(flags: argparse.Namespace) -> None:
    from lerl.analysis.compare.curves import Window

    Window.checked(flags.last, flags.auc)


def _system() -> "System":
    from lerl.sweeping import SYSTEM

    return SYSTEM


def _add_comparison_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--baselines",
        type=cli.existing_folder,
        metavar="DIR",
        help="a folder of Dopamine's JSON files, in place of the download",
    )
    parser.add_argument(
        "--baseline-set",
        choices=("jax", "tf", "none"),
        help="today's JAX agents (the default beside a run), or the paper's TensorFlow ones",
    )
    parser.add_argument(
        "--last",
        type=cli.whole_number(1),
        metavar="K",
        help="tables hold the mean return of the last K iterations",
    )
    parser.add_argument(
        "--auc", action="store_true", help="tables hold the area under the curve, per step"
    )


def main(arguments: Sequence[str] | None = None) -> int:
    commands = cli.Commands(
        "lerl", "Lineage evolution for Dopamine's agents.", train, _report, dry_run
    )
    add_fit_flags(commands.training)
    _add_choice_of_member(commands.add_evaluate(_evaluate, EVALUATION_EPISODES))
    _add_choice_of_member(commands.add_export("Write the champion's policy as ONNX.", _export))
    compare = commands.add_compare(lambda flags: _compare(flags.runs, flags.out, flags.game, flags))
    compare.add_argument(
        "--game", metavar="NAME", help="only this game; with no run, its published curves alone"
    )
    _add_comparison_flags(compare)
    _add_comparison_flags(
        commands.add_sweep(
            _system,
            lambda cells, flags: _compare(cells, flags.base_dir, None, flags),
            _check_window,
        )
    )
    return cli.run(commands.parser, arguments)


if __name__ == "__main__":
    sys.exit(main())
