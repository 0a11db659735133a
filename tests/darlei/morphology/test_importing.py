import dataclasses

import mujoco
import numpy as np
import pytest

from darlei.morphology import Direction, Genotype, Joint, Limb, grow_founders, mutate
from darlei.morphology.anatomy import is_valid
from darlei.morphology.founders import topology
from darlei.morphology.importing import read_body
from darlei.morphology.mjcf import body_spec
from darlei.physics.world import world_spec
from lerl.experiment.errors import InputError

# In the manner of DERL's files: default classes, marker sites, no floor, and motors in any order.
# The right arm comes first, a tail lies between the twins, and the legs round their half
# centimetres each in its own way.
CRAB = """<mujoco>
<default>
  <motor ctrlrange="-1 1"/>
  <geom type="capsule" size="0.05" friction="0.7 0.1 0.1" density="600"/>
  <default class="bend">
    <joint damping="1" stiffness="1" armature="1" solimplimit="0 0.99 0.01"/>
  </default>
</default>
<worldbody><body name="torso" pos="0 0 2">
  <joint type="free"/> <site name="marker"/>
  <geom type="sphere" size="0.1" density="900"/>
  <body name="right" pos="0 -0.1 0">
    <joint name="r" class="bend" range="-45 45" pos="0 0.05 0" axis="0 0 -1"/>
    <geom fromto="0 0 0 0 -0.35 0"/>
    <body name="right leg" pos="0.03 -0.23 -0.04">
      <joint name="rl" class="bend" range="0 60" pos="-0.03 0.03 0.04" axis="0.85 0.15 0.5"/>
      <geom fromto="0 0 0 0.12 -0.13 -0.18"/>
    </body>
  </body>
  <body name="tail" pos="-0.07 0 -0.07">
    <joint name="tx" class="bend" range="0 90" pos="0.04 0 0.04" axis="0.7071 0 -0.7071"/>
    <joint name="ty" class="bend" range="-30 0" pos="0.04 0 0.04" axis="0 1 0"/>
    <geom fromto="0 0 0 -0.18 0 -0.18"/>
  </body>
  <body name="left" pos="0 0.1 0">
    <joint name="l" class="bend" range="-45 45" pos="0 -0.05 0" axis="0 0 1"/>
    <geom fromto="0 0.35 0 0 0 0"/>
    <body name="left leg" pos="0.03 0.22 -0.04">
      <joint name="ll" class="bend" range="0 60" pos="-0.03 -0.02 0.04" axis="0.85 -0.15 0.5"/>
      <geom fromto="0 0 0 0.13 0.12 -0.18"/>
    </body>
  </body>
</body></worldbody>
<actuator>
  <motor joint="ty" gear="300"/> <motor joint="l" gear="150"/> <motor joint="r" gear="150"/>
  <motor joint="tx" gear="250"/> <motor joint="ll" gear="200"/> <motor joint="rl" gear="200"/>
</actuator>
</mujoco>"""


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read_text(text, encoding="utf-8"):
        (tmp_path / "body.xml").write_text(text, encoding)
        return read_body("body.xml")

    return read_text


def physics(model):
    """A row for each limb and for each motor, in an order that does not depend on the file's."""
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    head, joints = data.xpos[1], model.actuator_trnid[:, 0]
    limbs = np.column_stack([data.xipos - head, model.body_mass, model.body_inertia])[1:]
    hinges = np.column_stack([data.xanchor - head, data.xaxis, model.jnt_range])[joints]
    motors = np.column_stack([hinges, model.actuator_gear])
    return [sorted(rows.round(9).tolist()) for rows in (limbs, motors)]


def test_a_file_from_derl_keeps_its_physics_and_can_be_mutated(shared_data):
    files = sorted((shared_data / "unimal").glob("*.xml"))
    assert files
    for file in files:
        body = read_body(file)
        original = mujoco.MjModel.from_xml_path(str(file))
        assert physics(body_spec(body).compile()) == physics(original)
        assert is_valid(mutate(body, np.random.default_rng(0))[0])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_format_is_read_whatever_the_names_and_the_order(read, encoding):
    leg = Limb("middle", 0.2, Direction(45, 135), (Joint("x", (0, 60), 200),))
    arm = Limb("head", 0.3, Direction(90, 90), (Joint("y", (-45, 45), 150),), (leg,))
    hinges = Joint("x", (0, 90), 250), Joint("y", (-30, 0), 300)
    tail = Limb("head", 0.2, Direction(180, 135), hinges)
    assert read(CRAB, encoding) == Genotype(900, 600, (tail, arm))


def test_our_own_files_give_back_the_same_genotype(read):
    rng = np.random.default_rng(0)
    for body in grow_founders(30, rng):
        for _ in range(4):
            assert read(world_spec(body).to_xml()) == body
            body, _ = mutate(body, rng)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('size="0.1"', 'size="0.12"', "'torso' has the radius 0.12"),
        ('density="900"', 'density="950"', "'torso' has the density 950"),
        ('type="sphere" size="0.1"', 'type="box" size="0.1 0.1 0.1"', "'torso' must be one sphere"),
        ('<joint type="free"/>', "", "0 free joints"),
        ('<joint type="free"/>', '<joint type="free" damping="2"/>', "'torso' has the damping 2"),
        ("0 -0.35 0", "0 -0.36 0", "'right' has the extent 0 -0.36 0"),
        ("0 -0.35 0", "0 -0.45 0", "'right' has the extent 0 -0.45 0"),
        ('-0.18 0 -0.18"', '-0.18 0 -0.18" density="700"', "'tail' has the density 700"),
        ("-0.18 0 -0.18", "-0.22 0 -0.12", "'tail' points along"),
        ("0.12 -0.13 -0.18", "0.18 0 -0.18", "leg' has no twin"),
        ('"-0.07 0 -0.07"', '"-0.08 0 -0.07"', "'tail' has the position on its parent"),
        ('range="0 90"', 'range="0 120"', "'tx' of 'tail' has the range 0 120"),
        ('range="0 90"', 'range="0 90" limited="false"', "'tx' of 'tail' has the range -inf inf"),
        ('range="0 90"', 'range="0 90" type="slide"', "'tail' must have hinges"),
        ('range="0 90"', 'range="0 90" springref="10"', "springref"),
        ('range="0 90"', 'range="0 90" armature="0.01"', "'tail' has the armature 0.01 1"),
        ('axis="0 1 0"', 'axis="0 -1 0"', "'ty' of 'tail' has the hinge axis 0 -1 0"),
        ('axis="0 1 0"', 'axis="1 0 -1"', "'tail' must turn about"),
        ('"r" gear="150"', '"r" gear="200"', "'r' of 'right' has the gear 200"),
        ('gear="300"', 'gear="400"', "'ty' of 'tail' has the gear 400"),
        ('<motor joint="ty" gear="300"/>', "", "'ty' of 'tail' has 0 motors"),
        ('<motor joint="ty"', '<position joint="ty"', "plain motor"),
        ('ctrlrange="-1 1"', 'ctrlrange="-2 2"', "control range -2 2"),
        ('friction="0.7', 'friction="1.5', "friction 1.5"),
        ("</mujoco>", '<equality><joint joint1="l"/></equality></mujoco>', "equality"),
        ("</mujoco>", "", "MuJoCo cannot load"),
        (CRAB, "", "MuJoCo cannot load"),
    ],
    ids=lambda text: text[:30],
)
def test_a_file_outside_the_design_space_is_refused_with_its_part(read, tmp_path, old, new, named):
    assert CRAB.count(old) == 1
    with pytest.raises(InputError, match=f"body.xml.*({named})|({named}).*body.xml") as refusal:
        read(CRAB.replace(old, new))
    assert "\n" not in str(refusal.value)
    assert [path.name for path in tmp_path.iterdir()] == ["body.xml"]


def test_the_child_of_a_slanted_limb_may_lie_a_centimetre_off_but_not_be_longer(read, pogo):
    body = pogo.spliced((0,), dataclasses.replace(pogo.children[0], direction=Direction(45, 135)))
    spec = body_spec(body)
    spec.body("limb1").pos[0] += 0.01
    assert read(spec.to_xml()) == body
    spec.geom("limb1").fromto[5] -= 0.01
    with pytest.raises(InputError, match="'limb1' has the extent"):
        read(spec.to_xml())


def test_too_many_limbs_none_and_limbs_that_cut_each_other_are_refused(read, pogo):
    thigh = pogo.children[0]
    spokes = [dataclasses.replace(thigh, direction=Direction(a, 90)) for a in (45, 90, 135)]
    inside = dataclasses.replace(thigh.children[0], site="middle")
    for limbs, named in [
        (spokes, "12 limbs"),
        ([], "no limbs"),
        ([thigh, thigh], "'limb2' lies inside 'limb0'"),
        ([dataclasses.replace(thigh, children=(inside,))], "'limb1' cuts through 'limb0'"),
    ]:
        with pytest.raises(InputError, match=named):
            read(body_spec(Genotype(500, 500, tuple(limbs))).to_xml())


def test_given_bodies_take_the_first_places_and_no_grown_founder_repeats_them(pogo):
    def founders(*given):
        return grow_founders(6, np.random.default_rng(1), given)

    grown = founders()
    assert founders(pogo, pogo) == [pogo, pogo, *grown[2:]]
    reseeded = founders(grown[3])
    assert reseeded[:5] == [grown[i] for i in (3, 1, 2, 4, 5)]
    assert len(set(map(topology, reseeded))) == 6
