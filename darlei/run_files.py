"""Where a DARLEI run keeps its files. Training writes them, and analysis reads them."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lerl.common.errors import NUMPY_FILE_ERRORS, InputError
from lerl.common.files import is_access_error, replacing

SYSTEM = "darlei"
INDIVIDUALS = "individuals.jsonl"
BODIES = "bodies"
RETRAININGS = "retrainings"
LOG = "train.log"
PLAYOFF = "evaluations/playoff.json"
ROBUSTNESS = "robustness.csv"

_DAMAGE = (*NUMPY_FILE_ERRORS, ArithmeticError, AttributeError, LookupError, TypeError)


class BodyFiles(NamedTuple):
    """The paths of one body's files."""

    model: Path
    job: Path
    policy: Path
    curve: Path
    rewards: Path
    walk: Path
    start: Path
    scene: Path


def body_files(run: Path, id: int) -> BodyFiles:
    endings = (
        "xml",
        "job.json",
        "policy.npz",
        "curve.csv",
        "rewards.json",
        "walk.npy",
        "start.npz",
        "scene.npz",
    )
    return BodyFiles(*(run / f"{BODIES}/{id}.{ending}" for ending in endings))


def paused_file(run: Path, id: int, age: int) -> Path:
    """Returns the path of a lifetime as it stood after `age` learning steps."""
    return run / f"{BODIES}/{id}.paused_{age}.npz"


def policy_copy(run: Path, id: int, age: int) -> Path:
    """Returns the path of the second copy of a champion's policy, after `age` learning steps."""
    return run / f"{BODIES}/{id}.policy_{age}.npz"


def retraining_file(run: Path, id: int) -> Path:
    return run / RETRAININGS / f"{id}.json"


def read_arrays(path: Path, contents: str) -> dict[str, np.ndarray]:
    """Reads a `.npz` file. If it is damaged, the error says that it should hold `contents`."""
    with naming(path, contents), np.load(path) as stored:
        return dict(stored)


def read_policy(path: Path) -> dict[str, np.ndarray]:
    return read_arrays(path, "a policy")


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def write_recording(paths: BodyFiles, walk: np.ndarray, scene: Mapping[str, np.ndarray]) -> None:
    if scene:
        write_arrays(paths.scene, scene)
    with replacing(paths.walk) as file:
        np.save(file, walk)


@contextlib.contextmanager
def naming(path: Path, contents: str) -> Iterator[None]:
    """Turns the errors that a damaged file causes into one that names it."""
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        if is_access_error(error):
            raise
        raise InputError(f"{path} is missing, or does not hold {contents}: {error!r}.") from None
