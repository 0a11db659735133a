"""A system that trains in no time. As a program, it sweeps `BASE_DIR BINDING...` on two seeds."""

import os
import signal
import sys
from pathlib import Path

from lerl.common import files, stopping
from lerl.common.conditions import read_sweep
from lerl.common.errors import InputError, RunError
from lerl.common.machine import available_cores
from lerl.common.runs.directory import FORMAT, RunDirectory
from lerl.common.sweep import CellPlan, System, run_sweep

CORES_AT_IMPORT = available_cores()


def plan(gin_files, bindings):
    if "bad=1" in bindings:
        raise InputError("bad is not a name.")
    has_workers = ["Workers.executor = 'local'"] if "has_workers=1" in bindings else []
    return CellPlan("\n".join([*has_workers, *bindings]), steps=100)


def train(path, gin_files, bindings, seed):
    run = RunDirectory(path)
    if not path.exists():
        path.mkdir()
        (path / "config.gin").write_text(plan(gin_files, bindings).config)
        files.write_json(path / "run.json", {"format": FORMAT, "starts": 0})
    starts = run.describe()["starts"] + 1
    run.update(starts=starts, process=os.getpid(), cores=CORES_AT_IMPORT, bindings=bindings)
    for binding in bindings:
        if binding.startswith("end=") and starts == 1:
            signal.raise_signal(signal.Signals[binding.removeprefix("end=")])
            stopping.raise_if_stopped()
    if seed == 1 and (path.parents[1] / "fail").exists():
        raise RunError("It was told to fail.")
    run.update(status="finished")


def is_evaluated(path):
    return (path / "evaluated").exists()


def evaluate(path):
    (path / "evaluated").touch()


TOY = System(plan, train, is_evaluated, evaluate)

if __name__ == "__main__":
    from tests.lerl.common import toy_system  # Workers cannot import `__main__`.

    sweep = read_sweep(None, gin_bindings=sys.argv[2:], seeds=[0, 1])
    run_sweep(sweep, toy_system.TOY, Path(sys.argv[1]))
