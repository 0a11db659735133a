"""A run between two iterations, as the named arrays of a checkpoint.

Every later release must read these names. None depends on how the members are grouped.
Frames in either form can be read into either store.

    state/<path in TrainingState>      with a member axis
    replay/<member>/index/<path>       its actions, rewards and priorities
    replay/<member>/store/<path>       its frames: an array, or those of `CompressedFrames`
    envs/<member>/episodes/<path>      its episodes under way, where they span iterations
    envs/<member>/simulators/<path>    their compiled states, or the arrays of `Simulators`
    best/<name>                        the best weights so far, if there are any
    records                            JSON, as bytes
"""

import functools
import itertools
import json
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lerl.common.errors import InputError
from lerl.common.machine import available_cores
from lerl.common.runs.checkpoints import Arrays, Checkpoint
from lerl.config.setup import Setup
from lerl.host import OnHost
from lerl.records import stored_weights, weights_by_name
from lerl.replay.frames import CompressedFrames, DeviceFrames
from lerl.training.devices import raw_frame_bytes
from lerl.training.dopamine_logs import Entry
from lerl.training.iteration import Trainer, TrainingState
from lerl.upgrade import UpgradedCheckpoint


class Records(NamedTuple):
    """All that was recorded. With it, a checkpoint repairs the files as well as trims them."""

    champion: int | None
    texts: dict[str, str]  # By the name of their file.
    logs: list[Entry]
    best: dict[str, Any] | None = None  # `Best.record`


class Snapshot(NamedTuple):
    state: TrainingState
    replays: dict[int, Any]  # These two are as `PopulationRunner` holds them.
    envs: dict[int, Any]
    records: Records
    best_weights: dict[str, np.ndarray] | None = None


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
    replays = filled("replay", trainer.runner.empty_replays(size))
    envs = filled("envs", trainer.runner.blank_envs(size))
    state = state._replace(population=population, iteration=int(state.iteration))
    return Snapshot(state, replays, envs, records, best)


def _is_store(node: Any) -> bool:
    return isinstance(node, DeviceFrames)


def _groups(groups: dict[int, Any], setup: Setup) -> Iterator[tuple[int, range]]:
    """Each group's members. Its arrays may have more rows, which belong to nobody."""
    firsts = sorted(groups)
    for first, end in itertools.pairwise([*firsts, setup.evolution.population_size]):
        yield first, range(first, end)


def _member_key(kind: str, member: int, path: jax.tree_util.KeyPath) -> str:
    """Returns the name of a member's array. That of `ReplayState.buffer` is `index`."""
    return re.sub(r"^(replay/\d+)/buffer/", r"\1/index/", f"{kind}/{member}/{_name(path)}")


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
