"""Puts a run's stored `config.gin` back in force, to resume the run or to play it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from lerl.common.config import gin_registry
from lerl.common.config.gin_files import PARSED
from lerl.common.config.gin_namespace import Vocabulary
from lerl.common.config.gin_runs import config_in_force
from lerl.common.config.gin_writing import unstored_names
from lerl.common.errors import InputError
from lerl.common.files import read_text
from lerl.common.runs.directory import CONFIG, RunDirectory, holds_run

T = TypeVar("T")
GinFiles = Sequence[str | Path]

# In `run.json`. Without it, `config.gin` may lack bindings that were made with Gin's own functions.
RECORDS_GIN = "records_gin"


def load_over_stored(
    folder: Path, system: str, gin_files: GinFiles, load: Callable[[GinFiles], T]
) -> T:
    """Loads `gin_files` over what Gin has parsed, and both over the `config.gin` in `folder`."""
    gin_files = [PARSED, *gin_files]
    if not holds_run(folder):
        return load(gin_files)
    RunDirectory.open(folder, system)
    with contextlib.suppress(FileNotFoundError):  # An error of reading must not pass for bad Gin.
        (folder / CONFIG).open("rb").close()
    try:
        return load([folder / CONFIG, *gin_files])
    except InputError:
        # Not every value can be read back, and the stored names may not suit another part.
        with contextlib.suppress(InputError):
            return load(gin_files)
        raise


def stored_gin_files(config: Path) -> list[str | Path]:
    """A run's `config`, and what Gin has parsed if the run lacks any of its bindings."""
    run = RunDirectory(config.parent)
    if not run.describe().get(RECORDS_GIN):
        return [config, PARSED]
    return [PARSED, config] if unstored_names(read_text(config)) else [config]


@contextlib.contextmanager
def stored_config_in_force(
    run: RunDirectory, vocabulary: Vocabulary, keeps_parsed: bool = False
) -> Iterator[None]:
    """Gives Gin what was in force in training. What the run lacks, its user must bind again."""
    config = read_text(run.path / CONFIG)
    parsed = {
        f"{scope}/{owner}.{key}".strip("/.") for scope, owner, key, _ in gin_registry.parsed()[1]
    }
    if missing := [name for name in unstored_names(config) if name not in parsed]:
        raise InputError(
            f"{run.path} was trained with a Python object for {missing[0]}, which Gin's text "
            "cannot hold. From Python, bind it again with gin.bind_parameter first."
        )
    keeps_parsed = keeps_parsed or PARSED in stored_gin_files(run.path / CONFIG)
    with config_in_force(config, vocabulary, keeps_parsed):
        yield
