"""Hands out a run's weights. Those of an unfinished run's champion are first chosen by play."""

import contextlib
from pathlib import Path
from typing import Any

from lerl import records
from lerl.analysis.stored_agent import stored_setup
from lerl.analysis.validation import read_run
from lerl.common import files
from lerl.common.errors import InputError
from lerl.common.terminal import say
from lerl.population import take
from lerl.records import Run
from lerl.settings import Experiment
from lerl.training.phases import Phases
from lerl.training.playoff import contestants, hold_playoff, last_beats_best


def load_weights(
    run: str | Path,
    member: int | None = None,
    *,
    best: bool = False,
    experiment: Experiment | None = None,
) -> dict[str, Any]:
    """Returns the weights of a run's champion, after the last finished iteration.

    They are a Flax dictionary of variables, as in `network.apply(load_weights(run), state)`. To
    play with them, use `load_policy`.

    Args:
        run: A run directory.
        member: The index of another member to take.
        best: Take the best weights that the run has seen, in place of its last.
        experiment: The run's settings, if `config.gin` names a part that cannot be imported. Only
            the play-off of an unfinished run needs them.
    """
    return records.as_tree(chosen_weights(run, member, best, experiment)[1])


def chosen_weights(
    run: str | Path, member: int | None, best: bool, experiment: Experiment | None
) -> tuple[int, dict[str, Any]]:
    """Returns the index of the member that was asked for, and its arrays with a member axis."""
    if best and member is not None:
        raise InputError("Give either a member or best=True. The best weights are one member's.")
    if member is not None:
        return member, records.read_weights(run, member)
    recorded, weights = read_run(run), records.read_weights(run)
    standing = settle(recorded, experiment, weights)
    if best and not (standing and standing["last_beats_best"]):
        return records.read_best(recorded.directory)
    champion = (standing or recorded.description)["champion"]
    return champion, take(weights, [champion])


def settle(
    run: Run, experiment: Experiment | None = None, weights: dict[str, Any] | None = None
) -> dict[str, Any] | None:
    """Returns the result of an unfinished run's play-off, which is held if need be.

    It is kept among the run's evaluations, if those can be written to. A run that is going replaces
    its `weights`, so a caller that has read them gives those.
    """
    if not run.awaits_playoff or run.standing:
        return run.standing
    folder, iterations = run.directory.path, run.num_iterations
    weights = weights or records.read_weights(folder)
    with stored_setup(run.directory, experiment) as setup:
        say(f"{folder} has not finished, so a play-off now chooses its champion.")
        runner = Phases(setup)
        if run.is_search:
            runner.running = run.metrics["steps"][-1] > 0
        champion, playoff = hold_playoff(setup, runner, contestants(setup, weights), iterations)
        last = take(weights, [champion])
        wins = bool(run.description.get("best")) and last_beats_best(
            setup, runner, last, records.read_best(run.directory)[1], iterations
        )
    standing = playoff | {"progress": iterations, "champion": champion, "last_beats_best": wins}
    with contextlib.suppress(OSError, InputError):
        files.write_json(folder / records.STANDING, standing)
    return standing
