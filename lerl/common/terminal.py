"""Prints users' text as text, in any script and any locale."""

import contextlib
import errno
import io
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO


def printable(text: str) -> str:
    """Escapes control characters, and the bytes of a name that is not UTF-8."""
    unprintable = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"
    return re.sub(unprintable, lambda match: ascii(match[0])[1:-1], text)


def use_utf8() -> None:
    """Starts this process again in Python's UTF-8 mode, if its locale is not UTF-8.

    Nothing else changes how paths are encoded, also for libraries and worker processes.
    """
    if sys.getfilesystemencoding() != "utf-8" and os.environ.get("PYTHONUTF8") != "1":
        os.environ["PYTHONUTF8"] = "1"
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            is_utf8 = stream.encoding.lower() == "utf-8"
            stream.reconfigure(errors="surrogateescape" if is_utf8 else "backslashreplace")


@contextlib.contextmanager
def tolerating_no_reader(stream: TextIO) -> Iterator[None]:
    """Lets work go on once a pipe or terminal has closed. Later output is dropped."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EIO):
            raise
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def say(line: str) -> None:
    """Prints progress or an error."""
    with tolerating_no_reader(sys.stderr):
        print(line, file=sys.stderr, flush=True)


def show(line: object) -> None:
    """Prints a command's result."""
    with tolerating_no_reader(sys.stdout):
        print(line, flush=True)
