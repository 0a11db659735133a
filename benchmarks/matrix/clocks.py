"""How the matrix reads time: in CPU-seconds, with those of the children that have ended."""

import os
import time
from collections.abc import Callable

SECONDS = 2.0


def cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def cost_of(work: Callable[[], object]) -> float:
    started = cpu_seconds()
    work()
    return cpu_seconds() - started


def steady_rate(advance: Callable[[], int], seconds: float | None = None) -> float:
    """Returns the steps a second of `advance`, which gives those that it made.

    Its first call compiles, and is left out.
    """
    advance()
    started, steps = cpu_seconds(), 0
    while not steps or cpu_seconds() - started < (seconds or SECONDS):
        steps += advance()
    return steps / (cpu_seconds() - started)
