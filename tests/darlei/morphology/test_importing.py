import contextlib
import dataclasses
import json
import re

import mujoco
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from darlei.morphology import Direction, Genotype, Joint, Limb, grow_founders, mutate
from darlei.morphology.anatomy import is_valid
from darlei.morphology.importing import read_body
from darlei.morphology.mjcf import body_spec
from darlei.morphology.mutations import OPERATORS, attempt, topology
from darlei.physics.world import world_spec
from lerl.common.errors import InputError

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
PIECES = re.split(r'(-?[\d.]+(?=[ "])|<joint name="t[^>]*>|</?body)', CRAB)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read_text(text, encoding="utf-8"):
        (tmp_path / "body.xml").write_text(text, encoding)
        return read_body("body.xml")

    return read_text


def physics(model, decimals=9):
    """A row for each limb and for each motor, in an order that does not depend on the file's."""
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    head, joints = data.xpos[1], model.actuator_trnid[:, 0]
    limbs = np.column_stack([data.xipos - head, model.body_mass, model.body_inertia])[1:]
    hinges = np.column_stack([data.xanchor - head, data.xaxis, model.jnt_range])[joints]
    motors = np.column_stack([hinges, model.actuator_gear])
    return [sorted(rows.round(decimals).tolist()) for rows in (limbs, motors)]


def test_a_file_from_derl_keeps_its_physics_and_can_be_mutated(shared_data):
    files = sorted((shared_data / "unimal").glob("*.xml"))
    assert files
    for file in files:
        body = read_body(file)
        original = mujoco.MjModel.from_xml_path(str(file))
        assert physics(body_spec(body).compile()) == physics(original)
        assert is_valid(mutate(body, np.random.default_rng(0))[0])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_format_is_read_whatever_the_names_the_order_and_the_editor(read, encoding):
    leg = Limb("middle", 0.2, Direction(45, 135), (Joint("x", (0, 60), 200),))
    arm = Limb("head", 0.3, Direction(90, 90), (Joint("y", (-45, 45), 150),), (leg,))
    hinges = Joint("x", (0, 90), 250), Joint("y", (-30, 0), 300)
    tail = Limb("head", 0.2, Direction(180, 135), hinges)
    text = f'\n<?xml version="1.0"?>\n<!-- Bête, <include> -->\n{CRAB}'.replace("  ", "\t")
    assert read(text.replace("\n", "\r\n\r\n"), encoding) == Genotype(900, 600, (tail, arm))


# Twins that slant backward, to the centimetre as DERL rounds them: the two are not mirror images.
SLANTED = """<worldbody><body name="torso">
  <freejoint/> <geom type="sphere" size="0.1"/>
  <body pos="-0.05 0.05 -0.07">
    <joint name="a" class="bend" range="0 60" pos="0.02 -0.03 0.04" axis="0.8680 0.1430 -0.4755"/>
    <geom fromto="0 0 0 -0.12 0.13 -0.18"/>
    <body pos="-0.08 0.08 -0.16">
      <joint name="b" class="bend" range="0 90" pos="0 0 0.05" axis="0 1 0"/>
      <geom fromto="0 0 0 0 0 -0.25"/>
    </body>
  </body>
  <body pos="-0.05 -0.05 -0.07">
    <joint name="c" class="bend" range="0 60" pos="0.02 0.02 0.04" axis="0.8451 -0.1430 -0.5151"/>
    <geom fromto="0 0 0 -0.13 -0.12 -0.18"/>
    <body pos="-0.08 -0.08 -0.16">
      <joint name="d" class="bend" range="0 90" pos="0 0 0.05" axis="0 1 0"/>
      <geom fromto="0 0 0 0 0 -0.25"/>
    </body>
  </body>
</body></worldbody>"""
# The tip folds back along the arm, and the toe reaches through the leg.
TANGLED = """<worldbody><body name="torso">
  <freejoint/> <geom type="sphere" size="0.1"/>
  <body name="arm" pos="0.1 0 0">
    <joint name="a" class="bend" range="0 60" pos="-0.05 0 0" axis="0 1 0"/>
    <geom fromto="0 0 0 0.45 0 0"/>
    <body name="tip" pos="0.4 0 0">
      <joint name="b" class="bend" range="0 60" pos="0.05 0 0" axis="0 1 0"/>
      <geom fromto="0 0 0 -0.25 0 0"/>
    </body>
    <body name="toe" pos="0.21 0 -0.04">
      <joint name="c" class="bend" range="0 60" pos="0.04 0 0.04" axis="0 1 0"/>
      <geom fromto="0 0 0 -0.32 0 -0.32"/>
    </body>
  </body>
  <body name="leg" pos="0 0 -0.1">
    <joint name="d" class="bend" range="0 60" pos="0 0 0.05" axis="0 1 0"/>
    <geom fromto="0 0 0 0 0 -0.35"/>
  </body>
</body></worldbody>
<contact><exclude body1="toe" body2="leg"/> <exclude body1="toe" body2="tip"/></contact>"""


def whole_file(body):
    motors = "".join(f'<motor joint="{joint}" gear="150"/>' for joint in "abcd")
    return f"{CRAB.partition('<worldbody>')[0]}{body}<actuator>{motors}</actuator></mujoco>"


@pytest.mark.parametrize("text", [SLANTED, TANGLED], ids=["slanted", "tangled"])
def test_what_only_derl_grows_keeps_its_physics_and_is_handed_down(read, text):
    body = read(whole_file(text))
    model = body_spec(body).compile()
    original = mujoco.MjModel.from_xml_string(whole_file(text))
    for ours, theirs in zip(physics(model, 3), physics(original, 3), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1.1e-3)
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    assert data.ncon == 0

    stored = Genotype.from_dict(json.loads(json.dumps(body.to_dict())))
    assert stored == body
    rng = np.random.default_rng(0)
    for operator in OPERATORS.values():
        child = attempt(operator, stored, rng)
        assert read(body_spec(child).to_xml()) == child


def test_a_tasks_loose_box_is_no_part_of_the_body(read):
    box = '<body pos="2 0 1"><freejoint/><geom type="box" size="0.2 0.2 0.2"/></body>'
    assert read(CRAB.replace("<worldbody>", f"<worldbody>{box}")) == read(CRAB)


def test_limbs_that_overlap_and_would_collide_are_refused(read):
    with pytest.raises(InputError, match="'leg' cuts through 'toe'"):
        read(whole_file(TANGLED).replace('<exclude body1="toe" body2="leg"/>', ""))


def test_a_genotype_that_was_stored_with_three_keys_is_read(pogo):
    stored = {key: pogo.to_dict()[key] for key in ("head_density", "limb_density", "children")}
    assert Genotype.from_dict(stored) == pogo


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.dictionaries(
        st.integers(0, len(PIECES) - 1),
        st.sampled_from(
            ["", "0", "-1", "0.05", "1e308", "1e-300", "inf", "nan", "\0", "é", *PIECES]
        ),
        min_size=1,
        max_size=3,
    )
)
def test_any_damage_is_read_or_refused_and_writes_nothing(read, tmp_path, changes):
    with contextlib.suppress(InputError):
        read("".join(changes.get(place, piece) for place, piece in enumerate(PIECES)))
    assert [path.name for path in tmp_path.iterdir()] == ["body.xml"]


def test_our_own_files_give_back_the_same_genotype(read):
    rng = np.random.default_rng(0)
    for body in grow_founders(30, rng):
        for _ in range(4):
            assert read(world_spec(body).to_xml()) == body
            body, _ = mutate(body, rng)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('size="0.1"', 'size="0.12"', ":11: .*'torso' has the radius 0.12"),
        ('density="900"', 'density="950"', "'torso' has the density 950"),
        ('type="sphere" size="0.1"', 'type="box" size="0.1 0.1 0.1"', "'torso' must be one sphere"),
        ('<joint type="free"/>', "", "0 free joints"),
        ('<joint type="free"/>', '<joint type="free" damping="2"/>', "'torso' has the damping 2"),
        ("0 -0.35 0", "0 -0.36 0", "'right' has the extent 0 -0.36 0"),
        ("0 -0.35 0", "0 -0.45 0", "'right' has the extent 0 -0.45 0"),
        ('-0.18 0 -0.18"', '-0.18 0 -0.18" density="700"', "'tail' has the density 700"),
        ("-0.18 0 -0.18", "-0.22 0 -0.12", "'tail' points along"),
        ("0.12 -0.13 -0.18", "0.18 0 -0.18", "leg' has no twin"),
        ('"-0.07 0 -0.07"', '"-0.08 0 -0.07"', ":20: .*'tail' has the position on its parent"),
        ('range="0 90"', 'range="0 120"', ":21: .*'tx' of 'tail' has the range 0 120"),
        ('range="0 90"', 'range="0 90" limited="false"', "'tx' of 'tail' has the range -inf inf"),
        ('range="0 90"', 'range="0 90" type="slide"', "'tail' must have hinges"),
        ('range="0 90"', 'range="0 90" springref="10"', "springref"),
        ('range="0 90"', 'range="0 90" armature="0.01"', "'tail' has the armature 0.01 1"),
        ('axis="0 1 0"', 'axis="0 -1 0"', "'ty' of 'tail' has the hinge axis 0 -1 0"),
        ('axis="0 1 0"', 'axis="1 0 -1"', "'tail' must turn about"),
        ('"r" gear="150"', '"r" gear="200"', "'r' of 'right' has the gear 200"),
        ('gear="300"', 'gear="400"', ":35: .*'ty' of 'tail' has the gear 400"),
        ('<motor joint="ty" gear="300"/>', "", "'ty' of 'tail' has 0 motors"),
        ('<motor joint="ty"', '<position joint="ty"', "plain motor"),
        ('ctrlrange="-1 1"', 'ctrlrange="-2 2"', "control range -2 2"),
        ('friction="0.7', 'friction="1.5', "friction 1.5"),
        ("</mujoco>", '<equality><joint joint1="l"/></equality></mujoco>', "equality"),
        ("</mujoco>", "", "MuJoCo cannot load"),
        (CRAB, "", "MuJoCo cannot load"),
        ('<site name="marker"/>', '<include file="body.xml"/>', ":10: .*without <include>"),
        ('range="0 90"', 'range="0 nan"', ":21: a number is NaN"),
        ('range="0 90"', 'rnage="0 90"', ":21: MuJoCo cannot load"),
        ('range="0 90"', 'range="0 90', ":21: MuJoCo cannot load"),
        ('joint="tx"', 'joint="xt"', ":36: MuJoCo cannot load"),
    ],
    ids=lambda text: text[:30],
)
def test_a_file_outside_the_design_space_is_refused_with_its_part(read, tmp_path, old, new, named):
    assert CRAB.count(old) == 1
    with pytest.raises(InputError, match=f"^body.xml.*({named})") as refusal:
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
