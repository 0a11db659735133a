"""Holds learning curves in one form, whoever recorded them, and makes one number of a curve."""

import dataclasses
import itertools
import operator
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lerl.common.compare import counted_seeds
from lerl.common.errors import InputError
from lerl.common.settings import Count, checked_argument
from lerl.records import REACHED_TARGET, Run

Basis = Literal["per agent", "in total"]


@dataclasses.dataclass(frozen=True)
class Window:
    """Chooses the iterations of a curve that make its one number in a table.

    They are the `last` ones, or with `auc` all of them. By default it is the very last.
    """

    last: int | None = None
    auc: bool = False

    @classmethod
    def checked(cls, last: int | None, auc: bool) -> "Window":
        last, auc = checked_argument("last", last, Count | None), checked_argument("auc", auc, bool)
        if last is not None and auc:
            raise InputError("Give last or auc, not both: the area spans all iterations.")
        return cls(last, auc)

    @property
    def is_chosen(self) -> bool:
        return self.auc or self.last is not None

    @property
    def is_wide(self) -> bool:
        return self.auc or (self.last or 1) > 1

    def __str__(self) -> str:
        if self.auc:
            return "over the whole run, as the area under the curve divided by its steps"
        return f"over the last {self.last} iterations" if self.is_wide else "at the last iteration"

    def mean(self, curves: np.ndarray, steps_so_far: np.ndarray) -> np.ndarray:
        """Averages `curves`, as [iteration, ...], over the window's iterations that have a return.

        A curve that ends with none has diverged, and its better days must not stand for it.
        """
        curves = curves if self.auc else curves[-(self.last or 1) :]
        by_steps = self.auc and steps_so_far[-1] > 0
        widths = np.diff(steps_so_far, prepend=0) if by_steps else np.ones(len(curves))
        weights = (np.isfinite(curves).T * widths).T
        with np.errstate(invalid="ignore"):
            means = np.nansum(curves * weights, axis=0) / weights.sum(axis=0)
        return np.where(np.isfinite(curves[-1]), means, np.nan)


def over_known(statistic: Callable[..., Any], returns: np.ndarray, axis: Any = None) -> Any:
    """Applies `np.nanmean` or its like, and gives NaN with no warning where all are missing."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return statistic(returns, axis=axis)


@dataclasses.dataclass(frozen=True)
class Curves:
    """Holds one run's learning curves.

    Its arrays are [iteration, member], and a lone agent is a population of one.
    """

    train_return: np.ndarray
    eval_return: np.ndarray
    steps: np.ndarray  # Agent steps of training within each iteration.
    path: Path | None = None
    seed: int | None = None
    status: str | None = None
    score: float | None = None  # The champion's mean return on evaluation episodes.
    score_episodes: int | None = None
    playoff_steps: int = 0
    reached_target: bool = False
    cpu_seconds: np.ndarray | None = None  # Within each iteration, if all are known.

    @classmethod
    def of_run(cls, run: Run) -> "Curves":
        """Returns the curves of one of our runs.

        A search counts as one agent, with the return of its leader and the steps of all.
        """
        evaluation, cpu_seconds = run.evaluation, run.cpu_seconds
        returns, steps = [run.latest_returns, run.metrics["eval_return"]], run.metrics["steps"]
        if run.is_search:
            returns = [over_known(np.nanmax, each, 1)[:, None] for each in returns]
            steps = steps.sum(axis=1, keepdims=True)
        return cls(
            returns[0],
            returns[1],
            steps,
            run.directory.path,
            run.description["seed"],
            run.description["status"],
            evaluation.estimate.value if evaluation else None,
            len(evaluation.returns) if evaluation else None,
            (run.playoff or {}).get("steps", 0),
            run.description["status"] == "finished" and bool(run.description.get(REACHED_TARGET)),
            cpu_seconds if np.isfinite(cpu_seconds).all() else None,
        )

    def steps_so_far(self, basis: Basis) -> np.ndarray:
        """Returns the steps that had been taken at the end of each iteration."""
        total = self.steps.sum(axis=1).cumsum()
        return total if basis == "in total" else total / self.steps.shape[1]

    def outcome(self, basis: Basis) -> np.ndarray:
        """Returns the members' mean return on the basis "per agent", and else the best one's."""
        if basis == "in total":
            return over_known(np.nanmax, self.train_return, 1)
        return over_known(np.nanmean, self.train_return, 1)


@dataclasses.dataclass(frozen=True)
class Condition:
    """Holds runs that differ only in their seed."""

    task: str
    name: str
    source: Literal["lerl", "dopamine", "published"]
    runs: tuple[Curves, ...]
    frames_per_step: int
    agent: str | None = None
    cycle: int | None = None
    # Dopamine's JAX files do not say which run a value is from. Then each of `runs` is only one of
    # the values at each iteration, and must not be drawn or read as a curve.
    is_unlinked: bool = False
    # Whether only some iterations are published. Each value is then that of a single one, as long
    # as the first, and no mean over all the `steps` since the value before it.
    is_sparse: bool = False
    baseline: str | None = None  # The name of the published condition that matches.
    settings: frozenset[tuple[str, str]] = frozenset()  # Gin names and values, but for the seed.
    caveat: str | None = None
    is_atari: bool = False
    # Its value on each axis of a sweep's grid, by Gin name. None where it ignores the axis.
    factors: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    left_out: tuple[Curves, ...] = ()  # Runs that stopped short, and count in no statistic.
    colour: str = "black"

    def without_short_runs(self) -> "Condition":
        """Moves the runs that would cut the others short to `left_out`."""
        longest = max((len(run.steps) for run in self.runs if run.status == "finished"), default=0)
        are_whole = [
            run.reached_target or (run.status == "finished" and len(run.steps) == longest)
            for run in self.runs
        ]
        counts = counted_seeds([len(run.steps) for run in self.runs], are_whole)
        return dataclasses.replace(
            self,
            runs=tuple(itertools.compress(self.runs, counts)),
            left_out=tuple(itertools.compress(self.runs, map(operator.not_, counts))),
        )

    def filled_in(self, ends: np.ndarray | None = None) -> "Condition":
        """Returns sparse curves with their missing iterations interpolated, and others as they are.

        With `ends`, they are averaged over iterations that end at those steps, as far as they go.
        A run's return is a mean over its iteration, which lies below the end of a rising curve.
        """
        if not self.is_sparse:
            return self
        known = self.steps_so_far("per agent")
        every = np.arange(known[0], known[-1] + 1, known[0])
        ends = every if ends is None else np.unique(ends[(ends > 0) & (ends <= known[-1])])
        if not ends.size or ends[-1] < known[0]:
            return self
        steps = np.diff(ends, prepend=0)[:, None]

        def filled(run: Curves) -> Curves:
            area = np.interp(every, known, run.train_return[:, 0]).cumsum() * known[0]
            so_far = np.interp(ends, [0, *every], [0, *area])
            return Curves(np.diff(so_far, prepend=0)[:, None] / steps, steps * np.nan, steps)

        return dataclasses.replace(self, runs=tuple(map(filled, self.runs)), is_sparse=False)

    @property
    def has_finished(self) -> bool:
        return any(run.status == "finished" for run in self.runs)

    @property
    def scored(self) -> list[Curves]:
        """Lists the runs whose champion has been evaluated."""
        return [run for run in self.runs if run.score is not None]

    @property
    def unit(self) -> str:
        """Names what its experience is counted in. Only an emulator has frames."""
        return "Frames" if self.frames_per_step > 1 else "Steps"

    @property
    def num_iterations(self) -> int:
        """Counts the iterations that every run has finished.

        A run that reached its target does not limit them, and stays as it ended.
        """
        others = [len(run.steps) for run in self.runs if not run.reached_target]
        return min(others) if others else max(len(run.steps) for run in self.runs)

    @property
    def num_members(self) -> int:
        return self.runs[0].steps.shape[1]

    def steps_so_far(self, basis: Basis) -> np.ndarray:
        """Returns the steps at the end of each iteration, as the mean over runs."""
        return np.mean([self._held(run.steps_so_far(basis)) for run in self.runs], axis=0)

    @property
    def total_steps(self) -> float:
        """Counts all members' steps, with the play-off, as the mean over runs."""
        playoff = np.mean([run.playoff_steps for run in self.runs])
        return float(self.steps_so_far("in total")[-1] + playoff)

    def frames_so_far(self, basis: Basis) -> np.ndarray:
        return self.steps_so_far(basis) * self.frames_per_step

    def cpu_seconds_so_far(self) -> np.ndarray | None:
        """Returns the runs' mean CPU time at each iteration's end, or None if one lacks it."""
        known = [run.cpu_seconds.cumsum() for run in self.runs if run.cpu_seconds is not None]
        return np.mean(list(map(self._held, known)), 0) if len(known) == len(self.runs) else None

    def returns(self, column: str = "train_return") -> np.ndarray:
        """Returns one kind of return as [iteration, run, member]."""
        return np.stack([self._held(getattr(run, column)) for run in self.runs], axis=1)

    def outcomes(self, basis: Basis) -> np.ndarray:
        """Returns each run's `outcome` as [iteration, run]."""
        return np.stack([self._held(run.outcome(basis)) for run in self.runs], axis=1)

    def by_run(self, curves: np.ndarray, window: Window, end: int | None = None) -> np.ndarray:
        """Reduces `curves`, as [iteration, run], to each run's mean over a window up to `end`.

        Unlinked runs give one number for a wide window, since only their mean is a curve.
        """
        if window.is_wide and any(run.reached_target for run in self.runs):
            raise InputError(
                f"{self.name} has runs that ended at Runner.target_return, so they have no common "
                "span for last or auc. Leave those out, and compare the steps that the runs took."
            )
        if self.is_unlinked and window.is_wide:
            curves = curves.mean(axis=1, keepdims=True)
        count = len(curves) if end is None else end + 1
        return window.mean(curves[:count], self.steps_so_far("per agent")[:count])

    def best(self) -> np.ndarray:
        """Returns the paper's best curve: a population's best member, or the best lone agent."""
        returns = self.returns()
        if self.num_members == 1:
            return over_known(np.nanmax, returns, (1, 2))
        return over_known(np.nanmax, returns, 2).mean(1)

    def _held(self, curve: np.ndarray) -> np.ndarray:
        return curve[np.minimum(np.arange(self.num_iterations), len(curve) - 1)]
