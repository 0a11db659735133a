"""What the drivers share. A driver plays one phase for a group of members."""

import abc
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from lerl.play.layout import Layout
from lerl.play.rules import Player, Rules
from lerl.population import Member
from lerl.replay import IndexState
from lerl.replay.frames import DeviceFrames

# A driver pauses about this often, for progress, signals and other groups' turns. Results do not
# depend on it.
SECONDS_PER_TURN = 0.25


class Standing(NamedTuple):
    """A group at a pause, as its layout placed it."""

    players: Player
    frames: Any


def stacked(index: IndexState, size: int) -> IndexState:
    """A copy for each of `size` members."""
    return jax.device_put(jax.tree.map(lambda leaf: np.stack([leaf] * size), jax.device_get(index)))


class Driver(abc.ABC):
    def __init__(self, rules: Rules, layout: Layout) -> None:
        self.rules, self.layout = rules, layout

    @abc.abstractmethod
    def empty_replay(self, size: int) -> tuple[IndexState, Any]:
        """The index and the frame store with which a group of `size` members starts."""

    @abc.abstractmethod
    def play(
        self, members: Member, index: IndexState | None, frames: Any, seeds: np.ndarray, quota: int
    ) -> Iterator[Standing]:
        """Plays whole episodes until each member has `quota` steps. It uses up its arguments.

        Each `Standing` holds until the next is asked for, and the last is the result.
        """

    def placed(
        self, members: Member, index: IndexState | None, quota: int
    ) -> tuple[Member, IndexState | None, np.ndarray]:
        """The first arguments of `Rules.begin`. Rows that the layout adds get a quota below 0."""
        place, quotas = self.layout.place, np.full(len(members.steps), quota, np.int32)
        return place(members), place(index), place(quotas, padding=-1)

    def learn_on_device(self, players: Player, frames: DeviceFrames, rows: jax.Array) -> Player:
        """The learning of one period. `rows` are the members' places in `frames`."""
        rules, each, when = self.rules, self.layout.each, self.layout.when

        def learn(players: Player, is_due: jax.Array) -> Player:
            for _ in range(rules.setup.learner.agent.updates_per_period):
                draws = each(rules.draw)(players, rows)
                drawn = frames.get(draws.members[..., None, None], draws.frame_slots)
                players = each(rules.learn)(players, draws, drawn, is_due)
            return players

        players = when(each(rules.is_due)(players), learn, players)
        return when(each(rules.is_sync_due)(players), each(rules.sync_target), players)
