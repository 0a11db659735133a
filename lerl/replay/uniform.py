"""Uniform sampling. Slots become usable and are overwritten in one order, so a queue is enough."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class UniformSampler(NamedTuple):
    queue: jax.Array
    head: jax.Array
    size: jax.Array

    @classmethod
    def empty(cls, capacity: int) -> "UniformSampler":
        zero = jnp.zeros((), jnp.int32)
        return cls(jnp.zeros(capacity, jnp.int32), zero, zero)

    def is_empty(self) -> jax.Array:
        return self.size == 0

    def retire(self, slot: jax.Array, enabled: jax.Array) -> "UniformSampler":
        """Drops `slot`. If it is in the queue at all, it is the oldest."""
        leaves = enabled & (self.size > 0) & (self.queue[self.head] == slot)
        return self._replace(head=(self.head + leaves) % len(self.queue), size=self.size - leaves)

    def admit(self, slots: jax.Array, enabled: jax.Array) -> "UniformSampler":
        """Appends those of `slots`, oldest first, that are `enabled`."""
        capacity = len(self.queue)
        places = (self.head + self.size + jnp.cumsum(enabled) - 1) % capacity
        queue = self.queue.at[jnp.where(enabled, places, capacity)].set(slots, mode="drop")
        return self._replace(queue=queue, size=self.size + enabled.sum())

    def draw(self, key: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
        """Slots, and the weights of their losses."""
        places = (self.head + jax.random.randint(key, (count,), 0, self.size)) % len(self.queue)
        return self.queue[places], jnp.ones(count, jnp.float32)

    def reprioritise(
        self, slots: jax.Array, losses: jax.Array, enabled: jax.Array
    ) -> "UniformSampler":
        return self
