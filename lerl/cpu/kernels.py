"""Has XLA compile a loop of many small operations as one kernel, on a CPU.

XLA runs each fused operation as a task of its own, and a member's substep is about a hundred tiny
ones. It compiles its own smallest loops whole, and will do so for any call that bears the same
mark. But it then refuses what it would hand to a library, so only known operations get the mark.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

_ANY_SIZE = frozenset(
    """
    abs add and bitcast_convert_type broadcast_in_dim ceil clamp concatenate cond
    convert_element_type copy cos custom_jvp_call div dynamic_slice dynamic_update_slice eq erf_inv
    exp floor gather ge gt integer_pow iota is_finite jit le log logistic lt max min mul ne neg not
    optimization_barrier or pad pow random_bits random_fold_in random_seed random_split
    random_unwrap random_wrap rem reshape rev rsqrt scan select_n shift_left shift_right_logical
    sign sin slice split sqrt square squeeze stack stop_gradient sub tanh tile transpose unstack
    while xor
    """.split()  # noqa: SIM905
)
_REDUCTIONS = ("argmax", "argmin", "cumsum", "reduce_and", "reduce_max", "reduce_or", "reduce_sum")
_LARGEST_REDUCTION = 1024


def while_in_one_kernel(
    continues: Callable[[Any], jax.Array], step: Callable[[Any], Any], carry: Any
) -> Any:
    """Runs `lax.while_loop`. Its functions must close over no traced value, and its count vary.

    XLA aborts on a marked call with an unused argument. Such a loop has none: it may run no step,
    and the barrier keeps JAX from leaving out the parts that no step changes.
    """

    @jax.jit
    def loop(carry: Any) -> Any:
        return jax.lax.while_loop(continues, lambda c: jax.lax.optimization_barrier(step(c)), carry)

    if not _is_known(loop.trace(carry).jaxpr.jaxpr):
        return loop(carry)
    # The mark goes to the operation that made the values, which is the call.
    return set_xla_metadata(loop(carry), xla_cpu_small_call="true", inlineable="false")


def once_in_one_kernel(
    step: Callable[..., tuple[Any, Any]], is_true: jax.Array, carry: Any, *arguments: Any
) -> tuple[Any, Any]:
    """Returns `step(carry, *arguments)`, which is the next carry and any other result.

    It is a loop of one step, for the reason above. So XLA must not know that the flag `is_true`.
    """
    step = jax.jit(step, inline=True)
    traced = step.trace(carry, *arguments)
    if not _is_known(traced.jaxpr.jaxpr):
        return step(carry, *arguments)
    blank = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), traced.out_info[1])

    def only_step(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        return ~loop[0], *step(loop[1], *loop[3]), loop[3]

    first = is_true, carry, jax.lax.optimization_barrier(blank), arguments
    return while_in_one_kernel(lambda loop: loop[0], only_step, first)[1:3]


def _is_known(jaxpr: Jaxpr) -> bool:
    return all(
        _needs_no_library(equation) and all(map(_is_known, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def _needs_no_library(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    operands: list[Any] = [operand.aval for operand in equation.invars]
    if name in _REDUCTIONS:
        return operands[0].size <= _LARGEST_REDUCTION
    if name in ("scatter", "scatter-add"):  # At one place only.
        return math.prod(operands[1].shape[:-1]) == 1
    if name == "dot_general":  # With a vector only.
        if isinstance(equation.params["precision"], jax.lax.DotAlgorithmPreset):
            return False
        return any(each.ndim == 1 for each in operands) and all(
            each.ndim <= 2 and each.dtype == "float32" for each in operands
        )
    return name in _ANY_SIZE
