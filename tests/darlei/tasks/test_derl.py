"""Each of DERL's tasks against values worked out by hand. A step takes 1/60 s."""

from typing import get_args

import jax
import mujoco
import numpy as np
import pytest

import darlei
from darlei.settings import DerlTaskName, LifetimeConfig, Task
from darlei.tasks.building import build_world, model_xml
from darlei.tasks.catalogue import rules_of
from darlei.tasks.derl import PropState
from tests.darlei.tasks.written_down import creature, environment, remembering, step, with_prop

pytestmark = pytest.mark.usefixtures("unoptimised")

TAN, COS, SIN = 0.176327, 0.984808, 0.173648  # Of 10°.


def at(x, y=0, z=0.8, **pose):
    return creature(at=(x, y, z), **pose)


def paid(timestep):
    return {
        name: pytest.approx(float(term), abs=2e-3) for name, term in timestep.terms.items() if term
    }


def started(name, worlds=1):
    reset = jax.jit(environment(task=Task(name)).reset, static_argnums=1)
    return reset(jax.random.key(0), worlds).creatures


def test_standing_and_falling_earn_nothing_and_effort_costs_little():
    task = Task("incline")
    assert paid(step(at(0), task=task)[1]) == {}
    assert paid(step(at(0), action=(0.5, 3, 1), task=task)[1]) == {"effort": -0.00125}
    _, fell = step(at(0.05, z=0.3), task=task)
    assert (fell.died, fell.reward) == (True, 0)


def test_patrol_pays_for_reaching_a_goal_and_then_turns_round():
    task, first = Task("patrol"), np.float32([2, 0])
    np.testing.assert_array_equal(started("patrol").task_state[0, 0], first)
    episodes, neared = step(at(1.45), before=remembering(at(1.4), first), task=task)
    assert paid(neared) == {"progress": 5}
    np.testing.assert_allclose(episodes.observation[132:], [0.55, 0], atol=1e-6)
    episodes, arrived = step(at(1.55), before=remembering(at(1.45), first), task=task)
    assert (paid(arrived), arrived.ended) == ({"progress": 10, "goal": 10}, False)
    np.testing.assert_allclose(episodes.observation[132:], [-3.55, 0], atol=1e-6)
    _, lingered = step(at(1.6), before=remembering(at(1.55), -first), task=task)
    assert paid(lingered) == {"progress": -5}


def test_point_navigation_ends_in_success_and_draws_a_new_goal():
    task, goal = Task("point_navigation"), np.float32([3, 4])
    _, neared = step(at(0.03, 0.04), before=remembering(at(0), goal), task=task)
    assert (paid(neared), neared.ended) == ({"progress": 5}, False)
    episodes, arrived = step(at(3, 3.6), before=remembering(at(3, 3.4), goal), task=task)
    assert paid(arrived) == {"progress": 20, "goal": 10}
    assert (arrived.succeeded, arrived.died, arrived.timed_out) == (True, False, False)
    assert (episodes.length, *episodes.creatures.qpos[:2]) == (0, 0, 0)
    assert (episodes.creatures.task_state != goal).all()
    x, y = started("point_navigation", 500).task_state[:, 0].T
    spans = [np.hypot(x, y), np.degrees(np.arctan2(y, x)) / 30]
    np.testing.assert_allclose(np.quantile(spans, [0, 1], axis=1), [[3, -3], [6, 3]], atol=0.06)


def test_obstacles_pay_for_speed_are_sensed_as_heights_and_cannot_be_walked_round():
    task = Task("obstacles")
    assert paid(step(at(0.02, 0.5), task=task)[1]) == {"progress": 1.2}
    assert step(at(0, 6.1), before=at(0, 5.9), task=task)[1].died
    (x, y), (half, _) = rules_of(task).centres[1], rules_of(task).half_sides[1]
    there = at(x - half - 1, y)
    ahead = step(there, before=there, task=task)[0].observation[132 + 18 : 132 + 27]
    # The samples lie 0.4 m apart, from 0.8 m behind the head.
    assert ahead[:6].tolist() == [0, 0, 0, 0, 0, 2]


def test_exploration_pays_once_for_each_square():
    task, there, rewards = Task("exploration"), started("exploration"), []
    for x, y in [(0.1, 0), (0.2, 0), (0.3, 0), (0, 0), (0, -0.2), (0.25, 0)]:
        episodes, timestep = step(at(x, y), before=there, task=task)
        there = remembering(at(x, y), episodes.creatures.task_state)
        rewards.append(timestep.reward)
    assert rewards == [0, 1, 0, 0, 1, 0]
    # The squares around it, from the right to the left, and within those from behind to ahead.
    assert episodes.observation[132:].tolist() == [0, 1, 1, 0, 0, 1, 1, 1, 1]
    assert (
        step(at(40.5), before=remembering(at(40), there.task_state[0, 0]), task=task)[1].reward == 0
    )


def test_escape_pays_for_distance_from_the_centre_in_any_direction_until_the_rim():
    task = Task("escape")
    assert paid(step(at(-0.63, 0.84), before=at(-0.6, 0.8), task=task)[1]) == {"progress": 3}
    _, escaped = step(at(0, -10.05, 2), before=at(0, -9.95, 2), task=task)
    assert (paid(escaped), escaped.succeeded) == ({"progress": 6}, True)
    assert step(at(0, -9, 1.3), before=at(0, -9, 1.3), task=task)[1].died


def test_the_incline_pays_for_speed_and_measures_height_from_the_slope():
    task, floor = Task("incline"), 10 * TAN
    episodes, climbed = step(at(10, z=floor + 0.5), before=at(9.98, z=floor + 0.5), task=task)
    assert paid(climbed) == {"progress": 1.2}
    assert episodes.observation[0] == pytest.approx(0.5, abs=1e-5)
    assert step(at(10, z=floor + 0.39), before=at(10, z=floor + 0.5), task=task)[1].died
    head = started("incline").head_position[0, 0]
    np.testing.assert_allclose(head, [-0.8 * SIN, 0, 0.8 * COS], atol=1e-5)


@pytest.mark.parametrize("name", ["push_box_incline", "manipulate_ball"])
def test_a_prop_pays_for_coming_near_a_first_touch_and_moving_it_to_its_goal(name):
    def moved(head, prop, start=2, touches=False, has_touched=False):
        state = PropState(np.float32([6, 0]), has_touched)
        before = remembering(with_prop((start, 0)), state)
        return step(
            with_prop((prop, 0), touches, at=(head, 0, 0.8)), before=before, task=Task(name)
        )

    assert paid(moved(0.02, 2)[1]) == {"approach": 2}
    episodes, pushed = moved(0.03, 2.03, touches=True)
    assert paid(pushed) == {"touch": 10, "progress": 3}
    np.testing.assert_allclose(episodes.observation[132:], [2, 0, 3.97, 0, 0.5, 0, 1], atol=1e-5)
    assert paid(moved(0.03, 2.03, touches=True, has_touched=True)[1]) == {"progress": 3}
    _, arrived = moved(0.2, 5.6, start=5.4, has_touched=True)
    assert (paid(arrived), arrived.succeeded) == ({"progress": 20, "goal": 10}, True)


@pytest.mark.parametrize("name", ["escape", "incline"])
def test_the_ground_that_is_observed_is_the_ground_that_is_simulated(name, pogo):
    model = mujoco.MjModel.from_xml_string(model_xml(pogo, LifetimeConfig(task=Task(name))))
    data, down = mujoco.MjData(model), np.array([0.0, 0, -1])
    mujoco.mj_forward(model, data)
    points = 0.5 * np.random.default_rng(0).integers(2, 20, (50, 2)) * (1, -1) + 1e-4
    hit = [mujoco.mj_ray(model, data, (*point, 5), down, None, 1, -1, None) for point in points]
    assert np.ptp(hit) > 0.6
    np.testing.assert_allclose(rules_of(Task(name)).ground(points), 5 - np.array(hit), atol=0.006)


@pytest.mark.parametrize("name", get_args(DerlTaskName))
def test_each_task_refuses_an_arena(name, pogo):
    with pytest.raises(darlei.InputError, match="cannot run in an arena"):
        build_world(pogo, Task(name), darlei.Arena(radius=2))


def test_several_courses_rise_in_roughness_and_an_episode_keeps_to_its_own():
    task = Task("variable_terrain", seed=5, roughness=0.6, courses=3)
    along = np.column_stack([np.arange(3, 60, 0.1), np.full(570, 1.5)])
    for lane, roughness in enumerate((0.2, 0.4, 0.6)):
        alone = rules_of(Task("variable_terrain", seed=5 + lane, roughness=roughness, courses=1))
        beside = rules_of(task).ground(along + np.array([0, 16 * lane]))
        np.testing.assert_allclose(beside, alone.ground(along), atol=1e-4)
    standing = step(at(0, 32), before=remembering(at(0, 32), 32.0), task=task)[1]
    assert (standing.reward, standing.died) == (0, False)
    assert step(at(0, 23.1), before=remembering(at(0, 22.9), 16.0), task=task)[1].died


def test_by_default_rough_ground_pays_nothing_for_standing_and_has_a_smooth_course():
    task = Task("variable_terrain")
    assert step(at(0), before=remembering(at(0), 0.0), task=task)[1].reward == 0
    assert (
        rules_of(task).ground(np.column_stack([np.arange(3, 60, 0.1), np.zeros(570)])).max() < 0.13
    )
    assert Task(speed_limit=3).renamed("variable_terrain") == Task(
        "variable_terrain", speed_limit=3
    )
    assert task.renamed("flat") == Task()
