"""MuJoCo's Newton solver for contacts and joint limits, written for many small worlds at once.

It finds the acceleration x that minimises ½ xᵀMx − fᵀx + ½ Σ D min(Jx − aref, 0)².

Under `vmap`, MJX's own solver calls a library to factorise each world's matrix, and sums along
short rows. Here the world is the last axis of every array, so each operation is a plain loop over
the worlds.
"""

from typing import Any

import jax
import jax.numpy as jnp

_LINE_SEARCH_STEPS = 2
_MOST_UNROLLED_ROWS = 80


def solve(
    inertia: jax.Array,
    jacobian: jax.Array,
    stiffness: jax.Array,
    reference: jax.Array,
    force: jax.Array,
    start: jax.Array,
    iterations: int,
) -> tuple[jax.Array, jax.Array]:
    """Returns each world's acceleration, and the force of each of its constraints.

    Args:
        inertia: M, shaped (dof, dof, world).
        jacobian: J, shaped (row, dof, world).
        stiffness: D, shaped (row, world).
        reference: aref, shaped (row, world).
        force: f, the sum of all other forces, shaped (dof, world).
        start: The first guess at x, shaped (dof, world).
        iterations: The Newton steps. The first that has the right rows active ends at the minimum.
    """

    def iterate(_: int, x: jax.Array) -> jax.Array:
        error, unbalanced = _times(jacobian, x) - reference, _times(inertia, x) - force
        weighted = jacobian * jnp.where(error < 0, stiffness, 0)[:, None]
        gradient = unbalanced + _dot(weighted, error[:, None])
        direction = -_solve_linear(_hessian(inertia, weighted, jacobian), gradient)
        smooth = _dot(direction, unbalanced), _dot(direction, _times(inertia, direction))
        return x + _step_length(*smooth, error, _times(jacobian, direction), stiffness) * direction

    x = jax.lax.fori_loop(0, iterations, iterate, start)
    return x, stiffness * jnp.maximum(reference - _times(jacobian, x), 0)


def _hessian(inertia: jax.Array, weighted: jax.Array, jacobian: jax.Array) -> jax.Array:
    """Returns M + Jᵀ D J. Row by row it runs quickest, but many rows take long to compile."""
    if len(jacobian) > _MOST_UNROLLED_ROWS:
        return inertia + jnp.einsum("riw,rjw->ijw", weighted, jacobian)
    return sum((one[:, None] * row for one, row in zip(weighted, jacobian, strict=True)), inertia)


def _step_length(
    slope: jax.Array, curvature: jax.Array, error: jax.Array, change: jax.Array, weight: jax.Array
) -> jax.Array:
    """Finds where the cost's slope along a step is zero, by Newton's method within a bracket.

    `slope` and `curvature` are those without constraints. A whole step adds `change` to `error`.
    """

    def refine(_: int, now: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        low, length, high = now
        moved = error + length * change
        weighted = jnp.where(moved < 0, weight * change, 0)
        first = slope + length * curvature + _dot(weighted, moved)
        second = curvature + _dot(weighted, change)
        low, high = jnp.where(first < 0, length, low), jnp.where(first > 0, length, high)
        newton = length - first / jnp.maximum(second, 1e-30)
        return low, jnp.where((low <= newton) & (newton <= high), newton, (low + high) / 2), high

    start = tuple(jnp.full_like(slope, value) for value in (0, 1, jnp.inf))
    return jax.lax.fori_loop(0, _LINE_SEARCH_STEPS, refine, start)[1]


def _solve_linear(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Solves by Gauss-Jordan elimination. A positive definite matrix needs no pivoting."""

    def pivot_of(rows: jax.Array, k: Any) -> tuple[jax.Array, jax.Array]:
        return rows[k] / rows[k, k], rows[:, k, None]

    def eliminate(k: jax.Array, now: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        rows, row, column = now
        is_pivot = (jnp.arange(len(rows)) == k)[:, None, None]
        rows = jnp.where(is_pivot, row, rows - column * row)
        return rows, *pivot_of(rows, jnp.minimum(k + 1, len(rows) - 1))

    # The pivot is carried apart, so that each step can change the rows in place. Unrolled, XLA
    # would fuse the steps, and compute the earlier ones many times.
    augmented = jnp.concatenate([matrix, vector[:, None]], axis=1)
    start = augmented, *pivot_of(augmented, 0)
    return jax.lax.fori_loop(0, len(matrix), eliminate, start)[0][:, -1]


def _times(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    return jnp.sum(matrix * vector, axis=1)


def _dot(left: jax.Array, right: jax.Array) -> jax.Array:
    return jnp.sum(left * right, axis=0)
