"""The two frame stores. Both are addressed by (member, slot), and drop a slot past the end."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import zstandard
from jax.typing import DTypeLike


class DeviceFrames(NamedTuple):
    """One array, which a compiled loop reads and writes in place."""

    frames: jax.Array  # [member, slot, *frame]

    @classmethod
    def empty(
        cls, members: int, capacity: int, shape: tuple[int, ...], dtype: DTypeLike
    ) -> "DeviceFrames":
        return cls(jnp.zeros((members, capacity, *shape), dtype))

    def put(self, slots: jax.Array, frames: jax.Array) -> "DeviceFrames":
        """Stores one frame for each member."""
        return DeviceFrames(self.frames.at[jnp.arange(len(slots)), slots].set(frames, mode="drop"))

    def get(self, members: jax.Array, slots: jax.Array) -> jax.Array:
        return self.frames[members, slots]


class CompressedFrames:
    """Frames on the host, each compressed by itself. An Atari replay is too large otherwise."""

    def __init__(self, members: int, capacity: int, shape: tuple[int, ...], dtype: DTypeLike):
        self._capacity, self._shape, self._dtype = capacity, shape, np.dtype(dtype)
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()
        blank = self._compress(np.zeros(shape, dtype))
        self._packed = np.full((members, capacity), None, object)
        self._packed.fill(blank)

    def put(self, slots: np.ndarray, frames: np.ndarray) -> "CompressedFrames":
        """Stores one frame for each member."""
        for member, (slot, frame) in enumerate(zip(slots, frames, strict=True)):
            if slot < self._capacity:
                self._packed[member, slot] = self._compress(frame)
        return self

    def get(self, members: np.ndarray, slots: np.ndarray) -> np.ndarray:
        places = members.astype(np.int64) * self._capacity + slots
        # A state and its next state share most of their frames.
        distinct, position = np.unique(places, return_inverse=True)
        raw = b"".join(map(self._decompressor.decompress, self._packed.ravel()[distinct]))
        frames = np.frombuffer(raw, self._dtype).reshape(-1, *self._shape)
        return frames[position.reshape(places.shape)]

    def _compress(self, frame: np.ndarray) -> bytes:
        packed = self._compressor.compress(np.ascontiguousarray(frame, self._dtype).tobytes())
        # zstandard's result keeps the memory of the worst case, which is more than the raw frame.
        return bytes(memoryview(packed))
