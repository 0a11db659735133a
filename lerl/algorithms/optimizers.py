"""An optimiser of the user's own: a function from `learning_rate` to an Optax transformation."""

from collections.abc import Callable
from typing import Any

import optax

from lerl.common.config.settings import unbind
from lerl.common.errors import InputError


def own_optimizer(create: Callable[..., Any], learning_rate: Any) -> optax.GradientTransformation:
    """The run gives the rate, so that it can be annealed, evolved and recorded."""
    if "learning_rate" in unbind(create)[1]:
        raise InputError(
            f"{optimizer_label(create)}.learning_rate cannot be bound. Bind "
            "create_optimizer.learning_rate for Dopamine's agents, or PQNAgent.learning_rate."
        )
    return create(learning_rate=learning_rate)


def optimizer_label(create: Callable[..., Any]) -> str:
    return getattr(unbind(create)[0], "__name__", "its own optimiser")
