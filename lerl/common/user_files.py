"""Finds and reads users' files and modules, however their paths were typed."""

import codecs
import os
import re
import sys
from pathlib import Path

from lerl.common.errors import InputError, suggestion

MAX_TEXT_BYTES = 16 * 2**20


def absolute_path(name: str) -> str:
    """Absolute, so that `config.gin` means the same from any folder."""
    return str(user_path(name).absolute())


def user_path(name: str | Path) -> Path:
    """`name` with its `~` expanded. As in a shell, the `~` of an unknown user is part of a name."""
    try:
        path = Path(os.path.expanduser(name))  # noqa: PTH111
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"Cannot use the path {name}: {cause}.") from None
    # Absolute, or `Path.expanduser` would raise on it later.
    return path.absolute() if str(path).startswith("~") else path


def similar_file(path: Path) -> str:
    """A sentence that offers the file beside the missing `path` whose name is nearest."""
    try:
        return suggestion(path.name, sorted(other.name for other in path.parent.iterdir()))
    except OSError:
        return ""


def read_text(path: Path, errors: str = "strict") -> str:
    """The text of a UTF-8 or UTF-16 file, as `plain_lines`."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        hint = similar_file(path) if isinstance(error, FileNotFoundError) else ""
        raise InputError(f"Cannot read {path}: {error.strerror}.{hint}") from None
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_TEXT_BYTES >> 20} MiB.")
    try:
        return decoded(data, errors)
    except UnicodeDecodeError as error:
        before = decoded(data[: error.start], "replace")
        line = line_at(before, len(before))
        raise InputError(f"{path}:{line}: this is not UTF-8 text. Save it as UTF-8.") from None


def decoded(data: bytes, errors: str = "strict") -> str:
    """Returns UTF-8 as `plain_lines`, or UTF-16, which PowerShell and Excel write."""
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    return plain_lines(data.decode(encoding, errors))


def plain_lines(text: str) -> str:
    """With `\\n` at the ends of lines, and no byte-order mark, also where files were joined."""
    return re.sub(r"\r+\n|\r", "\n", text.replace("\ufeff", ""))


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def add_working_directory_to_path() -> None:
    """`python -m` finds modules there, so the console scripts must too."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
