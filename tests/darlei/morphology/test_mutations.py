import collections
import dataclasses
import itertools
import json

import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from darlei.morphology import Genotype, grow_founders, mutate
from darlei.morphology.anatomy import express, is_valid
from darlei.morphology.mjcf import body_spec
from darlei.morphology.mutations import OPERATORS, attempt, grow_limb, random_body, topology

seeds = st.integers(0, 2**32)


def traits(body):
    """Each kind of trait, by the address of its gene."""
    limbs = {gene.address: gene.limb for gene in body.genes()}
    joints = {(at, joint.axis): joint for at, limb in limbs.items() for joint in limb.joints}
    return {
        "density": (body.head_density, body.limb_density),
        "limb_params": {at: (limb.length, limb.direction) for at, limb in limbs.items()},
        "gear": {at: joint.gear for at, joint in joints.items()},
        "joint_angle": {at: joint.range for at, joint in joints.items()},
    }


def assert_sound_in_mujoco(body):
    model = mujoco.MjModel.from_xml_string(body_spec(body).to_xml())
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    assert 2 <= model.nbody - 2 == body.num_limbs <= 10
    assert all(contact.dist > -1e-5 for contact in data.contact)

    def shapes(flip):
        ends = data.geom_xmat.reshape(-1, 3, 3)[:, :, 2] * model.geom_size[:, 1:2]
        rows = []
        for geom, part in enumerate(model.geom_bodyid):
            joints = np.flatnonzero(model.jnt_bodyid[1:] == part)
            tips = [(data.geom_xpos[geom] + sign * ends[geom]) * flip for sign in (1, -1)]
            tips = sorted(np.round(tips, 4).tolist())
            rows.append(
                (
                    tips,
                    model.jnt_range[joints + 1].tolist(),
                    model.actuator_gear[joints, 0].tolist(),
                )
            )
        return sorted(rows)

    assert shapes([1, 1, 1]) == shapes([1, -1, 1])
    lowest = data.geom_xpos[:, 2] - abs(data.geom_xmat[:, 8]) * model.geom_size[:, 1]
    assert min(lowest - model.geom_size[:, 0]) == pytest.approx(0.2, abs=1e-5)


@settings(max_examples=40)
@given(seeds, st.lists(st.sampled_from([*OPERATORS, "grow_limb", "limb_params"]), max_size=15))
def test_any_chain_of_mutations_leaves_a_valid_symmetric_body_that_mujoco_loads(seed, chain):
    rng = np.random.default_rng(seed)
    body = random_body(rng)
    for name in chain:
        assert_sound_in_mujoco(body)
        body = attempt(OPERATORS[name], body, rng) or body
    assert_sound_in_mujoco(body)
    assert Genotype.from_dict(json.loads(json.dumps(body.to_dict()))) == body


def test_validity_agrees_with_mujocos_own_distances():
    rng, verdicts = np.random.default_rng(0), collections.Counter()
    for _ in range(200):
        body = grow_limb(random_body(rng), rng)
        parts, model = express(body), body_spec(body).compile()
        data = mujoco.MjData(model)
        mujoco.mj_forward(model, data)
        overlaps = False
        for a, b in itertools.combinations([None, *parts], 2):
            geoms = 0 if a is None else a.index + 1, b.index + 1
            if a is b.parent:
                if a is not None:
                    along = a.axis @ b.axis / np.linalg.norm(a.axis) / np.linalg.norm(b.axis)
                    overlaps |= along < -0.99 or (along > 0.99 and b.limb.site == "middle")
            elif a is not None and (a.parent, a.limb.site) == (b.parent, b.limb.site):
                overlaps |= a.direction == b.direction
            else:
                overlaps |= mujoco.mj_geomDistance(model, data, *geoms, 1.0, None) < -1e-6
        assert is_valid(body) == (not overlaps)
        verdicts[bool(overlaps)] += 1
    assert min(verdicts[True], verdicts[False]) > 30


@settings(max_examples=20)
@given(seeds)
@pytest.mark.parametrize("name", ["density", "limb_params", "gear", "joint_angle"])
def test_an_operator_changes_its_own_trait_and_no_other(name, seed):
    rng = np.random.default_rng(seed)
    parent = random_body(rng)
    child = attempt(OPERATORS[name], parent, rng)
    before, after = traits(parent), traits(child)
    assert [kind for kind in before if before[kind] != after[kind]] == [name]
    assert child.num_limbs == parent.num_limbs


@settings(max_examples=20)
@given(seeds)
def test_dof_keeps_the_hinges_that_stay(seed):
    rng = np.random.default_rng(seed)
    parent = random_body(rng)
    before, after = traits(parent), traits(attempt(OPERATORS["dof"], parent, rng))
    assert before["gear"].keys() != after["gear"].keys()
    assert before["limb_params"] == after["limb_params"]
    for kind in ("gear", "joint_angle"):
        assert all(before[kind][at] == after[kind][at] for at in before[kind].keys() & after[kind])


def test_growth_and_deletion_take_twins_together(quadruped):
    rng = np.random.default_rng(0)
    grown = {attempt(grow_limb, quadruped, rng).num_limbs for _ in range(50)}
    assert grown == {5, 6}
    assert attempt(OPERATORS["delete_limb"], quadruped, rng).num_limbs == 2


def test_joint_mutations_take_one_limb_or_all_with_equal_chance(quadruped):
    rng = np.random.default_rng(0)
    children = [OPERATORS["joint_angle"](quadruped, rng) for _ in range(1000)]
    both = [all(limb not in quadruped.children for limb in child.children) for child in children]
    assert np.mean(both) == pytest.approx(0.5, abs=0.05)


def test_operators_are_chosen_uniformly_among_those_that_apply(pogo):
    rng = np.random.default_rng(0)
    counts = collections.Counter(mutate(pogo, rng)[1] for _ in range(600))
    assert counts.keys() == OPERATORS.keys() - {"delete_limb"}
    assert 70 < min(counts.values()) <= max(counts.values()) < 130


def test_a_full_body_cannot_grow(quadruped):
    rng, body = np.random.default_rng(0), quadruped
    while body.num_limbs < 10:
        body = attempt(grow_limb, body, rng) or quadruped
    assert attempt(grow_limb, body, rng) is None


def test_a_draw_that_changes_nothing_is_made_fifty_times(pogo):
    draws = []

    def idle(body, rng):
        draws.append(body)
        return dataclasses.replace(body)

    assert mutate(pogo, np.random.default_rng(0), {"idle": idle}) == (pogo, "clone")
    assert len(draws) == 50


def test_founders_are_distinct_and_depend_only_on_the_seed():
    founders = grow_founders(100, np.random.default_rng(0))
    assert len({topology(body) for body in founders}) == 100
    assert {body.num_limbs for body in founders} == set(range(2, 9))
    assert all(map(is_valid, founders))
    assert grow_founders(8, np.random.default_rng(0)) == founders[:8]
    assert grow_founders(8, np.random.default_rng(1)) != founders[:8]
