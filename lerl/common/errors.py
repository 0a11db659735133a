"""Defines the errors that a command reports as one message, without a traceback."""

import difflib
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence

# What `numpy.load` raises for a damaged file. It reads a header as Python source.
NUMPY_FILE_ERRORS = (
    *(OSError, ValueError, EOFError, NotImplementedError),
    *(zipfile.BadZipFile, zlib.error, SyntaxError, tokenize.TokenError),
)


class InputError(ValueError):
    """Something that the user gave is wrong. Commands exit with status 2."""


class RunError(RuntimeError):
    """A run that started well cannot go on. Commands exit with status 1."""


def in_one_line(error: BaseException) -> str:
    """Returns the kind of an error from anyone's code, and the first line of its message."""
    return f"{type(error).__name__}: {error}".splitlines()[0]


def is_out_of_memory(error: BaseException) -> bool:
    """Says whether Python or XLA could not allocate. XLA's error may have any class."""
    words = r"(?i)RESOURCE_EXHAUSTED.*(memory|allocat)|out of memory|std::bad_alloc"
    return isinstance(error, MemoryError) or re.search(words, str(error)) is not None


def out_of_memory(cause: str) -> RunError:
    return RunError(
        f"Memory ran out ({cause}). What was saved is kept: free some memory, or use fewer "
        "workers, then give the command again. Or start a run with a smaller batch or network."
    )


def suggestion(name: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the known name nearest to `name`, if one is near."""
    names = list(dict.fromkeys(known))
    guesses = (
        sorted((other for other in names if _last_part(other) == _last_part(name)), key=len),
        _nearest(name, names, str.lower),
        _nearest(name, names, _last_part),
        [other for other in names if len(name) > 2 and name.lower() in other.lower()],
    )
    offered = next((guess for guess in guesses if len(guess) in (1, 2)), None)
    return f" Did you mean {' or '.join(offered)}?" if offered else ""


def _nearest(name: str, known: Sequence[str], key: Callable[[str], str]) -> list[str]:
    """Returns the nearest name, and the runner-up too where it is nearly as close."""
    word = key(name)
    cutoff = 0.7 if len(word) > 4 else 0.65  # One wrong letter in three leaves two thirds.
    near = difflib.get_close_matches(word, set(map(key, known)), n=2, cutoff=cutoff)
    misses = {match: 1 - difflib.SequenceMatcher(None, match, word).ratio() for match in near}
    kept = [match for match in near if misses[match] <= 1.3 * misses[near[0]]]
    return [other for match in kept for other in known if key(other) == match]


def _last_part(name: str) -> str:
    """Returns a Gin name's parameter, or a file's stem."""
    return re.split(r"[./]", re.sub(r"\.(gin|xml|json)$", "", name.lower()))[-1]
