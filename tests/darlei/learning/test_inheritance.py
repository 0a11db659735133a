import dataclasses

import jax
import numpy as np
import pytest
from brax.training.acme import running_statistics
from numpy.testing import assert_allclose, assert_array_equal

from darlei.learning import ppo
from darlei.learning.agent import Agent
from darlei.learning.inheritance import inherit
from darlei.morphology import Direction, Genotype, Joint, Limb, grow_founders
from darlei.morphology.homology import differences, matching_feet, matching_joints
from darlei.morphology.mjcf import body_spec
from darlei.morphology.mutations import OPERATORS, attempt
from darlei.physics.interface import Body
from darlei.physics.world import world_spec
from darlei.settings import PPO
from darlei.tasks.rules import Rules

pytestmark = pytest.mark.usefixtures("unoptimised")

X, Y = Joint("x", (-30, 30), 150), Joint("y", (0, 60), 200)
FRONT, BACK = (Limb("head", 0.2, Direction(azimuth, 135), (X, Y)) for azimuth in (0, 180))
TWINS = Limb("head", 0.2, Direction(90, 135), (Y,))
PARENT = Genotype(500, 500, (FRONT, TWINS, BACK))
# It has lost the front limb, and the back one has a stronger x hinge with another range.
CHILD = Genotype(500, 500, (TWINS, dataclasses.replace(BACK, joints=(Joint("x", (0, 90), 300), Y))))

observe, update_statistics = jax.jit(Rules().observe), jax.jit(running_statistics.update)
predict = jax.jit(Agent.predict, static_argnums=2)


def places(parent, child):
    return sorted(match[:2] for match in matching_joints(parent, child)), matching_feet(
        parent, child
    )


def test_joints_and_feet_matched_by_hand():
    assert places(PARENT, CHILD) == ([(2, 0), (3, 1), (4, 2), (5, 3)], [(1, 0), (2, 1), (3, 2)])
    shin = Limb("end", 0.2, Direction(0, 180), (X,))
    longer = PARENT.spliced((0, 0), shin)
    joints = [(0, 0), (1, 1), (2, 3), (3, 4), (4, 5), (5, 6)]
    assert places(PARENT, longer) == (joints, [(1, 1), (2, 2), (3, 3)])
    turned = PARENT.spliced((0,), Limb("head", 0.2, Direction(0, 90), (Y,)))
    assert places(PARENT, turned)[0][:2] == [(1, 0), (2, 1)]
    reordered = Genotype(500, 500, (BACK, FRONT, TWINS))
    assert places(PARENT, reordered)[0] == [(0, 2), (1, 3), (2, 4), (3, 5), (4, 0), (5, 1)]
    assert differences(PARENT, reordered) == []


def test_any_mutation_keeps_the_joints_that_it_did_not_touch():
    rng = np.random.default_rng(0)
    for parent in grow_founders(12, rng):
        for name, operator in OPERATORS.items():
            if name != "dof" and (child := attempt(operator, parent, rng)):
                matches = matching_joints(parent, child)
                assert len(matches) == min(len(body_spec(b).actuators) for b in (parent, child))
                if name not in ("gear", "joint_angle"):
                    assert all(match.old == match.new for match in matches)


def observed(genotype, angles, speeds, wrenches, action):
    def padded(values, size=20):
        return np.pad(np.array(values, np.float32), (0, size - len(values)))

    body = Body.of(world_spec(genotype).compile())
    rest = body.at_rest
    creature = rest._replace(
        qpos=rest.qpos.at[7:].set(padded(angles)),
        qvel=rest.qvel.at[6:].set(padded(speeds)),
        sensors=padded(wrenches, len(rest.sensors)),
    )
    return observe(body, creature, padded(action))


@pytest.mark.parametrize(
    ("sizes", "seen"), [((8,), "full"), ((), "full"), ((8,), "kinematic"), ((8,), "proprioceptive")]
)
def test_in_the_same_pose_a_child_that_inherits_applies_its_parents_torques(sizes, seen):
    settings = PPO(hidden_sizes=sizes, observation=seen, initial_log_std=-0.5)
    rng = np.random.default_rng(0)
    small = ppo.init(jax.random.key(0), 132, settings).agent
    is_used = (
        np.r_[np.ones(12), observed(CHILD, *np.ones((2, 4)), np.ones(18), np.ones(4))[12:]] != 0
    )
    seen = (rng.normal(0.2, 1.5, (50, 132)) * is_used).astype("f")
    small = small._replace(observations=update_statistics(small.observations, seen))
    angles, speeds, action = rng.uniform(0, 0.5, (3, 4))
    wrenches = rng.normal(size=18)

    # From the smaller body to the larger, whose new parts must make no difference.
    large = Agent.from_arrays(inherit(small.to_arrays(), CHILD, PARENT, settings), settings)
    stronger, new = np.array([1, 1, 2, 1]), [0.3, 0.4]
    before, value = predict(small, observed(CHILD, angles, speeds, wrenches, action), settings)
    in_the_larger = [*new, *angles], [*new, *speeds], [*[1] * 6, *wrenches]
    felt = observed(PARENT, *in_the_larger, [*new, *(stronger * action)])
    after, inherited_value = predict(large, felt, settings)

    assert_allclose(after.mean[2:6], stronger * before.mean[:4], atol=1e-5)
    assert_array_equal(after.mean[:2], 0)
    assert_allclose(np.exp(after.log_std[:6] + 0.5), [1, 1, *stronger], rtol=1e-5)
    assert_allclose(inherited_value, value, atol=1e-5)
    # The statistics go on from there without a jump.
    updated = update_statistics(large.observations, large.observations.mean[None])
    assert_allclose(updated.std, large.observations.std, rtol=0.02)
