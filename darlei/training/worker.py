"""What runs in a worker process: one lifetime at a time, under a watchdog.

The pool imports this module only once the process has been given its cores and its GPU.
"""

import contextlib
import pickle
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import jax

from darlei.config import VOCABULARY
from darlei.learning import lifetime
from darlei.learning.job import Result
from darlei.training.driver import Shared, install_main_parts
from lerl.common.errors import in_one_line
from lerl.common.gin.runs import config_in_force
from lerl.common.workers.processes import DeviceError, DeviceUnusable, WorkerContext

_BEATS_PER_TIMEOUT = 10
_MOST_SECONDS_BETWEEN_BEATS = 10
# Calls within these are work. A user's own loop that never returns to them is not.
_WORKING = ("darlei.", "jax.", "mujoco.", "warp.", "importlib.")
# One call in these may rightly take any time.
_COMPILING = ("jax._src.compiler", "warp._src.build")
# Warp, and JAX while it starts or allocates, raise these as Python's own kinds of error.
_OF_THE_DEVICE = re.compile(r"(?i)\bcuda|RESOURCE_EXHAUSTED")


def run_job(task: tuple[bytes, Shared], context: WorkerContext) -> Result:
    """Trains one body. `task` is its pickled job, and what all jobs share."""
    pickled, (timeout, config, main_parts, on_accelerators) = task
    install_main_parts(main_parts)
    job = pickle.loads(pickled)
    steps = 0

    def report(taken: int) -> None:
        nonlocal steps
        steps = int(taken)
        context.report(steps)

    interval = min(timeout / _BEATS_PER_TIMEOUT, _MOST_SECONDS_BETWEEN_BEATS)
    with (
        _naming_device_errors(),
        heartbeat(lambda: context.report(steps), interval),
        config_in_force(config, VOCABULARY, keeps_parsed=True),
        jax.default_device(_working_device(context.number, on_accelerators)),
    ):
        return lifetime.train_lifetime(job, context.threads, report)


def _working_device(number: int, must_accelerate: bool) -> Any:
    """JAX only warns if CUDA does not start, and a lifetime would then take days on the CPU."""
    try:
        device = jax.local_devices()[number % jax.local_device_count()]
        jax.device_put(0, device).block_until_ready()
    except RuntimeError as error:
        raise DeviceUnusable(in_one_line(error)) from error
    if must_accelerate and device.platform == "cpu":
        raise DeviceUnusable("JAX finds no accelerator in this worker")
    return device


@contextlib.contextmanager
def _naming_device_errors() -> Iterator[None]:
    """After one, CUDA refuses all further work in this process."""
    try:
        yield
    except DeviceError:
        raise
    except Exception as error:
        if isinstance(error, jax.errors.JaxRuntimeError) or _OF_THE_DEVICE.search(str(error)):
            raise DeviceError(in_one_line(error)) from error
        raise


@contextlib.contextmanager
def heartbeat(beat: Callable[[], None], interval: float) -> Iterator[None]:
    """Calls `beat` after each `interval` in which this process's stacks show that it is working.

    Progress reports alone would not do, since none comes during compilation or the fitness
    episodes. Nor would CPU time, which an endless loop also uses. Waiting for a device is no work.
    """
    is_over = threading.Event()

    def listen() -> None:
        calls, cpu = _open_calls(), time.process_time()
        while not is_over.wait(interval):
            calls_before, cpu_before = calls, cpu
            calls, cpu = _open_calls(), time.process_time() - time.thread_time()
            is_compiling = any(_module(call) in _COMPILING for call in calls)
            is_compiling &= cpu - cpu_before > interval / 100
            if calls != calls_before or is_compiling:
                beat()

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        yield
    finally:
        is_over.set()
        listener.join()


def _open_calls() -> set[FrameType]:
    """In every thread but this. Frames compare by identity, so a call made anew is another."""
    stacks = sys._current_frames()
    del stacks[threading.get_ident()]
    frames = (frame for top in stacks.values() for frame, _ in traceback.walk_stack(top))
    return {frame for frame in frames if _module(frame).startswith(_WORKING)}


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""
