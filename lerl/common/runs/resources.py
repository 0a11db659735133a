"""Says what a run will cost, and refuses one that this machine cannot hold.

The limits are those of an idle machine.
"""

import contextlib
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import psutil

from lerl.common import files
from lerl.common.errors import InputError

Resource = Literal["memory", "accelerator memory", "disk"]

_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class Requirement(NamedTuple):
    resource: Resource
    size: float  # Bytes.
    purpose: str
    settings: str  # The Gin names that make it smaller.


def check_resources(needs: Sequence[Requirement], folder: Path | None = None) -> str:
    """Returns the estimate as a sentence. Without the run's `folder`, its disk is not checked."""
    limits = {"memory": memory_limit, "accelerator memory": _accelerator_limit}
    if folder is not None:
        limits["disk"] = lambda: _disk_limit(folder)
    estimates = []
    for resource, find_limit in limits.items():
        if not (own := [need for need in needs if need.resource == resource]):
            continue
        total, limit = sum(need.size for need in own), find_limit()
        if total > limit:
            largest = max(own, key=lambda need: need.size)
            raise InputError(
                f"This run needs about {amount(total)} of {resource}, and may use "
                f"{amount(limit)}. {amount(largest.size)} is for {largest.purpose}: lower "
                f"{largest.settings}."
            )
        estimates.append(f"{amount(total)} of {resource}")
    return f"The run needs about {' and '.join(estimates)}."


def totals(needs: Sequence[Requirement]) -> dict[Resource, float]:
    """Returns the bytes of each resource that any of the `needs` takes."""
    names = (name for name in get_args(Resource) if any(need.resource == name for need in needs))
    return {name: sum(need.size for need in needs if need.resource == name) for name in names}


def memory_limit() -> float:
    """Returns the bytes of memory and swap, within the limits of `ulimit -v` and of cgroups."""
    memory = min(psutil.virtual_memory().total, _cgroup("memory.max", "memory.limit_in_bytes"))
    swap = min(psutil.swap_memory().total, _cgroup("memory.swap.max"))
    limits = [memory + swap, _cgroup("memory.memsw.limit_in_bytes")]
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit >= 0)  # "Unlimited" is negative.


def _cgroup(*names: str) -> float:
    """Returns the lowest number in files of these names, in our cgroup and those above it."""
    limits = [math.inf]
    for line in files.whole_lines(_OWN_CGROUPS):
        _, controllers, own = line.split(":", 2)
        for group in (Path(own), *Path(own).parents):
            for name in names:
                with contextlib.suppress(OSError, ValueError):  # Absent, or "max".
                    path = _CGROUPS / controllers / group.relative_to("/") / name
                    limits.append(int(path.read_text()))
    return min(limits)


def _accelerator_limit() -> float:
    import jax

    return sum((one.memory_stats() or {}).get("bytes_limit", math.inf) for one in jax.devices())


def _disk_limit(folder: Path) -> float:
    """Returns the free bytes, plus those that the run has written, which are part of its need."""
    written = 0
    for path in folder.rglob("*") if (folder / "run.json").exists() else ():
        with contextlib.suppress(OSError):
            written += path.stat().st_size
    disk = shutil.disk_usage(files.nearest_existing(folder))
    return disk.free + written if disk.total else math.inf  # Some mounts report no size.


def amount(size: float) -> str:
    unit, scale = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6) if size >= 1e6 else ("kB", 1e3)
    return f"{size / scale:,.1f} {unit}"


def cost_lines(steps: int, seconds: float | None, needs: Sequence[Requirement]) -> list[str]:
    """Returns a line each for the `steps` that are left, their time, and each resource."""
    time = "not measured for workers on other machines"
    if seconds is not None:
        time = f"about {duration(seconds)}"
    sizes = [f"{name.capitalize()}: about {amount(size)}" for name, size in totals(needs).items()]
    return [f"Steps: {steps:,}", f"Time: {time}", *sizes]


def duration(seconds: float) -> str:
    """Returns a time in the largest unit of which it has two, with two digits or more."""
    for unit, size in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.{int(seconds < 10 * size)}f} {unit}"
    return f"{seconds:.0f} seconds"
