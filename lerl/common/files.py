"""Reads users' files, and writes ours so that a reader, or a crash, never sees half of one."""

import codecs
import contextlib
import csv
import errno
import io
import json
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import psutil

from lerl.common.errors import InputError, RunError, suggestion

MAX_TEXT_BYTES = 16 * 2**20
_NO_ROOM = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
_NO_ACCESS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EIO, errno.ESTALE, errno.ETIMEDOUT)
_pinned: list[tuple[Path, os.stat_result]] = []


@contextlib.contextmanager
def pinning(folder: Path) -> Iterator[None]:
    """Refuses to write in the block once `folder` has been moved, since another may be there."""
    pins = [(path, path.stat()) for path in (folder, folder.absolute())]
    _pinned.extend(pins)
    try:
        yield
    finally:
        for pin in pins:
            _pinned.remove(pin)


def check_pinned() -> None:
    """Raises if a folder that `pinning` guards has been moved.

    The functions here call this before they write. Call it before writing in any other way.
    """
    for folder, original in _pinned:
        if not (folder.exists() and os.path.samestat(folder.stat(), original)):
            raise RunError(
                f"{folder} was moved or removed while it was in use, so nothing more is written "
                "there. To go on, give the command again with the folder's new path."
            )


@contextlib.contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """Gives a file that takes the place of `path` once it is whole.

    With `durable`, it is first synced to the disk.
    """
    check_pinned()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        if durable:
            sync(partial)
        check_pinned()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(folder: Path) -> None:
    """Removes what `replacing` was writing in `folder`, or one below, when its process died."""
    for path in [*folder.glob(".*.partial"), *folder.glob("*/.*.partial")]:
        writer = re.search(r"\.(\d{1,9})\.partial$", path.name)
        if writer and (int(writer[1]) == os.getpid() or not psutil.pid_exists(int(writer[1]))):
            path.unlink(missing_ok=True)


def sync(*paths: Path) -> None:
    """Waits until those of the files and folders that exist would survive a power cut."""
    for path in paths:
        # Windows and some network file systems cannot sync a folder.
        with contextlib.suppress(OSError if path.is_dir() else FileNotFoundError):
            descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def is_access_error(error: BaseException) -> bool:
    """Says whether an error comes from a permission or the disk, not from a file's contents."""
    return isinstance(error, OSError) and error.errno in _NO_ACCESS


@contextlib.contextmanager
def explaining_disk_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:  # Orbax raises the latter, with the system's words.
        if is_access_error(error) and getattr(error, "filename", None):
            raise RunError(
                f"Cannot use a file: {error}. What was saved is kept: once it can be reached, give "
                "the same command again."
            ) from error
        cause = next((words for words in _NO_ROOM if words in str(error)), None)
        if cause is None:
            raise
        raise RunError(
            f"The disk is full ({cause}). What was saved is kept: make room, then give the same "
            "command again."
        ) from error


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if path.exists())


def check_writable(folder: Path, what: str, advice: str = "") -> None:
    """Refuses a `folder` that cannot be made or written to, without making it."""
    nearest = nearest_existing(folder)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write {what}: {nearest} is not a writable folder.{advice}")


def write_text(path: Path, text: str, durable: bool = False) -> None:
    with replacing(path, durable) as file:
        file.write(text.encode(errors="backslashreplace"))


def append_text(path: Path, text: str) -> None:
    check_pinned()
    with path.open("ab") as file:
        file.write(text.encode(errors="backslashreplace"))


def plain(value: Any) -> Any:
    """Returns `value` in JSON's types.

    Arrays become lists, and a number that is not finite None.
    """
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, value: Any, durable: bool = False) -> None:
    write_text(path, json.dumps(plain(value), indent=2, allow_nan=False) + "\n", durable)


def append_json_line(path: Path, value: Any) -> None:
    append_text(path, json.dumps(plain(value), allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        kind = RunError if is_access_error(error) else InputError
        raise kind(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def whole_lines(path: Path) -> list[str]:
    """Returns the lines of a growing file, without a last one that is still being written."""
    if not path.exists():
        return []
    return path.read_text(encoding="utf-8-sig", errors="replace").split("\n")[:-1]


def truncated_bytes(path: Path) -> int:
    """Returns the length of a last line that was never finished."""
    return len(path.read_bytes().rpartition(b"\n")[2]) if path.exists() else 0


def drop_truncated_line(path: Path) -> bool:
    """Removes a last line that was never finished, and returns whether there was one."""
    if length := truncated_bytes(path):
        os.truncate(path, path.stat().st_size - length)
    return length > 0


def read_json_lines(path: Path) -> list[Any]:
    """Reads a record from each line, but for blank ones and a last that is being written."""
    lines = path.read_text("utf-8-sig", "replace").split("\n") if path.exists() else []
    records = []
    for number, line in enumerate(lines, start=1):
        try:
            records += [json.loads(line)] if line.strip() else []
        except ValueError as error:
            if number < len(lines):
                raise InputError(f"{path}:{number} is not valid JSON: {error}.") from None
    return records


def repair_json_lines(path: Path) -> bool:
    """Ends a last line that lacks only its newline, or else drops it and returns True."""
    ended = sum(bool(line.strip()) for line in whole_lines(path))
    if len(read_json_lines(path)) > ended:
        append_text(path, "\n")
    return drop_truncated_line(path)


def csv_lines(rows: Iterable[Iterable[Any]]) -> str:
    """Returns rows as CSV. A missing number is an empty cell, and text never becomes a formula."""

    def cell(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        is_number = is_formula and re.fullmatch(r"-\d+\.?\d*(e[-+]\d+)?", value)
        return f"'{value}" if is_formula and not is_number else plain(value)

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return text.getvalue()


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    write_text(path, csv_lines([columns, *([row.get(c) for c in columns] for row in rows)]))


def absolute_path(name: str) -> str:
    """Makes a user's path absolute, so that `config.gin` means the same from any folder."""
    return str(user_path(name).absolute())


def user_path(name: str | Path) -> Path:
    """Returns a path that a user typed, with its `~` expanded.

    As in a shell, the `~` of an unknown user is part of a name.
    """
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
    """Returns a sentence that offers the nearest name beside the missing `path`, or nothing."""
    try:
        return suggestion(path.name, sorted(other.name for other in path.parent.iterdir()))
    except OSError:
        return ""


def read_text(path: Path, errors: str = "strict") -> str:
    """Reads a user's UTF-8 or UTF-16 file, and names the file and the cause if it cannot."""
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
        line = decoded(data[: error.start], "replace").count("\n") + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text. Save it as UTF-8.") from None


def decoded(data: bytes, errors: str = "strict") -> str:
    """Decodes UTF-8, or the UTF-16 that PowerShell and Excel write, and gives it plain lines."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return plain_lines(data.decode("utf-16" if is_utf16 else "utf-8", errors))


def plain_lines(text: str) -> str:
    """Ends every line with `\\n`, and drops byte-order marks, also where files were joined."""
    return re.sub(r"\r+\n|\r", "\n", text.replace("\ufeff", ""))


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def add_working_directory_to_path() -> None:
    """Lets a console script import the user's modules from where `python -m` would."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
