"""What a measurement reads off its own process."""

import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

_COMPILING = (
    "/jax/core/compile/jaxpr_to_mlir_module_duration",
    "/jax/core/compile/backend_compile_duration",
)


def compilation_clock() -> Callable[[], float]:
    """Reads the seconds that JAX has spent lowering and compiling, from now on."""
    import jax.monitoring

    durations = []

    def note(event: str, duration: float, **_: object) -> None:
        if event in _COMPILING:
            durations.append(duration)

    jax.monitoring.register_event_duration_secs_listener(note)
    return lambda: sum(durations)


def peak_megabytes() -> float:
    """Reads this process's own peak. That of `getrusage` starts from its parent's."""
    kilobytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return int(kilobytes) * 1024 / 1e6


def device_kind() -> str:
    """Asked in another process, so that this one holds none of a GPU's memory."""
    asking = "import jax; print(jax.devices()[0].device_kind)"
    return subprocess.check_output([sys.executable, "-c", asking], text=True).splitlines()[-1]
