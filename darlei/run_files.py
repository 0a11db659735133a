"""Where a DARLEI run keeps its files. Training writes them, and analysis reads them."""

import contextlib
import dataclasses
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from lerl.experiment import files
from lerl.experiment.errors import InputError
from lerl.experiment.settings import SettingError, Settings

Line = TypeVar("Line", bound=Settings)

SYSTEM = "darlei"
INDIVIDUALS = "individuals.jsonl"
BODIES = "bodies"
LOG = "train.log"

_DAMAGE = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
)


class BodyFiles(NamedTuple):
    model: Path
    job: Path
    policy: Path
    curve: Path
    rewards: Path
    walk: Path


def body_files(run: Path, id: int) -> BodyFiles:
    endings = ("xml", "job.json", "policy.npz", "curve.csv", "rewards.json", "walk.npy")
    return BodyFiles(*(run / BODIES / f"{id}.{ending}" for ending in endings))


def read_lines(run: Path, kind: type[Line]) -> Iterator[Line]:
    """Each line of `individuals.jsonl`, as the fields that `kind` has and checks."""
    for number, line in enumerate(files.read_json_lines(run / INDIVIDUALS), start=1):
        place = f"{run / INDIVIDUALS}:{number}"
        try:
            yield kind(**{field.name: line[field.name] for field in dataclasses.fields(kind)})
        except SettingError as error:
            raise InputError(f"{place}: {error.field} {error.problem}") from None
        except (KeyError, TypeError) as error:
            raise InputError(f"{place} does not describe a lifetime: {error!r}.") from None


@contextlib.contextmanager
def naming(path: Path, contents: str) -> Iterator[None]:
    """Turns the errors that a damaged file causes into one that names it."""
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is missing, or does not hold {contents}: {error!r}.") from None
