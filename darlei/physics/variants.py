"""A back end on a device whose worlds are of several models, as under `Changes`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from darlei.physics.interface import Backend, Creatures
from darlei.physics.second_pass import redone


class Variants(NamedTuple):
    """Steps the worlds of each model in turn, since MJX's stages take one model for all.

    Attributes:
        stacks: Back ends that share a program are stacked into one, which a loop goes through.
        numbers: For each stack, the number of each of its back ends.
        chosen: The number of each world's model.
    """

    stacks: tuple[Any, ...]
    numbers: tuple[Any, ...]
    chosen: Any = None

    @classmethod
    def of(cls, backends: Sequence[Backend]) -> Variants:
        stacks, numbers = [], []
        for _, alike in itertools.groupby(enumerate(backends), lambda x: jax.tree.structure(x[1])):
            own, members = zip(*alike, strict=True)
            stacks.append(jax.tree.map(lambda *leaves: np.stack(leaves), *members))
            numbers.append(np.array(own, np.int32))
        return cls(tuple(stacks), tuple(numbers))

    def with_buffers(self, worlds: int, copies: int) -> Variants:
        return self

    def choosing(self, variants: jax.Array) -> Variants:
        return self._replace(chosen=variants)

    def step(self, creatures: Creatures, actions: jax.Array, awake: jax.Array) -> Creatures:
        def step_own(after: Creatures, variant: tuple[Backend, Any]) -> tuple[Creatures, None]:
            backend, number = variant
            is_own = jnp.logical_and(awake, self.chosen == number)
            return redone(is_own, backend.step, (creatures, actions, is_own), after), None

        after = creatures
        for variants in zip(self.stacks, self.numbers, strict=True):
            after, _ = jax.lax.scan(step_own, after, variants)
        return after
