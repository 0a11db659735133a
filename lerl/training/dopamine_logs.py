"""The logs that Dopamine's users read: its pickles and its TensorBoard tags.

Dopamine logs one agent, so each holds the mean over members.
"""

import pickle
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import TypedDict

import numpy as np

from lerl.common import files
from lerl.common.reporting.progress import EventWriter, Scalar
from lerl.training.iteration import Iteration

LOGS_KEPT = 4  # As in Dopamine. Each holds all iterations so far.


class Entry(TypedDict):
    """What one iteration logged, as JSON can hold it."""

    statistics: dict[str, list[float]]
    scalars: list[Scalar]


class DopamineLogs:
    """Starts the logs afresh from `earlier`, which has an entry for each iteration so far."""

    def __init__(self, folder: Path, loss_tag: str, earlier: Sequence[Entry]) -> None:
        self.entries = list(earlier)
        self._logs, self._loss_tag = folder / "logs", loss_tag
        self._events = EventWriter(folder, (one for entry in earlier for one in entry["scalars"]))
        for path in self._logs.glob("log_*"):
            if path.name.removeprefix("log_").isdecimal():
                path.unlink()
        for number in range(len(earlier))[-LOGS_KEPT:]:
            self._write_pickle(number)

    def write(self, iteration: Iteration, steps_so_far: int) -> None:
        """Logs an iteration. `steps_so_far` is the mean of the members' training steps."""
        entry = self._entry(iteration, steps_so_far)
        self.entries.append(entry)
        self._events.add(entry["scalars"])
        self._write_pickle(iteration.number)
        (self._logs / f"log_{iteration.number - LOGS_KEPT}").unlink(missing_ok=True)

    def close(self) -> None:
        self._events.close()

    def _entry(self, iteration: Iteration, steps_so_far: int) -> Entry:
        scalars = []

        def add(tag: str, value: float, step: int = iteration.number) -> None:
            if np.isfinite(value):
                scalars.append(Scalar(tag, float(value), step, time.time()))

        speed = float(iteration.training.steps.mean() / iteration.training_seconds)
        statistics = {"train_average_steps_per_second": [speed]}
        add("Train/AverageStepsPerSecond", speed)
        episodes_go_on = iteration.ongoing_scores is not None
        for phase, metrics, returns in (
            ("train", iteration.training, iteration.train_return),
            ("eval", iteration.evaluation, iteration.eval_return),
        ):
            if metrics is None or not (metrics.episodes.any() or episodes_go_on):
                continue
            # Dopamine's notebooks need the keys in every iteration, so NaN stands for no episode.
            has_return = (metrics.episodes > 0) | ~metrics.episodes.any()
            returns, lengths = (
                returns[has_return],
                metrics.lengths / np.where(metrics.episodes, metrics.episodes, np.nan),
            )
            # Dopamine's notebooks average these lists, so each member counts as one episode.
            statistics[f"{phase}_episode_returns"] = returns.tolist()
            statistics[f"{phase}_episode_lengths"] = lengths[has_return].tolist()
            statistics[f"{phase}_average_return"] = [float(returns.mean())]
            add(f"{phase.title()}/NumEpisodes", metrics.episodes.mean())
            add(f"{phase.title()}/AverageReturns", returns.mean())
            add(f"{phase.title()}/BestReturn", returns.max())
        for name in dict.fromkeys(name for own in iteration.infos for name in own):
            add(f"Info/{name}", fmean(own[name] for own in iteration.infos if name in own))
        losses = iteration.loss[np.isfinite(iteration.loss)]
        if losses.size:
            add(self._loss_tag, losses.mean(), steps_so_far)
        return Entry(statistics=statistics, scalars=scalars)

    def _write_pickle(self, number: int) -> None:
        so_far = {f"iteration_{n}": self.entries[n]["statistics"] for n in range(number + 1)}
        with files.replacing(self._logs / f"log_{number}") as file:
            pickle.dump(so_far, file, protocol=4)
