"""Members at play: their steps as pure functions, and the loops that drive them."""

from lerl.play.players import Players
from lerl.play.rules import Tally
from lerl.play.setup import Setup, fit_agent, set_up

__all__ = ["Players", "Setup", "Tally", "fit_agent", "set_up"]
