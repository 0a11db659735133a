"""Rewrites that make XLA faster on a CPU. None changes a result beyond rounding.

They rely on XLA's options and on JAX's tracing, which may change with a release of JAX. Setting the
environment variable `LERL_CPU_REWRITES=0` turns them all off.
"""

import os
from collections.abc import Callable
from typing import Any

import jax

from lerl.cpu.convolution import WithMatrixConvolutions
from lerl.cpu.kernels import once_in_one_kernel, while_in_one_kernel
from lerl.cpu.products import with_fast_products


def is_enabled() -> bool:
    return jax.default_backend() == "cpu" and _is_switched_on()


def _is_switched_on() -> bool:
    return os.environ.get("LERL_CPU_REWRITES") != "0"


def training_options(large_batch: bool) -> dict[str, Any]:
    """Returns options for `jax.jit`, in a program that learns from small or from large batches."""
    # What XLA gives to its newer library. Convolutions are quicker in the older. A reduction takes
    # the products before it along, which slows those of a large batch.
    kinds = ["INDIVIDUAL_DOT"] if large_batch else ["INDIVIDUAL_DOT", "REDUCE"]
    options = {
        "xla_cpu_experimental_ynn_fusion_type": ",".join(f"LIBRARY_FUSION_TYPE_{k}" for k in kinds),
        # With these the weights are updated in place, and the scratch memory is small enough for
        # the allocator to keep. Otherwise each update maps it afresh.
        "xla_cpu_copy_insertion_use_region_analysis": True,
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    }
    return options if is_enabled() else {}


def quick_compilation_options() -> dict[str, Any]:
    """Returns options for `jax.jit` that shorten the compilation of a program that seldom runs."""
    options: dict[str, Any] = {"xla_backend_optimization_level": 0}
    if jax.__version_info__ < (0, 11):  # Later releases have no such choice.
        options["xla_cpu_use_fusion_emitters"] = False
    return options if is_enabled() else {}


def light_compilation_options() -> dict[str, Any]:
    """Returns options for `jax.jit` that give the usual digits, for a program of little work."""
    return {"xla_backend_optimization_level": 1} if is_enabled() else {}


def fast_network(network: Any) -> Any:
    """Returns the Flax module, with its small convolutions as matrix products.

    This one applies on any device, since `vmap` over members would make them grouped convolutions.
    """
    return WithMatrixConvolutions(network) if _is_switched_on() else network


def fast_products(function: Callable[..., Any], large_batch: bool = False) -> Callable[..., Any]:
    """Returns the function, with its matrix products in their quickest forms."""
    return with_fast_products(function, large_batch) if is_enabled() else function


def while_loop(continues: Callable[[Any], Any], step: Callable[[Any], Any], carry: Any) -> Any:
    """Runs `lax.while_loop`, compiled as one kernel where that is possible."""
    return (while_in_one_kernel if is_enabled() else jax.lax.while_loop)(continues, step, carry)


def once(step: Callable[..., Any], is_true: jax.Array, carry: Any, *arguments: Any) -> Any:
    """Returns `step(carry, *arguments)`, compiled as one kernel where that is possible."""
    if is_enabled():
        return once_in_one_kernel(step, is_true, carry, *arguments)
    return step(carry, *arguments)
