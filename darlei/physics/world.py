"""The MuJoCo model that every back end simulates: creatures on a floor."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from darlei.morphology.mechanism import FREE, ROOT, numeric, set_numeric, solid_geoms
from darlei.morphology.mjcf import FRICTION, HEAD_ARMATURE
from darlei.morphology.spaces import AnyGenotype, check_body, space_of
from darlei.settings import CONTROL_STEP as CONTROL_STEP
from darlei.settings import Physics
from darlei.settings.lifetime import Variant
from lerl.common import files
from lerl.common.errors import InputError
from lerl.common.files import user_path

FLOOR_FRICTION = (1.0, *FRICTION[1:])
_DEFAULT_PHYSICS = Physics()
# The `numeric` entries in which a world says how it is stepped, and how many joints are whose.
_CONTROL_STEP, _SUBSTEPS, _JOINTS = "control_step", "substeps", "joints"
# Bits of `contype` and `conaffinity` that a robot's file is unlikely to use.
_FIRST_CREATURE_BIT, _CREATURE_BITS, _SCENERY_BIT = 24, 0b111111, 1 << 30

Furnish = Callable[[mujoco.MjSpec], None]


def world_spec(
    genotype: AnyGenotype,
    homes: Sequence[Sequence[float]] = ((0, 0),),
    other: AnyGenotype | None = None,
    physics: Physics = _DEFAULT_PHYSICS,
    furnish: Furnish = lambda world: None,
) -> mujoco.MjSpec:
    """Puts the body at the first (x, y) of `homes`, which is the origin, and a copy at each other.

    Given an `other` body, the copies are of that. `furnish` makes a task's changes.
    """
    space, bodies = space_of(genotype), [genotype, *[other or genotype] * (len(homes) - 1)]
    check_can_meet(genotype, bodies[-1])
    spec = space.spec(genotype)
    if space.has_own_physics:
        _keep_own_physics(spec, physics)
    else:
        spec.option.timestep = physics.timestep
        spec.worldbody.add_geom(
            name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), friction=FLOOR_FRICTION
        )
    spec.worldbody.add_light(pos=(0, 0, 5), type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)
    _add_neighbours(spec, bodies[-1], homes[1:])
    set_numeric(spec, _CONTROL_STEP, space.control_step(genotype))
    set_numeric(spec, _SUBSTEPS, round(space.control_step(genotype) / spec.option.timestep))
    set_numeric(spec, _JOINTS, [space_of(body).count_joints(body) for body in bodies])
    if space.has_own_physics:
        _furnish_for_a_robot(spec, furnish)
    elif physics.model == "implicit":
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICIT
        furnish(spec)
    else:
        _furnish_for_euler(spec, physics, furnish)
    return spec


def check_can_meet(one: AnyGenotype, other: AnyGenotype) -> None:
    """Refuses two bodies that cannot share a world, since each brings its own physics."""
    if getattr(one, "mjcf", None) != getattr(other, "mjcf", None):
        raise InputError("A robot has its own physics, so it can meet only its own variants.")


def _keep_own_physics(spec: mujoco.MjSpec, physics: Physics) -> None:
    """Leaves a robot's options as they are, but for those that the back end lacks."""
    if physics.model == "implicit" or physics.timestep != _DEFAULT_PHYSICS.timestep:
        raise InputError(
            "A robot keeps its own file's timestep and integrator. Set them there, and leave "
            "Physics.timestep and Physics.model unbound."
        )
    option, integrators = spec.option, mujoco.mjtIntegrator
    if physics.backend in ("mjx", "warp"):
        option.noslip_iterations = 0
        if option.solver == mujoco.mjtSolver.mjSOL_PGS:
            option.solver = mujoco.mjtSolver.mjSOL_NEWTON
    if physics.backend == "mjx" and option.integrator == integrators.mjINT_IMPLICIT:
        option.integrator = integrators.mjINT_IMPLICITFAST


def _add_neighbours(
    spec: mujoco.MjSpec, body: AnyGenotype, homes: Sequence[Sequence[float]]
) -> None:
    if homes:
        _count_contacts(spec, head_name(spec))
    for index, home in enumerate(homes, start=1):
        frame, own = spec.worldbody.add_frame(pos=(*home, 0)), space_of(body).spec(body)
        _count_contacts(spec, frame.attach_body(own.joint(ROOT).parent, prefix=f"{index}/").name)


def _furnish_for_a_robot(spec: mujoco.MjSpec, furnish: Furnish) -> None:
    """Calls `furnish`, and lets all that can touch the floor touch scenery and other robots too.

    A robot's own bits may rule that out, as Ant's do to keep its legs from meeting.
    """
    model, known = spec.compile(), {geom.name for geom in spec.geoms}
    _furnish(spec, furnish)
    scenery = [geom for geom in spec.geoms if geom.name not in known and geom.conaffinity]
    for geom in scenery:
        geom.conaffinity |= _SCENERY_BIT
    roots = heads(model).tolist()
    for id in np.flatnonzero(solid_geoms(model)):
        geom = spec.geom(model.geom(id).name)
        number = roots.index(model.body_rootid[model.geom_bodyid[id]])
        if scenery:
            geom.contype |= _SCENERY_BIT
        if len(roots) > 1:  # One number has a bit that the other lacks, unless they are the same.
            geom.contype |= number << _FIRST_CREATURE_BIT
            geom.conaffinity |= (_CREATURE_BITS - number) << _FIRST_CREATURE_BIT


def _furnish(spec: mujoco.MjSpec, furnish: Furnish) -> None:
    """Calls `furnish`, which may not change the timestep, and makes the frictions it sets hold."""
    frictions, timestep = {geom.name: geom.friction[0] for geom in spec.geoms}, spec.option.timestep
    highest = 1 + max(geom.priority for geom in spec.geoms)
    furnish(spec)
    if not np.isclose(spec.option.timestep, timestep):
        raise InputError(
            "A task may not change the timestep, since a control step must keep its length. Set "
            f"Physics.timestep = {spec.option.timestep:.4g} instead, or a robot's in its file."
        )
    for geom in spec.geoms:
        # Of two geoms of equal priority MuJoCo takes the higher friction, so none could be icy.
        if geom.friction[0] != frictions.get(geom.name, FLOOR_FRICTION[0]):
            geom.priority = max(geom.priority, highest)


def _furnish_for_euler(spec: mujoco.MjSpec, physics: Physics, furnish: Furnish) -> None:
    """Calls `furnish`, and then fits the model to Euler's integrator."""
    _furnish(spec, furnish)
    model = spec.compile()
    # A free joint's own armature would also resist its travel.
    for found in map(model.body, heads(model)):
        _set_inertia(spec.body(found.name), found, added=HEAD_ARMATURE)
    # Implicit damping costs a second factorisation. Only a heavily damped prop needs it.
    if np.all(physics.timestep * model.dof_damping * model.dof_invweight0 < 0.5):
        spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_EULERDAMP


def _set_inertia(body: mujoco.MjsBody, found: Any, factor: float = 1, added: float = 0) -> None:
    """Gives a body the inertia that it was compiled with, times `factor`, and with more `added`."""
    body.mass, body.ipos, body.iquat = factor * found.mass[0], found.ipos, found.iquat
    body.inertia, body.explicitinertial = factor * found.inertia + added, True


def changed(world: mujoco.MjSpec, variant: Variant) -> mujoco.MjSpec:
    """Returns a copy of `world` with that timestep, that friction, and creatures of that mass."""
    spec = world.copy()
    model = spec.compile()
    spec.option.timestep /= variant.refinement
    set_numeric(spec, _SUBSTEPS, substeps(model) * variant.refinement)
    for geom in spec.geoms:
        geom.friction[0] *= variant.friction
    for pair in spec.pairs:
        pair.friction[:2] *= variant.friction
    if variant.mass != 1:
        for body in (body for body in spec.bodies if model.body_rootid[body.id] in heads(model)):
            _set_inertia(body, model.body(body.id), factor=variant.mass)
    return spec


def write_body(genotype: AnyGenotype, path: str | Path) -> None:
    """Writes the body on a floor as an MJCF file. `read_body` gives a UNIMAL back from it."""
    check_body(genotype)
    files.write_text(user_path(path), world_spec(genotype).to_xml())


def heads(model: mujoco.MjModel) -> np.ndarray:
    """Returns the id of each creature's head, or root, among the model's bodies."""
    free = np.flatnonzero(model.jnt_type == FREE)
    roots = [id for id in free if model.joint(id).name.rpartition("/")[2] == ROOT]
    return model.jnt_bodyid[roots]


def head_name(spec: mujoco.MjSpec) -> str:
    """Returns the name of the first creature's head."""
    return spec.joint(ROOT).parent.name


def creature_joints(model: mujoco.MjModel) -> list[np.ndarray]:
    """Returns the ids of each creature's own hinges and slides. A task may have added more."""
    pairs = zip(model.body_jntadr[heads(model)], numeric(model, _JOINTS, []), strict=True)
    return [root + 1 + np.arange(int(count)) for root, count in pairs]


def control_step(model: mujoco.MjModel) -> float:
    """Returns the seconds from one action to the next."""
    return float(model.numeric(_CONTROL_STEP).data[0])


def substeps(model: mujoco.MjModel) -> int:
    """Returns the steps of the physics in one control step."""
    return int(model.numeric(_SUBSTEPS).data[0])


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
