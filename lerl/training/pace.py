"""Estimates the time that a run has left, from the steps that it has taken."""

import time

import numpy as np

from lerl.config.setup import Setup

_LEARNING, _ACTING = 0, 1


class Pace:
    """Keeps steps that learn apart from those that only act, which are several times as quick.

    The latter are those of evaluation, and those before a replay is warm.
    """

    def __init__(self, setup: Setup) -> None:
        self._each, size = setup.steps_per_iteration, setup.evolution.population_size
        self._training = size * setup.training_steps
        self._total = setup.experiment.runner.num_iterations * self._each
        self._idle = 0 if setup.data else size * setup.algorithm.steps_before_learning
        if setup.evolution.shared_replay:  # After the first iteration, all steps fill every replay.
            self._idle = min(self._idle, -(-self._idle // (size * self._training)) * self._training)
        self.steps, self.seconds = np.zeros(2), np.zeros(2)  # Measured, for each kind.
        self._last: tuple[float, np.ndarray] | None = None
        self._has_begun = np.zeros(2, bool)

    def note(self, done: int) -> None:
        """Takes in the number of steps done so far, in training and evaluation."""
        now, kinds = time.monotonic(), self._kinds(done)
        if self._last is not None:
            new = kinds - self._last[1]
            if not new.any():
                return
            kind = _LEARNING if new[_LEARNING] else _ACTING
            # The first of a kind may have waited for compilation.
            if self._has_begun[kind] and not new.all():
                self.steps[kind] += new[kind]
                self.seconds[kind] += now - self._last[0]
            self._has_begun |= new > 0
        self._last = now, kinds

    def seconds_left(self, done: int) -> float | None:
        """Returns the estimate, or None while there is learning to come and none was measured."""
        left = np.maximum(self._kinds(self._total) - self._kinds(done), 0)
        if not left.any():
            return 0
        if not self.steps[_LEARNING] and (left[_LEARNING] or not self.steps[_ACTING]):
            return None
        rates = self.seconds / np.maximum(self.steps, 1)
        return float(left @ np.where(self.steps > 0, rates, rates.max()))

    def _kinds(self, done: int) -> np.ndarray:
        """Returns how many of the first `done` steps learn, and how many only act."""
        iterations, rest = divmod(done, self._each)
        learning = max(iterations * self._training + min(rest, self._training) - self._idle, 0)
        return np.array([learning, done - learning], float)
