"""The loop that ties LERL together: iterations of learning, with an evolution every few."""

from lerl.training.estimates import estimate_resources
from lerl.training.plan import plan_run
from lerl.training.run import prepare

__all__ = ["estimate_resources", "plan_run", "prepare"]
