"""Writes a genotype as a MuJoCo model: the creature alone, with no floor."""

from __future__ import annotations

import mujoco

from darlei.morphology.anatomy import Part, always_touching, express, start_height
from darlei.morphology.genotype import HEAD_RADIUS, LIMB_RADIUS, Genotype
from darlei.morphology.mechanism import ROOT, add_foot_sensors

FRICTION = (0.7, 0.1, 0.1)
# What the `explicit` model of physics adds to a head's inertia about each axis, in kg m². Without
# it, strong motors spin a light body faster than Euler's integrator can follow.
HEAD_ARMATURE = 0.5
_LIMIT_IMPEDANCE = (0.0, 0.99, 0.01, 0.5, 2.0)  # The last two are MuJoCo's defaults.


def body_spec(genotype: Genotype) -> mujoco.MjSpec:
    """Builds the creature at rest, its lowest point 0.2 m up, with a force sensor on each foot.

    Parts are named by their place in the tree. MJX compiles names in, so bodies of one shape must
    have the same ones.
    """
    parts = express(genotype)
    spec = mujoco.MjSpec()
    spec.modelname = "unimal"
    head = spec.worldbody.add_body(name="head", pos=(0, 0, start_height(parts)))
    head.add_freejoint(name=ROOT)
    head.add_geom(
        name="head",
        type=mujoco.mjtGeom.mjGEOM_SPHERE,
        size=(HEAD_RADIUS, 0, 0),
        density=genotype.head_density,
        friction=FRICTION,
    )
    for part in parts:
        _add_limb(spec, part, genotype.limb_density)
    # MuJoCo already keeps each part from colliding with its parent.
    for a, b in always_touching(parts):
        spec.add_exclude(bodyname1=_name(a), bodyname2=_name(b))
    return spec


def _name(part: Part | None) -> str:
    return "head" if part is None else f"limb{part.index}"


def _add_limb(spec: mujoco.MjSpec, part: Part, density: int) -> None:
    name = _name(part)
    offset = part.start if part.parent is None else part.start - part.parent.start
    body = spec.body(_name(part.parent)).add_body(name=name, pos=offset.round(2))
    body.add_geom(
        name=name,
        type=mujoco.mjtGeom.mjGEOM_CAPSULE,
        fromto=(0, 0, 0, *part.axis),
        size=(LIMB_RADIUS, 0, 0),
        density=density,
        friction=FRICTION,
    )
    for joint in part.limb.joints:
        joint_name = f"{name}_{joint.axis}"
        body.add_joint(
            name=joint_name,
            pos=part.hinge,
            axis=part.joint_axis(joint.axis),
            range=joint.range,
            damping=1,
            stiffness=1,
            armature=1,
            solimp_limit=_LIMIT_IMPEDANCE,
        )
        spec.add_actuator(
            name=joint_name,
            target=joint_name,
            trntype=mujoco.mjtTrn.mjTRN_JOINT,
            gear=(joint.gear, 0, 0, 0, 0, 0),
            ctrlrange=(-1, 1),
        )
    if part.is_foot:
        add_foot_sensors(spec, body, name, part.axis)
