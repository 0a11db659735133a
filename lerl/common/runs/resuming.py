"""Which settings of a resumed run may change."""

import ast
import contextlib
import filecmp
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from lerl.common.config import gin_registry
from lerl.common.config.settings import as_list
from lerl.common.errors import InputError
from lerl.common.runs.directory import RunDirectory
from lerl.common.runs.stored_gin import RECORDS_GIN

Reread = Callable[[Path], str]  # A stored `config.gin`, as this version would write it.

_MOST_SHOWN = 8


def settings_of(config: str) -> dict[str, str]:
    """Each value's text by its Gin name, from what `format_gin` wrote."""
    without_addresses = re.sub(r" at 0x[0-9a-f]+>", ">", config)
    return dict(re.findall(r"(?m)^(?:# )?([^#\s]+) = (.*)$", without_addresses))


def updated_settings(
    stored: dict[str, str], others: Iterable[Mapping[str, str]], reread: Callable[[], str]
) -> dict[str, str]:
    """A run that lacks settings which one of `others` has is older, and had today's defaults."""
    if any(stored.keys() < other.keys() for other in others):
        # Gin raises the latter where the user's code requires a binding that was never stored.
        with contextlib.suppress(InputError, RuntimeError):
            return settings_of(reread()) | stored
    return stored


def changes(
    before: Mapping[str, str], after: Mapping[str, str], length: str, free: tuple[str, ...]
) -> Iterator[str]:
    """Each difference that would make it another run.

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
    """The `stored` settings, with those of `asked` that a run without `RECORDS_GIN` cannot have.

    They are macros, constants, the names in `more`, and what Gin has parsed, where the run has
    nothing or a default.
    """
    if run.describe().get(RECORDS_GIN):
        return dict(stored)
    defaults = gin_registry.parsed_defaults()

    def is_unrecorded(name: str) -> bool:
        default = defaults.get(name.rpartition("/")[2])
        is_parsed = default is not None and stored.get(name, default) == default
        return is_parsed or name in more or is_macro(name) or asked[name].startswith("%")

    # The default of a parameter that is now left to Gin stood under its function's name.
    kept = {k: v for k, v in stored.items() if k in asked or defaults.get(k) != v}
    return kept | {name: asked[name] for name in filter(is_unrecorded, asked)}


def _have_moved(old: str, new: str) -> bool:
    """Whether both are absolute paths, or lists of them, that name the same files elsewhere."""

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
    more = f"; and {len(found) - _MOST_SHOWN} more" if len(found) > _MOST_SHOWN else ""
    return InputError(
        f"{folder} holds a run with other settings: {'; '.join(found[:_MOST_SHOWN])}{more}. "
        f"A run can be extended by raising {length}; for other settings, choose another --base_dir."
    )
