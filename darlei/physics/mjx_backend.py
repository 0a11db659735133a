"""MJX, for GPUs and TPUs. The model is an argument, so bodies of one tree share compiled code."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco

from darlei.physics import mjx_internals
from darlei.physics.interface import Creatures, Layout
from darlei.physics.mjx_shapes import compile_by_tree, without_static_geometry
from darlei.physics.on_device import mjx, step_unpadded, unpinned
from darlei.physics.world import SUBSTEPS, heads

# MJX has no `implicit`. Of its integrators, only RK4 is as stable at this step.
INTEGRATOR = mujoco.mjtIntegrator.mjINT_RK4
# Under `vmap` every world waits for the slowest, and float32 seldom reaches MuJoCo's tolerance.
_SOLVER_ITERATIONS = 8
_LINE_SEARCH_ITERATIONS = 12


class MjxBackend(NamedTuple):
    """`owns` tells, for each creature, which geoms are its own."""

    model: mjx.Model
    blank: mjx.Data
    layout: Layout
    owns: jax.Array

    @classmethod
    def of(cls, world: mujoco.MjSpec) -> MjxBackend:
        model, layout = compile_by_tree(world)
        model.opt.integrator = INTEGRATOR
        model.opt.iterations = _SOLVER_ITERATIONS
        model.opt.ls_iterations = _LINE_SEARCH_ITERATIONS
        shared = without_static_geometry(mjx.put_model(model, impl="jax"))
        owns = heads(model)[:, None] == model.body_rootid[model.geom_bodyid]
        blank = mjx.make_data(model, impl="jax")
        return unpinned(cls(shared, blank, layout, owns))

    def with_buffers(self, worlds: int, copies: int) -> MjxBackend:
        return self

    def step(self, creatures: Creatures, actions: jax.Array, awake: jax.Array) -> Creatures:
        del awake  # Skipping a world saves nothing under `vmap`.
        return step_unpadded(jax.vmap(self._step_world), self.layout, creatures, actions)

    def _step_world(
        self, qpos: jax.Array, qvel: jax.Array, qacc: jax.Array, ctrl: jax.Array
    ) -> Creatures:
        def substep(_: int, now: Creatures) -> Creatures:
            data = self.blank.replace(
                qpos=now.qpos, qvel=now.qvel, qacc_warmstart=now.qacc, ctrl=ctrl
            )
            # GPUs and TPUs otherwise multiply with 11 bits or fewer, too few for the solver.
            with jax.default_matmul_precision("highest"):
                return self._read(mjx.step(self.model, data))

        start = Creatures(qpos, qvel, qacc, jnp.zeros(len(self.owns) * len(self.layout.sensors)))
        return jax.lax.fori_loop(0, SUBSTEPS, substep, start)

    def _read(self, data: mjx.Data) -> Creatures:
        sensors = data.sensordata.reshape(len(self.owns), -1)
        if len(self.owns) > 1:
            sensors = jnp.concatenate([sensors, self._count_contacts(data)], axis=-1)
        return Creatures(data.qpos, data.qvel, data.qacc_warmstart, sensors.ravel())

    def _count_contacts(self, data: mjx.Data) -> jax.Array:
        """What the arena's contact sensors would say, which MJX lacks."""
        contact = mjx_internals.contacts(data)
        is_own = self.owns[:, contact.geom]
        touching = is_own.any(axis=-1) & (contact.dist < contact.includemargin)
        with_floor = touching & ~is_own.any(axis=0).all(axis=-1)
        kinds = jnp.stack([touching, with_floor, touching & is_own.all(axis=-1)], axis=-1)
        return kinds.sum(axis=1, dtype=float)
