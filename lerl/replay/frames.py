"""The two frame stores: raw on a device, or compressed on the host.

A compiled loop calls `write` and `read` for one member. Between phases a store holds a whole group,
and is addressed by (member, slot). A slot past the end is dropped.
"""

import dataclasses
import functools
import math
import mmap
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import zstandard
from jax.typing import DTypeLike

from lerl import host

BLOCK_BYTES = 4 << 20
_BYTES_PER_THREAD = 256 << 10  # Less is decompressed before a thread has started.
_PAGE_BYTES = 32 << 20  # Part of the checkpoints' format.
_BYTES_PER_TRANSFER = 32 << 20


class DeviceFrames(NamedTuple):
    """One array, which a compiled loop reads and writes in place."""

    frames: jax.Array  # [member, slot, number], without the first axis in a compiled loop.

    def write(self, slots: jax.Array, frames: jax.Array, last_frames: jax.Array) -> "DeviceFrames":
        """Stores a step's frames in the first row of `slots`, and what they led to in the other."""
        stored = self.frames
        for places, new in zip(slots, (frames, last_frames), strict=True):
            stored = stored.at[places].set(new.reshape(len(places), -1), mode="drop")
        return DeviceFrames(stored)

    def read(self, slots: jax.Array) -> jax.Array:
        return self.frames[slots]

    def get(self, members: jax.Array, slots: jax.Array) -> jax.Array:
        return self.frames[members, slots]

    def copy_out(self, member: int, slots: np.ndarray) -> np.ndarray:
        """Copies frames to the host, from where they can go to any device."""
        return jax.device_get(_copy_out(self.frames, member, slots))

    def copy_in(self, slots: jax.Array, copied: np.ndarray) -> "DeviceFrames":
        """Stores the same frames for each member, in its row of `slots`. It uses up the store."""
        return DeviceFrames(_copy_in(self.frames, slots, copied))

    def compressed(self, member: int, threads: int) -> "CompressedFrames":
        """Returns a store of one row with a member's frames. The host never holds them all raw."""
        _, capacity, size = self.frames.shape
        store = CompressedFrames(1, capacity, (size,), self.frames.dtype, threads)
        for slots in _parts(self.frames):
            store.fill(0, slots, self.copy_out(member, slots))
        return store

    def filled(self, member: int, source: "CompressedFrames") -> "DeviceFrames":
        """Returns the store with a member's frames from a `source` of one row, and is used up."""
        store, (members, capacity, _) = self, self.frames.shape
        is_own, sizes = np.arange(members)[:, None] == member, source.sizes(0)
        for slots in _parts(self.frames):
            if sizes[slots].any():
                raw = source.get(np.array(0), slots).reshape(len(slots), -1)
                store = store.copy_in(np.where(is_own, slots, capacity), raw)  # type: ignore[arg-type]
                jax.block_until_ready(store)  # Or the parts could pile up in memory.
        return store


def _parts(frames: jax.Array) -> Iterator[np.ndarray]:
    """Yields all slots, in parts of one size so that they share compiled code."""
    _, capacity, size = frames.shape
    count = min(max(1, _BYTES_PER_TRANSFER // (size * frames.dtype.itemsize)), capacity)
    for start in range(0, capacity, count):
        yield min(start, capacity - count) + np.arange(count)


@jax.jit
def _copy_out(frames: jax.Array, member: int, slots: jax.Array) -> jax.Array:
    return frames[member, slots]


@functools.partial(jax.jit, donate_argnums=0)
def _copy_in(frames: jax.Array, slots: jax.Array, copied: jax.Array) -> jax.Array:
    return jax.vmap(lambda own, places: own.at[places].set(copied, mode="drop"))(frames, slots)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LentFrames:
    """One member's row of `CompressedFrames`, with the `write` and `read` of `DeviceFrames`."""

    handle: host.Handle
    like: jax.ShapeDtypeStruct = dataclasses.field(metadata={"static": True})  # One frame.

    def write(self, slots: jax.Array, frames: jax.Array, last_frames: jax.Array) -> "LentFrames":
        (handle,) = host.call([_Row.write], [], self.handle, slots, frames, last_frames)
        return LentFrames(handle, self.like)

    def read(self, slots: jax.Array) -> jax.Array:
        frames = jax.ShapeDtypeStruct((*slots.shape, self.like.size), self.like.dtype)
        return host.call([_Row.read], [frames], self.handle, slots)[1]


class _Row(NamedTuple):
    store: "CompressedFrames"
    member: int

    def write(self, slots: np.ndarray, frames: np.ndarray, last_frames: np.ndarray) -> None:
        with self.store.in_use:
            self.store.put(self.member, slots[0], frames)
            self.store.put(self.member, slots[1], last_frames, apart=True)

    def read(self, frames: np.ndarray, slots: np.ndarray) -> None:
        with self.store.in_use:
            self.store.get(np.array(self.member), slots, frames)


class CompressedFrames(host.OnHost):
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
        self.in_use = threading.Lock()  # Each device calls from a thread of its own.
        self._threads = threads
        self._capacity, self._shape, self._dtype = capacity, shape, np.dtype(dtype)
        self._compressor = zstandard.ZstdCompressor(level=1)
        self._decompressor = zstandard.ZstdDecompressor()
        # A slot that was never written has an empty span, and reads as zeros.
        self._blocks = np.full((members, capacity), b"", object)
        self._spans = np.zeros((members, capacity, 2), np.int32)
        self._zeros = self._compressor.compress(np.zeros(shape, dtype).tobytes())
        self._open_block = mmap.mmap(-1, BLOCK_BYTES)

    def rows(self) -> list[_Row]:
        return [_Row(self, member) for member in range(len(self._blocks))]

    def stand_in(self, handle: host.Handle) -> LentFrames:
        return LentFrames(handle, jax.ShapeDtypeStruct(self._shape, self._dtype))

    def put(self, member: int, slots: np.ndarray, frames: np.ndarray, apart: bool = False) -> None:
        """Stores a member's frames. Those `apart` may outlive the rest, so they hold no block."""
        for place, slot in enumerate(slots.tolist()):
            if slot < self._capacity:
                raw = np.ascontiguousarray(frames[place], self._dtype).tobytes()
                packed = self._compressor.compress(raw)
                found = (packed, (0, len(packed))) if apart else self._append(packed)
                self._blocks[member, slot], self._spans[member, slot] = found

    def fill(self, member: int, slots: np.ndarray, frames: np.ndarray) -> None:
        """Stores many frames in empty slots, on all threads. One of zeros needs no place."""
        rows = np.ascontiguousarray(frames, self._dtype).reshape(len(slots), -1).view(np.uint8)
        if len(kept := np.flatnonzero(rows.any(axis=1))):
            raw = [rows[place].data for place in kept]
            packed: Any = self._compressor.multi_compress_to_buffer(raw, threads=self._threads)
            self._adopt(member, slots[kept], np.array([*map(len, packed)]), b"".join(packed))

    def get(
        self, members: np.ndarray, slots: np.ndarray, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Returns the frames at (`members`, `slots`). They are written to `out` if it is given."""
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
        out = None if out is None else out.reshape(*places.shape, *self._shape)
        # With the mode 'raise', NumPy would fill a buffer first and then copy that.
        return frames.take(position.reshape(places.shape), axis=0, out=out, mode="clip")

    def copy_out(self, member: int, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns where the frames lie. No byte is copied, since a block never changes."""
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
        """Returns the bytes that each slot's frame takes."""
        return np.diff(self._spans[member])[:, 0]

    def to_arrays(self, member: int) -> Iterator[tuple[str, np.ndarray]]:
        """Yields a member's `sizes`, then pages of its frames as they are, in the slots' order."""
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
            self._adopt(member, slots, sizes[slots], read(name).data)

    def _adopt(self, member: int, slots: np.ndarray, sizes: np.ndarray, packed: Any) -> None:
        """Gives the `slots` a block of their own, with frames of these `sizes` end to end."""
        ends = np.cumsum(sizes)
        block = mmap.mmap(-1, int(ends[-1]))
        block.write(packed)
        # Boxed, or NumPy would take the block for an array of bytes.
        self._blocks[member, slots] = np.fromiter([block], object)
        self._spans[member, slots] = np.stack([ends - sizes, ends], axis=1)

    def _append(self, packed: bytes) -> tuple[mmap.mmap, tuple[int, int]]:
        """Returns the open block, which may now be a new one, and the frame's span in it."""
        if self._open_block.tell() + len(packed) > len(self._open_block):
            self._open_block = mmap.mmap(-1, max(BLOCK_BYTES, len(packed)))
        start = self._open_block.tell()
        return self._open_block, (start, start + self._open_block.write(packed))


def pages(sizes: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Returns the name of each page, and the slots whose frames it holds."""
    written = np.flatnonzero(sizes)
    numbers = np.cumsum(sizes[written], dtype=np.int64) // _PAGE_BYTES
    for page in np.unique(numbers):
        yield f"{page}.zst", written[numbers == page]
