"""What the `mjx` and `warp` back ends share, and every use of MJX's `_impl` fields.

Those fields are not a public API. The `mujoco` back end needs none of them, so it is the one to
fall back on if MJX changes.
"""

import contextlib
import io
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from darlei.physics.interface import Creatures, Layout

with contextlib.redirect_stdout(io.StringIO()):  # It announces that Warp is not installed.
    from mujoco import mjx as mjx

T = TypeVar("T")


def step_unpadded(
    step: Callable[..., Creatures], layout: Layout, creatures: Creatures, actions: jax.Array
) -> Creatures:
    """Calls `step(qpos, qvel, qacc, ctrl)`, whose arrays have MuJoCo's numbers for each world.

    A number whose column is beyond the padded array starts each step at 0.
    """

    def padded(flat: jax.Array, like: jax.Array, columns: jax.Array) -> jax.Array:
        by_world = jnp.zeros_like(like).reshape(len(like), -1)
        return by_world.at[:, columns].set(flat, mode="drop").reshape(like.shape)

    def unpadded(array: jax.Array, columns: jax.Array) -> jax.Array:
        return array.reshape(len(array), -1).at[:, columns].get(mode="fill", fill_value=0)

    flat = map(unpadded, (*creatures[:3], actions), layout.inputs)
    return jax.tree.map(padded, step(*flat), creatures, layout.outputs)


def unpinned(tree: T) -> T:
    """Returns `tree` with arrays that are free to move, which MJX pins to the first device.

    The pin would overrule the worker's choice of device. It would also spread to the learner's
    state, which then compiles everything again.
    """
    return jax.device_put(jax.device_get(tree))


def contacts(data: Any) -> Any:
    """Returns every candidate contact, with its `geom`, `dist` and `includemargin`."""
    return data._impl.contact


def with_contacts(data: Any, chosen: Any) -> Any:
    """Keeps the candidate contacts whose indices are `chosen`. All must have the same `condim`."""
    contact = jax.tree.map(lambda field: field[chosen], contacts(data))
    first = {name: getattr(contact, name)[: len(chosen)] for name in ("dim", "efc_address")}
    return data.tree_replace({"_impl.contact": contact.replace(**first)})


def constraints(data: Any) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """Returns the dense inertia `M`, and the constraints' `efc_J`, `efc_D` and `efc_aref`."""
    return data._impl.M, data._impl.efc_J, data._impl.efc_D, data._impl.efc_aref


def with_radius_bound(model: Any, radius: float) -> Any:
    """Raises the bound on each geom's radius that collisions with a height field compile in."""
    bound = np.maximum(model._impl.geom_rbound_hfield, radius)
    return model.tree_replace({"_impl.geom_rbound_hfield": bound})


def overflow_flags(data: Any) -> jax.Array:
    """Returns the bits of Warp's `OverflowType` that a step has set."""
    return data._impl.overflow


def without_overflow(data: Any) -> Any:
    return data.tree_replace({"_impl.overflow": 0 * data._impl.overflow})


def quiet_and_traceable(model: Any) -> Any:
    """Makes a Warp model print no overflow, and makes JAX accept it with a contact sensor."""
    changes: dict[str, Any] = {"opt._impl.warn_overflow": 0}
    # A contact sensor sets bit 42 of these masks, and JAX refuses so large a Python int.
    for mask in ("sensor_plain_types", "sensor_maybe_plain_types"):
        changes[f"_impl.{mask}"] = np.int64(getattr(model._impl, mask))
    return model.tree_replace(changes)
