"""The MuJoCo model that every back end simulates: creatures on a floor."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from darlei.morphology import Genotype
from darlei.morphology.anatomy import check_body
from darlei.morphology.mjcf import FRICTION, HEAD_ARMATURE, body_spec
from darlei.settings import CONTROL_STEP as CONTROL_STEP
from darlei.settings import Physics
from lerl.common import files
from lerl.common.errors import InputError
from lerl.common.files import user_path
from lerl.common.settings import checked_argument

FLOOR_FRICTION = (1.0, *FRICTION[1:])
_DEFAULT_PHYSICS = Physics()


def world_spec(
    genotype: Genotype,
    homes: Sequence[Sequence[float]] = ((0, 0),),
    other: Genotype | None = None,
    physics: Physics = _DEFAULT_PHYSICS,
    furnish: Callable[[mujoco.MjSpec], None] = lambda world: None,
) -> mujoco.MjSpec:
    """Puts the body at the first (x, y) of `homes`, which is the origin, and a copy at each other.

    Given an `other` body, the copies are of that. `furnish` makes a task's changes.
    """
    spec = body_spec(genotype)
    spec.option.timestep = physics.timestep
    spec.worldbody.add_geom(
        name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), friction=FLOOR_FRICTION
    )
    spec.worldbody.add_light(pos=(0, 0, 5), type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)
    if len(homes) > 1:
        _count_contacts(spec, "head")
    for index, home in enumerate(homes[1:], start=1):
        frame = spec.worldbody.add_frame(pos=(*home, 0))
        frame.attach_body(body_spec(other or genotype).body("head"), prefix=f"{index}/")
        _count_contacts(spec, f"{index}/head")
    if physics.model == "implicit":
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICIT
        furnish(spec)
    else:
        _furnish_for_euler(spec, physics, furnish)
    return spec


def _furnish_for_euler(
    spec: mujoco.MjSpec, physics: Physics, furnish: Callable[[mujoco.MjSpec], None]
) -> None:
    """Calls `furnish`, and then fits the model to Euler's integrator and the task's frictions."""
    frictions = {geom.name: geom.friction[0] for geom in spec.geoms}
    furnish(spec)
    if not np.isclose(spec.option.timestep, physics.timestep):
        raise InputError(
            f"A task may not change the timestep, since a control step must last 1/60 s. Set "
            f"Physics.timestep = {spec.option.timestep:.4g} instead."
        )
    for geom in spec.geoms:
        # Of two geoms of equal priority MuJoCo takes the higher friction, so none could be icy.
        if geom.friction[0] != frictions.get(geom.name, FLOOR_FRICTION[0]):
            geom.priority = geom.priority or 1
    model = spec.compile()
    # A free joint's own armature would also resist its travel.
    for id in heads(model):
        head, found = spec.body(model.body(id).name), model.body(id)
        head.mass, head.ipos, head.iquat = found.mass[0], found.ipos, found.iquat
        head.inertia, head.explicitinertial = found.inertia + HEAD_ARMATURE, True
    # Implicit damping costs a second factorisation. Only a heavily damped prop needs it.
    if np.all(physics.timestep * model.dof_damping * model.dof_invweight0 < 0.5):
        spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_EULERDAMP


def write_body(genotype: Genotype, path: str | Path) -> None:
    """Writes the body on a floor as an MJCF file, from which `read_body` gives it back."""
    check_body(checked_argument("genotype", genotype, Genotype))
    files.write_text(user_path(path), world_spec(genotype).to_xml())


def heads(model: mujoco.MjModel) -> np.ndarray:
    """Returns the id of each creature's head, among the model's bodies."""
    return np.flatnonzero([is_head(model.body(id).name) for id in range(model.nbody)])


def is_head(name: str) -> bool:
    return name.rpartition("/")[2] == "head"


def sense_contacts(spec: mujoco.MjSpec, head: str, **partner: Any) -> None:
    """Adds a sensor that counts the contacts of the creature whose head is called `head`.

    `partner` is MuJoCo's `reftype` and `refname` of what it touches. Without it, all contacts
    count.
    """
    spec.add_sensor(
        type=mujoco.mjtSensor.mjSENS_CONTACT,
        objtype=mujoco.mjtObj.mjOBJ_XBODY,
        objname=head,
        intprm=(1 << mujoco.mjtConDataField.mjCONDATA_FOUND.value, 0, 1),
        **partner,
    )


def _count_contacts(spec: mujoco.MjSpec, head: str) -> None:
    """Adds the three counts from which contacts with other creatures are found.

    No one sensor can mean "any other creature".
    """
    sense_contacts(spec, head)
    sense_contacts(spec, head, reftype=mujoco.mjtObj.mjOBJ_GEOM, refname="floor")
    sense_contacts(spec, head, reftype=mujoco.mjtObj.mjOBJ_XBODY, refname=head)
