import dataclasses
import math

import mujoco
import numpy as np
import pytest

from darlei.morphology import Direction, Genotype, Joint, Limb, grow_founders
from darlei.morphology.anatomy import Joints, express, is_valid
from darlei.morphology.genotype import DIRECTIONS
from darlei.morphology.mjcf import body_spec

BACK, LEFT, DOWN = Direction(180, 90), Direction(90, 90), Direction(0, 180)
HINGE = (Joint("y", (-30, 30), 150),)


def at_rest(model):
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    return data


def test_a_body_that_derl_evolved_is_represented_exactly(shared_data):
    theirs = mujoco.MjModel.from_xml_path(
        str(shared_data / "unimal/floor-1409-1-6-01-07-43-16.xml")
    )
    reference = at_rest(theirs)

    def read(name, site, length, direction, *children):
        """Ranges and gears come from the file. The geometry is what is being tested."""
        number = theirs.body(name).id
        joints = tuple(
            Joint(
                theirs.joint(index).name[len("limb")],
                tuple(np.degrees(theirs.jnt_range[index]).round().astype(int).tolist()),
                int(theirs.actuator(theirs.joint(index).name).gear[0]),
            )
            for index in np.flatnonzero(theirs.jnt_bodyid == number)
        )
        return Limb(site, length, direction, joints, children)

    leg = read("limb/0", "head", 0.3, DOWN, read("limb/1", "middle", 0.3, BACK))
    arm = read("limb/5", "end", 0.4, LEFT, read("limb/7", "end", 0.2, BACK))
    genotype = Genotype(1000, 700, (leg, read("limb/4", "head", 0.4, BACK, arm)))
    ours = body_spec(genotype).compile()

    assert is_valid(genotype)
    for field in (
        *("body_parentid", "body_mass", "body_inertia", "body_ipos", "geom_size", "geom_friction"),
        *("jnt_pos", "jnt_axis", "jnt_range", "jnt_stiffness", "jnt_limited", "jnt_solimp"),
        *("dof_damping", "dof_armature", "actuator_ctrlrange", "actuator_ctrllimited"),
        *("actuator_trnid", "actuator_gear"),
    ):
        np.testing.assert_allclose(
            getattr(ours, field), getattr(theirs, field), atol=1e-9, err_msg=field
        )
    data = at_rest(ours)
    np.testing.assert_allclose(
        data.geom_xpos - data.xpos[1], reference.geom_xpos - reference.xpos[1], atol=1e-9
    )


def test_the_model_has_the_masses_and_places_worked_out_by_hand(pogo):
    model = body_spec(pogo).compile()
    head = 500 * 4 / 3 * math.pi * 0.1**3
    limb = 500 * math.pi * 0.05**2 * (0.25 + 4 / 3 * 0.05)
    np.testing.assert_allclose(model.body_mass[1:], [head, limb, limb])
    data = at_rest(model)
    # Up from the floor: 0.2 of air, a cap, an axis, a radius, an axis, and the head's radius.
    np.testing.assert_allclose(data.xpos[1:, 2], [0.9, 0.8, 0.5])
    np.testing.assert_allclose(data.xanchor[1:, 2], [0.85, 0.55])
    np.testing.assert_allclose(model.jnt_range[1:], np.radians([[-60, 60]] * 2))
    assert model.actuator_gear[:, 0].tolist() == [150, 150]


def test_only_feet_have_sensors(pogo, quadruped):
    model = body_spec(pogo).compile()
    assert [model.sensor(i).name for i in range(model.nsensor)] == ["limb1_force", "limb1_torque"]
    assert body_spec(quadruped).compile().nsensordata == 4 * 6


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_joint_axes_and_the_limb_form_a_right_handed_frame(direction):
    part = express(Genotype(500, 500, (Limb("head", 0.4, direction, HINGE),)))[0]
    x, y = part.joint_axis("x"), part.joint_axis("y")
    np.testing.assert_allclose([x @ x, y @ y, x @ y], [1, 1, 0], atol=1e-9)
    np.testing.assert_allclose(np.cross(y, x) * 0.45, part.axis, atol=0.0051)


@pytest.mark.parametrize(("polar", "excluded"), [(135, 1), (90, 0)])
def test_limbs_on_the_head_are_excluded_from_contact_only_if_their_roots_meet(polar, excluded):
    limbs = (Limb("head", 0.2, DOWN, HINGE), Limb("head", 0.2, Direction(0, polar), HINGE))
    assert body_spec(Genotype(500, 500, limbs)).compile().nexclude == excluded


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"length": 0.25}, "length"),
        ({"direction": Direction(30, 90)}, "direction"),
        ({"joints": ()}, "axes"),
        ({"site": "end"}, "site"),
    ],
)
def test_a_limb_outside_the_design_space_is_refused_by_name(pogo, change, named):
    with pytest.raises(ValueError, match=named):
        pogo.spliced((0,), dataclasses.replace(pogo.children[0], **change))


def test_the_table_of_joints_agrees_with_mujocos_model():
    for body in grow_founders(5, np.random.default_rng(0)):
        model, joints = body_spec(body).compile(), Joints.of(body)
        data, count = mujoco.MjData(model), model.nu
        mujoco.mj_kinematics(model, data)
        assert joints.exists.sum() == count
        expected = data.xanchor[1:] - data.xpos[1], data.xaxis[1:], model.jnt_range[1:]
        for ours, theirs in zip(
            (joints.position, joints.axis, joints.range), expected, strict=True
        ):
            np.testing.assert_allclose(ours[:count], theirs, atol=1e-5)
        assert joints.parent[:count].tolist() == np.maximum(model.dof_parentid[6:] - 6, -1).tolist()
        assert joints.gear[:count].tolist() == model.actuator_gear[:, 0].tolist()
