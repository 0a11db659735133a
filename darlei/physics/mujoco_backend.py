"""MuJoCo's C engine, for CPUs. It needs no compilation for a new body.

Compiled code reaches the engine through a callback, so one rollout loop serves every back end.
`buffer_callback` hands over XLA's own memory, at a tenth of the cost of `pure_callback`.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import mujoco
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from mujoco.batch import Batch, SimulationError

from darlei.physics.interface import Creatures, Layout

# Compiled code names its engine by a number. A closure would be compiled again for each body.
_ENGINES: dict[int, _Engine] = {}
_HANDLES = itertools.count()


class MujocoBackend(NamedTuple):
    handle: Any

    def with_buffers(self, worlds: int, copies: int) -> MujocoBackend:
        return self

    def step(self, creatures: Creatures, actions: jax.Array, awake: jax.Array) -> Creatures:
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), creatures)
        call = buffer_callback(_call_engine, shapes, vmap_method="broadcast_all")
        return call(self.handle, awake, creatures.qpos, creatures.qvel, creatures.qacc, actions)


@contextlib.contextmanager
def open_mujoco(world: mujoco.MjSpec, substeps: int, threads: int) -> Iterator[MujocoBackend]:
    handle = next(_HANDLES)
    _ENGINES[handle] = _Engine(world.compile(), substeps, threads)
    try:
        yield MujocoBackend(np.int32(handle))
    finally:
        del _ENGINES[handle]


def _call_engine(_context: Any, out: Creatures, handle: Any, awake: Any, *inputs: Any) -> None:
    def by_world(buffer: Any) -> np.ndarray:
        array = np.asarray(buffer)  # An axis that `vmap` has added counts as more worlds.
        return array.reshape(-1, array.shape[-2] * array.shape[-1])

    engine = _ENGINES[np.asarray(handle).flat[0]]
    with engine.in_use:
        engine.step([*map(by_world, out[:4])], [*map(by_world, inputs)], np.asarray(awake).ravel())


class _Engine:
    def __init__(self, model: mujoco.MjModel, substeps: int, threads: int) -> None:
        self.in_use = threading.Lock()  # Each of several CPU devices calls from its own thread.
        self._model, self._threads, self._layout = model, threads, Layout.of(model)
        self._substeps = substeps
        self._batches: dict[int, tuple[Batch, list[np.ndarray], np.ndarray]] = {}
        # Blow-ups are counted, so MuJoCo need not print each one and leave a MUJOCO_LOG.TXT.
        self._quiet = mujoco.MjLogConfig.get()
        self._quiet.logto_console = self._quiet.logto_file = False

    def step(self, out: list[np.ndarray], inputs: list[np.ndarray], awake: np.ndarray) -> None:
        batch, state, sensors = self._batch(len(awake))
        for field, padded, columns in zip(state, inputs, self._layout.inputs, strict=True):
            field[:] = padded.take(columns, axis=-1)
        warnings_before, logging = batch.warning[..., 1].sum(axis=1), mujoco.MjLogConfig.get()
        self._quiet.set()
        try:
            batch.step(awake, nstep=self._substeps)
        except SimulationError as error:
            state[0][error.ids] = np.nan
        finally:
            logging.set()
        # After a blow-up MuJoCo warns and jumps back to the start, which would pass for travel.
        state[0][batch.warning[..., 1].sum(axis=1) != warnings_before] = np.nan
        results = (*state[:3], sensors)
        for padded, field, columns in zip(out, results, self._layout.outputs[:4], strict=True):
            padded.fill(0)
            padded[:, columns] = field

    def _batch(self, worlds: int) -> tuple[Batch, list[np.ndarray], np.ndarray]:
        if worlds not in self._batches:
            batch = Batch(self._model, worlds, nthread=self._threads)
            state = [batch.bind(name) for name in ("qpos", "qvel", "qacc_warmstart", "ctrl")]
            self._batches[worlds] = batch, state, batch.bind("sensordata")
            # The bindings time every stage of a step, which slows it by some per cent.
            mujoco.set_mjcb_time(None)
        return self._batches[worlds]
