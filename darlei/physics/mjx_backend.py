"""MJX, for GPUs and TPUs. The model is an argument, so bodies of one tree share compiled code.

`mjx.step` gives its solver every pair of geoms, whether they touch or not, and reads the sensors at
each substep. So where the model allows it, we call MJX's stages ourselves, and solve each world
with room for a few contacts. A world that has more is solved again with room for many.
"""

from __future__ import annotations

import functools
import re
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax import struct

from darlei.morphology.mechanism import FALL_HEIGHT
from darlei.physics import mjx_common, newton
from darlei.physics.interface import Creatures, Layout
from darlei.physics.mjx_common import mjx, step_unpadded, unpinned
from darlei.physics.second_pass import redone
from darlei.physics.world import heads

# These are for the stages.
_NEWTON_ITERATIONS = 5
_SPARE_CONTACTS = 2  # For each creature or prop, beyond one for each of its parts.
_MORE_ROOM = 4  # How many times as many contacts the second pass holds.

# These are for `mjx.step`.
# Under `vmap` every world waits for the slowest, and float32 seldom reaches MuJoCo's tolerance.
_SOLVER_ITERATIONS = 8
_LINE_SEARCH_ITERATIONS = 12
# For each creature. The solver otherwise gets every pair of limbs, whether they touch or not.
_CONTACTS_IN_AN_ARENA = 16


@struct.dataclass
class MjxBackend:
    """The back end that steps all worlds at once with MJX.

    Attributes:
        blank: One world's data, into which each substep writes the state.
        counted: The geoms whose contacts each contact sensor counts, from `_counted_geoms`.
        creatures: The number of creatures in a world.
        is_staged: Whether we call the stages ourselves. Otherwise `mjx.step`, which handles more
            kinds of model, does.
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
        (spec, layout), original = _without_contact_sensors(world), world.compile()
        creatures, is_staged = len(heads(original)), can_step_in_stages(original)
        if creatures > 1 and not is_staged:
            room = _CONTACTS_IN_AN_ARENA * creatures
            spec.add_numeric(name="max_contact_points", data=[room], size=1)
        if own := spec.numeric(
            FALL_HEIGHT
        ):  # MJX would compile it in, for each variant of a robot.
            spec.delete(own)
        model = spec.compile()
        if model.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICIT:
            # MJX lacks it. Of its integrators, only RK4 is as stable.
            model.opt.integrator = mujoco.mjtIntegrator.mjINT_RK4
        model.opt.iterations = min(model.opt.iterations, _SOLVER_ITERATIONS)
        model.opt.ls_iterations = min(model.opt.ls_iterations, _LINE_SEARCH_ITERATIONS)
        shared = _without_static_geometry(mjx.put_model(model, impl="jax"))
        blank, counted = mjx.make_data(model, impl="jax"), _counted_geoms(original)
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
            solved = _staged_forward(self.model, data)
            return solved, jax.vmap(mjx.euler, (None, 0))(self.model, solved)
        after = jax.vmap(mjx.step, (None, 0))(self.model, data)
        if self.creatures > 1:
            # With its room full, MJX may have dropped contacts. That counts as a blow-up.
            is_full = _is_touching(after).all(axis=-1, keepdims=True)
            after = after.replace(qpos=jnp.where(is_full, jnp.nan, after.qpos))
        return after, after

    def _read_sensors(self, data: mjx.Data) -> jax.Array:
        """Returns the feet's sensors, and then what the contact sensors would say."""
        feet = _staged_sensors(self.model, data) if self.is_staged else data.sensordata
        one, other = jnp.unstack(self.counted[:, :, mjx_common.contacts(data).geom], axis=1)
        is_between = jnp.any(one & other[..., ::-1], axis=-1)
        counts = jnp.sum(is_between & _is_touching(data), axis=-1, dtype=float)
        return jnp.concatenate([feet, counts])


def can_step_in_stages(model: mujoco.MjModel) -> bool:
    """Says whether the model has only what `_staged_forward` handles."""
    option, dimensions = model.opt, np.r_[model.geom_condim, model.pair_dim]
    return bool(
        option.integrator == mujoco.mjtIntegrator.mjINT_EULER
        and option.disableflags == mujoco.mjtDisableBit.mjDSBL_EULERDAMP
        and option.cone == mujoco.mjtCone.mjCONE_PYRAMIDAL
        and np.all(dimensions == 3)
        and not (model.neq or model.ntendon or model.dof_frictionloss.any())
        and not mjx.is_sparse(model)
    )


def _staged_forward(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Finds the `qacc` of a batch of worlds, and puts their contacts' forces in `xfrc_applied`.

    A world with more contacts than there is room for gets a `qacc` that is not finite.
    """
    data = jax.vmap(_unconstrained, (None, 0))(model, data)
    counts = _is_touching(data).sum(axis=-1)
    few, many = rooms(model)
    found = _solve(model, few, data)
    if _is_touching(data).shape[-1] > few:
        found = redone(counts > few, functools.partial(_solve, model, many), (data,), found)
    qacc, wrenches = found
    return data.replace(
        qacc=jnp.where(counts[:, None] > many, jnp.nan, qacc), xfrc_applied=wrenches
    )


def rooms(model: mjx.Model) -> tuple[int, int]:
    """Returns how many contacts the first pass holds, and how many the second."""
    few = model.nbody - 1 + _SPARE_CONTACTS * np.count_nonzero(model.body_parentid[1:] == 0)
    return few, _MORE_ROOM * few


def _staged_sensors(model: mjx.Model, data: mjx.Data) -> jax.Array:
    """Returns the feet's forces and torques, for one world of what `_staged_forward` gave."""
    return mjx.sensor_acc(model, mjx_common.with_contacts(data, np.zeros(0, int))).sensordata


def _is_touching(data: mjx.Data) -> jax.Array:
    """Says which of the candidate contacts are real."""
    contact = mjx_common.contacts(data)
    return contact.dist < contact.includemargin


def _unconstrained(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Runs the stages that come before the solver, for one world."""
    stages = mjx.kinematics, mjx.com_pos, mjx.crb, mjx.collision, mjx.transmission
    for stage in (*stages, mjx.fwd_velocity, mjx.fwd_actuation):
        data = stage(model, data)
    return data.replace(qfrc_smooth=data.qfrc_passive - data.qfrc_bias + data.qfrc_actuator)


def _solve(model: mjx.Model, room: int, data: mjx.Data) -> tuple[jax.Array, jax.Array]:
    """Solves a batch of worlds with `room` contacts each, and returns `qacc` and the wrenches."""

    def constrained(data: mjx.Data) -> mjx.Data:
        return mjx.make_constraint(model, _with_room(data, room))

    data = jax.vmap(constrained)(data)
    problem = *mjx_common.constraints(data), data.qfrc_smooth, data.qacc_warmstart
    m, j, d, aref, force, start = (jnp.moveaxis(array, 0, -1) for array in problem)
    qacc, forces = newton.solve(m, j, d, aref, force, start, _NEWTON_ITERATIONS)
    return qacc.T, jax.vmap(_wrenches, (None, 0, -1))(model, data, forces)


def _with_room(data: mjx.Data, room: int) -> mjx.Data:
    """Keeps that many candidates: the first real contacts, and others to fill up."""
    touches = _is_touching(data)
    places = jnp.where(touches, jnp.cumsum(touches), touches.sum() + jnp.cumsum(~touches)) - 1
    is_there = places == np.arange(min(room, len(touches)))[:, None]
    return mjx_common.with_contacts(data, jnp.sum(is_there * np.arange(len(touches)), axis=1))


def _wrenches(model: mjx.Model, data: mjx.Data, forces: jax.Array) -> jax.Array:
    """Sums the contacts' force on each body, and their torque about its centre of mass."""
    contact = mjx_common.contacts(data)
    # The last rows are the four edges of each contact's pyramid of friction.
    edges = forces[len(forces) - 4 * len(contact.dist) :].reshape(-1, 2, 2)
    along = (edges[..., 0] - edges[..., 1]) * contact.friction[:, :2]
    local = jnp.concatenate([edges.sum(axis=(1, 2))[:, None], along], axis=1)
    force = jnp.sum(local[..., None] * contact.frame, axis=1)
    is_on = jnp.asarray(model.geom_bodyid)[contact.geom][..., None] == np.arange(model.nbody)
    signs = is_on[:, 1].astype(float) - is_on[:, 0]
    pushes = signs[..., None] * force[:, None]
    torques = jnp.cross(contact.pos[:, None] - data.xipos, pushes)
    return jnp.concatenate([pushes, torques], axis=-1).sum(axis=0)


def _without_contact_sensors(world: mujoco.MjSpec) -> tuple[mujoco.MjSpec, Layout]:
    """Returns a copy without the sensors that MJX lacks, and a layout with their counts last."""
    model, spec = world.compile(), world.copy()
    for sensor in spec.sensors:
        if sensor.type == mujoco.mjtSensor.mjSENS_CONTACT:
            spec.delete(sensor)
    layout, is_count = Layout.of(model), np.repeat(_is_contact_sensor(model), model.sensor_dim)
    return spec, layout._replace(sensors=np.r_[layout.sensors[~is_count], layout.sensors[is_count]])


def _counted_geoms(model: mujoco.MjModel) -> np.ndarray:
    """Marks the geoms on either side of each contact sensor, shaped (sensor, 2, geom)."""

    def geoms(kind: int, id: int) -> np.ndarray:
        if kind == mujoco.mjtObj.mjOBJ_XBODY:
            return model.body_rootid[model.geom_bodyid] == id
        return (np.arange(model.ngeom) == id) | (kind != mujoco.mjtObj.mjOBJ_GEOM)

    sensors = map(model.sensor, np.flatnonzero(_is_contact_sensor(model)))
    sides = [[geoms(*one.objtype, *one.objid), geoms(*one.reftype, *one.refid)] for one in sensors]
    return np.array(sides, bool).reshape(-1, 2, model.ngeom)


def _is_contact_sensor(model: mujoco.MjModel) -> np.ndarray:
    return model.sensor_type == mujoco.mjtSensor.mjSENS_CONTACT


def _without_static_geometry(model: mjx.Model) -> mjx.Model:
    """Makes alike for all bodies the fields that MJX compiles in and that vary with a limb."""
    # These are short cuts for the C engine, which MJX does not take.
    names = ("body_sameframe", "geom_sameframe", "site_sameframe")
    levelled: Any = {name: np.zeros_like(getattr(model, name)) for name in names}
    levelled["names"] = re.sub(rb"_y\0", b"_x\0", model.names)
    # No limb of a UNIMAL reaches 0.3 m from its centre. A robot's may, and only rough ground asks.
    longest = np.asarray(model.geom_rbound, float)[model.geom_bodyid > 0].max(initial=0.3)
    bound = 0.3 * 2 ** np.ceil(np.log2(longest / 0.3)) if model.nhfield else np.inf
    return mjx_common.with_radius_bound(model.tree_replace(levelled), bound)
