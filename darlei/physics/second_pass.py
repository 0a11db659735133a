"""Does costly work for only the worlds that need it, in a program whose shapes are fixed."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from darlei.physics.interface import Backend, Creatures

T = TypeVar("T")
_PARTS = 8
_MARGIN = 0.1  # Metres, for a path that bends within one control step.


def part_size(worlds: int) -> int:
    """Returns how many of that many `worlds` are done again at once."""
    return math.ceil(worlds / _PARTS)


def redone(is_chosen: jax.Array, work: Callable[..., T], inputs: tuple[Any, ...], results: T) -> T:
    """Replaces the `results` of the chosen worlds by those of `work(*inputs)`.

    The first axis of every array is the world. If none is chosen, `work` does not run.
    """
    worlds, size = len(is_chosen), part_size(len(is_chosen))

    def redo(left: jax.Array, results: T) -> tuple[jax.Array, T]:
        # A place past the last world is read as that world, and never written.
        places = jnp.flatnonzero(left, size=size, fill_value=worlds)
        new = work(*jax.tree.map(lambda x: x.at[places].get(mode="clip"), inputs))
        done = jnp.zeros(size, bool), new
        return jax.tree.map(lambda x, y: x.at[places].set(y, mode="drop"), (left, results), done)

    start = is_chosen, results
    return jax.lax.while_loop(lambda now: now[0].any(), lambda now: redo(*now), start)[1]


class BroadPhase(NamedTuple):
    """A back end that solves a world's creatures together only while two of them could touch.

    On a device every world costs the same, and MJX's solver grows with the cube of its creatures.
    MuJoCo's C engine finds such islands by itself.

    Attributes:
        alone: The back end of worlds with one creature.
        together: The back end of worlds with all of them.
        span: How far a creature can reach, from `span_of`.
    """

    alone: Backend
    together: Backend
    span: Any

    def with_buffers(self, worlds: int, copies: int) -> BroadPhase:
        alone = self.alone.with_buffers(worlds * copies, 1)
        return BroadPhase(alone, self.together.with_buffers(part_size(worlds), copies), self.span)

    def step(self, creatures: Creatures, actions: jax.Array, awake: jax.Array) -> Creatures:
        worlds, copies = actions.shape[:2]
        lone, moves = jax.tree.map(
            lambda x: x.reshape(worlds * copies, 1, -1), (creatures, actions)
        )
        after = self.alone.step(lone, moves, jnp.repeat(awake, copies))
        after = jax.tree.map(lambda x: x.reshape(worlds, copies, -1), after)
        is_crowded = awake & (self._is_crowded(creatures) | self._is_crowded(after))
        return redone(is_crowded, self.together.step, (creatures, actions, is_crowded), after)

    def _is_crowded(self, creatures: Creatures) -> jax.Array:
        heads = creatures.head_position
        distances = jnp.linalg.norm(heads[:, :, None] - heads[:, None], axis=-1)
        is_other = ~np.eye(heads.shape[1], dtype=bool)
        return jnp.any(is_other & (distances < 2 * self.span + _MARGIN), axis=(1, 2))


def span_of(model: mujoco.MjModel) -> float:
    """Returns a bound on how far a lone creature reaches from its head's centre, in any pose."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    # By body: its last joint's anchor, and the length of the path from the head through those.
    anchors, paths = data.xpos.copy(), np.zeros(model.nbody)
    for body, parent in enumerate(model.body_parentid):  # Parents come first.
        if parent:
            points = np.vstack([anchors[parent], data.xanchor[model.jnt_bodyid == body]])
            lengths = np.linalg.norm(np.diff(points, axis=0), axis=1)
            anchors[body], paths[body] = points[-1], paths[parent] + lengths.sum()
    owners = model.geom_bodyid
    centres = paths[owners] + np.linalg.norm(data.geom_xpos - anchors[owners], axis=1)
    slides = np.abs(model.jnt_range[model.jnt_type == mujoco.mjtJoint.mjJNT_SLIDE]).max(axis=1)
    return float(np.max((centres + model.geom_rbound)[owners > 0]) + slides.sum())
