"""What this process may use."""

import os


def available_cores() -> int:
    """The cores that this process is allowed, which a scheduler or `taskset` may have narrowed."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def keep_to_share(share: int, shares: int) -> None:
    """Keeps this process to its own part of the cores, where the system allows that.

    Call it before JAX starts, which sizes its thread pools by the cores that it finds.
    """
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[share % len(cores) :: min(shares, len(cores))])
