"""Do members without evolution learn as Dopamine's own DQN does, on MinAtar Breakout?

    python benchmarks/lerl_beside_dopamine.py OUT [--seeds 5] [--also VERSION=FOLDER]

All trainers read `dopamine_minatar.gin`. `--also` adds another release of dopamine-rl, as installed
by `pip install --no-deps --target FOLDER dopamine-rl==VERSION`. Finished runs in OUT are kept.
"""

import argparse
import importlib.metadata
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import lerl
from lerl.analysis.compare.loading import read_dopamine_run
from lerl.common import files
from lerl.common.reporting import statistics
from lerl.common.reporting.figures import figure_style, png_bytes
from lerl.records import Run

HERE = Path(__file__).parent
GIN_FILE = HERE / "dopamine_minatar.gin"
REPLAY = ["ReplayBuffer.max_capacity = 100000", "ReplayBuffer.batch_size = 32"]
OLD_REPLAY = [
    "OutOfGraphReplayBuffer.replay_capacity = 100000",
    "OutOfGraphReplayBuffer.batch_size = 32",
]
LAST_ITERATIONS = 3


def once(folder, train):
    """Trains in a folder of another name, so that an interrupted run is never taken for whole."""
    if not folder.exists():
        unfinished = folder.with_name(f"{folder.name}.unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        train(unfinished)
        unfinished.rename(folder)
    return folder


def our_returns(out, seeds):
    """[iteration, agent]. Without evolution, the members of one run are independent agents."""
    counts = {"elite": seeds, "general": 0, "mutants": 0, "crossovers": 0}
    bindings = ["Evolution.cycle = None", *(f"Evolution.num_{k} = {n}" for k, n in counts.items())]
    folder = once(out / f"lerl_{seeds}", lambda to: lerl.run_gin(to, [GIN_FILE], REPLAY + bindings))
    return Run.read(folder).metrics["train_return"]


def stock_returns(out, seeds, version, installed_in):
    environment = os.environ | ({"PYTHONPATH": installed_in} if installed_in else {})
    replay = OLD_REPLAY if version.startswith("4.0") else REPLAY

    def curve(seed):
        def train(folder):
            command = [sys.executable, HERE / "stock_dopamine.py", folder, str(seed), GIN_FILE]
            subprocess.run(command + replay, env=environment, check=True)

        return read_dopamine_run(once(out / f"dopamine_{version}/seed_{seed}", train)).train_return

    return np.hstack([curve(seed) for seed in range(seeds)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--also", action="append", default=[], metavar="VERSION=FOLDER")
    flags = parser.parse_args()
    releases = {importlib.metadata.version("dopamine-rl"): None}
    releases |= dict(release.split("=", 1) for release in flags.also)

    returns = {"lerl": our_returns(flags.out, flags.seeds)}
    for version, folder in releases.items():
        returns[f"Dopamine {version}"] = stock_returns(flags.out, flags.seeds, version, folder)

    rows = [
        {
            "trainer": trainer,
            "agent": agent,
            "iteration": iteration,
            "train_return": round(value, 4),
        }
        for trainer, curves in returns.items()
        for (iteration, agent), value in np.ndenumerate(curves)
    ]
    files.write_csv(flags.out / "lerl_beside_dopamine.csv", rows)
    with figure_style():
        figure = Figure(figsize=(7, 3.6))
        axes = figure.subplots()
        for trainer, curves in returns.items():
            (mean,) = axes.plot(curves.mean(axis=1), linewidth=2.5, label=trainer, zorder=3)
            axes.plot(curves, color=mean.get_color(), linewidth=0.7, alpha=0.45)
            final = statistics.mean_with_interval(curves[-LAST_ITERATIONS:].mean(axis=0))
            print(f"{trainer}: {final} over the last {LAST_ITERATIONS} iterations")
        axes.set(xlabel="Iteration", ylabel="Training return", title="DQN on MinAtar Breakout")
        axes.legend()
        (flags.out / "lerl_beside_dopamine.png").write_bytes(png_bytes(figure))


if __name__ == "__main__":
    main()
