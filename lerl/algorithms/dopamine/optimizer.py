"""Dopamine's `create_optimizer`."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any

import optax

from lerl.algorithms.dopamine.imports import dqn_agent
from lerl.algorithms.optimizers import own_optimizer
from lerl.common.config.settings import Count, Positive, Range, Settings

Decay = Annotated[float, Range(at_least=0, below=1)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer(Settings):
    """The arguments of Dopamine's `create_optimizer`. The agent's `optimizer` chooses the kind.

    Attributes:
        learning_rate: The step size.
        beta1: Adam's decay of the first moment.
        beta2: The decay of the second moment, for Adam and RMSProp.
        eps: Keeps the division by the second moment stable.
        centered: Whether RMSProp divides by the variance, rather than the mean square.
        anneal_learning_rate: Whether the step size falls linearly to 0.
        anneal_steps: The updates over which it falls, or all those of a much longer run.
    """

    learning_rate: Positive = 6.25e-5
    beta1: Decay = 0.9
    beta2: Decay = 0.999
    eps: Positive = 1.5e-4
    centered: bool = False
    anneal_learning_rate: bool = False
    anneal_steps: Count = 1_000_000

    def create(self, kind: str | Callable[..., Any]) -> optax.GradientTransformation:
        """A user's function is given the learning rate alone."""
        if isinstance(kind, str):
            return dqn_agent.create_optimizer(kind, **dataclasses.asdict(self))
        annealed = optax.linear_schedule(self.learning_rate, 0, self.anneal_steps)
        return own_optimizer(kind, annealed if self.anneal_learning_rate else self.learning_rate)
