"""Tables for a paper, in which users' text stays text."""

from collections.abc import Iterable, Sequence
from typing import Any

from lerl.experiment.report import readable

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After a row's end, LaTeX would take these for arguments.
        "[": "{[}",
        "*": "{*}",
        "–": "--",
    }
)


def latex_table(header: Sequence[str], rows: Iterable[Sequence[Any]], text_columns: int = 1) -> str:
    """A `tabular` for the booktabs package. The columns after `text_columns` align right."""

    def line(cells: Sequence[Any]) -> str:
        texts = (" ".join(str(readable(cell)).split()).translate(_ESCAPES) for cell in cells)
        return " & ".join(texts) + r" \\"

    columns = "l" * text_columns + "r" * (len(header) - text_columns)
    lines = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    lines += [line(header), r"\midrule", *map(line, rows), r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"
