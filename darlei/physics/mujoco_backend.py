"""MuJoCo's C engine, for CPUs. It needs no compilation for a new body.

Compiled code reaches the engine through a callback, so one rollout loop serves every back end.
`buffer_callback` hands over XLA's own memory, at a tenth of the cost of `pure_callback`.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from mujoco.batch import Batch, SimulationError

from darlei.physics.interface import Creatures, unpadded
from darlei.physics.world import SUBSTEPS

# Compiled code names its engine by a number. A closure would be compiled again for each body.
_ENGINES: dict[int, _Engine] = {}
_HANDLES = itertools.count()


class MujocoBackend(NamedTuple):
    handle: jax.Array

    def step(self, creatures: Creatures, actions: jax.Array, awake: jax.Array) -> Creatures:
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), creatures)
        state = creatures.qpos, creatures.qvel, creatures.qacc
        return buffer_callback(_call_engine, shapes)(self.handle, *state, actions, awake)


@contextlib.contextmanager
def open_mujoco(world: mujoco.MjSpec, threads: int) -> Iterator[MujocoBackend]:
    handle = next(_HANDLES)
    _ENGINES[handle] = _Engine(world.compile(), threads)
    try:
        with _without_warnings(), jax.default_device(jax.devices("cpu")[0]):
            yield MujocoBackend(jnp.asarray(handle, jnp.int32))
    finally:
        del _ENGINES[handle]


def _call_engine(_context: Any, out: Creatures, handle: Any, *inputs: Any) -> None:
    engine = _ENGINES[int(np.asarray(handle))]
    engine.step([np.asarray(field) for field in out], *map(np.asarray, inputs))


class _Engine:
    def __init__(self, model: mujoco.MjModel, threads: int) -> None:
        self._model, self._threads = model, threads
        self._batches: dict[int, tuple[Batch, list[np.ndarray], np.ndarray]] = {}

    def step(
        self,
        out: list[np.ndarray],
        qpos: np.ndarray,
        qvel: np.ndarray,
        qacc: np.ndarray,
        actions: np.ndarray,
        awake: np.ndarray,
    ) -> None:
        batch, state, sensors = self._batch(len(qpos))
        for field, padded in zip(state, (qpos, qvel, qacc, actions), strict=True):
            field[:] = unpadded(padded, field.shape[1])
        warnings_before = batch.warning[..., 1].sum(axis=1)
        try:
            batch.step(awake, nstep=SUBSTEPS)
        except SimulationError as error:
            batch.qpos[error.ids] = np.nan
        # After a blow-up MuJoCo warns and jumps back to the start, which would pass for travel.
        batch.qpos[batch.warning[..., 1].sum(axis=1) != warnings_before] = np.nan
        for padded, field in zip(out, (*state[:3], sensors), strict=True):
            by_creature = field.reshape(*padded.shape[:2], -1)
            padded[..., : by_creature.shape[-1]] = by_creature
            padded[..., by_creature.shape[-1] :] = 0

    def _batch(self, worlds: int) -> tuple[Batch, list[np.ndarray], np.ndarray]:
        if worlds not in self._batches:
            batch = Batch(self._model, worlds, nthread=self._threads)
            state = [batch.bind(name) for name in ("qpos", "qvel", "qacc_warmstart", "ctrl")]
            self._batches[worlds] = batch, state, batch.bind("sensordata")
        return self._batches[worlds]


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """Blow-ups are counted, so MuJoCo need not print each one and leave a MUJOCO_LOG.TXT."""
    before, quiet = mujoco.MjLogConfig.get(), mujoco.MjLogConfig.get()
    quiet.logto_console = quiet.logto_file = False
    quiet.set()
    try:
        yield
    finally:
        before.set()
