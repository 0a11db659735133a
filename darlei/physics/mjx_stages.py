"""One step of MJX, stage by stage, with only the work that a creature among plain scenery needs.

`mjx.step` gives its solver every pair of geoms, whether they touch or not, and reads the sensors at
each substep. Here a world is solved with room for a few contacts. One that has more is solved again
with room for many.
"""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from darlei.physics import mjx_internals, newton
from darlei.physics.on_device import mjx
from darlei.physics.second_pass import redone

_ITERATIONS = 5
_SPARE_CONTACTS = 2  # For each creature or prop, beyond one for each of its parts.
_MORE_ROOM = 4  # How many times as many contacts the second pass holds.


def can_step(model: mujoco.MjModel) -> bool:
    """Says whether the model has only what these stages handle."""
    option, dimensions = model.opt, np.r_[model.geom_condim, model.pair_dim]
    return bool(
        option.integrator == mujoco.mjtIntegrator.mjINT_EULER
        and option.disableflags == mujoco.mjtDisableBit.mjDSBL_EULERDAMP
        and option.cone == mujoco.mjtCone.mjCONE_PYRAMIDAL
        and np.all(dimensions == 3)
        and not (model.neq or model.ntendon or model.dof_frictionloss.any())
        and not mjx.is_sparse(model)
    )


def forward(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Finds the `qacc` of a batch of worlds, and puts their contacts' forces in `xfrc_applied`.

    A world with more contacts than there is room for gets a `qacc` that is not finite.
    """
    data = jax.vmap(_unconstrained, (None, 0))(model, data)
    counts = is_touching(data).sum(axis=-1)
    few, many = rooms(model)
    found = _solve(model, few, data)
    if is_touching(data).shape[-1] > few:
        found = redone(counts > few, functools.partial(_solve, model, many), (data,), found)
    qacc, wrenches = found
    return data.replace(
        qacc=jnp.where(counts[:, None] > many, jnp.nan, qacc), xfrc_applied=wrenches
    )


def rooms(model: mjx.Model) -> tuple[int, int]:
    """Returns how many contacts the first pass holds, and how many the second."""
    few = model.nbody - 1 + _SPARE_CONTACTS * np.count_nonzero(model.body_parentid[1:] == 0)
    return few, _MORE_ROOM * few


def read_sensors(model: mjx.Model, data: mjx.Data) -> jax.Array:
    """Returns the feet's forces and torques, for one world of what `forward` gave."""
    return mjx.sensor_acc(model, mjx_internals.with_contacts(data, np.zeros(0, int))).sensordata


def is_touching(data: mjx.Data) -> jax.Array:
    """Says which of the candidate contacts are real."""
    contact = mjx_internals.contacts(data)
    return contact.dist < contact.includemargin


def _unconstrained(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    stages = mjx.kinematics, mjx.com_pos, mjx.crb, mjx.collision, mjx.transmission
    for stage in (*stages, mjx.fwd_velocity, mjx.fwd_actuation):
        data = stage(model, data)
    return data.replace(qfrc_smooth=data.qfrc_passive - data.qfrc_bias + data.qfrc_actuator)


def _solve(model: mjx.Model, room: int, data: mjx.Data) -> tuple[jax.Array, jax.Array]:
    def constrained(data: mjx.Data) -> mjx.Data:
        return mjx.make_constraint(model, _with_room(data, room))

    data = jax.vmap(constrained)(data)
    problem = *mjx_internals.constraints(data), data.qfrc_smooth, data.qacc_warmstart
    m, j, d, aref, force, start = (jnp.moveaxis(array, 0, -1) for array in problem)
    qacc, forces = newton.solve(m, j, d, aref, force, start, _ITERATIONS)
    return qacc.T, jax.vmap(_wrenches, (None, 0, -1))(model, data, forces)


def _with_room(data: mjx.Data, room: int) -> mjx.Data:
    """Keeps that many candidates: the first real contacts, and others to fill up."""
    touches = is_touching(data)
    places = jnp.where(touches, jnp.cumsum(touches), touches.sum() + jnp.cumsum(~touches)) - 1
    is_there = places == np.arange(min(room, len(touches)))[:, None]
    return mjx_internals.with_contacts(data, jnp.sum(is_there * np.arange(len(touches)), axis=1))


def _wrenches(model: mjx.Model, data: mjx.Data, forces: jax.Array) -> jax.Array:
    """Sums the contacts' force on each body, and their torque about its centre of mass."""
    contact = mjx_internals.contacts(data)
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
