"""What the `mjx` and `warp` back ends share: MJX's step, between our padded arrays."""

import contextlib
import io
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

from darlei.physics.interface import Creatures, Layout
from darlei.physics.world import SUBSTEPS

with contextlib.redirect_stdout(io.StringIO()):  # It announces that Warp is not installed.
    from mujoco import mjx

T = TypeVar("T")


def step_worlds(
    model: mjx.Model,
    blank: mjx.Data,
    layout: Layout,
    read: Callable[[mjx.Data], Creatures],
    creatures: Creatures,
    actions: jax.Array,
) -> Creatures:
    """One control step. `read` takes one world's state out of MJX's data, unpadded and flat.

    A number whose column is beyond the padded array starts each step at 0.
    """

    def step_world(qpos: jax.Array, qvel: jax.Array, qacc: jax.Array, ctrl: jax.Array) -> Creatures:
        def substep(_: int, now: Creatures) -> Creatures:
            data = blank.replace(qpos=now.qpos, qvel=now.qvel, qacc_warmstart=now.qacc, ctrl=ctrl)
            # GPUs and TPUs otherwise multiply with 11 bits or fewer, too few for the solver.
            with jax.default_matmul_precision("highest"):
                return read(mjx.step(model, data))

        start = Creatures(qpos, qvel, qacc, jnp.zeros(actions.shape[1] * len(layout.sensors)))
        return jax.lax.fori_loop(0, SUBSTEPS, substep, start)

    def padded(flat: jax.Array, like: jax.Array, columns: jax.Array) -> jax.Array:
        by_creature = flat.reshape(*like.shape[:2], -1)
        return jnp.zeros_like(like).at[..., columns].set(by_creature, mode="drop")

    def unpadded(array: jax.Array, columns: jax.Array) -> jax.Array:
        return array.at[..., columns].get(mode="fill", fill_value=0).reshape(len(array), -1)

    flat = map(unpadded, (*creatures[:3], actions), layout.inputs)
    return jax.tree.map(padded, jax.vmap(step_world)(*flat), creatures, layout.outputs)


def unpinned(tree: T) -> T:
    """MJX pins its arrays to the first device.

    That would overrule the worker's choice, and the pin would spread to the learner's state, which
    then compiles everything again.
    """
    return jax.device_put(jax.device_get(tree))
