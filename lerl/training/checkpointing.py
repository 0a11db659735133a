"""When a run is saved, and how it resumes from its newest valid checkpoint."""

import gc
import itertools
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from lerl import records
from lerl.common import files
from lerl.common.errors import RunError
from lerl.common.runs.checkpoints import Checkpoints, CorruptCheckpointError
from lerl.common.runs.directory import RunDirectory
from lerl.config.setup import Setup
from lerl.training.dopamine_logs import Entry
from lerl.training.iteration import Best, Trainer, TrainingState, weights_of
from lerl.training.snapshot import Records, Snapshot, from_arrays, to_arrays

WORK_PER_SAVE = 20  # Seconds, for each second that the last save took.
_GROWING_FILES = (records.METRICS, records.EVOLUTIONS, records.CPU_TIME)


class Stored(NamedTuple):
    """A run's newest valid checkpoint or its beginning, and what is wrong with each newer one."""

    snapshot: Snapshot
    damage: dict[int, str]


def read_newest(setup: Setup, trainer: Trainer, folder: Path) -> Stored:
    """It writes nothing. Only damage that is proven sends the run back."""
    checkpoints, damage = Checkpoints(folder / records.CHECKPOINTS), dict[int, str]()
    for number in checkpoints.newest_first():
        try:
            with checkpoints.open(number) as stored:
                return Stored(from_arrays(stored, trainer, setup), damage)
        except CorruptCheckpointError as error:
            damage[number] = str(error)
        gc.collect()  # The error's frames hold the replays so far, which may fill a device.
    # The first iteration is always saved.
    if not damage and (found := _recorded_iterations(setup, folder)) > 1:
        raise RunError(
            f"The run in {folder} has {found} iterations, and cannot go on without its "
            f"{records.CHECKPOINTS} folder. Put that back, or choose another --base_dir."
        )
    return Stored(beginning(trainer), damage)


def beginning(trainer: Trainer) -> Snapshot:
    return Snapshot(trainer.found(), {}, {}, Records(None, {}, []))


def _recorded_iterations(setup: Setup, folder: Path) -> int:
    rows = max(len(files.whole_lines(folder / records.METRICS)) - 1, 0)
    return rows // setup.evolution.population_size


def record_best(run: RunDirectory, best: Best | None) -> None:
    if best is None:
        (run.path / records.BEST_WEIGHTS).unlink(missing_ok=True)
    else:
        records.save_weights(run.path, best.weights, records.BEST_WEIGHTS)
    run.update(best=best.record if best else None)


class Checkpointer:
    def __init__(
        self, setup: Setup, trainer: Trainer, run: RunDirectory, say: Callable[[str], None]
    ) -> None:
        self._setup, self._trainer, self._run, self._say = setup, trainer, run, say
        self._checkpoints = Checkpoints(run.path / records.CHECKPOINTS)
        self._due = time.monotonic()
        self.saved = 0  # The iterations that the newest checkpoint holds.

    def save_if_due(
        self, state: TrainingState, logs: list[Entry], best: Best | None, is_last: bool
    ) -> None:
        """The last iteration is always saved, so that the run can be extended."""
        started = time.monotonic()
        if started < self._due and not is_last:
            return
        texts = {name: (self._run.path / name).read_text("utf-8") for name in _GROWING_FILES}
        recorded = Records(
            self._run.describe()["champion"], texts, logs, best.record if best else None
        )
        runner = self._trainer.runner
        snapshot = Snapshot(
            state, runner.replays, runner.envs, recorded, best.weights if best else None
        )
        self._checkpoints.save(state.iteration, to_arrays(snapshot, self._setup))
        self.saved = state.iteration
        seconds = time.monotonic() - started
        self._due = time.monotonic() + WORK_PER_SAVE * seconds
        self._say(f"Saved the run up to iteration {self.saved - 1} in {seconds:.2f} s.")

    def resume(self, stored: Stored) -> tuple[TrainingState, list[Entry], Best | None]:
        """The state to go on from, with the runner and the records put back to it."""
        runner = self._trainer.runner
        state, runner.replays, runner.envs, recorded, weights = stored.snapshot
        best = Best(recorded.best, weights) if recorded.best and weights else None
        self.saved = state.iteration
        kept = self._copy_results() if stored.damage else self._run.path
        for number, damage in stored.damage.items():
            self._say(
                f"{records.CHECKPOINTS}/{number} is damaged: {damage}. The run goes further back, "
                f"and does the rest again. It and the results so far are kept in {kept}."
            )
        self._restore_files(state, recorded)
        record_best(self._run, best)
        for number in stored.damage:
            self._checkpoints.set_aside(number, kept)
        return state, recorded.logs, best

    def _copy_results(self) -> Path:
        """Returns the new folder that has them."""
        run = self._run.path
        names = (run / records.SET_ASIDE / str(number) for number in itertools.count())
        kept = next(path for path in names if not path.exists())
        kept.mkdir(parents=True)
        for name in ("run.json", *records.ALL_FILES, "evaluations"):
            if (run / name).exists():
                (shutil.copytree if (run / name).is_dir() else shutil.copy2)(
                    run / name, kept / name
                )
        return kept

    def _restore_files(self, state: TrainingState, recorded: Records) -> None:
        folder = self._run.path
        for name in _GROWING_FILES:
            if files.truncated_bytes(folder / name):
                self._say(f"The last line of {name} is truncated, and will be written again.")
        again = max(_recorded_iterations(self._setup, folder) - state.iteration, 0)
        if state.iteration or again:
            self._say(
                f"Continuing from iteration {state.iteration}. Finished iterations to do again: "
                f"{again}."
            )
        records.remove_evaluations_after(folder, state.iteration)
        had_playoff = {"playoff": None} if "playoff" in self._run.describe() else {}
        self._run.update(champion=recorded.champion, **had_playoff)
        for name in _GROWING_FILES:
            files.write_text(folder / name, recorded.texts.get(name, ""))
        if state.iteration:
            records.save_weights(folder, weights_of(state.population.members))
        else:
            (folder / records.WEIGHTS).unlink(missing_ok=True)
