"""All of one member's replay but its frames, as pure functions. Callers add `vmap`.

A slot holds one step: the frame seen, the action taken and the reward that followed. Frame stacks
and n-step returns are put together when they are sampled, so each frame is stored once.

With many environments the slots form rows, each with one step of every environment.

A truncated episode has one more frame than it has steps. Those last frames form a ring of their
own, which follows the steps' frames in the store.

Every write takes a flag, since a branch under `vmap` would copy the whole replay.
"""

import dataclasses
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from lerl.common.settings import Count, NonNegative, Range, Settings
from lerl.replay.samplers import PrioritisedSampler, UniformSampler

GAP = -1
_LARGEST_FACTOR = 1e30  # Finite, also for a γ of 0.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Replay(Settings):
    """The settings of each member's replay: Dopamine's `ReplayBuffer`.

    Attributes:
        max_capacity: The steps that it holds.
        batch_size: The transitions in one update.
        priority_exponent: A prioritised replay raises each priority, the square root of a loss, to
            this power.
    """

    max_capacity: Count = 1_000_000
    # Dopamine's update functions squeeze away a batch of one.
    batch_size: Annotated[Count, Range(at_least=2)] = 32
    priority_exponent: NonNegative = 1.0


class BufferState(NamedTuple):
    actions: jax.Array
    rewards: jax.Array
    terminals: jax.Array
    ages: jax.Array  # How many steps of its episode came before each slot.
    last_frame_slots: jax.Array  # Where a step that was truncated has its next frame, or else 0.
    stored: jax.Array  # Steps ever stored.
    truncations: jax.Array  # Those of them that were truncated.
    sampler: UniformSampler | PrioritisedSampler
    next_masks: jax.Array | None = None  # The legal actions in what each step led to.

    def newest_rows(self, count: int, num_envs: int) -> np.ndarray:
        """Returns the slots of the last `count` steps, as [row, environment]."""
        stored, capacity = int(self.stored), len(self.ages)
        slots = np.arange(max(0, stored - min(count, capacity)), stored) % capacity
        return slots.reshape(-1, num_envs)

    def newest_slots(self, count: int) -> np.ndarray:
        """Returns the slots of the last `count` steps, from the first whole episode among them."""
        slots = self.newest_rows(count, 1)[:, 0]
        return slots[np.cumsum(np.asarray(self.ages)[slots] == 0) > 0]


class ReplayState(NamedTuple):
    buffer: BufferState
    store: Any  # One of those in `frames.py`. None for a data set, which has its own.


class Segment(NamedTuple):
    """Steps to be stored at once."""

    actions: Any
    rewards: Any
    terminals: Any
    ages: Any
    truncated: Any
    next_masks: Any = None


class Batch(NamedTuple):
    """Transitions. The value of a next state counts γ^horizon × (1 − `terminals`) times.

    So `terminals` is below 0 where truncation left a return with fewer steps than the horizon.
    """

    states: jax.Array
    actions: jax.Array
    next_states: jax.Array
    rewards: jax.Array
    terminals: jax.Array
    weights: jax.Array
    next_action_masks: jax.Array | None = None


class Sample(NamedTuple):
    """A batch whose frames a store has still to fetch, from `frame_slots`."""

    slots: jax.Array  # [batch]
    frame_slots: jax.Array  # [batch, state or next state, stack]
    is_padding: jax.Array  # Like `frame_slots`: frames that count as zeros.
    actions: jax.Array
    rewards: jax.Array
    terminals: jax.Array
    weights: jax.Array
    next_action_masks: jax.Array | None = None

    def with_frames(self, frames: jax.Array) -> Batch:
        is_padding = jnp.expand_dims(self.is_padding, tuple(range(3, frames.ndim)))
        stacks = jnp.moveaxis(jnp.where(is_padding, jnp.zeros_like(frames), frames), 2, -1)
        return Batch(
            stacks[:, 0],
            self.actions,
            stacks[:, 1],
            self.rewards,
            self.terminals,
            self.weights,
            self.next_action_masks,
        )


@dataclasses.dataclass(frozen=True)
class ReplayBuffer:
    """The pure functions of a `BufferState`. `horizon` is the n of n-step returns."""

    capacity: int
    stack_size: int
    horizon: int
    gamma: float
    prioritised: bool
    num_envs: int = 1  # It divides the capacity.
    max_truncations: int | None = None  # The most that it can hold at once, if fewer than steps.
    in_rows: bool = False  # Whether `add_rows` fills it, so its last episodes may be unfinished.
    action_shape: tuple[int, ...] = ()
    action_dtype: DTypeLike = np.int32
    mask_size: int = 0

    @property
    def num_frames(self) -> int:
        """Returns the size of the frame store, which drops a frame whose slot is this."""
        return self.capacity + min(self.max_truncations or self.capacity, self.capacity)

    def empty(self) -> BufferState:
        sampler = PrioritisedSampler if self.prioritised else UniformSampler
        return BufferState(
            actions=jnp.zeros((self.capacity, *self.action_shape), self.action_dtype),
            rewards=jnp.zeros(self.capacity, jnp.float32),
            terminals=jnp.zeros(self.capacity, bool),
            ages=jnp.zeros(self.capacity, jnp.int32),
            last_frame_slots=jnp.zeros(self.capacity, jnp.int32),
            stored=jnp.zeros((), jnp.int32),
            truncations=jnp.zeros((), jnp.int32),
            sampler=sampler.empty(self.capacity),
            next_masks=jnp.ones((self.capacity, self.mask_size), bool) if self.mask_size else None,
        )

    def next_slot(self, state: BufferState, enabled: jax.Array) -> jax.Array:
        """Returns the next step's slot. If not `enabled`, that is past the end, which drops it."""
        return jnp.where(enabled, state.stored % self.capacity, self.num_frames)

    def last_frame_slot(self, earlier: jax.Array, is_truncated: Any) -> jax.Array:
        """Returns the slot of a step's next frame if it `is_truncated`, after `earlier` such."""
        slot = self.capacity + earlier % (self.num_frames - self.capacity)
        return jnp.where(is_truncated, slot, self.num_frames)

    def add_step(
        self, state: BufferState, step: Segment, enabled: jax.Array
    ) -> tuple[BufferState, jax.Array]:
        """Stores one step of every environment.

        It also gives the slots of their frames and of their last frames, as [2, environment].
        """
        if self.in_rows:
            return self._add_row(state, step, enabled)
        action, reward, terminal, age, truncated, mask = jax.tree.map(lambda row: row[0], step)
        last = self.last_frame_slot(state.truncations, enabled & truncated)
        slots = jnp.stack([self.next_slot(state, enabled), last])
        return self.add(state, action, reward, terminal, age, truncated, enabled, mask), slots[
            :, None
        ]

    def add(
        self,
        state: BufferState,
        action: jax.Array,
        reward: jax.Array,
        terminal: jax.Array,
        age: jax.Array,
        truncated: jax.Array,
        enabled: jax.Array,
        next_mask: jax.Array | None = None,
    ) -> BufferState:
        """Stores a step. An `age` of 0 starts an episode, whether or not the last had ended."""
        truncated = enabled & truncated
        slot = self.next_slot(state, enabled)
        # The frame that is overwritten is in the stacks of the slots just after it.
        old = (slot + self.stack_size - 1) % self.capacity
        # A transition is usable once its next state is stored, or its episode has ended.
        steps_back = jnp.arange(self.horizon, -1, -1)
        is_complete = (steps_back <= age) & (terminal | truncated | (steps_back == self.horizon))
        new = (slot - steps_back) % self.capacity
        last = self.last_frame_slot(state.truncations, truncated)
        state = _written(state, slot, action, reward, terminal, age, last * truncated, next_mask)
        return state._replace(
            stored=state.stored + enabled,
            truncations=state.truncations + truncated,
            sampler=state.sampler.replace_slots(old, enabled, new, is_complete & enabled),
        )

    def add_segment(
        self, state: BufferState, segment: Segment, count: jax.Array
    ) -> tuple[BufferState, jax.Array]:
        """Stores the first `count` steps at once. They must belong to whole episodes.

        It also gives the slots of their frames and of their last frames, as [2, step].
        """
        places = jnp.arange(len(segment.ages))
        old = (state.stored + places + self.stack_size - 1) % self.capacity
        state, slots = self._appended(state, segment, places < count)
        sampler = state.sampler.remove(old, count)
        sampler = sampler.insert(slots[0], places < count)
        return state._replace(sampler=sampler), slots

    def add_rows(
        self, state: BufferState, steps: Segment, enabled: jax.Array
    ) -> tuple[BufferState, jax.Array]:
        """Stores steps that are given as [row, environment].

        A row with the age `GAP` holds no step, and parts the rows before it from those after. It
        also gives the slots of the frames and of the last frames, as [2, row, environment].
        """
        state, slots = jax.lax.scan(
            lambda so_far, row: self._add_row(so_far, row, enabled), state, steps
        )
        return state, slots.swapaxes(0, 1)

    def _add_row(
        self, state: BufferState, row: Segment, enabled: jax.Array
    ) -> tuple[BufferState, jax.Array]:
        width = self.num_envs
        places = state.stored % self.capacity + jnp.arange(width)
        state, slots = self._appended(state, row, jnp.full(width, enabled))
        # Rows become usable in their order, `horizon` rows late, even where an episode ended.
        new = self._wrapped(places - self.horizon * width)
        is_usable = enabled & (state.stored > self.horizon * width) & self._is_whole(state, new)
        old = self._wrapped(places + (self.stack_size - 1) * width)
        sampler = state.sampler.remove(old, width * enabled).insert(new, is_usable)
        return state._replace(sampler=sampler), slots

    def _appended(
        self, state: BufferState, steps: Segment, enabled: jax.Array
    ) -> tuple[BufferState, jax.Array]:
        """Writes the `enabled` steps, which come first, but leaves the sampler as it is."""
        *columns, truncated, masks = steps
        truncated = enabled & truncated
        slots = (state.stored + jnp.arange(len(enabled))) % self.capacity
        slots = jnp.where(enabled, slots, self.num_frames)
        last = self.last_frame_slot(state.truncations + jnp.cumsum(truncated) - 1, truncated)
        state = _written(state, slots, *columns, last * truncated, masks)._replace(
            stored=state.stored + enabled.sum(), truncations=state.truncations + truncated.sum()
        )
        return state, jnp.stack([slots, last])

    def _is_whole(self, state: BufferState, slots: jax.Array) -> jax.Array:
        """Tells whether all the steps of each slot's transition lie in the rows around it."""
        offsets = jnp.arange(1 - self.stack_size, self.horizon + 1)
        around = self._wrapped(slots[:, None] + self.num_envs * offsets)
        ages = state.ages[slots][:, None] + offsets
        ends = (state.terminals[around] | (state.last_frame_slots[around] > 0)) & (offsets >= 0)
        is_needed = (ages >= 0) & (jnp.cumsum(ends, axis=1) == ends)
        is_there = state.ages[around] == ages
        return (state.ages[slots] != GAP) & jnp.all(is_there | ~is_needed, axis=1)

    def sample(
        self,
        state: BufferState,
        key: jax.Array,
        size: int,
        gamma: jax.Array | None = None,
    ) -> Sample:
        """Samples `size` transitions from the buffer.

        The member's own `gamma` replaces the buffer's. `terminals` then makes up the difference.
        """
        slots, weights = state.sampler.sample(key, size)
        ahead = self._wrapped(slots[:, None] + self.num_envs * jnp.arange(self.horizon))
        is_terminal, last_frame_slots = state.terminals[ahead], state.last_frame_slots[ahead]
        ends = is_terminal | (last_frame_slots > 0)
        lengths = jnp.where(ends.any(axis=1), jnp.argmax(ends, axis=1) + 1, self.horizon)
        is_summed = jnp.arange(self.horizon) < lengths[:, None]
        discounted = (self.gamma if gamma is None else gamma) ** jnp.arange(
            self.horizon
        ) * state.rewards[ahead]
        rewards = jnp.sum(discounted, axis=1, where=is_summed)
        terminals = jnp.any(is_terminal & is_summed, axis=1)
        last_frame_slot = jnp.sum(last_frame_slots, axis=1, where=is_summed)[:, None, None]

        is_next, back = jnp.array([[False], [True]]), jnp.arange(1 - self.stack_size, 1)
        offsets = lengths[:, None, None] * is_next + back
        is_padding = state.ages[slots][:, None, None] + offsets < 0
        is_padding |= terminals[:, None, None] & is_next
        # Padding points at the slot itself, which is sure to hold a frame.
        offsets = jnp.where(is_padding, 0, self.num_envs * offsets)
        frame_slots = self._wrapped(slots[:, None, None] + offsets)
        is_last_frame = (last_frame_slot > 0) & is_next & (back == 0)
        last_steps = self._wrapped(slots + self.num_envs * (lengths - 1))
        if gamma is None:
            factors = self._shortening(lengths)
        else:
            factors = gamma**lengths / self.gamma**self.horizon
        return Sample(
            slots=slots,
            frame_slots=jnp.where(is_last_frame, last_frame_slot, frame_slots),
            is_padding=is_padding,
            actions=state.actions[slots],
            rewards=rewards,
            terminals=jnp.where(terminals, 1, 1 - factors),
            weights=weights,
            next_action_masks=None if state.next_masks is None else state.next_masks[last_steps],
        )

    def _shortening(self, lengths: jax.Array) -> jax.Array:
        """Returns γ^length / γ^horizon, since Dopamine discounts every return by the latter."""
        with np.errstate(divide="ignore", over="ignore"):
            factors = np.float64(self.gamma) ** np.arange(-self.horizon, 1)
        return jnp.asarray(np.minimum(factors, _LARGEST_FACTOR), jnp.float32)[lengths]

    def _wrapped(self, slots: jax.Array) -> jax.Array:
        """Returns `slots % capacity` within one lap. XLA would divide for each value it gathers."""
        return slots + self.capacity * ((slots < 0).astype(int) - (slots >= self.capacity))


def _written(state: BufferState, slots: jax.Array, *values: jax.Array | None) -> BufferState:
    """Writes `values` to the six columns that hold a step. A slot past the end is dropped."""
    *written, masks = jax.tree.map(
        lambda column, value: column.at[slots].set(value, mode="drop"),
        (*state[:5], state.next_masks),
        values,
    )
    return BufferState._make([*written, *state[5:]])._replace(next_masks=masks)
