"""Copies each member's newest steps into every other member's replay.

It happens between phases, so members still play apart, on any core or device.
"""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from lerl.population import take
from lerl.replay.buffer import GAP, BufferState, ReplayBuffer, ReplayState, Segment

Replays = Mapping[int, ReplayState]  # Each group's, by its first member.

_LONGEST_SEGMENT = 2048


class _SharedSteps(NamedTuple):
    """Some steps in a row, padded to one length so that they share compiled code."""

    source: int
    length: int
    steps: Segment
    frames: Any


def place_of(member: int, replays: Replays) -> tuple[int, int]:
    """Returns the first member of its group, and its own row there."""
    first = max(first for first in replays if first <= member)
    return first, member - first


def share(buffer: ReplayBuffer, replays: Replays, steps: np.ndarray) -> dict[int, ReplayState]:
    """Gives each member the others' newest `steps`. It uses up `replays`."""
    # All are read first, since sharing may overwrite steps that have yet to be shared.
    outgoing = [
        shared_steps
        for source, n in enumerate(steps)
        for shared_steps in _newest_steps(buffer, replays, source, n)
    ]
    shared = {}
    for first, (state, store) in replays.items():
        members = first + np.arange(len(state.stored))
        for shared_steps in outgoing:
            # Rows past the last member only fill up a device.
            counts = shared_steps.length * (
                (members != shared_steps.source) & (members < len(steps))
            )
            if counts.any():
                state, slots = _add(buffer, state, shared_steps.steps, counts.astype(np.int32))
                store = store.copy_in(slots, shared_steps.frames)
        shared[first] = ReplayState(state, store)
    return shared


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _add(
    buffer: ReplayBuffer, states: BufferState, steps: Segment, counts: jax.Array
) -> tuple[BufferState, jax.Array]:
    if not buffer.in_rows:
        states, slots = jax.vmap(buffer.add_segment, in_axes=(0, None, 0))(states, steps, counts)
    else:
        add = jax.vmap(lambda state, count: buffer.add_rows(state, steps, enabled=count > 0))
        states, slots = add(states, counts)
        slots = slots[:, :, 1:-1]
    return states, slots.reshape(len(counts), -1)


def _newest_steps(
    buffer: ReplayBuffer, replays: Replays, source: int, count: int
) -> Iterator[_SharedSteps]:
    first, row = place_of(source, replays)
    states, store = replays[first]
    state = take(jax.device_get(states), row)
    columns = Segment._make([*state[:4], state.last_frame_slots > 0, state.next_masks])

    def frames_of(slots: np.ndarray) -> Any:
        return store.copy_out(row, np.concatenate([slots, state.last_frame_slots[slots]]))

    if buffer.in_rows:
        # These episodes go on in the source's next rows, so gaps part them from the receiver's.
        rows = state.newest_rows(min(count, buffer.capacity - 2 * buffer.num_envs), buffer.num_envs)
        padded = jax.tree.map(lambda column: np.pad(column[rows], {0: 1}), columns)
        padded.ages[[0, -1]] = GAP
        yield _SharedSteps(source, rows.size, padded, frames_of(rows.ravel()))
        return
    slots = state.newest_slots(count)
    length = min(_LONGEST_SEGMENT, buffer.capacity - buffer.stack_size + 1)
    for start in range(0, len(slots), length):
        chosen = slots[np.minimum(start + np.arange(length), len(slots) - 1)]
        part = take(columns, chosen)
        yield _SharedSteps(source, min(length, len(slots) - start), part, frames_of(chosen))
