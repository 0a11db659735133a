"""The task's numbers, on states that are written down and not simulated."""

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from darlei import Rules
from darlei.settings import Task
from tests.darlei.tasks.written_down import creature, environment, padded, step

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_observation():
    after = creature(
        at=(0, 0, 0.7),
        turn=(90, 0, 30),
        joints=(0.25, 0.0),
        speeds=(5, -10),
        moving=(0, 2, 0, 0.1, 0.2, 0.3),
        feet=(10, 20, 30, 1, 2, 3),
    )
    head = [0.7, 2, 0, 0, 0.1, 0.2, 0.3, np.pi / 2, np.pi / 6, -np.pi / 2, np.sqrt(0.75), 0]
    feet = padded([1, 2, 3, 0.1, 0.2, 0.3], 60)
    expected = [*head, *padded([0.5, -1]), *padded([1, -2]), *feet, *padded([0.5, -1])]
    # The second action is out of range, and the third is for a joint that the body lacks.
    episodes, _ = step(after, action=(0.5, -3, 1))
    np.testing.assert_allclose(episodes.observation, expected, atol=1e-6)


def test_velocity_and_angles_match_scipy_for_any_turn():
    for turn in np.random.default_rng(0).uniform(-1, 1, (10, 3)) * (180, 89, 180):
        observation = step(creature(turn=turn, moving=(1, 2, 3, 0, 0, 0)))[0].observation
        rotation = Rotation.from_euler("ZYX", turn, degrees=True)
        np.testing.assert_allclose(observation[1:4], rotation.inv().apply([1, 2, 3]), atol=1e-5)
        yaw, _, roll = np.radians(turn)
        matrix = rotation.as_matrix()
        expected = [yaw, roll, -yaw, matrix[2, 2], matrix[0, 0]]
        np.testing.assert_allclose(observation[7:12], expected, atol=1e-4)


def test_each_reward_term():
    after = creature(at=(0.02, 0, 0.8), turn=(60, 0, 0), joints=(0.499, 0.0), speeds=(5, 10))
    _, timestep = step(after, action=(0.5, -1))
    expected = {
        "progress": 0.02 * 60,
        "alive": 0.5,
        "upright": 0.1,
        "heading": 0.5 * 0.5 / 0.8,
        "action": -0.005 * 1.25,
        "effort": -0.05 * (0.5 + 2),
        "joint_limit": -0.1,  # The second joint is at its low end, which costs nothing.
        "death": 0,
    }
    assert timestep.terms == pytest.approx(expected, abs=1e-6)
    assert timestep.reward == pytest.approx(sum(expected.values()), abs=1e-6)


class PaidForHeight(Rules):
    def reward_terms(self, body, before, after, action):
        return {"height": after.head_position[..., 2]}


def test_effort_is_measured_whatever_the_reward_has():
    after = creature(joints=(0.4, 0.0), speeds=(5, 10))
    for task in (Task(), Task(PaidForHeight)):
        assert step(after, action=(0.5, -1), task=task)[1].effort == pytest.approx(0.05 * 2.5)


@pytest.mark.parametrize(
    ("turn", "upright", "heading"),
    [((0, 21, 0), 0.1, 0.5), ((0, 22, 0), 0, 0.5), ((180, 0, 0), 0.1, -0.625)],
)
def test_posture_thresholds(turn, upright, heading):
    terms = step(creature(turn=turn))[1].terms
    assert (terms["upright"], terms["heading"]) == pytest.approx((upright, heading))


def test_progress_is_exact_for_a_step_that_float32_loses_beside_a_kilometre():
    assert step(creature(at=(1e-5, 0, 0.8)))[1].advance == pytest.approx(1e-5, rel=1e-4)
    assert step(creature(at=(0, 0.5, 0.8)))[1].advance == pytest.approx(-0.25 / 2000, rel=1e-4)


def test_death_replaces_every_other_term_and_starts_a_new_episode():
    assert not step(creature(at=(0.1, 0, 0.401)))[1].died
    episodes, timestep = step(creature(at=(0.1, 0, 0.399)), action=(1, 1), length=9, earned=7.0)
    assert {name: term for name, term in timestep.terms.items() if term} == {"death": -2}
    assert (timestep.died, timestep.blew_up, timestep.length, timestep.total_reward) == (
        1,
        0,
        10,
        5,
    )
    assert (episodes.length, episodes.total_reward) == (0, 0)
    np.testing.assert_allclose(episodes.creatures.qpos[:7], [0, 0, 0.8, 1, 0, 0, 0])
    assert not episodes.observation[-20:].any()


def test_a_fall_penalty_and_a_speed_limit():
    task = Task(fall_penalty=100, speed_limit=1.5)
    assert step(creature(at=(0.1, 0, 0.399)), task=task)[1].reward == -102
    slow, fast = (step(creature(at=(x, 0, 0.8)), task=task)[1].terms for x in (0.02, 0.05))
    assert (slow["speeding"], fast["speeding"]) == pytest.approx((0, 1.5 - 3), abs=1e-5)
    assert fast["progress"] == pytest.approx(3)


def test_the_thousandth_step_is_a_time_out_unless_the_creature_dies():
    assert not step(creature(), length=998)[1].ended
    episodes, timestep = step(creature(), length=999)
    assert (timestep.timed_out, timestep.died, episodes.length) == (True, False, 0)
    assert timestep.reward == pytest.approx(1.1)
    assert not step(creature(at=(0, 0, 0.1)), length=999)[1].timed_out


@pytest.mark.parametrize(
    "state",
    [
        {"at": (np.nan, 0, 0.8)},
        {"at": (5, 0, 0.8)},
        {"moving": (100, 0, 0, 0, 0, 0)},
        {"moving": (0, 0, 0, 0, -1000, 0)},
        {"speeds": (0, 1000)},
        {"feet": (np.inf,)},
    ],
)
@pytest.mark.parametrize(("earned", "kept"), [(500.0, -2), (-30.0, -32)])
def test_a_blow_up_earns_nothing_and_forfeits_what_the_episode_had_gained(state, earned, kept):
    episodes, timestep = step(creature(**state), earned=earned)
    assert (timestep.blew_up, timestep.died, timestep.advance, timestep.reward) == (
        True,
        True,
        0,
        -2,
    )
    assert timestep.total_reward == kept
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((episodes, timestep)))


def test_a_reset_moves_real_joints_a_little_and_within_their_ranges():
    episodes = jax.jit(environment().reset, static_argnums=1)(jax.random.key(0), 500)
    for values, low, high in (
        (episodes.creatures.joint_positions, [-0.2, 0], [0.2, 0.2]),
        (episodes.creatures.joint_velocities, [-0.1, -0.1], [0.1, 0.1]),
    ):
        np.testing.assert_allclose(np.min(values, axis=(0, 1)), padded(low), atol=0.005)
        np.testing.assert_allclose(np.max(values, axis=(0, 1)), padded(high), atol=0.005)


@pytest.mark.parametrize(("drop_height", "expected"), [(2.0, 2.0), (0.5, 0.8)])
def test_a_body_can_be_dropped_but_never_starts_in_the_ground(drop_height, expected):
    task = environment(task=Task(drop_height=drop_height))
    creatures = jax.jit(task.reset, static_argnums=1)(jax.random.key(0), 1).creatures
    assert creatures.head_position.item(2) == pytest.approx(expected)
