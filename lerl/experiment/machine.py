"""What this process may use."""

import os


def available_cores() -> int:
    """The cores that this process is allowed, which a scheduler or `taskset` may have narrowed."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
