"""A frame store for emulators that spares an accelerator all decompression."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from lerl.replay.frames import CompressedFrames, DeviceFrames
from lerl.training.placement import Placement

_FRAMES_PER_UPLOAD = 4096


class MirroredFrames(CompressedFrames):
    """Compressed frames on the host, with a raw copy `on_device` from which the members learn.

    Checkpoints, sharing and exports read the host's, so none of them depends on the device.
    """

    def __init__(
        self,
        placement: Placement,
        members: int,
        capacity: int,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        threads: int = 1,
    ) -> None:
        super().__init__(members, capacity, shape, dtype, threads)
        self._members, self._place = members, placement.place
        self._write = placement.jit(write_frames, donate=(0,))
        # Made from a placed array, so that it lies where the members do and never on the host.
        size = capacity, math.prod(shape)
        spread = placement.jit(
            lambda zeros: jnp.broadcast_to(zeros.reshape(-1, 1, 1), (zeros.size, *size))
        )
        self.on_device = DeviceFrames(spread(placement.place(np.zeros(members, dtype))))

    def put(self, slots: np.ndarray, frames: np.ndarray) -> CompressedFrames:
        self._upload(slots, frames)
        return super().put(slots, frames)

    def put_apart(self, slots: np.ndarray, frames: np.ndarray) -> CompressedFrames:
        self._upload(slots, frames)
        return super().put_apart(slots, frames)

    def copy_in(self, slots: jax.Array, copied: tuple[np.ndarray, np.ndarray]) -> CompressedFrames:
        super().copy_in(slots, copied)
        self._refresh(np.asarray(slots)[: self._members])
        return self

    def restore(self, member: int, read: Callable[[str], np.ndarray]) -> None:
        super().restore(member, read)
        written = np.flatnonzero(self.sizes(member))
        slots = np.full((self._members, len(written)), self._capacity)
        slots[member] = written
        self._refresh(slots)

    def _refresh(self, slots: np.ndarray) -> None:
        """Copies `slots`, as [member, slot], from the host. One size of part compiles once."""
        size = min(_FRAMES_PER_UPLOAD, self._capacity)
        slots = np.pad(slots, ((0, 0), (0, -slots.shape[1] % size)), constant_values=self._capacity)
        for start in range(0, slots.shape[1], size):
            part = slots[:, start : start + size]
            is_kept = part < self._capacity
            self._upload(part, self.get(np.arange(self._members)[:, None], part * is_kept))
            jax.block_until_ready(self.on_device)  # Or the parts could pile up in memory.

    def _upload(self, slots: np.ndarray, frames: np.ndarray) -> None:
        if (slots < self._capacity).any():
            # A copy, since the transfer may outlast the caller's use of its array.
            raw = self._place(np.array(frames, self._dtype))
            self.on_device = self._write(self.on_device, self._place(slots.astype(np.int32)), raw)


def write_frames(store: DeviceFrames, slots: jax.Array, frames: jax.Array) -> DeviceFrames:
    members, _, width = store.frames.shape
    places = jnp.arange(members)[:, None], slots.reshape(members, -1)
    return DeviceFrames(
        store.frames.at[places].set(frames.reshape(members, -1, width), mode="drop")
    )
