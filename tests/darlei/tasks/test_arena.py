import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import pdist

from darlei.learning.job import Job
from darlei.learning.lifetime import train_lifetime
from darlei.morphology import Direction, Genotype, Joint, Limb
from darlei.physics.interface import Body
from darlei.physics.world import world_spec
from darlei.settings import Arena
from darlei.tasks.building import open_environment
from darlei.tasks.environment import homes, spawn_positions
from tests.darlei.tasks.written_down import environment

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_homes_are_a_grid_two_radii_apart():
    assert homes(Arena(radius=1.5, copies=5)).tolist() == [[0, 0], [0, 3], [0, 6], [3, 0], [3, 3]]
    assert homes(Arena()).tolist() == [[0, 0]]


def test_a_newborn_whose_home_is_taken_starts_behind_it():
    grid = jnp.array([[0.0, 0], [2, 0], [0, 2]])
    positions = np.array([[0.5, 0], [2.1, 0], [np.nan, np.nan]])
    born = spawn_positions(grid, positions, jnp.array([False, False, True]), 0.45)
    np.testing.assert_allclose(born, [[0.5, 0], [2.1, 0], [0, 2]])
    positions[:] = [[9, 9], [0.2, 0], [-1.2, 0]]
    born = spawn_positions(grid, positions, jnp.array([True, False, False]), 0.45)
    np.testing.assert_allclose(born[0], [-3, 0])


@pytest.mark.parametrize(("radius", "spacing"), [(0.25, 1.0), (1.0, 2.0)])
def test_bodies_never_start_inside_each_other(radius, spacing):
    grid = homes(Arena(radius=radius))
    episodes = jax.jit(environment(homes=grid).reset, static_argnums=1)(jax.random.key(0), 1)
    places = episodes.creatures.head_position[0, :, :2] + grid
    assert pdist(places).min() == pytest.approx(spacing, abs=0.02)


def test_reach_is_the_farthest_point_of_the_body_at_rest(quadruped):
    # A leg starts 0.1 m from the head's centre, and slants down at 45° for 0.35 m.
    expected = 0.45 * np.sqrt(0.5) + 0.05
    world = world_spec(quadruped, homes=[(0, 0), (3, 3)])
    assert Body.of(world.compile()).reach == pytest.approx(expected, abs=0.01)


def test_far_apart_an_arena_is_the_same_task_as_being_alone(quadruped, small):
    @jax.jit
    def first_steps(task, actions):
        def step(now, action):
            awake = np.ones(len(now.length), bool)
            now, timestep = task.step(now, action.reshape(*now.length.shape, 20), key, awake)
            return now, (timestep.reward.ravel(), timestep.died.ravel())

        return jax.lax.scan(step, task.reset(key, 4 // len(task.homes)), actions)[1]

    key, results = jax.random.key(0), []
    for arena in (Arena(), Arena(radius=5, copies=4)):
        with open_environment(quadruped, dataclasses.replace(small, arena=arena)) as task:
            results.append(jax.device_get(first_steps(task, jax.random.normal(key, (60, 4, 20)))))
    (alone, died), (together, died_together) = results
    assert 0 < died.sum(axis=1).max() < 4
    np.testing.assert_array_equal(died, died_together)
    np.testing.assert_allclose(together, alone, atol=0.02)


@pytest.mark.slow
def test_the_same_body_collides_more_at_one_metre_than_at_five(small):
    def leg(azimuth):
        hinges = Joint("x", (-30, 30), 300), Joint("y", (-30, 30), 300)
        shin = Limb("end", 0.3, Direction(azimuth, 135), hinges)
        return Limb("head", 0.4, Direction(azimuth, 90), hinges, (shin,))

    spider = Genotype(500, 500, tuple(map(leg, (0, 90, 180))))
    # Until they have begun to walk, the bodies may by chance never meet.
    lifetime = dataclasses.replace(small.lifetime, num_steps=32_768)

    def collisions(radius):
        settings = dataclasses.replace(small, lifetime=lifetime, arena=Arena(radius=radius))
        result = train_lifetime(Job(0, 0, spider, settings))
        # 32 creatures do not fill four worlds of nine, and only they count as steps.
        assert (result.steps, result.blow_ups) == (32_768, 0)
        return sum(row["collisions"] for row in result.curve)

    assert collisions(1) > collisions(5) == 0
