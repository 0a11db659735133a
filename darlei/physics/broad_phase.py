"""Solves the creatures of a world together only while two of them are near enough to touch.

On a device every world costs the same, and MJX's solver grows with the cube of its creatures.
MuJoCo's C engine finds such islands by itself.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from darlei.physics.interface import Backend, Creatures
from darlei.physics.second_pass import part_size, redone

_MARGIN = 0.1  # Metres, for a path that bends within one control step.


class BroadPhase(NamedTuple):
    """`alone` has one creature in a world, and `together` all. `span` is that of `span_of`."""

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
    """A bound on how far a lone creature reaches from the centre of its head, in any pose."""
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
    return float(np.max((centres + model.geom_rbound)[owners > 0]))
