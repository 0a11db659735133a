"""The loop that ties LERL together: iterations of learning, with an evolution every few."""

from lerl.training.loop import open_run, train

__all__ = ["open_run", "train"]
