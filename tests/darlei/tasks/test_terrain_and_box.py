import dataclasses

import jax
import mujoco
import numpy as np
import pytest

from darlei.learning.job import Job
from darlei.learning.lifetime import train_lifetime
from darlei.settings import LifetimeConfig, Task
from darlei.tasks import terrain
from darlei.tasks.building import model_xml
from darlei.tasks.catalogue import rules_of
from tests.darlei.tasks.written_down import creature, environment, step

pytestmark = pytest.mark.usefixtures("unoptimised")

TERRAIN = Task("variable_terrain", courses=1, posture_weight=1, fall_penalty=0, speed_limit=None)
BOX = Task("push_box")


def test_the_obstacles_have_derls_heights_and_follow_the_seed():
    rng = np.random.default_rng(0)
    for _ in range(20):
        assert 0.599 < terrain.hill(rng).max() <= 1.2
        assert set(np.abs(np.diff(terrain.steps(rng)[:, 0])).round(6)) == {0, 0.2}
        blocks = terrain.rubble(rng)
        assert 0.2 <= blocks[blocks > 0].min() < blocks.max() <= 0.3
    first, again, other = map(terrain.course, (0, 0, 1))
    assert (first == again).all()
    assert (first != other).mean() > 0.3
    assert rules_of(Task("variable_terrain", seed=1, courses=1)).heights.tolist() == other.tolist()


def test_the_ground_that_is_observed_is_the_ground_of_the_stored_model(pogo):
    model = mujoco.MjModel.from_xml_string(model_xml(pogo, LifetimeConfig(task=TERRAIN)))
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    mujoco.mj_forward(model, data)
    # On lines of the grid, where triangles and bilinear patches agree.
    points = np.column_stack([rng.uniform(1, 70, 300), 0.5 * rng.integers(-14, 15, 300) + 1e-4])
    down = np.array([0.0, 0, -1])
    hit = [mujoco.mj_ray(model, data, (*at, 5), down, None, 1, -1, None) for at in points]
    assert np.ptp(hit) > 0.6
    np.testing.assert_allclose(rules_of(TERRAIN).ground(points), 5 - np.array(hit), atol=0.006)


def test_height_and_falls_are_measured_from_the_ground_beneath():
    heights = rules_of(TERRAIN).heights[:, 16]
    row = np.argmax(heights)
    x, top = 3 + 0.1 * row, heights[row]

    def standing(height, y=0, turn=(0, 0, 0)):
        there = creature(at=(x, y, top + height), turn=turn)
        return step(there, before=there, task=TERRAIN)

    episodes, timestep = standing(0.41)
    assert not timestep.died
    assert episodes.observation[0] == pytest.approx(0.41, abs=1e-4)
    # The middle row of the grid runs from 0.8 m behind to 2.4 m ahead, and turns with the head.
    ahead = heights[row - 8 : row + 25 : 4] - top
    np.testing.assert_allclose(episodes.observation[132 + 18 : 132 + 27], ahead, atol=1e-3)
    behind = heights[row + 8 : row - 25 : -4] - top
    turned = standing(0.5, turn=(180, 0, 0))[0].observation
    np.testing.assert_allclose(turned[132 + 18 : 132 + 27], behind, atol=1e-3)
    assert standing(0.39)[1].died
    assert standing(1.0, y=7.1)[1].died


def test_the_box_pays_for_coming_near_and_twice_for_moving_it_to_the_goal():
    before = creature(box=(2, 0))
    _, walked = step(creature(at=(0.02, 0, 0.8), box=(2, 0)), before=before, task=BOX)
    assert (walked.terms["approach"], walked.terms["progress"]) == pytest.approx((1.2, 0), abs=1e-4)
    _, pushed = step(creature(at=(0.02, 0, 0.8), box=(2.02, 0)), before=before, task=BOX)
    assert (pushed.terms["approach"], pushed.terms["progress"]) == pytest.approx((0, 2.4), abs=1e-4)
    assert (walked.advance, pushed.advance) == pytest.approx((0, 0.02), abs=1e-6)
    assert step(creature(box=(5, 0)), before=before, task=BOX)[1].blew_up


def test_the_box_and_the_goal_are_observed_from_the_head():
    there = creature(turn=(90, 0, 0), box=(2, 1))
    observation = step(there, before=there, task=BOX)[0].observation
    np.testing.assert_allclose(observation[132:], [1, -2, -1, -10, 0, -0.5], atol=1e-5)


def test_each_episode_has_the_box_somewhere_beyond_reach():
    episodes = jax.jit(environment(task=BOX).reset, static_argnums=1)(jax.random.key(0), 500)
    places = episodes.creatures.prop_positions[:, 0, :3]
    np.testing.assert_allclose(places.min(axis=0), [1.15, -0.3, 0.25], atol=0.01)
    np.testing.assert_allclose(places.max(axis=0), [1.75, 0.3, 0.25], atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("task", [TERRAIN, BOX], ids=lambda task: task.name)
def test_a_trained_policy_beats_an_untrained_one(task, quadruped, small):
    brief = dataclasses.replace(task, episode_steps=100)

    def after(steps):
        lifetime = dataclasses.replace(small.lifetime, num_steps=steps, fitness_episodes=16)
        settings = dataclasses.replace(small, lifetime=lifetime, task=brief)
        return train_lifetime(Job(0, 0, quadruped, settings))

    untrained, trained = after(1), after(100_000)
    assert trained.measures.fitness > 1.5 * untrained.measures.fitness > 0
