"""DERL's box pushing: walk to a box, and move it to a goal."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from darlei.physics.interface import POSITIONS, Body, Creatures
from darlei.tasks.rules import Rules, approach, in_level_axes

# In metres and kilograms. The box starts `GAP` beyond the body's reach, give or take `SCATTER`.
SIDE, MASS, FRICTION = 0.5, 3.0, 0.4
GAP, SCATTER = 1.0, 0.3
GOAL = np.array([12.0, 0.0])
BOX_WEIGHT = 2.0


class PushBox(Rules):
    """The creature heads for the box, and is paid for the box's progress toward the goal."""

    def furnish(self, world: mujoco.MjSpec) -> None:
        add_box(world, "box", SIDE, MASS)
        cube = mujoco.mjtGeom.mjGEOM_BOX
        mark = {"pos": (*GOAL, 0), "size": (SIDE, SIDE, 0.002), "rgba": (0.2, 0.7, 0.45, 1)}
        world.worldbody.add_geom(name="goal", type=cube, contype=0, conaffinity=0, **mark)

    def start(self, body: Body, creatures: Creatures, key: jax.Array) -> Creatures:
        place = place_beyond_reach(body, creatures.qpos.shape[:-1], key)
        return creatures._replace(qpos=creatures.qpos.at[..., POSITIONS : POSITIONS + 2].set(place))

    def target(self, creatures: Creatures) -> jax.Array:
        return creatures.prop_positions[..., :2]

    def observe(self, body: Body, creatures: Creatures, last_action: jax.Array) -> jax.Array:
        """Adds the way to the box, the box's way to the goal, and the box's velocity."""
        box = self.target(creatures)
        ways = (
            box - creatures.head_position[..., :2],
            GOAL - box,
            creatures.prop_velocities[..., :2],
        )
        seen = [in_level_axes(creatures, way) for way in ways]
        return jnp.concatenate([super().observe(body, creatures, last_action), *seen], axis=-1)

    def advance(self, before: Creatures, after: Creatures) -> jax.Array:
        return approach(self.target(before), self.target(after), jnp.asarray(GOAL))

    def reward_terms(
        self, body: Body, before: Creatures, after: Creatures, action: jax.Array
    ) -> dict[str, jax.Array]:
        """Also pays for nearing the box. Both terms are falls in a distance, so no detour pays."""
        terms = super().reward_terms(body, before, after, action)
        gaps = [self.target(now) - now.head_position[..., :2] for now in (before, after)]
        closer = approach(gaps[0], gaps[1], jnp.zeros(2)) / body.control_step
        return terms | {"progress": BOX_WEIGHT * terms["progress"], "approach": closer}


def place_beyond_reach(body: Body, shape: tuple[int, ...], key: jax.Array) -> jax.Array:
    """Draws the (x, y) at which each creature's prop starts."""
    scatter = jax.random.uniform(key, (*shape, 2), minval=-SCATTER, maxval=SCATTER)
    return jnp.array([body.reach + GAP, 0]) + scatter


def add_box(world: mujoco.MjSpec, name: str, side: float, mass: float) -> None:
    """Adds a loose cube, whose body, joint and geom are all called `name`."""
    box = world.worldbody.add_body(name=name, pos=(4, 0, side / 2))
    box.add_freejoint(name=name)
    # Without the priority it would take the floor's friction, and tip instead of sliding.
    box.add_geom(
        name=name,
        type=mujoco.mjtGeom.mjGEOM_BOX,
        size=(side / 2,) * 3,
        mass=mass,
        friction=(FRICTION, 0.1, 0.1),
        priority=1,
        rgba=(0.9, 0.62, 0.2, 1),
    )
