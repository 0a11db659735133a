"""Every use of MJX's `_impl` fields, which are not a public API.

The `mujoco` back end needs none of them, so it is the one to fall back on if MJX changes.
"""

from typing import Any

import jax
import numpy as np


def contacts(data: Any) -> Any:
    """Every candidate contact's `geom`, `dist` and `includemargin`, in JAX's implementation."""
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
    """The bits of Warp's `OverflowType` that a step has set."""
    return data._impl.overflow


def without_overflow(data: Any) -> Any:
    return data.tree_replace({"_impl.overflow": 0 * data._impl.overflow})


def quiet_and_traceable(model: Any) -> Any:
    """A Warp model that prints no overflow, and that JAX accepts with a contact sensor."""
    changes: dict[str, Any] = {"opt._impl.warn_overflow": 0}
    # A contact sensor sets bit 42 of these masks, and JAX refuses so large a Python int.
    for mask in ("sensor_plain_types", "sensor_maybe_plain_types"):
        changes[f"_impl.{mask}"] = np.int64(getattr(model._impl, mask))
    return model.tree_replace(changes)
