"""What the two drivers share. A driver plays one phase for a group of members."""

import abc
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lerl.play.rules import Player, Rules
from lerl.population import Member, take
from lerl.replay import IndexState

# Told the steps that each member has taken so far. It stops the phase by raising.
Watcher = Callable[[np.ndarray], None]


def over_members(function: Callable[..., Any], **shared: Any) -> Callable[..., Any]:
    """Maps `function` over the leading axis of its arguments. `shared` are the same for all.

    A group of one skips `vmap`, under which a branch costs both of its sides.
    """

    def mapped(*arguments: Any) -> Any:
        if len(jax.tree.leaves(arguments)[0]) > 1:
            return jax.vmap(functools.partial(function, **shared))(*arguments)
        result = function(*take(arguments, 0), **shared)
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], result)

    return mapped


class Driver(abc.ABC):
    def __init__(self, rules: Rules) -> None:
        self.rules = rules

    @abc.abstractmethod
    def empty_frames(self, size: int) -> Any:
        """The frame store for a group of `size` members."""

    @abc.abstractmethod
    def play(
        self,
        members: Member,
        index: IndexState | None,
        frames: Any,
        seeds: np.ndarray,
        quota: int,
        watch: Watcher,
    ) -> tuple[Player, Any]:
        """Plays whole episodes until each member has `quota` steps. It uses up its arguments."""

    def draw(self, players: Player) -> Any:
        return over_members(self.rules.draw)(players, jnp.arange(len(players.done)))
