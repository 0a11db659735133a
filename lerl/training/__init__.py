"""The loop that ties LERL together: iterations of learning, with an evolution every few."""

from lerl.training.course import course_of
from lerl.training.loop import train
from lerl.training.needs import needs_of

__all__ = ["course_of", "needs_of", "train"]
