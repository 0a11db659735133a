"""MJX, for GPUs and TPUs. The model is an argument, so bodies of one tree share compiled code."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
from flax import struct

from darlei.physics import mjx_internals, mjx_stages
from darlei.physics.interface import Creatures, Layout
from darlei.physics.mjx_shapes import (
    counted_geoms,
    without_contact_sensors,
    without_static_geometry,
)
from darlei.physics.on_device import mjx, step_unpadded, unpinned
from darlei.physics.world import heads

# These are for `mjx.step`.
# Under `vmap` every world waits for the slowest, and float32 seldom reaches MuJoCo's tolerance.
_SOLVER_ITERATIONS = 8
_LINE_SEARCH_ITERATIONS = 12
# For each creature. The solver otherwise gets every pair of limbs, whether they touch or not.
_CONTACTS_IN_AN_ARENA = 16


@struct.dataclass
class MjxBackend:
    """Steps with `mjx_stages` if `is_staged`, and else with `mjx.step`, which handles more.

    `counted` is that of `counted_geoms`.
    """

    model: mjx.Model
    blank: mjx.Data
    layout: Layout
    counted: Any
    substeps: int = struct.field(pytree_node=False)
    creatures: int = struct.field(pytree_node=False)
    is_staged: bool = struct.field(pytree_node=False)

    @classmethod
    def of(cls, world: mujoco.MjSpec, substeps: int) -> MjxBackend:
        (spec, layout), original = without_contact_sensors(world), world.compile()
        creatures, is_staged = len(heads(original)), mjx_stages.can_step(original)
        if creatures > 1 and not is_staged:
            room = _CONTACTS_IN_AN_ARENA * creatures
            spec.add_numeric(name="max_contact_points", data=[room], size=1)
        model = spec.compile()
        if model.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICIT:
            # MJX lacks it. Of its integrators, only RK4 is as stable.
            model.opt.integrator = mujoco.mjtIntegrator.mjINT_RK4
        model.opt.iterations = _SOLVER_ITERATIONS
        model.opt.ls_iterations = _LINE_SEARCH_ITERATIONS
        shared = without_static_geometry(mjx.put_model(model, impl="jax"))
        blank, counted = mjx.make_data(model, impl="jax"), counted_geoms(original)
        return unpinned(cls(shared, blank, layout, counted, substeps, creatures, is_staged))

    def with_buffers(self, worlds: int, copies: int) -> MjxBackend:
        return self

    def step(self, creatures: Creatures, actions: jax.Array, awake: jax.Array) -> Creatures:
        del awake  # Skipping a world saves nothing under `vmap`.
        # GPUs and TPUs otherwise multiply with 11 bits or fewer, too few for the solver.
        with jax.default_matmul_precision("highest"):
            return step_unpadded(self._step_worlds, self.layout, creatures, actions)

    def _step_worlds(
        self, qpos: jax.Array, qvel: jax.Array, qacc: jax.Array, ctrl: jax.Array
    ) -> Creatures:
        def data_of(now: Creatures, ctrl: jax.Array) -> mjx.Data:
            return self.blank.replace(
                qpos=now.qpos, qvel=now.qvel, qacc_warmstart=now.qacc, ctrl=ctrl
            )

        def substep(_: int, last: tuple[Creatures, mjx.Data]) -> tuple[Creatures, mjx.Data]:
            solved, new = self._substep(jax.vmap(data_of)(last[0], ctrl))
            return start._replace(qpos=new.qpos, qvel=new.qvel, qacc=new.qacc_warmstart), solved

        # Only the last substep's sensors are seen, so they are read once, after the loop.
        start = Creatures(qpos, qvel, qacc, jnp.zeros((len(qpos), 0)))
        first = start, jax.vmap(data_of)(start, ctrl)
        after, solved = jax.lax.fori_loop(0, self.substeps, substep, first)
        return after._replace(sensors=jax.vmap(self._read_sensors)(solved))

    def _substep(self, data: mjx.Data) -> tuple[mjx.Data, mjx.Data]:
        """Returns what the sensors are read from, and the worlds one substep later."""
        if self.is_staged:
            solved = mjx_stages.forward(self.model, data)
            return solved, jax.vmap(mjx.euler, (None, 0))(self.model, solved)
        after = jax.vmap(mjx.step, (None, 0))(self.model, data)
        if self.creatures > 1:
            # With its room full, MJX may have dropped contacts. That counts as a blow-up.
            is_full = mjx_stages.is_touching(after).all(axis=-1, keepdims=True)
            after = after.replace(qpos=jnp.where(is_full, jnp.nan, after.qpos))
        return after, after

    def _read_sensors(self, data: mjx.Data) -> jax.Array:
        """Returns the feet's sensors, and then what the contact sensors would say."""
        feet = mjx_stages.read_sensors(self.model, data) if self.is_staged else data.sensordata
        one, other = jnp.unstack(self.counted[:, :, mjx_internals.contacts(data).geom], axis=1)
        is_between = jnp.any(one & other[..., ::-1], axis=-1)
        counts = jnp.sum(is_between & mjx_stages.is_touching(data), axis=-1, dtype=float)
        return jnp.concatenate([feet, counts])
