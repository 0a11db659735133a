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
from lerl.replay.frames import DeviceFrames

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


def stacked(index: IndexState, size: int) -> IndexState:
    """A copy for each of `size` members."""
    return jax.tree.map(lambda leaf: jnp.asarray(np.stack([leaf] * size)), index)


class Driver(abc.ABC):
    def __init__(self, rules: Rules) -> None:
        self.rules = rules

    @abc.abstractmethod
    def empty_replay(self, size: int) -> tuple[IndexState, Any]:
        """The index and the frame store with which a group of `size` members starts."""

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

    def learn_on_device(self, players: Player, frames: DeviceFrames, rows: jax.Array) -> Player:
        """The learning of one period. `rows` are the members' places in `frames`."""
        for _ in range(self.rules.setup.learner.agent.updates_per_period):
            draws = over_members(self.rules.draw)(players, rows)
            drawn = frames.get(draws.members[..., None, None], draws.frame_slots)
            players = over_members(self.rules.learn)(players, draws, drawn)
        return over_members(self.rules.sync_target)(players)
