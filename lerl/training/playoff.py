"""The play-off that chooses the champion, by episodes that had no part in training."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from lerl.common.errors import RunError
from lerl.population import MemberState, has_finite_weights
from lerl.seeds import Stream, seeds_for
from lerl.training.phases import Phases
from lerl.training.setup import Setup

USUAL_EPISODES = 10
_LEAST_BUDGET, _SHARE_OF_TRAINING = 100_000, 0.1


def budget_for_play(training_steps: int) -> float:
    """Returns the steps after which play that nobody has asked for starts no more episodes."""
    return max(_LEAST_BUDGET, _SHARE_OF_TRAINING * training_steps)


def hold_playoff(
    setup: Setup,
    phases: Phases,
    members: MemberState,
    iterations: int,
    watch: Callable[[], None] = lambda: None,
) -> tuple[int, dict[str, Any]]:
    """Returns the member with the highest mean return, and the play-off's record for `run.json`.

    Unless `Runner.playoff_episodes` gives their number, the episodes end with the budget.
    """
    experiment, asked = setup.experiment, setup.experiment.runner.playoff_episodes
    budget = np.inf if asked else budget_for_play(iterations * setup.steps_per_iteration)
    steps, longest, rounds, limit = 0, 0, [], experiment.runner.playoff_steps or np.inf
    for seed in seeds_for(experiment.seed, Stream.PLAYOFF, iterations, asked or USUAL_EPISODES):
        (metrics,) = phases.play_episodes(members, seed[None], lambda _: watch())
        rounds.append(metrics.returns)
        steps += int(metrics.steps.sum())
        longest = max(longest, int(metrics.steps.max()))
        if steps >= budget or steps + longest * np.count_nonzero(metrics.steps) > limit:
            break
    returns = phases.of_running(np.mean(rounds, axis=0, dtype=float))
    returns[~np.asarray(has_finite_weights(members.online))] = np.nan
    if not np.isfinite(returns).any():
        raise RunError("No member has a finite return in the play-off.")
    record = {"episodes": len(rounds), "steps": steps, "returns": returns.tolist()}
    return int(np.nanargmax(returns)), record


def contestants(setup: Setup, weights: Mapping[str, np.ndarray]) -> MemberState:
    """Returns members that can be evaluated, from arrays as `weights.npz` has them."""
    online, statistics = setup.weights_from(weights)
    zeros: Any = np.zeros(len(jax.tree.leaves(online)[0]), np.int32)
    return MemberState(online, None, None, zeros, zeros, statistics)


def last_beats_best(
    setup: Setup,
    phases: Phases,
    last: Mapping[str, np.ndarray],
    best: Mapping[str, np.ndarray],
    iterations: int,
    watch: Callable[[], None] = lambda: None,
) -> bool:
    """Tells whether the champion's `last` weights play better than the `best` of the run so far.

    A high return may have been luck, or earned by weights that had changed by the iteration's end.
    """
    if all(np.array_equal(last[name], best[name]) for name in last):
        return False
    pair = {name: np.concatenate([best[name], last[name]]) for name in last}
    running, phases.running = phases.running, None
    try:
        return hold_playoff(setup, phases, contestants(setup, pair), iterations, watch)[0] == 1
    finally:
        phases.running = running
