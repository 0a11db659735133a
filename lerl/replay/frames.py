"""The two frame stores. Both are addressed by (member, slot), and drop a slot past the end."""

import mmap
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import zstandard
from jax.typing import DTypeLike

BLOCK_BYTES = 4 << 20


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
    """Frames on the host, each compressed by itself. An Atari replay is too large otherwise.

    They are packed into blocks of mapped memory, each freed once no slot refers to it. As separate
    objects they would lodge between XLA's large buffers, and the heap would grow by gigabytes an
    hour.
    """

    def __init__(self, members: int, capacity: int, shape: tuple[int, ...], dtype: DTypeLike):
        self._capacity, self._shape, self._dtype = capacity, shape, np.dtype(dtype)
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()
        self._blocks = np.empty((members, capacity), object)
        self._spans = np.empty((members, capacity, 2), np.int32)
        self._open_block = mmap.mmap(-1, BLOCK_BYTES)
        self._spans[:] = self._append(np.zeros(shape, dtype))
        self._blocks.fill(self._open_block)

    def put(self, slots: np.ndarray, frames: np.ndarray) -> "CompressedFrames":
        """Stores one frame for each member."""
        for member, (slot, frame) in enumerate(zip(slots, frames, strict=True)):
            if slot < self._capacity:
                self._spans[member, slot] = self._append(frame)
                self._blocks[member, slot] = self._open_block
        return self

    def get(self, members: np.ndarray, slots: np.ndarray) -> np.ndarray:
        places = members.astype(np.int64) * self._capacity + slots
        # A state and its next state share most of their frames.
        distinct, position = np.unique(places, return_inverse=True)
        blocks, spans = self._blocks.ravel()[distinct], self._spans.reshape(-1, 2)[distinct]
        raw = b"".join(
            self._decompressor.decompress(block[start:end])
            for block, (start, end) in zip(blocks, spans.tolist(), strict=True)
        )
        frames = np.frombuffer(raw, self._dtype).reshape(-1, *self._shape)
        return frames[position.reshape(places.shape)]

    def _append(self, frame: np.ndarray) -> tuple[int, int]:
        """Where the frame starts and ends in the open block, which may now be a new one."""
        packed = self._compressor.compress(np.ascontiguousarray(frame, self._dtype).tobytes())
        if self._open_block.tell() + len(packed) > len(self._open_block):
            self._open_block = mmap.mmap(-1, max(BLOCK_BYTES, len(packed)))
        start = self._open_block.tell()
        return start, start + self._open_block.write(packed)
