"""The model of physics: its timestep, its friction, and what a task may change of it."""

import mujoco
import numpy as np
import pytest

import darlei
from darlei.physics.world import world_spec
from darlei.settings import Physics
from lerl.common.errors import InputError
from tests.darlei.physics.test_backends import TWO_LIMBS, play

IMPLICIT = Physics(model="implicit")


@pytest.mark.parametrize(("given", "substeps"), [(1 / 120, 2), (0.00208, 8)])
def test_half_a_second_of_falling_gives_the_same_speed_at_any_timestep(given, substeps):
    assert (Physics(timestep=given).substeps, Physics(timestep=given).timestep) == (
        substeps,
        pytest.approx(1 / 60 / substeps),
    )
    world = world_spec(TWO_LIMBS, physics=Physics(timestep=given))
    world.geom("floor").pos = (0, 0, -10)
    states = play("mujoco", world, np.zeros((30, 1, 1, 20), np.float32), timestep=given)
    assert states.linear_velocity[-1, 0, 0, 2] == pytest.approx(-9.81 / 2, rel=1e-4)


def test_a_timestep_must_divide_the_control_step():
    with pytest.raises(InputError, match=r"Physics\.timestep must divide .* as 0\.005556 does"):
        Physics(timestep=0.005)


def test_a_task_that_changes_the_timestep_is_sent_to_the_setting():
    def finer(world):
        world.option.timestep = 1 / 240

    with pytest.raises(InputError, match=r"Physics\.timestep = 0\.004167"):
        world_spec(TWO_LIMBS, furnish=finer)
    world_spec(TWO_LIMBS, physics=Physics(timestep=0.004167), furnish=finer)


def icy_floor(world):
    world.geom("floor").friction[0] = 0.05


def icy_patch(world):
    box = mujoco.mjtGeom.mjGEOM_BOX
    world.worldbody.add_geom(type=box, size=(9, 9, 0.1), friction=(0.05, 0, 0))


def skates(world):
    for name in ("head", "limb0", "limb1"):
        world.geom(name).friction[0] = 0.05


def sticky_floor(world):
    world.geom("floor").friction[0] = 2


@pytest.mark.parametrize(
    ("furnish", "physics", "expected"),
    [
        (lambda world: None, Physics(), 1),
        *((furnish, Physics(), 0.05) for furnish in (icy_floor, icy_patch, skates)),
        (sticky_floor, Physics(), 2),
        (icy_floor, IMPLICIT, 0.7),
    ],
)
def test_a_friction_that_a_task_sets_is_that_of_the_contact(furnish, physics, expected):
    model = world_spec(TWO_LIMBS, physics=physics, furnish=furnish).compile()
    data = mujoco.MjData(model)
    while not data.ncon:
        mujoco.mj_step(model, data)
    assert data.contact.friction[0, 0] == pytest.approx(expected)


def test_the_armature_resists_only_turning_and_a_payload_keeps_its_weight():
    def load(world):
        world.body("head").add_geom(size=(0.05, 0, 0), pos=(0.1, 0, 0.2), mass=3)

    def inertia(physics):
        xml = world_spec(TWO_LIMBS, physics=physics, furnish=load).to_xml()
        model = mujoco.MjModel.from_xml_string(xml)
        data, matrix = mujoco.MjData(model), np.zeros((8, 8))
        mujoco.mj_forward(model, data)
        mujoco.mj_fullM(model, data, matrix)
        return matrix

    added = np.diag([0, 0, 0, 0.5, 0.5, 0.5, 0, 0])
    np.testing.assert_allclose(inertia(Physics()) - inertia(IMPLICIT), added, atol=1e-4)


def test_a_heavily_damped_prop_comes_to_rest():
    def add_prop(world):
        prop = world.worldbody.add_body(pos=(5, 0, 1))
        prop.add_joint(type=mujoco.mjtJoint.mjJNT_SLIDE, axis=(1, 0, 0), damping=1000)
        prop.add_geom(size=(0.1, 0, 0), mass=1)

    model = world_spec(TWO_LIMBS, furnish=add_prop).compile()
    data = mujoco.MjData(model)
    data.qvel[-1] = 1
    mujoco.mj_step(model, data, nstep=5)
    assert abs(data.qvel[-1]) < 1e-4


@pytest.mark.parametrize("physics", [Physics(), IMPLICIT])
def test_a_body_is_read_back_from_either_model(physics, quadruped, tmp_path):
    (tmp_path / "body.xml").write_text(world_spec(quadruped, physics=physics).to_xml())
    assert darlei.read_body(tmp_path / "body.xml") == quadruped
