"""DERL's variable terrain, and the height fields that it and other uneven ground are made of.

The terrain is a seeded course of hills, steps and rubble on the way to the target.
"""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.scipy.ndimage import map_coordinates

from darlei.physics.interface import Body, Creatures
from darlei.physics.world import FLOOR_FRICTION
from darlei.tasks.rules import HEIGHT_SAMPLES, Rules, around

# In metres. The course begins beyond the reach of any body at its start.
START, LENGTH, WIDTH = 3.0, 60.0, 16.0
CELL = np.array([0.1, 0.5])
SHAPE = round(LENGTH / CELL[0]) + 1, round(WIDTH / CELL[1]) + 1
CORNER = np.array([START, -WIDTH / 2])
LEFT = np.array([0.0, 1.0])


def hill(rng: np.random.Generator) -> np.ndarray:
    """Draws the heights of a hill that is 0.6 to 1.2 m high, and 6 to 10 m long."""
    along = np.linspace(0, np.pi, rng.integers(61, 102))
    return rng.uniform(0.6, 1.2) * np.sin(along)[:, None] ** 2


def steps(rng: np.random.Generator) -> np.ndarray:
    """Draws the heights of two to four steps of 0.2 m, each 0.8 m deep, up and then down."""
    up = np.arange(1, rng.integers(2, 5) + 1)
    return 0.2 * np.repeat(np.r_[up, up[::-1]], 8)[:, None]


def rubble(rng: np.random.Generator) -> np.ndarray:
    """Draws the heights of 4 to 6 m in which a third of the ground has a block of 0.2 to 0.3 m."""
    size = rng.integers(10, 16), SHAPE[1]
    return np.repeat(rng.uniform(0.2, 0.3, size) * (rng.random(size) < 1 / 3), 4, axis=0)


def course(seed: int) -> np.ndarray:
    """Returns heights by (x, y) cell: shuffled rounds of the three obstacles, 1 to 2 m apart."""
    rng, heights, row = np.random.default_rng(seed), np.zeros(SHAPE), 1
    while True:
        for kind in rng.permutation(3):
            obstacle = (hill, steps, rubble)[kind](rng)
            if row + len(obstacle) >= len(heights):
                return heights.round(3)
            heights[row : row + len(obstacle)] = obstacle
            row += len(obstacle) + int(rng.integers(10, 21))


class VariableTerrain(Rules):
    """The paper's task on a course of obstacles, whose heights the creature observes.

    Leaving the course's side counts as a fall. Several `courses` lie side by side, from smooth to
    `roughness`, and each episode is on one.
    """

    def __init__(self, seed: int = 0, roughness: float = 1.0, courses: int = 1) -> None:
        lanes = [roughness * (n + 1) / courses * course(seed + n) for n in range(courses)]
        self.courses = courses
        self.heights = np.hstack([lanes[0], *(lane[:, 1:] for lane in lanes[1:])])

    def furnish(self, world: mujoco.MjSpec) -> None:
        add_height_field(world, "course", self.heights, CORNER, CELL)

    def ground(self, points: jax.Array) -> jax.Array:
        return heights_at(points, self.heights, CORNER, CELL)

    def start(self, body: Body, creatures: Creatures, key: jax.Array) -> Creatures:
        if self.courses == 1:
            return creatures
        middle = WIDTH * jax.random.randint(key, creatures.qpos.shape[:-1], 0, self.courses)
        return creatures._replace(qpos=creatures.qpos.at[..., 1].add(middle), task_state=middle)

    def target(self, creatures: Creatures) -> jax.Array:
        ahead = super().target(creatures)
        return ahead if self.courses == 1 else ahead + creatures.task_state[..., None] * LEFT

    def observe(self, body: Body, creatures: Creatures, last_action: jax.Array) -> jax.Array:
        sideways = self._sideways(creatures)[..., None] / (WIDTH / 2)
        seen = super().observe(body, creatures, last_action), relief(self, creatures), sideways
        return jnp.concatenate(seen, -1)

    def has_fallen(self, body: Body, creatures: Creatures) -> jax.Array:
        has_left = jnp.abs(self._sideways(creatures)) > WIDTH / 2 - 1
        return super().has_fallen(body, creatures) | has_left

    def _sideways(self, creatures: Creatures) -> jax.Array:
        return creatures.head_position[..., 1] - self.target(creatures)[..., 1]


def add_height_field(
    world: mujoco.MjSpec, name: str, heights: np.ndarray, corner: np.ndarray, cell: np.ndarray
) -> None:
    """Adds uneven ground to `world`.

    `heights` is indexed by (x, y), in steps of `cell` from `corner`. Its lowest value is 0.
    """
    half = cell * np.subtract(heights.shape, 1) / 2
    world.add_hfield(
        name=name,
        nrow=heights.shape[1],
        ncol=heights.shape[0],
        size=(*half, heights.max(), 1),
        userdata=heights.T.ravel(),
    )
    world.worldbody.add_geom(
        name=name,
        type=mujoco.mjtGeom.mjGEOM_HFIELD,
        hfieldname=name,
        # Just under the floor, whose contacts are exact and cheap where the field is flat.
        pos=(*(corner + half), -0.005),
        friction=FLOOR_FRICTION,
    )


def heights_at(
    points: jax.Array, heights: np.ndarray, corner: np.ndarray, cell: np.ndarray
) -> jax.Array:
    """Interpolates a field of `add_height_field` at `points`, whose last axis is (x, y)."""
    cells = jnp.unstack((points - corner) / cell, axis=-1)
    return map_coordinates(heights, cells, order=1, mode="nearest")


def relief(rules: Rules, creatures: Creatures) -> jax.Array:
    """Returns the heights of the ground around the head, above the ground beneath it."""
    points = around(creatures, HEIGHT_SAMPLES)
    return rules.ground(points) - rules.ground(creatures.head_position[..., :2])[..., None]
