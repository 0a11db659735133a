"""The eight test tasks of DERL (Gupta and others, 2021), at sizes that suit a CPU.

In all of them effort has a small cost, and standing earns nothing.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from darlei.physics.interface import HEAD_POSITIONS, POSITIONS, Body, Creatures
from darlei.tasks.push_box import add_box, place_beyond_reach
from darlei.tasks.rules import HEIGHT_SAMPLES, Rules, approach, around, in_level_axes
from darlei.tasks.terrain import add_height_field, heights_at, relief

EFFORT_COST = 0.001
# The pay for each metre gained toward a goal, and for coming within `GOAL_RADIUS` metres of it.
REACH_PAY, GOAL_PAY, GOAL_RADIUS = 100.0, 10.0, 0.5


class DerlTask(Rules):
    """The base class of these tasks. Unless `pay` is overridden, it pays for speed along x."""

    fall_reward = 0.0

    def advance(self, before: Creatures, after: Creatures) -> jax.Array:
        return after.head_position[..., 0] - before.head_position[..., 0]

    def pay(self, body: Body, before: Creatures, after: Creatures) -> dict[str, jax.Array]:
        """Returns the task's own reward terms, to which the cost of effort is added."""
        return {"progress": self.advance(before, after) / body.control_step}

    def reward_terms(
        self, body: Body, before: Creatures, after: Creatures, action: jax.Array
    ) -> dict[str, jax.Array]:
        return self.pay(body, before, after) | {
            "effort": -EFFORT_COST * jnp.sum(action**2, axis=-1)
        }

    def senses(self, creatures: Creatures) -> list[jax.Array]:
        """Returns what the task adds to the observation, each shaped (world, creature, feature)."""
        return []

    def observe(self, body: Body, creatures: Creatures, last_action: jax.Array) -> jax.Array:
        own = super().observe(body, creatures, last_action)
        return jnp.concatenate([own, *self.senses(creatures)], axis=-1)


class GoalTask(DerlTask):
    """The base class of the tasks that pay for bringing the head to its `target`."""

    advance = Rules.advance

    def marked_goal(self, creatures: Creatures) -> jax.Array:
        return self.target(creatures)

    def pay(self, body: Body, before: Creatures, after: Creatures) -> dict[str, jax.Array]:
        has_arrived = is_near(after.head_position, self.target(before))
        return {"progress": REACH_PAY * self.advance(before, after), "goal": GOAL_PAY * has_arrived}

    def senses(self, creatures: Creatures) -> list[jax.Array]:
        way = self.target(creatures) - creatures.head_position[..., :2]
        return [in_level_axes(creatures, way)]


def is_near(position: jax.Array, goal: jax.Array) -> jax.Array:
    """Says whether `position` is within `GOAL_RADIUS` of `goal`, seen from above."""
    return jnp.linalg.norm(position[..., :2] - goal, axis=-1) < GOAL_RADIUS


def _from_origin(creatures: Creatures) -> jax.Array:
    return jnp.linalg.norm(creatures.head_position[..., :2], axis=-1)


def random_way(
    key: jax.Array, shape: tuple[int, ...], lengths: tuple[float, float], widest_degrees: float
) -> jax.Array:
    """Draws (x, y) vectors with a length between `lengths`, and within `widest_degrees` of x."""
    length, angle = jax.random.uniform(key, (2, *shape))
    angle = jnp.radians(widest_degrees) * (2 * angle - 1)
    length = lengths[0] + length * (lengths[1] - lengths[0])
    return length[..., None] * jnp.stack([jnp.cos(angle), jnp.sin(angle)], axis=-1)


class Patrol(GoalTask):
    """The creature goes back and forth between two goals. The `task_state` is the present one."""

    first_goal = np.array([2.0, 0.0])  # The other is as far behind the start.

    def start(self, body: Body, creatures: Creatures, key: jax.Array) -> Creatures:
        first = self.first_goal + jnp.zeros_like(creatures.head_position[..., :2])
        return creatures._replace(task_state=first)

    def next_state(self, body: Body, before: Creatures, after: Creatures) -> jax.Array:
        goal = before.task_state
        return jnp.where(is_near(after.head_position, goal)[..., None], -goal, goal)

    def target(self, creatures: Creatures) -> jax.Array:
        return creatures.task_state


class PointNavigation(GoalTask):
    """The creature reaches a goal that is drawn for each episode, and kept as the `task_state`."""

    goal_distances, widest_degrees = (3.0, 6.0), 90

    def start(self, body: Body, creatures: Creatures, key: jax.Array) -> Creatures:
        goal = random_way(key, creatures.qpos.shape[:-1], self.goal_distances, self.widest_degrees)
        return creatures._replace(task_state=goal)

    def target(self, creatures: Creatures) -> jax.Array:
        return creatures.task_state

    def has_succeeded(self, body: Body, creatures: Creatures) -> jax.Array:
        return is_near(creatures.head_position, creatures.task_state)


# Obstacles, in metres. A box lies somewhere in each plot of a grid that begins at x = `FIRST_ROW`.
FIRST_ROW, PLOT, ROWS, COLUMNS = 3.0, 4.0, 6, 3
OBSTACLE_SIDES, OBSTACLE_HEIGHT = (0.5, 1.5), 2.0
COURSE_WIDTH = COLUMNS * PLOT


class Obstacles(DerlTask):
    """The creature runs between tall boxes. Leaving the course's side counts as a fall.

    An episode starts anywhere in the width of the middle plot.
    """

    def __init__(self, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        plots = np.array(list(np.ndindex(ROWS, COLUMNS)))
        self.half_sides = rng.uniform(*OBSTACLE_SIDES, plots.shape) / 2
        within = rng.uniform(self.half_sides, PLOT - self.half_sides)
        self.centres = (FIRST_ROW, -COURSE_WIDTH / 2) + PLOT * plots + within

    def furnish(self, world: mujoco.MjSpec) -> None:
        for centre, half_sides in zip(self.centres, self.half_sides, strict=True):
            world.worldbody.add_geom(
                type=mujoco.mjtGeom.mjGEOM_BOX,
                pos=(*centre, OBSTACLE_HEIGHT / 2),
                size=(*half_sides, OBSTACLE_HEIGHT / 2),
                rgba=(0.62, 0.66, 0.73, 1),
            )

    def start(self, body: Body, creatures: Creatures, key: jax.Array) -> Creatures:
        sideways = PLOT * (jax.random.uniform(key, creatures.qpos.shape[:-1]) - 0.5)
        return creatures._replace(qpos=creatures.qpos.at[..., 1].add(sideways))

    def senses(self, creatures: Creatures) -> list[jax.Array]:
        points = around(creatures, HEIGHT_SAMPLES)
        is_within = jnp.abs(points[..., None, :] - self.centres) < self.half_sides
        sideways = creatures.head_position[..., 1:2] / (COURSE_WIDTH / 2)
        return [OBSTACLE_HEIGHT * is_within.all(axis=-1).any(axis=-1), sideways]

    def has_fallen(self, body: Body, creatures: Creatures) -> jax.Array:
        has_left = jnp.abs(creatures.head_position[..., 1]) > COURSE_WIDTH / 2
        return super().has_fallen(body, creatures) | has_left


# Exploration's field. A square's side is in metres, and the start is in the middle of one.
SQUARE, SQUARES_ACROSS = 0.25, 256
_BITS = 32
_NEARBY_SQUARES = np.stack(np.meshgrid(*[SQUARE * np.arange(-1, 2)] * 2), -1)


class Exploration(DerlTask):
    """The creature visits as many squares of a field as it can.

    The `task_state` has a bit for each square, which is set once the head has been above it.
    """

    def start(self, body: Body, creatures: Creatures, key: jax.Array) -> Creatures:
        unvisited = jnp.zeros((*creatures.qpos.shape[:-1], SQUARES_ACROSS**2 // _BITS), jnp.uint32)
        creatures = creatures._replace(task_state=unvisited)
        return creatures._replace(task_state=self.next_state(body, creatures, creatures))

    def next_state(self, body: Body, before: Creatures, after: Creatures) -> jax.Array:
        word, bit = _square_bit(after.head_position[..., None, :2])
        is_there = jnp.arange(before.task_state.shape[-1]) == word
        return before.task_state | jnp.where(is_there, bit, 0)

    def advance(self, before: Creatures, after: Creatures) -> jax.Array:
        """Returns the metres gained away from the start."""
        return _from_origin(after) - _from_origin(before)

    def pay(self, body: Body, before: Creatures, after: Creatures) -> dict[str, jax.Array]:
        return {"discovery": _is_new(before, after.head_position[..., None, :2])[..., 0]}

    def senses(self, creatures: Creatures) -> list[jax.Array]:
        return [_is_new(creatures, around(creatures, _NEARBY_SQUARES))]


def _square_bit(points: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the word and the bit of each point's square. Beyond the field the bit is 0."""
    squares = jnp.round(points / SQUARE).astype(jnp.int32) + SQUARES_ACROSS // 2
    is_within = jnp.all((squares >= 0) & (squares < SQUARES_ACROSS), axis=-1)
    word, place = jnp.divmod(
        is_within * (squares[..., 0] * SQUARES_ACROSS + squares[..., 1]), _BITS
    )
    return word, is_within.astype(jnp.uint32) << place.astype(jnp.uint32)


def _is_new(creatures: Creatures, points: jax.Array) -> jax.Array:
    """Returns 1 for each point whose square the creature has not yet visited, and else 0."""
    word, bit = _square_bit(points)
    return (~jnp.take_along_axis(creatures.task_state, word, axis=-1) & bit > 0).astype(float)


# Escape's bowl, in metres. The floor is level within `FLAT`, and rises by `DEPTH` to the `RIM`.
FLAT, RIM, DEPTH, BUMPS = 1.5, 10.0, 1.0, 0.15
BOWL_CELL = np.array([0.5, 0.5])
BOWL_CORNER = np.full(2, -RIM - 2)


def bowl(seed: int) -> np.ndarray:
    """Returns the heights of a bowl, by (x, y) cell, with bumps that `seed` lays out."""
    along = np.arange(BOWL_CORNER[0], -BOWL_CORNER[0] + BOWL_CELL[0], BOWL_CELL[0])
    outward = np.clip((np.hypot(along, along[:, None]) - FLAT) / (RIM - FLAT), 0, 1)
    bumps = BUMPS * np.random.default_rng(seed).random(outward.shape) * np.sqrt(outward)
    return (DEPTH * (1 - np.cos(np.pi * outward)) / 2 + bumps).round(3)


class Escape(DerlTask):
    """The creature climbs out of a bumpy bowl, and succeeds when it passes the rim."""

    def __init__(self, seed: int = 0) -> None:
        self.heights = bowl(seed)

    def furnish(self, world: mujoco.MjSpec) -> None:
        add_height_field(world, "bowl", self.heights, BOWL_CORNER, BOWL_CELL)

    def ground(self, points: jax.Array) -> jax.Array:
        return heights_at(points, self.heights, BOWL_CORNER, BOWL_CELL)

    def target(self, creatures: Creatures) -> jax.Array:
        """Returns a far point straight outward. From the very centre it lies along x."""
        return 1000 * (creatures.head_position[..., :2] + np.array([0.5, 0]))

    def advance(self, before: Creatures, after: Creatures) -> jax.Array:
        return _from_origin(after) - _from_origin(before)

    def senses(self, creatures: Creatures) -> list[jax.Array]:
        return [relief(self, creatures), _from_origin(creatures)[..., None] / RIM]

    def has_succeeded(self, body: Body, creatures: Creatures) -> jax.Array:
        return _from_origin(creatures) > RIM


SLOPE = np.radians(10)
# Turns the level ground into the slope, which rises along x.
SLOPE_QUATERNION = np.array([np.cos(SLOPE / 2), 0, -np.sin(SLOPE / 2), 0])


class Incline(DerlTask):
    """The creature runs up a slope. The floor itself is tilted, and it starts square to that."""

    def furnish(self, world: mujoco.MjSpec) -> None:
        world.geom("floor").quat = SLOPE_QUATERNION

    def ground(self, points: jax.Array) -> jax.Array:
        return np.tan(SLOPE) * points[..., 0]

    def start(self, body: Body, creatures: Creatures, key: jax.Array) -> Creatures:
        head = creatures.qpos.at[..., :HEAD_POSITIONS]
        return creatures._replace(qpos=head.set(onto_slope(head.get())))


def onto_slope(pose: jax.Array) -> jax.Array:
    """Turns a position and a quaternion, shaped (..., 7), with the ground about the origin."""
    x, y, z, w, i, j, k = jnp.unstack(pose, axis=-1)
    cos, sin, (a, _, b, _) = np.cos(SLOPE), np.sin(SLOPE), SLOPE_QUATERNION
    position = cos * x - sin * z, y, sin * x + cos * z
    return jnp.stack([*position, a * w - b * j, a * i + b * k, a * j + b * w, a * k - b * i], -1)


class PropState(NamedTuple):
    """The `task_state` of a task with a prop: its goal, and whether it has been touched yet."""

    goal: jax.Array
    has_touched: jax.Array


class MovingAProp(DerlTask):
    """The base class of the tasks in which the creature walks to a prop, and moves it to a goal.

    A subclass furnishes a free body whose geom is named `prop`.
    """

    sensed_geoms = ("prop",)
    goal_distance: float  # Beyond the prop's start.
    widest_degrees: float  # How far from x, to either side, the goal may lie.

    def start(self, body: Body, creatures: Creatures, key: jax.Array) -> Creatures:
        shape, (place_key, goal_key) = creatures.qpos.shape[:-1], jax.random.split(key)
        place = place_beyond_reach(body, shape, place_key)
        goal = place + random_way(goal_key, shape, (self.goal_distance,) * 2, self.widest_degrees)
        return creatures._replace(
            qpos=creatures.qpos.at[..., POSITIONS : POSITIONS + 2].set(place),
            task_state=PropState(goal, jnp.zeros(shape, bool)),
        )

    def next_state(self, body: Body, before: Creatures, after: Creatures) -> PropState:
        goal, has_touched = before.task_state
        return PropState(goal, has_touched | after.touches[..., 0])

    def target(self, creatures: Creatures) -> jax.Array:
        return creatures.prop_positions[..., :2]

    def marked_goal(self, creatures: Creatures) -> jax.Array:
        return creatures.task_state.goal

    def advance(self, before: Creatures, after: Creatures) -> jax.Array:
        return approach(self.target(before), self.target(after), self.marked_goal(before))

    def pay(self, body: Body, before: Creatures, after: Creatures) -> dict[str, jax.Array]:
        gaps = [self.target(now) - now.head_position[..., :2] for now in (before, after)]
        return {
            "approach": REACH_PAY * approach(gaps[0], gaps[1], jnp.zeros(2)),
            "touch": GOAL_PAY * (after.task_state.has_touched & ~before.task_state.has_touched),
            "progress": REACH_PAY * self.advance(before, after),
            "goal": GOAL_PAY * is_near(self.target(after), self.marked_goal(after)),
        }

    def has_succeeded(self, body: Body, creatures: Creatures) -> jax.Array:
        return is_near(self.target(creatures), self.marked_goal(creatures))

    def senses(self, creatures: Creatures) -> list[jax.Array]:
        prop, velocity = self.target(creatures), creatures.prop_velocities[..., :2]
        ways = prop - creatures.head_position[..., :2], self.marked_goal(creatures) - prop, velocity
        seen = [in_level_axes(creatures, way) for way in ways]
        return [*seen, creatures.touches.astype(np.float32)]


class PushBoxIncline(Incline, MovingAProp):
    """The creature pushes a small box up the slope to a goal."""

    side, mass = 0.4, 2.0
    goal_distance, widest_degrees = 4.0, 0.0

    def furnish(self, world: mujoco.MjSpec) -> None:
        super().furnish(world)
        add_box(world, "prop", self.side, self.mass)

    def start(self, body: Body, creatures: Creatures, key: jax.Array) -> Creatures:
        creatures = super().start(body, MovingAProp.start(self, body, creatures, key), key)
        box = creatures.qpos.at[..., POSITIONS:]
        return creatures._replace(qpos=box.set(onto_slope(box.get())))


class ManipulateBall(MovingAProp):
    """The creature rolls a ball to a goal."""

    radius, mass = 0.2, 2.0
    damping = 0.08  # Of each of its six motions, so that it does not roll for ever.
    goal_distance, widest_degrees = 4.0, 30.0

    def furnish(self, world: mujoco.MjSpec) -> None:
        ball = world.worldbody.add_body(name="prop", pos=(4, 0, self.radius))
        ball.add_joint(name="prop", type=mujoco.mjtJoint.mjJNT_FREE, damping=self.damping)
        ball.add_geom(
            name="prop",
            type=mujoco.mjtGeom.mjGEOM_SPHERE,
            size=(self.radius, 0, 0),
            mass=self.mass,
            rgba=(0.84, 0.37, 0, 1),
        )
