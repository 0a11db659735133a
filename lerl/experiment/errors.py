"""The errors that a command reports as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something that the user gave is wrong. Commands exit with status 2."""


class RunError(RuntimeError):
    """A run that started well cannot go on. Commands exit with status 1."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `name`, or nothing if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    near = difflib.get_close_matches(name.lower(), by_lower_case, n=2, cutoff=0.7)
    misses = [1 - difflib.SequenceMatcher(None, match, name.lower()).ratio() for match in near]
    # The runner-up is offered too where it is nearly as close.
    offered = [
        by_lower_case[m] for m, miss in zip(near, misses, strict=True) if miss <= 1.3 * misses[0]
    ]
    return f" Did you mean {' or '.join(offered)}?" if offered else ""
