"""Members at play: their steps as pure functions, and the loops that drive them."""

from lerl.play.offline_driver import HeldOutLoss
from lerl.play.players import Players
from lerl.play.rules import Tally
from lerl.play.setup import Setup, environment_spec, fit_agent, set_up

__all__ = ["HeldOutLoss", "Players", "Setup", "Tally", "environment_spec", "fit_agent", "set_up"]
