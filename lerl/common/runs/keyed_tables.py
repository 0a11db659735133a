"""Reads a run's tables by their keys, so that the order of rows and columns does not matter."""

import contextlib
import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from lerl.common.errors import InputError
from lerl.common.user_files import decoded

_Row = tuple[int, list[str]]  # With its line.
# A comma that may group thousands, as in 1,500, where a spreadsheet may also mean a decimal one.
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


def read_table(
    path: Path, keys: Sequence[str], columns: Iterable[str] = (), *, with_others: bool = False
) -> dict[str, np.ndarray]:
    """Returns columns of numbers from a CSV file, as we or a spreadsheet saved it.

    An empty cell is NaN, and a last row that is still being written is left out.

    Args:
        path: The file. If it is absent, the columns are empty.
        keys: The columns that the rows are sorted by. Two rows with the same keys are refused.
        columns: The further ones that it must have.
        with_others: Whether to add every other column that holds only numbers.
    """
    names = list(dict.fromkeys([*keys, *columns]))
    header, rows = _read_rows(path, keys[0])
    header = [name.lower() if name.lower() in names else name for name in header]
    if not rows:
        return {name: np.empty(0) for name in names}
    if missing := [name for name in names if name not in header]:
        raise InputError(f"{path} is damaged: it has no column {missing[0]}.")
    if twice := [name for name in names if header.count(name) > 1]:
        raise InputError(f"{path} is damaged: it has two columns called {twice[0]}.")
    cells = {name: [row[place] for _, row in rows] for place, name in enumerate(header) if name}
    decimal = _decimal_mark(cell for name in names for cell in cells[name])
    lines = [line for line, _ in rows]
    table = {name: _numbers(path, name, lines, cells[name], decimal) for name in names}
    for name in [name for name in cells if with_others and name not in table]:
        with contextlib.suppress(InputError):  # It holds the user's notes.
            table[name] = _numbers(path, name, lines, cells[name], decimal)

    places = np.array([table[name] for name in keys])
    order = np.lexsort(places[::-1])
    places = places[:, order]
    for repeat in places.T[1:][(np.diff(places) == 0).all(axis=0)]:
        place = ", ".join(f"{name} {value:.0f}" for name, value in zip(keys, repeat, strict=True))
        raise InputError(f"{path} is damaged: it has two rows for {place}.")
    return {name: column[order] for name, column in table.items()}


def _read_rows(path: Path, key: str) -> tuple[list[str], list[_Row]]:
    """Returns the header, which is the first row that names `key`, and the rows below it."""
    text = decoded(path.read_bytes(), "replace") if path.exists() else ""
    found = re.search(rf'(?im)^(?:.*[,;\t|])?[" ]*{key}[" ]*(?:[,;\t|].*)?$', text)
    if found is None:
        if "\n" not in text.strip():
            return [], []
        raise InputError(f"{path} is damaged: it has no column {key}.")
    delimiter, above = max(",;\t|", key=found[0].count), text.count("\n", 0, found.start())
    reader = csv.reader(io.StringIO(text[found.start() :]), delimiter=delimiter)
    try:
        header = [name.strip() for name in next(reader)]
        rows = [(above + reader.line_num, row) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise InputError(f"{path}:{above + reader.line_num} is damaged: {error}.") from None
    if rows and not text.endswith("\n") and len(rows[-1][1]) < len(header):
        rows.pop()
    for line, row in rows:
        if "".join(row[len(header) :]).strip():
            raise InputError(f"{path}:{line} is damaged: it has more cells than the header.")
        row += [""] * (len(header) - len(row))  # A spreadsheet may drop the empty ones at the end.
    return header, rows


def _decimal_mark(cells: Iterable[str]) -> str | None:
    """Returns the mark that the cells show to be the decimal one, or None if they do not."""
    has_point = False
    for cell in cells:
        if "," in cell and not _GROUPED.fullmatch(cell.strip()):
            return ","
        has_point = has_point or "." in cell
    return "." if has_point else None


def _numbers(
    path: Path, name: str, lines: Sequence[int], cells: Sequence[str], decimal: str | None
) -> np.ndarray:
    spelling = {",": {ord(","): ".", ord("."): "?"}, ".": {ord(","): ""}, None: {}}[decimal]
    numbers = np.empty(len(cells))
    for place, cell in enumerate(cells):
        try:
            numbers[place] = float(cell.strip().translate(spelling) or "nan")
        except ValueError:
            raise InputError(
                f"{path}:{lines[place]} is damaged: {name} is {cell!r}, which is not plainly a "
                "number. Save numbers with one kind of decimal mark, and no other separator."
            ) from None
    return numbers
