"""Tells a lifetime that is slow from one that is stuck, by watching the worker's own stacks.

Progress reports alone cannot: minutes may pass between two, and none comes during compilation.
Nor can the use of the CPU, which a loop that never ends keeps up.
"""

import contextlib
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import FrameType

# Calls within these are work. A user's own loop that never returns to them is not.
_WORKING = ("darlei.", "jax.", "mujoco.", "warp.", "importlib.")
# One call in these may rightly take any time.
_COMPILING = ("jax._src.compiler", "warp._src.build")
# So may this function, in which the device lives a whole lifetime while the host only waits.
_ON_THE_DEVICE = "in_one_call"


@contextlib.contextmanager
def beating(beat: Callable[[], None], interval: float) -> Iterator[None]:
    """Calls `beat` after each `interval` in which this process showed life."""
    is_over = threading.Event()

    def listen() -> None:
        calls, cpu = _open_calls(), time.process_time()
        while not is_over.wait(interval):
            calls_before, cpu_before = calls, cpu
            calls, cpu = _open_calls(), time.process_time() - time.thread_time()
            is_compiling = any(_module(call) in _COMPILING for call in calls)
            is_compiling &= cpu - cpu_before > interval / 100
            is_on_device = any(call.f_code.co_name == _ON_THE_DEVICE for call in calls)
            if calls != calls_before or is_compiling or is_on_device:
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
