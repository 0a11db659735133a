"""Chooses and opens a back end by name."""

import contextlib
from contextlib import AbstractContextManager

import jax
import mujoco

from darlei.physics.interface import Backend
from darlei.physics.mujoco_backend import open_mujoco
from darlei.settings import BackendName


def choose_backend(name: BackendName) -> BackendName:
    """`name`, or the fastest back end on this machine if it is `auto`."""
    if name != "auto":
        return name
    return "mujoco" if jax.default_backend() == "cpu" else "mjx"


def open_backend(
    name: BackendName, world: mujoco.MjSpec, threads: int = 1
) -> AbstractContextManager[Backend]:
    """A back end that simulates `world`. Fetch every result before leaving the block."""
    if choose_backend(name) == "mjx":
        from darlei.physics.mjx_backend import MjxBackend  # MJX takes seconds to import.

        return contextlib.nullcontext(MjxBackend.of(world))
    return open_mujoco(world, threads)
