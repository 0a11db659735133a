from typing import Any, NamedTuple

import jax
import mujoco
import numpy as np
import pytest

from darlei.morphology import grow_founders
from darlei.physics.backends import open_backend
from darlei.physics.second_pass import BroadPhase, span_of
from darlei.physics.world import world_spec
from darlei.settings import Physics
from tests.darlei.physics.test_backends import at_rest, play, random_actions, step

pytestmark = pytest.mark.usefixtures("unoptimised")


class Marking(NamedTuple):
    """Leaves a mark in a column of `qacc` that the body does not use."""

    inner: Any

    def step(self, *arguments):
        after = self.inner.step(*arguments)
        return after._replace(qacc=after.qacc.at[..., -1].set(1))


def test_only_crowded_worlds_are_solved_together_and_the_motion_is_the_same(quadruped):
    lone, world = world_spec(quadruped), world_spec(quadruped, homes=[(0, 0), (0, 4)])
    actions, now = random_actions(20, 11, copies=2, strength=0.2), at_rest(world.compile(), 11)
    # Three worlds start crowded, which takes two parts. In the last the creatures meet on the way.
    qpos = now.qpos.at[np.array([2, 3, 7]), 1, 1].set(0.4).at[10, 1, 1].set(2.2)
    now = now._replace(qpos=qpos, qvel=now.qvel.at[10, 0, 1].set(9.0))
    expected, states = play("mujoco", world, actions, now), []
    physics = Physics("mujoco")
    with open_backend(physics, lone, 22) as alone, open_backend(physics, world, 2) as together:
        backend = BroadPhase(alone, Marking(together), span_of(lone.compile()))
        for action in actions:
            now = jax.device_get(step(backend, now, action, np.ones(11, bool)))
            states.append(now)
    states = jax.tree.map(lambda *parts: np.stack(parts), *states)
    is_together = states.qacc[..., 0, -1] == 1
    assert np.flatnonzero(is_together[0]).tolist() == [2, 3, 7]
    assert np.flatnonzero(is_together.any(axis=0)).tolist() == [2, 3, 7, 10]
    assert expected.is_colliding[:, 10].any()
    np.testing.assert_array_equal(states.is_colliding, expected.is_colliding)
    np.testing.assert_allclose(states.qpos, expected.qpos, atol=1e-4)


def test_no_pose_reaches_beyond_the_span_and_some_come_near_it():
    rng = np.random.default_rng(0)
    for body in grow_founders(10, rng):
        model = world_spec(body).compile()
        data, reaches = mujoco.MjData(model), []
        for _ in range(200):
            data.qpos[7:] = rng.uniform(-np.pi, np.pi, model.nq - 7)
            mujoco.mj_kinematics(model, data)
            half_axes = data.geom_xmat[:, 2::3] * model.geom_size[:, 1:2]
            ends = data.geom_xpos - data.qpos[:3] + np.stack([half_axes, -half_axes])
            reach = np.linalg.norm(ends, axis=-1) + model.geom_size[:, 0]
            reaches.append(reach[:, model.geom_bodyid > 0].max())
        assert 0.6 * span_of(model) < max(reaches) <= span_of(model) + 1e-9
