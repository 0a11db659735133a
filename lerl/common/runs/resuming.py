"""Brings a stored run's settings back, to resume or play it, and says which of them may change."""

import ast
import contextlib
import filecmp
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from lerl.common.errors import InputError
from lerl.common.files import read_text
from lerl.common.gin import registry
from lerl.common.gin.names import Vocabulary
from lerl.common.gin.parse import PARSED, in_scope
from lerl.common.gin.read import GinFiles
from lerl.common.gin.runs import config_in_force
from lerl.common.gin.write import unstored_names
from lerl.common.runs.directory import CONFIG, RunDirectory, holds_run
from lerl.common.settings import as_list

T = TypeVar("T")
Reread = Callable[[Path], str]  # A stored `config.gin`, as this version would write it.

# In `run.json`. Without it, `config.gin` may lack bindings that were made with Gin's own functions.
RECORDS_GIN = "records_gin"
_MOST_SHOWN = 8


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
    """Returns what to read for a run: its `config`, and what Gin has parsed if that lacks any."""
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
        in_scope(binding.scope, f"{binding.selector}.{binding.parameter}".rstrip("."))
        for binding in registry.parsed()[1]
    }
    if missing := [name for name in unstored_names(config) if name not in parsed]:
        raise InputError(
            f"{run.path} was trained with a Python object for {missing[0]}, which Gin's text "
            "cannot hold. From Python, bind it again with gin.bind_parameter first."
        )
    keeps_parsed = keeps_parsed or PARSED in stored_gin_files(run.path / CONFIG)
    with config_in_force(config, vocabulary, keeps_parsed):
        yield


def settings_of(config: str) -> dict[str, str]:
    """Returns each value's text by its Gin name, from what `format_gin` wrote."""
    without_addresses = re.sub(r" at 0x[0-9a-f]+>", ">", config)
    return dict(re.findall(r"(?m)^(?:# )?([^#\s]+) = (.*)$", without_addresses))


def updated_settings(
    stored: dict[str, str], others: Iterable[Mapping[str, str]], reread: Callable[[], str]
) -> dict[str, str]:
    """Adds the settings that are newer than a run, if one of `others` shows that it lacks any."""
    if any(stored.keys() < other.keys() for other in others):
        # Gin raises the latter where the user's code requires a binding that was never stored.
        with contextlib.suppress(InputError, RuntimeError):
            return settings_of(reread()) | stored
    return stored


def changes(
    before: Mapping[str, str], after: Mapping[str, str], length: str, free: tuple[str, ...]
) -> Iterator[str]:
    """Yields each difference in the settings that would make it another run.

    A higher `length` does not, nor does a file that has moved, a name that starts with one of
    `free`, or a macro that gives one of those its value.
    """
    pairs = {
        name: (before.get(name, "unbound"), after.get(name, "unbound"))
        for name in {**before, **after}
    }
    allowed = {
        name: (old, new)
        for name, (old, new) in pairs.items()
        if (name == length and old.isdecimal() and int(new) > int(old))
        or name.startswith(free)
        or (old != new and _have_moved(old, new))
    }
    for name, (old, new) in pairs.items():
        feeds_one = is_macro(name) and (old, new) in allowed.values()
        if old != new and name not in allowed and not feeds_one:
            yield f"{name} was {old}, and is now {new}"


def is_macro(name: str) -> bool:
    return "." not in name


def with_unrecorded(
    run: RunDirectory,
    stored: Mapping[str, str],
    asked: Mapping[str, str],
    more: Collection[str] = (),
) -> dict[str, str]:
    """Adds to `stored` those `asked` settings that a run without `RECORDS_GIN` did not record.

    They are macros, constants, the names in `more`, and what Gin has parsed, where the run has
    nothing or a default.
    """
    if run.describe().get(RECORDS_GIN):
        return dict(stored)
    defaults = registry.parsed_defaults()

    def is_unrecorded(name: str) -> bool:
        default = defaults.get(name.rpartition("/")[2])
        is_parsed = default is not None and stored.get(name, default) == default
        return is_parsed or name in more or is_macro(name) or asked[name].startswith("%")

    # The default of a parameter that is now left to Gin stood under its function's name.
    kept = {k: v for k, v in stored.items() if k in asked or defaults.get(k) != v}
    return kept | {name: asked[name] for name in filter(is_unrecorded, asked)}


def _have_moved(old: str, new: str) -> bool:
    """Tells whether both are absolute paths, or lists of them, to the same files elsewhere."""

    def has_moved(before: Path, after: Path) -> bool:
        if not (before.is_absolute() and after.exists() and before.name == after.name):
            return False
        return not before.exists() or filecmp.cmp(before, after, shallow=False)

    try:
        paths = [list(map(Path, as_list(ast.literal_eval(text)))) for text in (old, new)]
        return all(itertools.starmap(has_moved, zip(*paths, strict=True)))
    except (SyntaxError, TypeError, ValueError):
        return False


def refusal(folder: Path, found: Sequence[str], length: str) -> InputError:
    """Returns the error that lists the `changes` which were `found`."""
    more = f"; and {len(found) - _MOST_SHOWN} more" if len(found) > _MOST_SHOWN else ""
    return InputError(
        f"{folder} holds a run with other settings: {'; '.join(found[:_MOST_SHOWN])}{more}. "
        f"A run can be extended by raising {length}; for other settings, choose another --base_dir."
    )
