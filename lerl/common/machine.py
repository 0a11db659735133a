"""Fits a process to its machine: its share of the cores and GPUs, and its cache of compiled code.

A process takes its share before JAX starts, which sizes its thread pools by the cores that it
finds, and reads the variables for GPUs only once.
"""

import contextlib
import hashlib
import itertools
import os
import platform
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

# What JAX gives a lone process. CUDA itself and Warp's kernels need the rest.
_USABLE_GPU_MEMORY = 0.75
# JAX reads both, and refuses to find the two together.
_MEMORY_FRACTION_NAMES = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
_CACHE_BYTES = 4 << 30
_WORTH_KEEPING_SECONDS = 0.3  # Quicker compilations are not cached.


def allowed_cores() -> list[int]:
    """Returns the cores that this process may use, which a scheduler or `taskset` can narrow."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def available_cores() -> int:
    return len(allowed_cores())


def visible_gpus() -> list[str]:
    """Returns the NVIDIA GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is not None:
        names = (name.strip() for name in listed.split(","))
        # CUDA stops reading at a name that is no device, such as -1.
        return list(itertools.takewhile(lambda name: name[:1].isalnum(), names))
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True, timeout=60).split()
    except (OSError, subprocess.SubprocessError):
        return []


def share_of(items: Sequence[T], share: int, shares: int) -> Sequence[T]:
    """Deals `items` round. Where they are too few, the shares take one each, in turn."""
    return items[share % len(items) :: min(shares, len(items))]


def pin_to_cores(cores: Sequence[int]) -> int:
    """Keeps this process to `cores`, where the system allows that, and returns their number."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)
    return len(cores)


def pin_to_share(share: int, shares: int, gpus: Sequence[str] = ()) -> int:
    """Keeps this process to its part of the cores and of `gpus`. Returns its number of cores."""
    if gpus:
        sharers = len(range(share % len(gpus), shares, len(gpus)))
        os.environ.update(gpu_variables(share_of(gpus, share, shares), 1 / sharers, os.environ))
    return pin_to_cores(share_of(allowed_cores(), share, shares))


def gpu_variables(gpus: Sequence[str], part: float, inherited: Mapping[str, str]) -> dict[str, str]:
    """Returns variables under which JAX sees only `gpus`, and takes `part` of their memory.

    An inherited fraction is the whole to be divided, so a sweep's cell divides its own share.
    """
    name = next(filter(inherited.get, _MEMORY_FRACTION_NAMES), _MEMORY_FRACTION_NAMES[0])
    whole = float(inherited.get(name) or _USABLE_GPU_MEMORY)
    return {"CUDA_VISIBLE_DEVICES": ",".join(gpus), name: f"{whole * part:.4g}"}


def enable_compilation_cache() -> None:
    """Turns on JAX's persistent cache, so that workers and later runs share compiled code.

    A folder that the user has given JAX is left alone.
    """
    import jax
    import pooch

    options = jax.config.values
    if options["jax_compilation_cache_dir"] or not options["jax_enable_compilation_cache"]:
        return
    folder = Path(pooch.os_cache("lineage-rl")) / "compiled" / _kind_of_machine()
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _WORTH_KEEPING_SECONDS)


def _kind_of_machine() -> str:
    """Names this kind of CPU, since a cluster's nodes share a home but not their instructions.

    XLA also splits its sums by the number of cores, and a result must not depend on the cache.
    """
    features = {platform.machine()}
    with contextlib.suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        features |= {line for line in lines if line.startswith(("flags", "Features"))}
    digest = hashlib.sha256(repr(sorted(features)).encode()).hexdigest()
    return f"{digest[:12]}-{available_cores()}-cores"
