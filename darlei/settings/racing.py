"""The settings of a run that has a budget of steps, and one stage of a lifetime in it."""

import dataclasses
import itertools
from typing import Annotated, NamedTuple

from darlei.settings.lifetime import EpisodeCount
from lerl.common.config.settings import Count, Fraction, Natural, Range, Settings

Share = Annotated[float, Range(above=0, at_most=1)]
Age = Annotated[float, Range(at_least=1e-6, at_most=1000)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Racing(Settings):
    """How `Tournament.total_steps` is spent, after Li and others' (2020) successive halving.

    An age is a multiple of a body's lifetime, rounded up to whole batches. With the defaults every
    body has one whole lifetime, as in the paper.

    Attributes:
        ages: Those at which a body pauses, and plays its fitness episodes.
        promoted_share: Of the bodies that have reached an age, the share that goes on to the next.
            A tuple has a share for each age but the last.
        min_episode_steps: A new body gets no lifetime if, acting at random, none of its copies
            stays up for this many steps.
        final_share: The share of the budget that is kept for the play-off, and for training its
            winner further. With 0 there is neither.
        finalists: The best bodies, which enter the play-off.
        playoff_age: The age to which each finalist learns before it.
        playoff_episodes: The new episodes that each finalist plays in it, and that the winner plays
            after each stage of its further training.
    """

    ages: tuple[Age, ...] = (1.0,)
    promoted_share: Share | tuple[Share, ...] = 0.25
    min_episode_steps: Natural = 0
    final_share: Fraction = 0.0
    finalists: Count = 3
    playoff_age: Age = 1.0
    playoff_episodes: EpisodeCount = 32

    def check(self) -> None:
        if not self.ages or any(first >= second for first, second in itertools.pairwise(self.ages)):
            self.refuse("ages", f"must be one or more rising numbers, not {list(self.ages)}.")
        if len(self.promoted_shares) != len(self.ages) - 1:
            self.refuse(
                "promoted_share",
                f"has {len(self.promoted_shares)} shares, but Racing.ages has {len(self.ages)} "
                "ages. Give one number, or a share for each age but the last.",
            )
        if self.final_share and self.playoff_age < self.ages[-1]:
            self.refuse("playoff_age", f"must be at least the last of the ages, {self.ages[-1]:g}.")

    @property
    def promoted_shares(self) -> tuple[float, ...]:
        """The share that goes on from each age but the last."""
        share = self.promoted_share
        return share if isinstance(share, tuple) else (share,) * (len(self.ages) - 1)

    @property
    def playoff(self) -> int:
        """The number of the play-off's stage. Those before it are the search's."""
        return len(self.ages)


class Stage(NamedTuple):
    """A part of a lifetime, from `start` to `end` in learning steps, with the `episodes` after it.

    A body that fails the test of `min_episode_steps` does not begin it.
    """

    id: int
    number: int
    start: int
    end: int
    episodes: int
    min_episode_steps: int = 0
