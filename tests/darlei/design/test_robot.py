"""Reading a user's robot, and changing its numbers."""

import json

import mujoco
import numpy as np
import pytest

import darlei
from darlei.morphology.robot_file import robot_path
from darlei.morphology.spaces import genotype_from, space_of
from darlei.physics.world import control_step, heads, substeps, world_spec
from darlei.settings import Arena, Physics, Task
from darlei.tasks.building import build_world
from tests.darlei.design.robots import ANT, HUMANOID, ROVER, write_rover


def model_of(robot):
    return world_spec(robot).compile()


def changed(path, *rules):
    """Each rule is a kind, a name and a factor."""
    robot = darlei.read_robot(path, [(kind, name, 0.1, 10) for kind, name, _ in rules])
    factors = {kind: factor for kind, _, factor in rules}
    return model_of(robot.with_factors({one.name: factors[one.kind] for one in robot.parameters}))


def walk(model, data, steps=150):
    """Drives the motors, and returns the frictions of all the contacts that there were."""
    frictions = set()
    for step in range(steps):
        data.ctrl = 0.3 * np.sin(step / 9 + np.arange(model.nu))
        mujoco.mj_step(model, data)
        frictions.update(data.contact.friction[:, 0])
    return frictions


@pytest.mark.parametrize(("name", "seconds", "steps"), [(ANT, 0.02, 2), (HUMANOID, 0.018, 6)])
def test_gymnasiums_robots_move_exactly_as_in_their_own_files(name, seconds, steps):
    ours, theirs = (
        model_of(darlei.read_robot(name)),
        mujoco.MjModel.from_xml_path(str(robot_path(name))),
    )
    assert (control_step(ours), substeps(ours)) == (pytest.approx(seconds), steps)
    one, other = mujoco.MjData(ours), mujoco.MjData(theirs)
    one.qpos[7:] = ours.numeric("rest_pose").data
    other.qpos = one.qpos
    assert walk(ours, one) == walk(theirs, other) == {1}
    np.testing.assert_allclose(one.qpos, other.qpos, atol=1e-7)


def test_a_file_with_includes_classes_meshes_servos_and_tendons_moves_as_it_did(rover, rover_file):
    ours, theirs = model_of(rover), mujoco.MjModel.from_xml_path(str(rover_file))
    one, other = mujoco.MjData(ours), mujoco.MjData(theirs)
    mujoco.mj_resetDataKeyframe(theirs, other, 0)
    one.qpos[7:], other.qpos[:3] = ours.numeric("rest_pose").data, one.qpos[:3]
    assert one.qpos[7:].tolist() == [0.2, -0.4, 0, 0, 0]
    assert walk(ours, one, 300) == walk(theirs, other, 300) == {0.3, 1}
    np.testing.assert_allclose(one.xipos, other.xipos[:-1], atol=1e-4)
    np.testing.assert_allclose(one.qpos[7:], other.qpos[7:12], atol=1e-4)
    assert "file=" not in rover.mjcf
    assert genotype_from(json.loads(json.dumps(rover.to_dict()))) == rover


def test_with_only_a_file_the_limbs_lengths_and_the_shares_of_the_gear_evolve(rover):
    limbs, motors = ["thigh", "shin", "strut", "tail"], ["drive", "pull", "hip", "knee"]
    names = [*(f"length of {x}" for x in limbs), *(f"gear_share of {x}" for x in motors)]
    assert rover.factors == dict.fromkeys(names, 1)
    assert {(one.low, one.high) for one in rover.parameters} == {(0.5, 2)}


def test_a_longer_and_thicker_limb_is_the_one_that_a_person_would_write(tmp_path):
    text = robot_path(ANT).read_text()
    old = 'fromto="0.0 0.0 0.0 0.2 0.2 0.0" name="left_leg_geom" size="0.08" type="capsule"/>'
    old += '\n          <body pos="0.2 0.2 0">'
    (tmp_path / "ant.xml").write_text(
        text.replace(old, old.replace("0.2", "0.3").replace("0.08", "0.04"))
    )
    theirs = mujoco.MjModel.from_xml_path(str(tmp_path / "ant.xml"))
    ours = changed(ANT, ("length", "hip_1", 1.5), ("thickness", "left_leg_geom", 0.5))
    assert theirs.body_pos[4, 0] == 0.3
    for field in ("body_mass", "body_inertia", "body_ipos", "body_pos", "geom_size", "geom_pos"):
        np.testing.assert_allclose(getattr(ours, field)[2:], getattr(theirs, field)[2:], atol=1e-9)


def test_a_foot_stays_on_the_end_of_a_longer_shin():
    model = changed(HUMANOID, ("length", "right_shin", 2))
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    below_the_knee = data.joint("right_knee").xanchor[2] - data.geom("right_foot").xpos[2]
    assert below_the_knee == pytest.approx(2 * 0.37, abs=1e-3)
    assert model.geom("right_foot").size[0] == 0.075


def test_a_mesh_and_its_inertia_stretch_as_a_solid_block_does(rover_file):
    model = changed(rover_file, ("length", "tail", 1.5), ("mass", "tail", 2))
    tail, sides = model.body("tail"), np.array([0.6, 0.1, 0.2])
    mass = 2 * 50 * sides.prod()
    np.testing.assert_allclose([*tail.mass, *tail.ipos], [mass, -0.3, 0, 0], atol=1e-5)
    inertia = mass * (sides @ sides - sides**2) / 12
    np.testing.assert_allclose(sorted(tail.inertia), sorted(inertia), rtol=1e-4)
    halves = model.geom_aabb[model.geom("tail_geom").id, 3:]
    np.testing.assert_allclose(sorted(halves), sorted(sides / 2), atol=1e-5)


def test_a_mass_that_a_geom_was_given_grows_with_it(rover_file):
    longer = changed(rover_file, ("length", "thigh", 2)).body("thigh").mass[0]
    assert longer == pytest.approx(0.4 * (0.4 + 0.04) / (0.2 + 0.04))


def test_a_servo_keeps_the_meaning_of_its_control_and_follows_its_joints_range(rover_file):
    model = changed(rover_file, ("gear", "hip", 2), ("range", "hip", 0.5))
    hip = model.actuator("hip")
    assert (hip.gear[0], hip.gainprm[0], hip.biasprm[1], hip.forcerange[1]) == (1, 60, -60, 18)
    for limits in (model.joint("hip").range, hip.ctrlrange):  # About its rest, at 0.2.
        np.testing.assert_allclose(limits, (-0.3, 0.55))


def test_shares_keep_the_total_gear():
    robot = darlei.read_robot(HUMANOID).with_factors({"gear_share of right_knee": 2})
    gears = model_of(robot).actuator_gear[:, 0]
    assert (gears.sum(), gears[6] / gears[10]) == pytest.approx((1850, 2))


def test_a_list_ties_parts_a_pattern_does_not_and_symmetry_ties_twins():
    def names(*rule, **options):
        return list(darlei.read_robot(HUMANOID, [(*rule, 0.5, 2)], **options).factors)

    assert names("mass", "*_shin") == ["mass of right_shin", "mass of left_shin"]
    assert names("mass", ["*_shin", "torso"]) == ["mass of torso, right_shin, left_shin"]
    assert names("range", "left_knee", symmetric=True) == ["range of right_knee, left_knee"]


@pytest.mark.parametrize(
    ("rules", "named"),
    [
        ([("length", "thihg", 0.5, 2)], "These do: chassis, thigh, .*Did you mean thigh"),
        ([("length", "wheel", 0.5, 2)], "no part of that name has one"),
        ([("range", "axle", 0.5, 2)], "no part of that name has one"),
        ([("gear", "hip", 0.5, 2), ("gear_share", "*", 0.5, 2)], "sets 'hip' twice"),
        ([("mass", "thigh", 1.5, 2)], "include 1"),
        ([("colour", "thigh", 0.5, 2)], "'length'"),
    ],
)
def test_a_parameter_that_cannot_be_is_named(rover_file, rules, named):
    with pytest.raises(darlei.InputError, match=named):
        darlei.read_robot(rover_file, rules)


def test_one_message_has_all_the_reasons(tmp_path):
    links = "".join(
        f'<body><joint name="j{n}"/><geom size=".1" contype="0" conaffinity="0"/>'
        for n in range(21)
    )
    (tmp_path / "arm.xml").write_text(
        f"""<mujoco><worldbody>{links}<body><joint name="wrist" type="ball"/><site name="tip"/>
        <inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/></body>{"</body>" * 21}</worldbody>
        <equality><weld body1="world" body2="world2"/></equality>
        <actuator><motor name="jet" site="tip"/><general name="slow" joint="j0" dyntype="filter"/>
        </actuator></mujoco>""".replace("<body>", '<body name="world2">', 1)
    )
    with pytest.raises(darlei.InputError) as refusal:
        darlei.read_robot(tmp_path / "arm.xml")
    reasons = "base is fixed", "22 joints", "'wrist'", "'jet'", "'slow'", "ties it", "the floor"
    assert [reason for reason in reasons if reason not in str(refusal.value)] == []
    assert "\n" not in str(refusal.value)


def test_a_file_that_is_missing_or_broken_is_named(tmp_path):
    with pytest.raises(darlei.InputError, match=r"Did you mean ant\.xml"):
        darlei.read_robot("gymnasium:ants.xml")
    with pytest.raises(darlei.InputError, match=r"MuJoCo cannot load it: .*brick\.obj"):
        darlei.read_robot(write_rover(tmp_path, ROVER.replace("block.obj", "brick.obj")))


def test_a_robot_without_mirror_symmetry_is_told_which_part_lacks_it(tmp_path):
    text = robot_path(ANT).read_text().replace('range="30 70"', 'range="30 60"', 1)
    (tmp_path / "ant.xml").write_text(text)
    with pytest.raises(darlei.InputError, match="the joint 'ankle_1' has no mirror image"):
        darlei.read_robot(tmp_path / "ant.xml", symmetric=True)


def test_no_variant_starts_in_the_floor_or_high_above_it(ant, rover):
    rng = np.random.default_rng(0)
    for robot in (ant, rover):
        for _ in range(3):
            body = space_of(robot).sample(rng, darlei.Design())
            model = model_of(body)
            data = mujoco.MjData(model)
            data.qpos[7:] = model.numeric("rest_pose").data
            mujoco.mj_forward(model, data)
            assert data.ncon == 0
            assert 1 < model.qpos0[2] / space_of(body).standing_height(body) < 1.5


def contacts(model, qpos):
    data = mujoco.MjData(model)
    data.qpos[: len(qpos)] = qpos
    mujoco.mj_forward(model, data)
    return {tuple(sorted(model.geom(id).name for id in pair)) for pair in data.contact.geom}


def test_a_robot_meets_a_tasks_scenery_and_other_robots_whatever_its_bits(ant, rover):
    box = build_world(rover, Task("push_box"), Arena()).compile()
    assert ("box", "chassis_geom") in contacts(box, [4, 0, 0.52])
    pair = world_spec(ant, [(0, 0), (0, 5)]).compile()
    assert ("1/torso_geom", "torso_geom") in contacts(pair, [0, 5, 0.9])
    assert all(other == "floor" or "floor" in one for one, other in contacts(pair, [0, 0, 0.9]))
    rovers = world_spec(rover, [(0, 0), (0, 5)]).compile()
    assert (len(heads(rovers)), rovers.npair) == (2, 2)


def test_a_robot_keeps_its_physics_but_for_what_a_back_end_lacks(ant, quadruped):
    humanoid = darlei.read_robot(HUMANOID)
    solvers = [world_spec(humanoid, physics=Physics(x)).option.solver for x in ("mujoco", "mjx")]
    assert solvers == [mujoco.mjtSolver.mjSOL_PGS, mujoco.mjtSolver.mjSOL_NEWTON]
    with pytest.raises(darlei.InputError, match="keeps its own file's timestep"):
        world_spec(ant, physics=Physics(timestep=1 / 240))
    with pytest.raises(darlei.InputError, match="only its own variants"):
        world_spec(ant, [(0, 0), (0, 5)], quadruped)
