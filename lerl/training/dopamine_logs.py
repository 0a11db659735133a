"""The logs that Dopamine's users read: its pickles and its TensorBoard tags.

Dopamine logs one agent, so each holds the mean over members.
"""

import pickle
from pathlib import Path

import numpy as np
from tensorboardX import SummaryWriter

from lerl.experiment import files
from lerl.training.iteration import Iteration

LOGS_KEPT = 4  # As in Dopamine. Each holds all iterations so far.


class DopamineLogs:
    def __init__(self, folder: Path, loss_tag: str) -> None:
        self._folder, self._loss_tag = folder, loss_tag
        self._statistics: dict[str, dict[str, list[float]]] = {}
        # Absolute, since tensorboardX takes a name such as `s3:run` for a bucket.
        self._events = SummaryWriter(str(folder.absolute()))

    def write(self, iteration: Iteration, steps_so_far: int) -> None:
        """`steps_so_far` is the mean of the members' training steps."""
        number = iteration.number
        speed = float(iteration.training.steps.mean() / iteration.training_seconds)
        statistics = {"train_average_steps_per_second": [speed]}
        self._scalar("Train/AverageStepsPerSecond", speed, number)
        for phase, tally, returns in (
            ("train", iteration.training, iteration.train_return),
            ("eval", iteration.evaluation, iteration.eval_return),
        ):
            if tally is None or not tally.episodes.all():
                continue
            # Dopamine's notebooks average these lists, so each member counts as one episode.
            statistics[f"{phase}_episode_returns"] = returns.tolist()
            statistics[f"{phase}_episode_lengths"] = (tally.steps / tally.episodes).tolist()
            statistics[f"{phase}_average_return"] = [float(returns.mean())]
            self._scalar(f"{phase.title()}/NumEpisodes", tally.episodes.mean(), number)
            self._scalar(f"{phase.title()}/AverageReturns", returns.mean(), number)
            self._scalar(f"{phase.title()}/BestReturn", returns.max(), number)
        losses = iteration.loss[np.isfinite(iteration.loss)]
        if losses.size:
            self._scalar(self._loss_tag, losses.mean(), steps_so_far)
        self._events.flush()

        self._statistics[f"iteration_{number}"] = statistics
        with files.replacing(self._folder / "logs" / f"log_{number}") as file:
            pickle.dump(self._statistics, file, protocol=4)
        (self._folder / "logs" / f"log_{number - LOGS_KEPT}").unlink(missing_ok=True)

    def close(self) -> None:
        self._events.close()

    def _scalar(self, tag: str, value: float, step: int) -> None:
        if np.isfinite(value):
            self._events.add_scalar(tag, value, step)
