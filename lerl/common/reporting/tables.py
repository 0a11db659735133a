"""Tables for CSV files, terminals, Markdown and LaTeX, in which users' text stays text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.cells import cell_len, set_cell_size

from lerl.common import files
from lerl.common.files import plain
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


def latex_table(header: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> str:
    """A `tabular` for the booktabs package. The columns after `text_columns` align right."""

    def line(cells: Sequence[Any]) -> str:
        return " & ".join(_escaped(one_line(cell)) for cell in cells) + r" \\"

    columns = "l" * text_columns + "r" * (len(header) - text_columns)
    lines = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    lines += [line(header), r"\midrule", *map(line, rows), r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    """Also parts the pairs that TeX would join into a dash or a quotation mark."""
    joined = re.split(r"(?<=([-',]))(?=\1)", text)[::2]
    return "{}".join(piece.translate(_ESCAPES) for piece in joined)


def markdown_table(
    header: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1
) -> str:
    """The same in GitHub's Markdown."""

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |\n"

    rule = ["---"] * text_columns + ["---:"] * (len(header) - text_columns)
    head, *body = (line(map(_markdown_text, cells)) for cells in (header, *rows))
    return "".join([head, line(rule), *body])


def _markdown_text(value: Any) -> str:
    """A bracket makes a link only before a parenthesis, so intervals stay easy to read."""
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
    """Rows for a CSV file, in which each `Estimate` has three columns."""

    def cells(name: str, value: Any) -> dict[str, Any]:
        if isinstance(value, Estimate):
            return {name: value.value, f"{name}_low": value.low, f"{name}_high": value.high}
        return {name: value}

    return [{k: v for item in row.items() for k, v in cells(*item).items()} for row in rows]


def shown_table(
    rows: Sequence[Mapping[str, Any]], titles: Mapping[str, str]
) -> tuple[list[str], list[list[Any]]]:
    """A header and cells for people to read. A column that is empty throughout is left out."""
    kept = [name for name in titles if any(plain(row[name]) is not None for row in rows)]
    cells = [[row[name] for name in kept] for row in rows]
    texts = [[str(cell) if isinstance(cell, Estimate) else cell for cell in row] for row in cells]
    return [titles[name] for name in kept], texts


def text_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """The same for a terminal."""
    cells = [header, *(list(map(one_line, row)) for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells)


def readable(value: Any) -> Any:
    """A number rounded for reading, or a dash for a missing one."""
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
    """`readable`, with no line break or control character."""
    return printable(" ".join(str(readable(value)).split()))
