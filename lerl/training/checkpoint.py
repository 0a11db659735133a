"""Saves a run between two iterations, and resumes it from its newest valid checkpoint.

A checkpoint is named arrays, and every later release must read these names. None depends on how the
members are grouped. Frames in either form can be read into either store.

    state/<path in TrainingState>      with a member axis
    replay/<member>/index/<path>       its actions, rewards and priorities
    replay/<member>/store/<path>       its frames: an array, or those of `CompressedFrames`
    envs/<member>/episodes/<path>      its episodes under way, where they span iterations
    envs/<member>/simulators/<path>    their compiled states, or the arrays of `Simulators`
    best/<name>                        the best weights so far, if there are any
    records                            JSON, as bytes
"""

import functools
import gc
import itertools
import json
import math
import re
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lerl import records
from lerl.common import files
from lerl.common.errors import InputError, RunError
from lerl.common.machine import available_cores
from lerl.common.runs.checkpoints import Arrays, Checkpoint, Checkpoints, CorruptCheckpointError
from lerl.common.runs.directory import RunDirectory
from lerl.host import OnHost
from lerl.records import stored_weights, weights_by_name
from lerl.replay.frames import CompressedFrames, DeviceFrames
from lerl.training.dopamine_logs import Entry
from lerl.training.iteration import Best, Trainer, TrainingState, weights_of
from lerl.training.placement import raw_frame_bytes
from lerl.training.setup import Setup
from lerl.upgrade import UpgradedCheckpoint

WORK_PER_SAVE = 20  # Seconds, for each second that the last save took.
_GROWING_FILES = (records.METRICS, records.EVOLUTIONS, records.CPU_TIME, records.INFOS)


class Records(NamedTuple):
    """All that was recorded. With it, a checkpoint repairs the files as well as trims them."""

    champion: int | None
    texts: dict[str, str]  # By the name of their file.
    logs: list[Entry]
    best: dict[str, Any] | None = None  # `Best.record`


class Snapshot(NamedTuple):
    state: TrainingState
    replays: dict[int, Any]  # These two are as `Phases` holds them.
    envs: dict[int, Any]
    records: Records
    best_weights: dict[str, np.ndarray] | None = None


class Stored(NamedTuple):
    """A run's newest valid checkpoint or its beginning, and what is wrong with each newer one."""

    snapshot: Snapshot
    damage: dict[int, str]


def read_newest(setup: Setup, trainer: Trainer, folder: Path) -> Stored:
    """Reads the newest valid checkpoint, and writes nothing. Only proven damage skips one."""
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
        """Saves when enough work has built up, and always at the end, for an extension."""
        started = time.monotonic()
        if started < self._due and not is_last:
            return
        paths = (self._run.path / name for name in _GROWING_FILES)
        texts = {path.name: path.read_text("utf-8") for path in paths if path.exists()}
        recorded = Records(
            self._run.describe()["champion"], texts, logs, best.record if best else None
        )
        phases = self._trainer.phases
        snapshot = Snapshot(
            state, phases.replays, phases.envs, recorded, best.weights if best else None
        )
        self._checkpoints.save(state.iteration, to_arrays(snapshot, self._setup))
        self.saved = state.iteration
        seconds = time.monotonic() - started
        self._due = time.monotonic() + WORK_PER_SAVE * seconds
        self._say(f"Saved the run up to iteration {self.saved - 1} in {seconds:.2f} s.")

    def resume(self, stored: Stored) -> tuple[TrainingState, list[Entry], Best | None]:
        """Puts the replays and the records back to a checkpoint, and returns its state."""
        phases = self._trainer.phases
        state, phases.replays, phases.envs, recorded, weights = stored.snapshot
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
        if records.INFOS not in recorded.texts:  # Most environments have no numbers for it.
            (folder / records.INFOS).unlink()
        if state.iteration:
            records.save_weights(folder, weights_of(state.population.members))
        else:
            (folder / records.WEIGHTS).unlink(missing_ok=True)


def to_arrays(snapshot: Snapshot, setup: Setup) -> Arrays:
    yield "records", np.frombuffer(json.dumps(snapshot.records._asdict()).encode(), np.uint8)
    yield from ((f"best/{name}", array) for name, array in (snapshot.best_weights or {}).items())
    for path, leaf in jax.tree.leaves_with_path(snapshot.state):
        yield f"state/{_name(path)}", np.asarray(leaf)
    for kind, groups in (("replay", snapshot.replays), ("envs", snapshot.envs)):
        for first, members in _groups(groups, setup):
            for path, leaf in jax.tree.leaves_with_path(groups[first], is_leaf=_is_store):
                for row, member in enumerate(members):
                    name = _member_key(kind, member, path)
                    yield from ((name + key, array) for key, array in _row(leaf, row, setup))


def _row(leaf: Any, row: int, setup: Setup) -> Arrays:
    """Yields one member's part of a group's leaf, with the ends of the arrays' names."""
    if isinstance(leaf, DeviceFrames) and raw_frame_bytes(setup):
        leaf, row = leaf.compressed(row, available_cores()), 0
    if isinstance(leaf, OnHost):
        yield from ((f"/{key}", array) for key, array in leaf.to_arrays(row))
    elif isinstance(leaf, DeviceFrames):
        yield "/frames", np.asarray(leaf.frames)[row]
    else:
        yield "", np.asarray(leaf)[row, ...]


def from_arrays(checkpoint: Checkpoint, trainer: Trainer, setup: Setup) -> Snapshot:
    algorithm, size = setup.algorithm, setup.evolution.population_size
    last_frames = (
        algorithm.buffer.num_frames - algorithm.buffer.capacity if algorithm.has_replay else 0
    )
    statistics = setup.first_statistics(size) or {}
    stored = UpgradedCheckpoint(checkpoint, trainer.learning_rate, last_frames, statistics)

    def read(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in stored or stored[name].shape != shape:
            raise InputError(
                f"The checkpoint has no {name} of the shape {shape}. Has a network, an "
                "environment or a data set changed since the run began?"
            )
        return stored[name]

    def read_frames(store: str) -> np.ndarray:
        size = math.prod(setup.spec.frame_shape)
        return read(f"{store}/frames", (setup.algorithm.buffer.num_frames, size))

    def read_within(store: str, name: str) -> np.ndarray:
        return stored[f"{store}/{name}"]

    def frames_on_device(names: list[str], blank: DeviceFrames) -> DeviceFrames:
        if f"{names[0]}/frames" in stored:
            return DeviceFrames(jnp.array(np.stack([read_frames(name) for name in names])))
        for row, name in enumerate(names):
            packed = CompressedFrames(
                1,
                blank.frames.shape[1],
                blank.frames.shape[2:],
                blank.frames.dtype,
                available_cores(),
            )
            packed.restore(0, functools.partial(read_within, name))
            blank = blank.filled(row, packed)
        return blank

    def state_leaf(path: jax.tree_util.KeyPath, like: Any) -> Any:
        return read(f"state/{_name(path)}", np.shape(like))

    def group_leaf(kind: str, members: range, path: jax.tree_util.KeyPath, blank: Any) -> Any:
        names = [_member_key(kind, member, path) for member in members]
        if isinstance(blank, DeviceFrames):
            return frames_on_device(names, blank)
        if not isinstance(blank, OnHost):
            return jnp.array(np.stack([read(name, blank.shape[1:]) for name in names]))
        for row, name in enumerate(names):
            if isinstance(blank, CompressedFrames) and f"{name}/frames" in stored:
                frames = read_frames(name)
                blank.fill(row, np.arange(len(frames)), frames)
            else:
                blank.restore(row, functools.partial(read_within, name))
        return blank

    def filled(kind: str, groups: dict[int, Any]) -> dict[int, Any]:
        for first, members in _groups(groups, setup):
            leaf = functools.partial(group_leaf, kind, members)
            groups[first] = jax.tree.map_with_path(leaf, groups[first], is_leaf=_is_store)
        return groups

    records = Records(**json.loads(stored["records"].tobytes()))
    shapes = trainer.state_shapes()
    names = weights_by_name(shapes.population.members.online) if records.best else {}
    best = {name: read(f"best/{name}", (1, *like.shape[1:])) for name, like in names.items()}
    for name, first in stored_weights({}, statistics).items() if best else ():
        best[name] = stored[f"best/{name}"] if f"best/{name}" in stored else first[:1]
    state = jax.tree.map_with_path(state_leaf, shapes)
    population = jax.tree.map(jnp.array, state.population)
    replays = filled("replay", trainer.phases.empty_replays(size))
    envs = filled("envs", trainer.phases.blank_envs(size))
    state = state._replace(population=population, iteration=int(state.iteration))
    return Snapshot(state, replays, envs, records, best)


def _is_store(node: Any) -> bool:
    return isinstance(node, DeviceFrames)


def _groups(groups: dict[int, Any], setup: Setup) -> Iterator[tuple[int, range]]:
    """Returns each group's members. Its arrays may have more rows, which belong to nobody."""
    firsts = sorted(groups)
    for first, end in itertools.pairwise([*firsts, setup.evolution.population_size]):
        yield first, range(first, end)


def _member_key(kind: str, member: int, path: jax.tree_util.KeyPath) -> str:
    """Returns the name of a member's array. That of `ReplayState.buffer` is `index`."""
    return re.sub(r"^(replay/\d+)/buffer/", r"\1/index/", f"{kind}/{member}/{_name(path)}")


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
