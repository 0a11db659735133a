"""What a measurement reads off its own process."""

import resource
from collections.abc import Callable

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
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
