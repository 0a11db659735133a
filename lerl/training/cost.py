"""Times a few seconds of a run that is not kept, for `train --dry_run`."""

import contextlib
import dataclasses
import time
from collections.abc import Callable

import numpy as np

from lerl.common.config.settings import LARGEST_COUNT
from lerl.common.stopping import raise_if_stopped
from lerl.config.setup import Setup
from lerl.training.iteration import Trainer
from lerl.training.pace import Pace

_SECONDS = 3  # For each kind of step.
_ITERATION_SECONDS = 0.03  # For its records.
_ENDING_SECONDS = 10  # For the play-off, the score and the report of a small run.


class _Timed(Exception):
    pass


def seconds_needed(setup: Setup, iterations_done: int) -> float:
    """Returns the time that the rest of the run would take on this machine, as it is loaded now."""
    started, pace, size = time.monotonic(), Pace(setup), setup.evolution.population_size
    eager = setup.algorithm.without_warm_up()
    trainer = Trainer(dataclasses.replace(setup, algorithm=eager))
    members, seeds = trainer.found().population.members, np.arange(size, dtype=np.int32)
    warm = 0 if setup.data else size * 2 * max(eager.steps_before_learning, eager.rollout_size)
    phases: list[tuple[Callable[..., object], int]] = [(trainer.runner.train, warm)]
    if setup.environment is not None and (setup.evaluation_steps or eager is not setup.algorithm):
        phases.append((trainer.runner.evaluate, 0))
    for kind, (phase, skipped) in enumerate(phases):
        marks: list[tuple[float, int]] = []
        with contextlib.suppress(_Timed):
            phase(members, seeds, LARGEST_COUNT // 2, _timing(marks, skipped))
        pace.seconds[kind], pace.steps[kind] = np.subtract(marks[-1], marks[0])
    starting = time.monotonic() - started - pace.seconds.sum()
    iterations = setup.experiment.runner.num_iterations - iterations_done
    steps = pace.seconds_left(iterations_done * setup.steps_per_iteration) or 0
    return starting + steps + iterations * _ITERATION_SECONDS + _ENDING_SECONDS


def _timing(marks: list[tuple[float, int]], skipped: int) -> Callable[[np.ndarray], None]:
    """Returns a watcher that notes times and steps once all members run, and then stops them."""

    def watch(steps: np.ndarray) -> None:
        raise_if_stopped()
        if steps.all() and steps.sum() > skipped:
            marks.append((time.monotonic(), int(steps.sum())))
            if marks[-1][0] - marks[0][0] > _SECONDS and len(marks) > len(steps):
                raise _Timed

    return watch
