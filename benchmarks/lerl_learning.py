"""Do the shipped CartPole and MinAtar files learn, and how soon?

    python benchmarks/lerl_learning.py OUT [--only cartpole|minatar]

Each run is the real command, timed from its start until the best member's training return first
reaches the mark. It is stopped there. The mark is 150 on CartPole, and on Breakout five times the
return of random play, which is measured here with the `minatar` package. It exits with status 1 if
a run does not reach its mark.
"""

import argparse
import re
import subprocess
import sys
import time
from pathlib import Path

import minatar
import numpy as np

from lerl.common import files
from lerl.common.machine import available_cores

AGENTS = ("dqn", "c51", "rainbow", "iqn")


def random_play(episodes=10_000):
    game, random, total = minatar.Environment("breakout"), np.random.default_rng(0), 0
    game.seed(0)
    for _ in range(episodes):
        game.reset()
        terminal = False
        while not terminal:
            reward, terminal = game.act(random.integers(game.num_actions()))
            total += reward
    return total / episodes


def time_to_reach(mark, name, seed, out):
    command = [sys.executable, "-m", "lerl.train", f"--base_dir={out / f'{name}_{seed}'}"]
    command += [f"--gin_files=gin_configs/lerl/{name}.gin", f"--seed={seed}"]
    row = {"file": name, "seed": seed, "cores": available_cores(), "mark": round(mark, 2)}
    started = time.monotonic()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            found = re.match(r"Iteration (\d+): training return best ([\d.]+)", line)
            if found and float(found[2]) >= mark:
                process.kill()
                seconds = round(time.monotonic() - started, 1)
                return row | {"iteration": int(found[1]), "seconds": seconds}
    return row | {"iteration": None, "seconds": None}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", choices=["cartpole", "minatar"])
    flags = parser.parse_args()
    checks = []
    if flags.only != "minatar":
        checks += [(150, f"{agent}_cartpole", seed) for agent in AGENTS for seed in range(3)]
    if flags.only != "cartpole":
        mark = 5 * random_play()
        checks += [(mark, f"{agent}_minatar", 0) for agent in AGENTS]
    rows = []
    for check in checks:
        rows.append(time_to_reach(*check, flags.out))
        print(rows[-1], flush=True)
        files.write_csv(flags.out / "lerl_learning.csv", rows)
    return int(any(row["iteration"] is None for row in rows))


if __name__ == "__main__":
    sys.exit(main())
