"""MJX, for GPUs and TPUs. The model is an argument, so bodies of one shape share compiled code."""

from __future__ import annotations

import contextlib
import io
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from darlei.physics.interface import Creatures, unpadded
from darlei.physics.world import SUBSTEPS

with contextlib.redirect_stdout(io.StringIO()):  # It announces that Warp is not installed.
    from mujoco import mjx

# Under `vmap` every world waits for the slowest, and float32 seldom reaches MuJoCo's tolerance.
_SOLVER_ITERATIONS = 8
_LINE_SEARCH_ITERATIONS = 12
_NEVER_IN_CONTACT = -1.0


class MjxBackend(NamedTuple):
    model: mjx.Model
    blank: mjx.Data

    @classmethod
    def of(cls, world: mujoco.MjSpec) -> MjxBackend:
        model = _compile_with_exclusions_as_data(world)
        # MJX has no `implicit`. Of its integrators, only RK4 is as stable at this step.
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_RK4
        model.opt.iterations = _SOLVER_ITERATIONS
        model.opt.ls_iterations = _LINE_SEARCH_ITERATIONS
        shared = _without_static_geometry(mjx.put_model(model, impl="jax"))
        # MJX pins its arrays to the first device. That would overrule the worker's choice, and the
        # pin would spread to the learner's state, which then compiles everything again.
        return jax.device_put(jax.device_get(cls(shared, mjx.make_data(model, impl="jax"))))

    def step(self, creatures: Creatures, actions: jax.Array, awake: jax.Array) -> Creatures:
        del awake  # Skipping a world saves nothing under `vmap`.
        model = self.model

        def step_world(*state: jax.Array) -> Creatures:
            qpos, qvel, qacc, ctrl = state

            def substep(_: int, now: Creatures) -> Creatures:
                data = self.blank.replace(
                    qpos=now.qpos, qvel=now.qvel, qacc_warmstart=now.qacc, ctrl=ctrl
                )
                # GPUs and TPUs otherwise multiply with 11 bits or fewer, too few for the solver.
                with jax.default_matmul_precision("highest"):
                    data = mjx.step(model, data)
                return Creatures(data.qpos, data.qvel, data.qacc_warmstart, data.sensordata)

            start = Creatures(qpos, qvel, qacc, jnp.zeros(model.nsensordata))
            return jax.lax.fori_loop(0, SUBSTEPS, substep, start)

        stepped = jax.vmap(step_world)(
            unpadded(creatures.qpos, model.nq),
            unpadded(creatures.qvel, model.nv),
            unpadded(creatures.qacc, model.nv),
            unpadded(actions, model.nu),
        )
        return jax.tree.map(_padded_like, stepped, creatures)


def _padded_like(array: jax.Array, padded: jax.Array) -> jax.Array:
    by_creature = array.reshape(*padded.shape[:2], -1)
    return jnp.zeros_like(padded).at[..., : by_creature.shape[-1]].set(by_creature)


def _compile_with_exclusions_as_data(world: mujoco.MjSpec) -> mujoco.MjModel:
    """Which limbs on a head are excluded from contact depends on their directions.

    MJX compiles exclusions in, so every such pair is listed instead, and a margin turns it off.
    """
    spec = world.copy()
    excluded = {(exclude.bodyname1, exclude.bodyname2) for exclude in spec.excludes}
    margins = {}
    for head in spec.worldbody.bodies:
        for a, b in itertools.combinations(head.bodies, 2):
            name = f"{a.name}:{b.name}"
            pair = spec.add_pair(name=name, geomname1=a.geoms[0].name, geomname2=b.geoms[0].name)
            pair.friction = a.geoms[0].friction[[0, 0, 1, 2, 2]]
            if (a.name, b.name) in excluded:
                margins[name] = _NEVER_IN_CONTACT
            else:
                spec.add_exclude(bodyname1=a.name, bodyname2=b.name)
    model = spec.compile()
    for name, margin in margins.items():
        model.pair(name).margin = margin
    return model


def _without_static_geometry(model: mjx.Model) -> mjx.Model:
    """Levels the fields that MJX compiles in and that vary with a limb's length or direction."""
    return model.tree_replace(
        {
            # Short cuts for the C engine, which MJX does not take.
            "body_sameframe": np.zeros_like(model.body_sameframe),
            "geom_sameframe": np.zeros_like(model.geom_sameframe),
            "site_sameframe": np.zeros_like(model.site_sameframe),
            # A bound on each geom's radius. No limb reaches 0.3 m from its centre.
            "_impl.geom_rbound_hfield": np.full(model.ngeom, 0.3),
        }
    )
