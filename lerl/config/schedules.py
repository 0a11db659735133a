"""Lengthens a falling learning rate's schedule where it would end a run's learning early."""

import dataclasses
from collections.abc import Callable
from typing import Any

from lerl.algorithms import Algorithm
from lerl.common.config.settings import LARGEST_COUNT
from lerl.evolution import halving
from lerl.settings import Experiment


def with_fitted_schedules(agent: Algorithm, experiment: Experiment) -> tuple[Algorithm, list[str]]:
    """Returns the agent as it is to learn, and a sentence on each change to its `anneal_steps`."""
    runner, evolution = experiment.runner, experiment.evolution
    unit = 1 if experiment.plays_whole_episodes else agent.rollout_size
    each = -(-runner.training_steps // unit) * unit
    idle = 0 if experiment.dataset else agent.steps_before_learning
    learning = runner.num_iterations * each - idle

    def to_the_end(steps: float) -> float:
        return learning if steps <= learning - each else steps

    changes: dict[str, Callable[[float], float]] = {
        "The run is longer than its learning rate's fall": to_the_end
    }
    if evolution.single_agent or evolution.halvings:
        changes["One agent takes the members' steps"] = lambda steps: halving.winners_steps(
            evolution, steps, each
        )
    remarks = []
    for reason, change in changes.items():
        before, agent = _anneal_steps(agent), _lengthened(agent, change)
        if _anneal_steps(agent) != before:
            remarks.append(f"{reason}, so anneal_steps is {_anneal_steps(agent):,}.")
    return agent, remarks


def _lengthened(agent: Algorithm, change: Callable[[float], float]) -> Algorithm:
    """Applies a `change` of steps to the agent's schedule, and to its optimiser's in updates."""

    def changed(settings: Any, period: float = 1) -> Any:
        if getattr(settings, "anneal_steps", None) is None:
            return settings
        count = round(change(settings.anneal_steps * period) / period)
        return dataclasses.replace(settings, anneal_steps=min(count, LARGEST_COUNT))

    optimizer = agent.context.optimizer
    if optimizer.anneal_learning_rate:
        optimizer = changed(optimizer, agent.steps_per_update)
    if (own := changed(agent)) == agent and optimizer == agent.context.optimizer:
        return agent
    return own.bind(dataclasses.replace(agent.context, optimizer=optimizer))


def _anneal_steps(algorithm: Algorithm) -> int | None:
    optimizer = algorithm.context.optimizer
    of_optimizer = optimizer.anneal_steps if optimizer.anneal_learning_rate else None
    return getattr(algorithm, "anneal_steps", of_optimizer)
