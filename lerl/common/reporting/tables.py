"""Writes tables for terminals, Markdown and LaTeX, and reads them from CSV files.

Users' text stays text in each.
"""

import contextlib
import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.cells import cell_len, set_cell_size

from lerl.common import files
from lerl.common.errors import InputError
from lerl.common.files import decoded, plain
from lerl.common.reporting.statistics import Estimate
from lerl.common.terminal import printable

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        # After a row's end, LaTeX would take these for arguments.
        "[": "{[}",
        "*": "{*}",
        "–": "--",
    }
)
_Row = tuple[int, list[str]]  # The number of a line in a CSV file, and its cells.
# A comma that may group thousands, as in 1,500, where a spreadsheet may also mean a decimal one.
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")


class Table(NamedTuple):
    """Holds a table for people. Its first `text_columns` have names, and the others numbers."""

    header: list[str]
    rows: list[list[Any]]
    text_columns: int


def latex_table(header: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> str:
    """Returns a `tabular` for booktabs. The columns after `text_columns` align right."""

    def line(cells: Sequence[Any]) -> str:
        return " & ".join(_escaped(one_line(cell)) for cell in cells) + r" \\"

    columns = "l" * text_columns + "r" * (len(header) - text_columns)
    lines = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    lines += [line(header), r"\midrule", *map(line, rows), r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    """Escapes text for TeX, and parts the pairs that it would join into a dash or a quote."""
    joined = re.split(r"(?<=([-',]))(?=\1)", text)[::2]
    return "{}".join(piece.translate(_ESCAPES) for piece in joined)


def markdown_table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1
) -> str:
    """Returns a table in GitHub's Markdown. The columns after `text_columns` align right."""

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |\n"

    rule = ["---"] * text_columns + ["---:"] * (len(header) - text_columns)
    head, *body = (line(map(_markdown_text, cells)) for cells in (header, *rows))
    return "".join([head, line(rule), *body])


def _markdown_text(value: Any) -> str:
    """Escapes a cell for Markdown.

    A bracket makes a link only before a parenthesis, so those of an interval can stay as they are.
    """
    return re.sub(r"[\\`*_<>&|~$]|(?<=\])\(", r"\\\g<0>", one_line(value))


def write_for_papers(
    stem: Path,
    header: Sequence[str],
    rows: Sequence[Sequence[Any]],
    text_columns: int,
    notes: Sequence[str] = (),
) -> None:
    """Writes `stem.tex` and `stem.md`. The `notes` are what a caption would need to say."""
    comments = "".join(f"% {one_line(note)}\n" for note in notes)
    files.write_text(stem.with_suffix(".tex"), latex_table(header, rows, text_columns) + comments)
    paragraphs = "".join(f"\n{_markdown_text(note)}\n" for note in notes)
    markdown = markdown_table(header, rows, text_columns)
    files.write_text(stem.with_suffix(".md"), markdown + paragraphs)


def flat_rows(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Returns rows for a CSV file, in which each `Estimate` has three columns."""

    def cells(name: str, value: Any) -> dict[str, Any]:
        if isinstance(value, Estimate):
            return {name: value.value, f"{name}_low": value.low, f"{name}_high": value.high}
        return {name: value}

    return [{k: v for item in row.items() for k, v in cells(*item).items()} for row in rows]


def shown_table(
    rows: Sequence[Mapping[str, Any]], titles: Mapping[str, str]
) -> tuple[list[str], list[list[Any]]]:
    """Returns a header and cells for people. A column that is empty throughout is left out."""
    kept = [name for name in titles if any(plain(row.get(name)) is not None for row in rows)]
    cells = [[row[name] for name in kept] for row in rows]
    texts = [[str(cell) if isinstance(cell, Estimate) else cell for cell in row] for row in cells]
    return [titles[name] for name in kept], texts


def text_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Returns a table for a terminal, with its columns lined up."""
    cells = [header, *(list(map(one_line, row)) for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells)


def readable(value: Any) -> Any:
    """Returns a number rounded for reading, or a dash for a missing one."""
    value = files.plain(value)
    if value is None:
        return "–"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else value


def short_count(count: float) -> str:
    """Returns a count to three digits, as in `41k` and `1.25M`."""
    rounded = float(f"{count:.3g}")
    scale, letter = next(
        ((n, x) for n, x in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if rounded >= n), (1, "")
    )
    return f"{rounded / scale:g}{letter}"


def one_line(value: Any) -> str:
    """Returns `readable` text with no line break or control character."""
    return printable(" ".join(str(readable(value)).split()))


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
