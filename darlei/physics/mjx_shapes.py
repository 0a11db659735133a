"""Prepares a model for MJX, so that bodies with one tree of joints share compiled code."""

import re
from typing import Any

import mujoco
import numpy as np

from darlei.physics import mjx_internals
from darlei.physics.interface import Layout
from darlei.physics.on_device import mjx


def without_contact_sensors(world: mujoco.MjSpec) -> tuple[mujoco.MjSpec, Layout]:
    """Returns a copy without the sensors that MJX lacks, and a layout with their counts last."""
    model, spec = world.compile(), world.copy()
    for sensor in spec.sensors:
        if sensor.type == mujoco.mjtSensor.mjSENS_CONTACT:
            spec.delete(sensor)
    layout, is_count = Layout.of(model), np.repeat(_is_contact_sensor(model), model.sensor_dim)
    return spec, layout._replace(sensors=np.r_[layout.sensors[~is_count], layout.sensors[is_count]])


def counted_geoms(model: mujoco.MjModel) -> np.ndarray:
    """For each contact sensor, the geoms on either side of its contacts: (sensor, 2, geom)."""

    def geoms(kind: int, id: int) -> np.ndarray:
        if kind == mujoco.mjtObj.mjOBJ_XBODY:
            return model.body_rootid[model.geom_bodyid] == id
        return (np.arange(model.ngeom) == id) | (kind != mujoco.mjtObj.mjOBJ_GEOM)

    sensors = map(model.sensor, np.flatnonzero(_is_contact_sensor(model)))
    sides = [[geoms(*one.objtype, *one.objid), geoms(*one.reftype, *one.refid)] for one in sensors]
    return np.array(sides, bool).reshape(-1, 2, model.ngeom)


def _is_contact_sensor(model: mujoco.MjModel) -> np.ndarray:
    return model.sensor_type == mujoco.mjtSensor.mjSENS_CONTACT


def without_static_geometry(model: mjx.Model) -> mjx.Model:
    """Levels the fields that MJX compiles in, and that vary with a limb's size or its hinges."""
    # These are short cuts for the C engine, which MJX does not take.
    names = ("body_sameframe", "geom_sameframe", "site_sameframe")
    levelled: Any = {name: np.zeros_like(getattr(model, name)) for name in names}
    levelled["names"] = re.sub(rb"_y\0", b"_x\0", model.names)
    # No limb reaches 0.3 m from its centre.
    return mjx_internals.with_radius_bound(model.tree_replace(levelled), 0.3)
