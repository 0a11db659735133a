"""The two frame stores. Both are addressed by (member, slot), and drop a slot past the end."""

import functools
import math
import mmap
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import zstandard
from jax.typing import DTypeLike

BLOCK_BYTES = 4 << 20
_BYTES_PER_THREAD = 256 << 10  # Less is decompressed before a thread has started.
_PAGE_BYTES = 32 << 20  # Part of the checkpoints' format.


class DeviceFrames(NamedTuple):
    """One array, which a compiled loop reads and writes in place."""

    frames: jax.Array  # [member, slot, *frame]

    def put(self, slots: jax.Array, frames: jax.Array) -> "DeviceFrames":
        """Stores one frame for each member."""
        return DeviceFrames(self.frames.at[jnp.arange(len(slots)), slots].set(frames, mode="drop"))

    def get(self, members: jax.Array, slots: jax.Array) -> jax.Array:
        return self.frames[members, slots]

    def copy_out(self, member: int, slots: np.ndarray) -> np.ndarray:
        """On the host, from where it can go to any device."""
        return jax.device_get(_copy_out(self.frames, member, slots))

    def copy_in(self, slots: jax.Array, copied: np.ndarray) -> "DeviceFrames":
        """Stores the same frames for each member, in its row of `slots`. It uses up the store."""
        return DeviceFrames(_copy_in(self.frames, slots, copied))


@jax.jit
def _copy_out(frames: jax.Array, member: int, slots: jax.Array) -> jax.Array:
    return frames[member, slots]


@functools.partial(jax.jit, donate_argnums=0)
def _copy_in(frames: jax.Array, slots: jax.Array, copied: jax.Array) -> jax.Array:
    return jax.vmap(lambda own, places: own.at[places].set(copied, mode="drop"))(frames, slots)


class CompressedFrames:
    """Frames on the host, each compressed by itself. An Atari replay is too large otherwise.

    They are packed into blocks of mapped memory, each freed once no slot refers to it. As separate
    objects they would lodge between XLA's large buffers, and the heap would grow by gigabytes an
    hour.
    """

    def __init__(
        self,
        members: int,
        capacity: int,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        threads: int = 1,
    ) -> None:
        self._threads = threads
        self._capacity, self._shape, self._dtype = capacity, shape, np.dtype(dtype)
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()
        # A slot that was never written has an empty span, and reads as zeros.
        self._blocks = np.full((members, capacity), b"", object)
        self._spans = np.zeros((members, capacity, 2), np.int32)
        self._zeros = self._compressor.compress(np.zeros(shape, dtype).tobytes())
        self._open_block = mmap.mmap(-1, BLOCK_BYTES)

    def put(self, slots: np.ndarray, frames: np.ndarray) -> "CompressedFrames":
        """Stores frames in `slots`, whose first axis is the member."""
        for place, slot in np.ndenumerate(slots):
            if slot < self._capacity:
                self._spans[place[0], slot] = self._append(frames[place])
                self._blocks[place[0], slot] = self._open_block
        return self

    def put_apart(self, slots: np.ndarray, frames: np.ndarray) -> "CompressedFrames":
        """As `put`, for rare frames. They may outlive their neighbours, so they hold no block."""
        for place in map(tuple, np.argwhere(slots < self._capacity)):
            packed = self._packed(frames[place])
            self._spans[place[0], slots[place]] = 0, len(packed)
            self._blocks[place[0], slots[place]] = packed
        return self

    def get(self, members: np.ndarray, slots: np.ndarray) -> np.ndarray:
        places = members.astype(np.int64) * self._capacity + slots
        # A state and its next state share most of their frames.
        distinct, position = np.unique(places, return_inverse=True)
        blocks, spans = self._blocks.ravel()[distinct], self._spans.reshape(-1, 2)[distinct]
        packed = [
            block[start:end] or self._zeros
            for block, (start, end) in zip(blocks, spans.tolist(), strict=True)
        ]
        # One call, which leaves the GIL to the other members' threads until it is done.
        size = len(packed) * math.prod(self._shape) * self._dtype.itemsize
        threads = min(self._threads, size // _BYTES_PER_THREAD)
        raw: Any = self._decompressor.multi_decompress_to_buffer(packed, threads=threads)
        frames = np.frombuffer(b"".join(raw), self._dtype).reshape(-1, *self._shape)
        return frames[position.reshape(places.shape)]

    def copy_out(self, member: int, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the frames lie. No byte is copied, since a block never changes what it holds."""
        return self._blocks[member, slots], self._spans[member, slots]

    def copy_in(
        self, slots: jax.Array, copied: tuple[np.ndarray, np.ndarray]
    ) -> "CompressedFrames":
        """Stores the same frames for each member, in its row of `slots`."""
        own = np.asarray(slots)
        members, places = np.nonzero(own < self._capacity)
        for array, values in zip((self._blocks, self._spans), copied, strict=True):
            array[members, own[members, places]] = values[places]
        return self

    def sizes(self, member: int) -> np.ndarray:
        """The bytes that each slot's frame takes."""
        return np.diff(self._spans[member])[:, 0]

    def to_arrays(self, member: int) -> Iterator[tuple[str, np.ndarray]]:
        """A member's `sizes`, then pages of its frames as they are, in the order of the slots."""
        sizes = self.sizes(member)
        yield "sizes", sizes
        for name, slots in pages(sizes):
            frames = zip(self._blocks[member, slots], *self._spans[member, slots].T, strict=True)
            page = b"".join([block[start:end] for block, start, end in frames])
            yield name, np.frombuffer(page, np.uint8)

    def restore(self, member: int, read: Callable[[str], np.ndarray]) -> None:
        """Fills a member's empty slots from what `to_arrays` gave."""
        sizes = read("sizes")
        for name, slots in pages(sizes):
            ends = np.cumsum(sizes[slots])
            block = mmap.mmap(-1, int(ends[-1]))
            block.write(read(name).data)
            # Boxed, or NumPy would take the block for an array of bytes.
            self._blocks[member, slots] = np.fromiter([block], object)
            self._spans[member, slots] = np.stack([ends - sizes[slots], ends], axis=1)

    def _packed(self, frame: np.ndarray) -> bytes:
        return self._compressor.compress(np.ascontiguousarray(frame, self._dtype).tobytes())

    def _append(self, frame: np.ndarray) -> tuple[int, int]:
        """Where the frame starts and ends in the open block, which may now be a new one."""
        packed = self._packed(frame)
        if self._open_block.tell() + len(packed) > len(self._open_block):
            self._open_block = mmap.mmap(-1, max(BLOCK_BYTES, len(packed)))
        start = self._open_block.tell()
        return start, start + self._open_block.write(packed)


def pages(sizes: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """The name of each page, and the slots whose frames it holds."""
    written = np.flatnonzero(sizes)
    numbers = np.cumsum(sizes[written], dtype=np.int64) // _PAGE_BYTES
    for page in np.unique(numbers):
        yield f"{page}.zst", written[numbers == page]
