"""MuJoCo's C engine, for CPUs. It needs no compilation for a new body.

Compiled code reaches the engine through a callback, so one rollout loop serves every back end.
`buffer_callback` hands over XLA's own memory, at a tenth of the cost of `pure_callback`.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from mujoco.batch import Batch, SimulationError

from darlei.physics.interface import Creatures, Layout
from darlei.physics.world import substeps

# Compiled code names its engine by a number. A closure would be compiled again for each body.
_ENGINES: dict[int, _Engine] = {}
_HANDLES = itertools.count()
_FIELDS = ("qpos", "qvel", "qacc_warmstart", "ctrl", "sensordata")


class MujocoBackend(NamedTuple):
    """The back end that calls MuJoCo on the host.

    Attributes:
        handle: The number of its engine.
        chosen: Where the engine has several models, the number of each world's.
    """

    handle: Any
    chosen: Any = None

    def choosing(self, variants: jax.Array) -> MujocoBackend:
        return self._replace(chosen=variants)

    def with_buffers(self, worlds: int, copies: int) -> MujocoBackend:
        return self

    def step(self, creatures: Creatures, actions: jax.Array, awake: jax.Array) -> Creatures:
        def by_world(parts: Sequence[jax.Array]) -> jax.Array:
            return jnp.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)

        # Each array that crosses to Python costs as much as a world's step, so they are joined.
        state, shape = creatures[:4], jax.eval_shape(by_world, creatures[:4])
        starts = tuple(itertools.accumulate(part[0].size for part in state[:3]))
        if self.chosen is not None:  # One array says both: a sleeping world's number is negative.
            awake = jnp.where(awake, self.chosen, ~self.chosen)
        call = functools.partial(_call_engine, starts=starts)
        after = buffer_callback(call, shape, vmap_method="broadcast_all")(
            self.handle, awake, by_world([*state[:3], actions])
        )
        parts = zip(jnp.split(after, starts, axis=1), state, strict=True)
        return Creatures(*(new.reshape(old.shape) for new, old in parts))


@contextlib.contextmanager
def open_mujoco(variants: Sequence[mujoco.MjSpec], threads: int) -> Iterator[MujocoBackend]:
    """Opens an engine for the `variants` of a world, which lives until the block ends."""
    handle = next(_HANDLES)
    _ENGINES[handle] = _Engine([world.compile() for world in variants], threads)
    try:
        yield MujocoBackend(np.int32(handle))
    finally:
        del _ENGINES[handle]


def _call_engine(
    _context: Any, out: Any, handle: Any, awake: Any, inputs: Any, starts: tuple[int, ...]
) -> None:
    """Steps the worlds for compiled code, which passes its arrays joined side by side.

    `starts` has the columns at which the second, third and fourth of those arrays begin.
    """
    awake, engine = np.asarray(awake).ravel(), _ENGINES[np.asarray(handle).flat[0]]
    parts = _parts(starts)
    # `vmap`'s axis counts as more worlds.
    given, results = (np.asarray(buffer).reshape(len(awake), -1) for buffer in (inputs, out))
    results.fill(0)
    with engine.in_use:
        engine.step([results[part] for part in parts], [given[part] for part in parts], awake)


@functools.cache
def _parts(starts: tuple[int, ...]) -> list[Any]:
    return [np.s_[:, start:end] for start, end in itertools.pairwise((0, *starts, None))]


class _Worlds(NamedTuple):
    """A batch, and views of its arrays. `inputs` and `outputs` are in the order of `Layout`'s."""

    batch: Batch
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    warnings: np.ndarray
    variants: np.ndarray  # The number of the model that each world has.


class _Engine:
    """Steps batches of worlds, and translates to and from the padded arrays."""

    def __init__(self, models: Sequence[mujoco.MjModel], threads: int) -> None:
        self.in_use = threading.Lock()  # Each of several CPU devices calls from its own thread.
        self._models, self._threads = models, threads
        self._substeps = np.array(list(map(substeps, models)))
        self._distinct_substeps = sorted(set(self._substeps.tolist()))
        layout = Layout(*map(_as_slice, Layout.of(models[0])))
        self._input_columns, self._output_columns = layout.inputs, layout.outputs[:4]
        self._batches: dict[int, _Worlds] = {}
        # Blow-ups are counted, so MuJoCo need not print each one and leave a MUJOCO_LOG.TXT.
        self._quiet = mujoco.MjLogConfig.get()
        self._quiet.logto_console = self._quiet.logto_file = False

    def step(self, out: list[np.ndarray], inputs: list[np.ndarray], awake: np.ndarray) -> None:
        """Writes the next state into the zeros of `out`, or NaN after a blow-up."""
        worlds = self._worlds(len(awake))
        batch, given, results, warnings, _ = worlds
        for field, padded, columns in zip(given, inputs, self._input_columns, strict=True):
            field[:] = padded[:, columns]
        warnings_before, logging = warnings.copy(), mujoco.MjLogConfig.get()
        self._quiet.set()
        try:
            for chosen, count in self._groups(worlds, awake):
                try:
                    batch.step(chosen, nstep=count)
                except SimulationError as error:
                    results[0][error.ids] = np.nan
        finally:
            logging.set()
        # After a blow-up MuJoCo warns and jumps back to the start, which would pass for travel.
        if warnings.tobytes() != warnings_before.tobytes():
            results[0][np.any(warnings != warnings_before, axis=1)] = np.nan
        for padded, field, columns in zip(out, results, self._output_columns, strict=True):
            padded[:, columns] = field

    def _groups(self, worlds: _Worlds, awake: np.ndarray) -> list[tuple[np.ndarray, int]]:
        """Gives each world its model, and returns those to step for each number of substeps."""
        if len(self._models) == 1:
            return [(awake, self._distinct_substeps[0])]
        variants = np.maximum(awake, ~awake)
        if variants.tobytes() != worlds.variants.tobytes():
            worlds.variants[:] = variants
            worlds.batch.set_models([self._models[number] for number in variants])
        counts = np.where(awake >= 0, self._substeps[variants], 0)
        return [(counts == count, count) for count in self._distinct_substeps]

    def _worlds(self, count: int) -> _Worlds:
        if count not in self._batches:
            batch = Batch(self._models[0], count, nthread=self._threads)
            *state, ctrl, sensors = map(batch.bind, _FIELDS)
            warnings = batch.warning[..., 1]
            fields = [*state, ctrl], [*state, sensors]
            self._batches[count] = _Worlds(batch, *fields, warnings, np.zeros(count, np.int32))
            # The bindings time every stage of a step, which slows it by some per cent.
            mujoco.set_mjcb_time(None)
        return self._batches[count]


def _as_slice(columns: np.ndarray) -> np.ndarray | slice:
    """Returns a slice for `columns` if one will do, since NumPy copies through it far sooner."""
    return slice(len(columns)) if np.array_equal(columns, np.arange(len(columns))) else columns
