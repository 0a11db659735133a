"""MJX-Warp, for NVIDIA GPUs. Its kernels serve every body, so a new one compiles little."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import warp
from flax import struct
from mujoco.mjx.third_party.mujoco_warp import OverflowType

from darlei.morphology.genotype import MAX_JOINTS
from darlei.physics import mjx_common
from darlei.physics.interface import Creatures, Layout
from darlei.physics.mjx_common import mjx, step_unpadded, unpinned
from darlei.physics.world import heads

# Room for each creature. A contact has four rows of constraints, and a joint's limit one.
_CONTACTS = 48
_ROWS = 4 * _CONTACTS + MAX_JOINTS
# Float32 seldom reaches MuJoCo's tolerance, and every world waits for the slowest.
_SOLVER_ITERATIONS = 20
_LINE_SEARCH_ITERATIONS = 20
_HARMLESS = int(OverflowType.ITERATIONS | OverflowType.LS_ITERATIONS | OverflowType.HFIELD)


@struct.dataclass
class WarpBackend:
    """The back end that steps all worlds at once with Warp.

    `buffers` refer to an `mjx.Data` of all worlds, which Warp overwrites at each step.
    """

    model: mjx.Model
    blank: mjx.Data
    layout: Layout
    substeps: int = struct.field(pytree_node=False)
    buffers: Any = None

    @classmethod
    def of(cls, world: mujoco.MjSpec, substeps: int, worlds: int) -> WarpBackend:
        """Returns a back end with room for the contacts of that many `worlds` at once."""
        warp.config.log_level = max(warp.config.log_level, warp.LOG_WARNING)
        model = world.compile()
        model.opt.iterations = min(model.opt.iterations, _SOLVER_ITERATIONS)
        model.opt.ls_iterations = min(model.opt.ls_iterations, _LINE_SEARCH_ITERATIONS)
        copies = len(heads(model))
        room = {"naconmax": _CONTACTS * copies * worlds, "njmax": _ROWS * copies}
        blank = mjx.make_data(model, impl="warp", **room)
        # Warp has `implicit`, but MJX lets only its own integrators through `put_model`.
        changes: Any = {"opt.integrator": int(model.opt.integrator)}
        if model.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICIT:
            model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        on_device = mjx_common.quiet_and_traceable(mjx.put_model(model, impl="warp"))
        return unpinned(cls(on_device.tree_replace(changes), blank, Layout.of(model), substeps))

    def with_buffers(self, worlds: int, copies: int) -> WarpBackend:
        return dataclasses.replace(self, buffers=jax.tree.map(jax.new_ref, self._blanks(worlds)))

    def step(self, creatures: Creatures, actions: jax.Array, awake: jax.Array) -> Creatures:
        del awake
        return step_unpadded(self._step_worlds, self.layout, creatures, actions)

    def _step_worlds(
        self, qpos: jax.Array, qvel: jax.Array, qacc: jax.Array, ctrl: jax.Array
    ) -> Creatures:
        if self.buffers is None:
            data = self._blanks(len(qpos))
        else:
            data = jax.tree.map(lambda buffer: buffer[...], self.buffers)
        data = data.replace(qpos=qpos, qvel=qvel, qacc_warmstart=qacc, ctrl=ctrl)
        substep = jax.vmap(self._substep)
        data = jax.lax.fori_loop(0, self.substeps, lambda _, now: substep(now), data)
        if self.buffers is not None:
            jax.tree.map(lambda buffer, new: jax.ref.set(buffer, ..., new), self.buffers, data)
        return Creatures(data.qpos, data.qvel, data.qacc_warmstart, data.sensordata)

    def _substep(self, data: mjx.Data) -> mjx.Data:
        data = mjx.step(self.model, mjx_common.without_overflow(data))
        # Contacts for which there was no room are dropped, so that step counts as a blow-up.
        has_overflowed = mjx_common.overflow_flags(data) & ~_HARMLESS
        return data.replace(qpos=jnp.where(has_overflowed, jnp.nan, data.qpos))

    def _blanks(self, worlds: int) -> mjx.Data:
        return jax.vmap(lambda: self.blank, axis_size=worlds)()
