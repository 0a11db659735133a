"""Trains Dopamine's agents with the shipped files, for a look beside its published curves.

    python -m benchmarks.dopamine_curves runs/curves                  # one DQN agent on Breakout
    python -m benchmarks.dopamine_curves runs/curves --agents DQN C51 Rainbow IQN
    python -m benchmarks.dopamine_curves runs/curves --agents LE-Rainbow --game Asterix \
        --iterations 6 --gin_bindings Runner.training_steps=50000
    python -m benchmarks.dopamine_curves runs/curves --agents SAC --game HalfCheetah \
        --iterations 100 --seed 0

The agents train at once, and share any GPU. A name with `LE-` is the paper's population, and
`LE+SAC` that of `lerl_plus.gin`, which shares its replays. Each iteration's row is written as it
ends, and the same command continues the runs.
"""

import argparse
import concurrent.futures
import multiprocessing
import os
from pathlib import Path

import filelock

from benchmarks.scores.runs import ONE_AGENT
from benchmarks.studies.study import read_rows
from lerl.common import files, machine

TABLE = Path(__file__).parent / "results/lerl_dopamine_curves.csv"
AGENTS = ("DQN", "C51", "Rainbow", "IQN", "SAC")
POPULATIONS = (*(f"LE-{agent}" for agent in AGENTS), "LE+SAC")


def train(agent: str, flags: argparse.Namespace) -> None:
    if gpus := machine.visible_gpus():
        os.environ.update(machine.gpu_variables(gpus, 1 / len(flags.agents), os.environ))
    import lerl

    folder = flags.out / f"{agent}_{flags.game}_seed_{flags.seed}"
    name = agent.removeprefix("LE-").removeprefix("LE+").lower()
    gin_files = [f"gin_configs/lerl/{name}_atari.gin"]
    bindings = [f"create_atari_environment.game_name={flags.game!r}"]
    if name == "sac":  # Dopamine's iterations on MuJoCo are one episode each.
        gin_files = ["gin_configs/lerl/sac_mujoco.gin"]
        bindings = [f"create_gym_environment.environment_name={flags.game!r}"]
        bindings += ["Runner.training_steps=1000"]
    if agent.startswith("LE+"):
        gin_files += ["gin_configs/lerl/lerl_plus.gin"]
    bindings += [
        f"Runner.num_iterations={flags.iterations}",
        *(ONE_AGENT if agent in AGENTS else []),
        *flags.gin_bindings,
    ]
    write = [lambda _: write_rows(agent, folder, flags.table)]
    lerl.run_gin(folder, gin_files, bindings, seed=flags.seed, callbacks=write)
    write_rows(agent, folder, flags.table)


def write_rows(agent: str, folder: Path, table: Path) -> None:
    """Replaces the run's rows. A population's have the means of its members."""
    from lerl.envs.names import without_version
    from lerl.records import Run

    run = Run.read(folder)
    named = {"task": without_version(run.description["environment"]), "agent": agent}
    named |= {key: str(run.description[key]) for key in ("seed", "device")}
    steps, returns = run.metrics["steps"].mean(axis=1).cumsum(), run.metrics["train_return"]
    rows = [
        named | {"steps": round(so_far), "train_return": round(row.mean(), 3)}
        for so_far, row in zip(steps, returns, strict=True)
    ]
    with filelock.FileLock(folder.parent / "table.lock"):
        others = [row for row in read_rows(table) if not named.items() <= row.items()]
        files.write_csv(table, [*others, *rows])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("out", type=Path, help="for the runs")
    add("--agents", nargs="+", default=["DQN"], choices=[*AGENTS, *POPULATIONS])
    add("--game", default="Breakout")
    add("--iterations", type=int, default=2)
    add("--seed", type=int, default=0)
    add("--gin_bindings", action="append", default=[])
    add("--table", type=Path, default=TABLE)
    flags = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(len(flags.agents), context) as pool:
        list(pool.map(train, flags.agents, [flags] * len(flags.agents)))


if __name__ == "__main__":
    main()
