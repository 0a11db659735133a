"""Tables for a paper, in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from lerl.experiment.report import one_line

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
