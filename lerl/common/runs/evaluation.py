"""Stores the returns of evaluation episodes in a run, for reports and comparisons to read."""

import dataclasses
from pathlib import Path
from typing import Any

from lerl.common import files
from lerl.common.errors import InputError
from lerl.common.reporting.statistics import Estimate, mean_with_interval


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Holds an individual's `returns` on evaluation episodes from `seed`.

    `progress` is how far the run had come, in iterations or in lifetimes.
    """

    individual: int
    progress: int
    seed: int
    returns: tuple[float, ...]
    measures: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def estimate(self) -> Estimate:
        """Gives the mean return as `value`, with its 95% interval as `low` and `high`."""
        return mean_with_interval(self.returns)

    def save(self, run: Path) -> None:
        """Stores the evaluation, unless a longer one exists.

        A quick look must not replace a score.
        """
        earlier = self.stored(run, self.individual, self.progress)
        if earlier is not None and len(earlier.returns) > len(self.returns):
            return
        mean, low, high = self.estimate
        summary = {"mean": mean, "low": low, "high": high}
        files.write_json(_path(run, self.individual), summary | dataclasses.asdict(self))

    @classmethod
    def stored(cls, run: Path, individual: int | None, progress: int) -> "Evaluation | None":
        """Returns the individual's evaluation, unless the run has moved on since."""
        if individual is None or not _path(run, individual).exists():
            return None
        stored = files.read_json(_path(run, individual))
        try:
            if stored["progress"] != progress or None in stored["returns"]:
                return None
            first, *others = map(float, stored["returns"])
            measures = dict(stored["measures"])
            return cls(individual, progress, int(stored["seed"]), (first, *others), measures)
        except (KeyError, OverflowError, TypeError, ValueError):
            raise InputError(
                f"{_path(run, individual)} is damaged. Delete it, and evaluate again."
            ) from None


def _path(run: Path, individual: int) -> Path:
    return run / "evaluations" / f"{individual}.json"
