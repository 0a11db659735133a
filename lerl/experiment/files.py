"""Writes files so that a reader, or a crash, never sees half of one."""

import contextlib
import csv
import io
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from lerl.experiment.errors import InputError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def refuse_unwritable(folder: Path, what: str) -> None:
    """Refuses a `folder` that cannot be made or written to, without making it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write {what}: {nearest} is not a writable folder.")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def append_text(path: Path, text: str) -> None:
    with path.open("ab") as file:
        file.write(text.encode(errors="backslashreplace"))


def plain(value: Any) -> Any:
    """`value` in JSON's types. Arrays become lists, and a number that is not finite None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(plain(value), indent=2, allow_nan=False) + "\n")


def append_json_line(path: Path, value: Any) -> None:
    append_text(path, json.dumps(plain(value), allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def whole_lines(path: Path) -> list[str]:
    """The lines of a growing file, without a last one that is still being written."""
    if not path.exists():
        return []
    return path.read_text(encoding="utf-8-sig", errors="replace").split("\n")[:-1]


def read_json_lines(path: Path) -> list[Any]:
    records = []
    for number, line in enumerate(whole_lines(path), start=1):
        try:
            records.append(json.loads(line))
        except ValueError as error:
            raise InputError(f"{path}:{number} is not valid JSON: {error}.") from None
    return records


def csv_lines(rows: Iterable[Iterable[Any]]) -> str:
    """Rows as CSV. A missing number is an empty cell, and text never becomes a formula."""

    def cell(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if is_formula else plain(value)

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return text.getvalue()


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    write_text(path, csv_lines([columns, *([row.get(c) for c in columns] for row in rows)]))
