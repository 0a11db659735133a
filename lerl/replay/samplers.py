"""The two ways to draw from a replay: uniformly, and by priority."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

BRANCHES = 16
_TINY = 1e-10


class UniformSampler(NamedTuple):
    """Draws uniformly. Slots become usable and are overwritten in one order, so it is a queue."""

    queue: jax.Array
    head: jax.Array
    size: jax.Array

    @classmethod
    def empty(cls, capacity: int) -> "UniformSampler":
        zero = jnp.zeros((), jnp.int32)
        return cls(jnp.zeros(capacity, jnp.int32), zero, zero)

    def is_empty(self) -> jax.Array:
        return self.size == 0

    def replace_slots(
        self, old: jax.Array, is_removed: jax.Array, new: jax.Array, is_inserted: jax.Array
    ) -> "UniformSampler":
        """Drops the slot `old`, which is the oldest if it is queued, and appends the `new` ones."""
        capacity, queue = len(self.queue), self.queue
        # One by one, so that a whole substep can be one kernel.
        for place, slot in zip(self._places_for(is_inserted), new, strict=True):
            queue = queue.at[place].set(slot, mode="drop")
        # Read after the write, or XLA copies the queue. Only `old` itself can land on its place.
        leaves = is_removed & (self.size > 0) & (queue[self.head] == old)
        size = self.size + is_inserted.sum() - leaves
        return UniformSampler(queue, (self.head + leaves) % capacity, size)

    def remove(self, slots: jax.Array, count: jax.Array) -> "UniformSampler":
        """Drops the first `count` of `slots`, which lie in a row, and are the oldest if queued."""
        capacity, places = len(self.queue), jnp.arange(len(slots))
        oldest = self.queue[(self.head + places) % capacity]
        leaving = jnp.sum((places < self.size) & ((oldest - slots[0]) % capacity < count))
        return UniformSampler(self.queue, (self.head + leaving) % capacity, self.size - leaving)

    def insert(self, slots: jax.Array, is_inserted: jax.Array) -> "UniformSampler":
        queue = self.queue.at[self._places_for(is_inserted)].set(slots, mode="drop")
        return UniformSampler(queue, self.head, self.size + is_inserted.sum())

    def sample(self, key: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
        """Draws slots, and returns them with the weights of their losses."""
        # Half the work of `randint`, and as even as it is in a large replay.
        offsets = jax.random.bits(key, (count,)) % self.size.astype(jnp.uint32)
        places = (self.head + offsets.astype(jnp.int32)) % len(self.queue)
        return self.queue[places], jnp.ones(count, jnp.float32)

    def reprioritise(
        self, slots: jax.Array, losses: jax.Array, enabled: jax.Array, exponent: float = 1.0
    ) -> "UniformSampler":
        return self

    def _places_for(self, is_inserted: jax.Array) -> jax.Array:
        """Returns places at the end of the queue, or past the array's for a slot that stays out."""
        capacity = len(self.queue)
        places = (self.head + self.size + jnp.cumsum(is_inserted) - 1) % capacity
        return jnp.where(is_inserted, places, capacity)


class PrioritisedSampler(NamedTuple):
    """Draws by priority (Schaul and others, 2016), with Dopamine's exponents of one half.

    Every sum in the tree is computed again from its children, never adjusted by a difference, so
    float32 errors do not build up. The tree is wide, since a compiled loop pays for each level.
    """

    levels: tuple[jax.Array, ...]  # Leaves first, each [nodes, BRANCHES]. Unusable slots hold 0.
    highest: jax.Array  # The highest priority ever seen.

    @classmethod
    def empty(cls, capacity: int) -> "PrioritisedSampler":
        nodes = [math.ceil(capacity / BRANCHES)]
        while nodes[-1] > 1:
            nodes.append(math.ceil(nodes[-1] / BRANCHES))
        levels = tuple(jnp.zeros((count, BRANCHES), jnp.float32) for count in nodes)
        return cls(levels, jnp.ones((), jnp.float32))

    def total(self) -> jax.Array:
        return self.levels[-1].sum()

    def is_empty(self) -> jax.Array:
        return self.total() == 0

    def replace_slots(
        self, old: jax.Array, is_removed: jax.Array, new: jax.Array, is_inserted: jax.Array
    ) -> "PrioritisedSampler":
        """Drops the slot `old`, and gives the `new` ones the highest priority.

        It is one write, since XLA would copy the tree between two.
        """
        is_removed &= ~jnp.any(is_inserted & (new == old))
        priorities = jnp.append(jnp.full(len(new), self.highest), 0)
        return self._set(jnp.append(new, old), priorities, jnp.append(is_inserted, is_removed))

    def remove(self, slots: jax.Array, count: jax.Array) -> "PrioritisedSampler":
        """Drops the first `count` of `slots`."""
        return self._set(slots, jnp.zeros(len(slots)), jnp.arange(len(slots)) < count)

    def insert(self, slots: jax.Array, is_inserted: jax.Array) -> "PrioritisedSampler":
        return self._set(slots, jnp.full(len(slots), self.highest), is_inserted)

    def sample(self, key: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
        """Returns one slot from each of `count` equal strata, and the weights of their losses."""
        mass = (jnp.arange(count) + jax.random.uniform(key, (count,))) / count * self.total()
        nodes = jnp.zeros(count, jnp.int32)
        earlier = jnp.triu(jnp.ones((BRANCHES, BRANCHES)), k=1)
        for level in reversed(self.levels):
            children = level[nodes]
            starts = jnp.matmul(children, earlier, precision="highest")
            # Asking for a child with mass of its own keeps rounding from landing on an empty one.
            is_reached = (starts <= mass[:, None]) & (children > 0)
            child = jnp.max(jnp.where(is_reached, jnp.arange(BRANCHES), 0), axis=1)
            mass -= jnp.take_along_axis(starts, child[:, None], axis=1)[:, 0]
            nodes = nodes * BRANCHES + child
        probabilities = self.levels[0][jnp.divmod(nodes, BRANCHES)] / self.total()
        weights = jax.lax.rsqrt(probabilities + _TINY)
        return nodes, weights / weights.max()

    def reprioritise(
        self, slots: jax.Array, losses: jax.Array, enabled: jax.Array, exponent: float = 1.0
    ) -> "PrioritisedSampler":
        priorities = jnp.sqrt(losses + _TINY)
        priorities = priorities if exponent == 1 else priorities**exponent
        # A diverged member must not spoil the replay for the child that takes its place.
        enabled = enabled & jnp.isfinite(priorities)
        highest = jnp.max(priorities, where=enabled, initial=0)
        updated = self._set(slots, priorities, enabled)
        return updated._replace(highest=jnp.maximum(self.highest, highest))

    def _set(self, slots: jax.Array, values: jax.Array, enabled: jax.Array) -> "PrioritisedSampler":
        levels = []
        for level in self.levels:
            slots, child = jnp.divmod(slots, BRANCHES)
            level = level.at[jnp.where(enabled, slots, len(level)), child].set(values, mode="drop")
            values = level[slots].sum(axis=1)
            levels.append(level)
        return self._replace(levels=tuple(levels))
