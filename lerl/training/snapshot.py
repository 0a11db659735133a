"""A run between two iterations, as the named arrays of a checkpoint.

Every later release must read these names. None depends on how the members are grouped.

    state/<path in TrainingState>      with a member axis
    replay/<member>/index/<path>       its actions, rewards and priorities
    replay/<member>/store/<path>       its frames: an array, or those of `CompressedFrames`
    records                            JSON, as bytes
"""

import functools
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lerl.experiment.checkpoints import Arrays, Checkpoint
from lerl.experiment.errors import InputError
from lerl.play import Setup
from lerl.replay.frames import CompressedFrames
from lerl.training.dopamine_logs import Entry
from lerl.training.iteration import Trainer, TrainingState


class Records(NamedTuple):
    """All that was recorded. With it, a checkpoint mends the files as well as trims them."""

    champion: int | None
    texts: dict[str, str]  # By the name of their file.
    logs: list[Entry]


class Snapshot(NamedTuple):
    state: TrainingState
    replays: dict[int, Any]  # As `Players` holds them.
    records: Records


def to_arrays(snapshot: Snapshot, setup: Setup) -> Arrays:
    yield "records", np.frombuffer(json.dumps(snapshot.records._asdict()).encode(), np.uint8)
    for path, leaf in jax.tree.leaves_with_path(snapshot.state):
        yield f"state/{_name(path)}", np.asarray(leaf)
    for first, members in _groups(snapshot.replays, setup):
        for path, leaf in jax.tree.leaves_with_path(_changing(snapshot.replays[first], setup)):
            for row, member in enumerate(members):
                name = f"replay/{member}/{_name(path)}"
                if isinstance(leaf, CompressedFrames):
                    yield from ((f"{name}/{key}", array) for key, array in leaf.to_arrays(row))
                else:
                    yield name, np.asarray(leaf)[row, ...]


def from_arrays(stored: Checkpoint, trainer: Trainer, setup: Setup) -> Snapshot:
    def read(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in stored or stored[name].shape != shape:
            raise InputError(
                f"The checkpoint has no {name} of the shape {shape}. Has a network, an "
                "environment or a data set changed since the run began?"
            )
        return stored[name]

    def read_within(store: str, name: str) -> np.ndarray:
        return stored[f"{store}/{name}"]

    def state_leaf(path: jax.tree_util.KeyPath, like: Any) -> Any:
        return read(f"state/{_name(path)}", np.shape(like))

    def replay_leaf(members: range) -> Callable[[jax.tree_util.KeyPath, Any], Any]:
        def leaf(path: jax.tree_util.KeyPath, blank: Any) -> Any:
            names = [f"replay/{member}/{_name(path)}" for member in members]
            if not isinstance(blank, CompressedFrames):
                return jnp.array(np.stack([read(name, blank.shape[1:]) for name in names]))
            for row, name in enumerate(names):
                blank.restore(row, functools.partial(read_within, name))
            return blank

        return leaf

    records = Records(**json.loads(stored["records"].tobytes()))
    state = jax.tree.map_with_path(state_leaf, trainer.state_shapes())
    population = jax.tree.map(jnp.array, state.population)
    replays = trainer.players.empty_replays(setup.evolution.population_size)
    for first, members in _groups(replays, setup):
        filled = jax.tree.map_with_path(replay_leaf(members), _changing(replays[first], setup))
        replays[first] = filled["index"], filled.get("store", replays[first][1])
    state = state._replace(population=population, iteration=int(state.iteration))
    return Snapshot(state, replays, records)


def _changing(replay: tuple[Any, Any], setup: Setup) -> dict[str, Any]:
    """A data set's frames stay in its own file."""
    index, store = replay
    return {"index": index} if setup.data else {"index": index, "store": store}


def _groups(replays: dict[int, Any], setup: Setup) -> Iterator[tuple[int, range]]:
    """Each group's members. Its arrays may have more rows, which belong to nobody."""
    firsts = sorted(replays)
    for first, end in zip(firsts, [*firsts[1:], setup.evolution.population_size], strict=True):
        yield first, range(first, end)


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")
