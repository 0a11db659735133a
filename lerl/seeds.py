"""Every random stream of a run, from its one seed."""

import enum

import numpy as np

EVALUATION_EPISODES = 30  # What `evaluate` plays, unless it is told otherwise.


class Stream(enum.IntEnum):
    """None draws on another, so a change to one use leaves the others as they were."""

    MEMBERS = 0
    TRAINING = 1
    EVALUATION = 2
    EVOLUTION = 3
    EVALUATION_EPISODES = 4
    PLAYOFF = 5


def seeds_for(seed: int, stream: Stream, iteration: int, count: int) -> np.ndarray:
    """Returns `count` seeds, none of which depends on `count`."""
    words = np.random.SeedSequence([seed, stream, iteration]).generate_state(count)
    return (words >> 1).astype(np.int32)
