"""Runs a worker as a local process, which does one task at a time and dies with its parent."""

import contextlib
import ctypes
import dataclasses
import functools
import multiprocessing
import multiprocessing.connection
import os
import pickle
import pkgutil
import re
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from lerl.common import machine, stopping
from lerl.common.errors import InputError, RunError, in_one_line, is_out_of_memory
from lerl.common.terminal import say

_PR_SET_PDEATHSIG = 1
_STARTING = "a worker that is importing the main script"
_UNGUARDED_STATUS = 86
_UNGUARDED = (
    'The script must start training under `if __name__ == "__main__":`. Each worker imports the '
    "script, and would otherwise start a run of its own."
)
# Starting or joining any process reaps others, and two threads that do so lose an exit code.
_REAPING = threading.Lock()


class WorkerLost(Exception):
    """The worker has ended. The text says how, as in `was killed by SIGKILL`."""


class DeviceError(Exception):
    """Says that a task's device has failed. The task is tried again, in a new process."""


class DeviceUnusable(DeviceError):
    """Says that the device failed before the task began, so that the try does not count."""


class WorkerContext(NamedTuple):
    """Tells a task of its worker. `report` takes its progress, and counts as a heartbeat."""

    number: int
    threads: int
    report: Callable[[int], None]


@dataclasses.dataclass(frozen=True)
class Success:
    value: Any


@dataclasses.dataclass(frozen=True)
class Failure:
    reason: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        return cls(in_one_line(error))


@dataclasses.dataclass(frozen=True)
class DeviceFailure(Failure):
    """Tells the pool that a task raised a `DeviceError`."""

    had_begun: bool = True


class OutOfMemory(Failure):
    """Tells the pool that a worker cannot allocate, which is no fault of the task's."""


class Worker(Protocol):
    """Takes pickled tasks, and sends pickled messages: progress, then a `Success` or a `Failure`.

    It sends 0 once it is ready, and again at the start of each task. The calls that block raise
    `WorkerLost` once the worker has ended, which another thread may bring about with `stop`.
    """

    def wait_for_resources(self) -> None: ...
    def send(self, task: bytes) -> None: ...
    def receive(self) -> bytes: ...
    def stop(self, grace: float = 0) -> None: ...


class Process:
    """Serves as a `Worker` that calls `work(task, context)`.

    `work` is named as `module:function`, and imported only after `pin` has given the process
    its share of the machine. On Linux the process dies with the thread that made it.
    """

    def __init__(self, work: str, number: int, pin: Callable[[], int]) -> None:
        context = multiprocessing.get_context("spawn")  # JAX's threads do not survive a fork.
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(theirs, work, number, pin), name=_STARTING
        )
        with _REAPING, _hiding_absent_script():
            self._process.start()
        theirs.close()

    def wait_for_resources(self) -> None:
        pass

    def send(self, task: bytes) -> None:
        try:
            self._pipe.send_bytes(task)
        except OSError:
            raise self._lost() from None

    def receive(self) -> bytes:
        try:
            return self._pipe.recv_bytes()
        except (EOFError, OSError):
            raise self._lost() from None

    def stop(self, grace: float = 0) -> None:
        """Asks the process to end, and kills it after `grace` seconds."""
        if grace:
            self._process.terminate()
            self._exit_code(grace)
        self._process.kill()
        self._exit_code(timeout=60)

    def _exit_code(self, timeout: float) -> int | None:
        has_ended = multiprocessing.connection.wait([self._process.sentinel], timeout)
        with _REAPING:
            self._process.join(None if has_ended else 0)
            return self._process.exitcode

    def _lost(self) -> WorkerLost:
        code = self._exit_code(timeout=5)
        if code == _UNGUARDED_STATUS:
            raise RunError(_UNGUARDED)
        if code == -signal.SIGKILL:
            return WorkerLost("was killed by SIGKILL (memory may have run out)")
        if code is not None and -code in set(signal.Signals):
            return WorkerLost(f"was killed by {signal.Signals(-code).name}")
        return WorkerLost(f"ended with exit code {code}")


def local_processes(work: str, count: int) -> Callable[[int], Worker]:
    """Starts a worker by its number, on its share of this machine."""
    gpus = machine.visible_gpus()
    return lambda number: Process(
        work, number, functools.partial(machine.pin_to_share, number, count, gpus)
    )


def main_script() -> Path | None:
    """Returns the file that a new worker imports as `__main__`. A notebook has none."""
    path = Path(getattr(sys.modules["__main__"], "__file__", None) or "")
    return path if path.is_file() and path.name != "__main__.py" else None


def check_main_guard() -> None:
    """Refuses a script that plainly has no guard. `exit_if_unguarded` finds the others."""
    script = main_script()
    if script and not re.search(rb"__(mp_)?main__|multiprocessing", script.read_bytes()):
        raise InputError(_UNGUARDED)


def exit_if_unguarded() -> None:
    """Ends a worker in which the main script is about to start a run. Its parent says why."""
    if multiprocessing.current_process().name == _STARTING:
        os._exit(_UNGUARDED_STATUS)


@contextlib.contextmanager
def _hiding_absent_script() -> Iterator[None]:
    """Hides the file name `<stdin>` of a script that was piped in, or a worker would open it."""
    main = vars(sys.modules["__main__"])
    hidden = {"__file__": main.pop("__file__")} if main.get("__file__") == "<stdin>" else {}
    try:
        yield
    finally:
        main.update(hidden)


def die_with_parent() -> None:
    """Has Linux kill this process when its parent dies.

    No thread could, in a process that is stopped or stuck with the GIL.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _serve(pipe: Connection, work: str, number: int, pin: Callable[[], int]) -> None:
    multiprocessing.current_process().name = f"worker {number}"
    die_with_parent()
    threading.Thread(target=_exit_after_parent, daemon=True).start()
    for stop_signal in set(stopping.STOP_SIGNALS) - {signal.SIGTERM}:
        signal.signal(stop_signal, signal.SIG_IGN)  # Sent to the group, it is the parent's.
    if hasattr(signal, "pthread_sigmask"):  # Ray's processes hand down a mask.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, stopping.STOP_SIGNALS)
    one_at_a_time = threading.Lock()

    def send(message: object) -> None:
        with one_at_a_time:
            pipe.send(message)

    context = WorkerContext(number, pin(), send)
    do = pkgutil.resolve_name(work)
    with contextlib.suppress(EOFError, ConnectionError):
        send(0)
        while task := pipe.recv_bytes():
            send(0)
            try:
                send(Success(do(pickle.loads(task), context)))
            except Exception as error:  # A task is anyone's code, and may raise anything.
                send(_failure(error))


def _failure(error: Exception) -> Failure:
    """Returns what to send for the error being handled, and prints its traceback if that helps."""
    if is_out_of_memory(error):
        return OutOfMemory.of(error.__cause__ or error)
    say(traceback.format_exc().rstrip())
    if isinstance(error, DeviceError):
        return DeviceFailure(str(error), had_begun=not isinstance(error, DeviceUnusable))
    return Failure.of(error)


def _exit_after_parent() -> None:
    """Exits once the parent has died, on other systems or if it died before Linux was asked."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
