"""Tasks that go wrong in the ways that real ones do, and a coordinator that runs them.

`python -m tests.lerl.common.chores FOLDER SETTINGS CHORE...` prints how each one ended.
"""

import ctypes
import importlib
import json
import os
import signal
import sys
import time
from pathlib import Path

from lerl.common import machine, stopping
from lerl.common.stopping import exit_status
from lerl.common.workers import pool
from lerl.common.workers.executor import Executor
from lerl.common.workers.processes import DeviceError, DeviceUnusable, Failure

WORK = "tests.lerl.common.chores:do"
AT_IMPORT = {"cores": machine.allowed_cores()} | {
    name: os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "XLA_CLIENT_MEM_FRACTION")
}


def tries(folder, chore):
    """The process of each try."""
    return [int(path.suffix[1:]) for path in folder.glob(f"{chore}.*")]


def do(task, post):
    folder, chore = task
    if callable(chore):
        return chore()
    is_first = not tries(folder, chore)
    (folder / f"{chore}.{os.getpid()}").touch()
    post.report(7)
    if chore == "always_die" or (chore == "die" and is_first):
        signal.raise_signal(signal.SIGKILL)
    if chore == "freeze" and is_first:
        signal.raise_signal(signal.SIGSTOP)
    if chore == "freeze_actor" and is_first:
        os.kill(os.getppid(), signal.SIGSTOP)
        time.sleep(10_000)
    if chore == "hold_the_gil":
        ctypes.PyDLL(None).sleep(10_000)
    if chore.startswith("spoil") and len(tries(folder, chore)) <= party_size(chore):
        raise DeviceError("an illegal memory access")
    if chore == "no_device":
        raise DeviceUnusable("it has fallen off the bus")
    if chore == "raise":
        raise ValueError("no room\nand many more lines")
    if chore == "allocate":
        bytearray(2**60)
    while chore.startswith("meet") and len(list(folder.glob("meet*"))) < party_size(chore):
        time.sleep(0.1)
        post.report(7)
    return AT_IMPORT


def party_size(chore):
    """`meet_1_of_3` waits until three such have begun, and `spoil_3` fails in three processes."""
    return int(chore.rpartition("_")[2])


def coordinate(folder, settings, *chores):
    settings = json.loads(settings)
    count, timeout = settings.pop("count", 1), settings.pop("timeout", None)
    executor, ended = Executor(**settings), {}
    pool._SECONDS_BEFORE_NOTICE = 1
    pool.check_executor(executor)
    tasks = {chore: chore for chore in chores}
    if "mine" in chores:  # A module that no worker can find on its disk.
        Path(folder, "mine.py").write_text("def part(): return 'my own'")
        sys.path.append(folder)
        tasks["mine"] = importlib.import_module("mine").part
        sys.path.pop()
    with (
        stopping.deferring_signals(),
        pool.launcher(executor, WORK, count) as launch,
        pool.Pool(launch, count, executor.tries, timeout=timeout) as workers,
    ):
        for name, chore in tasks.items():
            workers.submit(name, (Path(folder), chore))
        while len(ended) < len(chores):
            stopping.raise_if_stopped()
            ended |= workers.collect(0.2)
    print(json.dumps({k: v.reason if isinstance(v, Failure) else v for k, v in ended.items()}))


if __name__ == "__main__":
    sys.exit(exit_status(lambda: coordinate(*sys.argv[1:])))
