"""The MuJoCo model that every back end simulates: a creature on a floor."""

import mujoco

from darlei.morphology import Genotype
from darlei.morphology.mjcf import FRICTION, body_spec

CONTROL_STEP = 1 / 60
SUBSTEPS = 2
FLOOR_FRICTION = 1.0


def world_spec(genotype: Genotype) -> mujoco.MjSpec:
    spec = body_spec(genotype)
    spec.option.timestep = CONTROL_STEP / SUBSTEPS
    # With motors this strong, `Euler` and `implicitfast` blow up about once in 6,000 steps.
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICIT
    spec.worldbody.add_geom(
        name="floor",
        type=mujoco.mjtGeom.mjGEOM_PLANE,
        size=(0, 0, 1),
        friction=(FLOOR_FRICTION, *FRICTION[1:]),
    )
    spec.worldbody.add_light(pos=(0, 0, 5), type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)
    return spec
