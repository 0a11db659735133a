"""Compares runs of either system: finds them, groups them by condition, and writes the results.

A system reads its own runs, and hands its numbers and figures over as a `Comparison`.
"""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from lerl.common import files
from lerl.common.conditions import significant_settings
from lerl.common.errors import InputError
from lerl.common.files import read_text
from lerl.common.reporting import report, statistics
from lerl.common.reporting.figures import FigureSpec, save_figures
from lerl.common.reporting.tables import (
    Table,
    flat_rows,
    latex_table,
    shown_table,
    text_table,
    write_for_papers,
)
from lerl.common.runs.directory import CONFIG, RunDirectory
from lerl.common.runs.outputs import Outputs
from lerl.common.runs.resuming import Reread, settings_of, updated_settings
from lerl.common.terminal import printable, show

T = TypeVar("T")
Row = dict[str, Any]

TABLES = ("summary.csv", "conditions.csv", "improvement.csv", "table.tex")
_IMPROVEMENT_COLUMNS = {
    "condition": "Condition",
    "reference": "Reference",
    "measure": "Measure",
    "steps": "Steps",
    "reference_steps": "Reference's steps",
    "value": "IQM",
    "reference_value": "Reference's IQM",
    "probability_of_improvement": "Probability of improvement",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Comparison:
    """Holds the results of comparing runs, and writes them as tables, figures and a report.

    Attributes:
        subtitle: The line beneath the report's heading.
        notes: What the reader must know before trusting the numbers.
        by_run: The rows of `summary.csv`.
        by_condition: The rows of `conditions.csv`. Each has its number of `seeds`.
        table: The main table, which shows `by_condition` to people.
        title: The main table's heading.
        caption: How to read the main table.
        legend: Lines that go beneath the main table in a terminal and in a paper.
        footnotes: Those of the `notes` that a paper's table must also carry.
        improvements: The rows of `improvement.csv`, which each set a condition against another.
        improvement_caption: How to read those.
        figures: The figures, in the report's order.
        write_more: Writes further results into a folder, and returns their sections, which come
            before the main table.
    """

    subtitle: str
    notes: Sequence[str]
    by_run: Sequence[Row]
    by_condition: Sequence[Row]
    table: Table
    title: str
    caption: str
    legend: Sequence[str] = ()
    footnotes: Sequence[str] = ()
    improvements: Sequence[Row]
    improvement_caption: str
    figures: Iterable[FigureSpec]
    write_more: Callable[[Path], list[report.Section]] | None = None

    def write(self, outputs: Outputs, folder: Path, verbose: bool) -> Path:
        """Writes everything into `folder`, and returns the report's path.

        With `verbose` it also prints the main table and the notes.
        """
        with outputs.writing(folder) as draft:
            self._write_tables(draft, has_markdown="table.md" in outputs.names)
            if verbose:
                table = text_table(self.table.header, self.table.rows)
                show("\n".join(map(printable, [table, *self.legend, *self.notes])))
            runs = sum(row["seeds"] for row in self.by_condition)
            facts = {"Conditions": len(self.by_condition), "Runs": runs}
            sections = list(self._sections(draft))
            page = report.write_report(draft, "Comparison", self.subtitle, facts, sections)
        return folder / page.name

    def _write_tables(self, folder: Path, has_markdown: bool) -> None:
        files.write_csv(folder / "summary.csv", self.by_run)
        files.write_csv(folder / "conditions.csv", flat_rows(self.by_condition))
        files.write_csv(folder / "improvement.csv", flat_rows(self.improvements))
        if has_markdown:
            write_for_papers(folder / "table", *self.table, [*self.legend, *self.footnotes])
        else:
            files.write_text(folder / "table.tex", latex_table(*self.table))

    def _sections(self, folder: Path) -> Iterable[report.Section]:
        if self.notes:
            yield report.Section("Notes", "", report.bullets(self.notes))
        if self.write_more:
            yield from self.write_more(folder)
        yield report.Section(self.title, self.caption, report.table(*self.table))
        if self.improvements:
            header, rows = shown_table(self.improvements, _IMPROVEMENT_COLUMNS)
            table = report.table(header, rows, text_columns=3)
            yield report.Section("Improvement", self.improvement_caption, table)
        yield from save_figures(self.figures, folder).values()


def improvement(ours: Sequence[float] | np.ndarray, theirs: Sequence[float] | np.ndarray) -> Row:
    """Returns the statistics of a row of `improvement.csv`, from each side's value on each seed."""
    return {
        "value": statistics.interquartile_mean(ours),
        "reference_value": statistics.interquartile_mean(theirs),
        "probability_of_improvement": statistics.probability_of_improvement(ours, theirs),
    }


def missing_scores(system: str, condition: str, seeds: int, unscored: Sequence[str]) -> str | None:
    """Returns a note on those runs of a condition that have no score yet, if there are any."""
    if len(unscored) == seeds:
        return f"{condition} has no score until `{system} evaluate` has played its runs."
    if not unscored:
        return None
    return (
        f"The score of {condition} is that of {seeds - len(unscored)} of its {seeds} seeds, "
        f"until `{system} evaluate` has played {', '.join(unscored)}."
    )


def find_runs(paths: Sequence[str | Path]) -> list[Path]:
    """Returns each run among `paths` once.

    A folder of runs, such as a sweep's, stands for all in it.
    """

    def runs_in(folder: Path, depth: int) -> list[Path]:
        if (folder / "run.json").is_file() or any(folder.glob("logs/log_*")):
            return [folder]
        inner = sorted(folder.glob("*/")) if depth else []
        return [run for path in inner for run in runs_in(path, depth - 1)]

    found: dict[Path, Path] = {}
    for path in paths:
        runs = runs_in(Path(path).expanduser(), depth=2)
        if not runs:
            raise InputError(f"{path} is not a run directory, and holds none.")
        found |= {run.resolve(): run for run in runs}
    return list(found.values())


def path_without_seed(path: Path) -> Path:
    """Takes the seed off a path: `runs/dqn_seed2`, `runs/dqn/seed_2` and `runs/dqn/2` are alike."""
    path = path.resolve()
    name = re.sub(r"^\d+$|(^|[-_ .])(seed|run)[-_ =]?\d+$", "", path.name, flags=re.IGNORECASE)
    return path.parent / name


def distinct_names(paths: Collection[Path]) -> dict[Path, str]:
    """Names each path by the fewest last parts that tell them all apart."""
    for length in itertools.count(1):
        names = {path: "/".join(path.parts[-length:]) for path in paths}
        if len(set(names.values())) == len(names):
            break
    return names


def comparable_settings(runs: Sequence[RunDirectory], reread: Reread) -> list[dict[str, str]]:
    """Returns each run's significant settings, in today's form whichever version wrote them."""
    paths = [run.path / CONFIG for run in runs]
    stored = [settings_of(read_text(path)) for path in paths]
    for _ in range(2):  # Once the oldest have today's settings, the newest may be behind them.
        stored = [
            updated_settings(settings, stored, functools.partial(reread, path))
            for settings, path in zip(stored, paths, strict=True)
        ]
    return list(map(significant_settings, stored))


def group_by_condition(
    runs: Sequence[T], directory: Callable[[T], RunDirectory], reread: Reread
) -> dict[str, list[T]]:
    """Groups runs by their condition's name, and refuses a seed that a condition has twice."""
    directories = list(map(directory, runs))
    names = _condition_names(directories, reread)
    _refuse_repeated_seeds(directories, names)
    groups = collections.defaultdict(list)
    for name, run in zip(names, runs, strict=True):
        groups[name].append(run)
    return groups


def counted_seeds(lengths: Sequence[int], are_whole: Sequence[bool]) -> list[bool]:
    """Says which seeds make a condition's statistics, so that a stopped one does not spoil them.

    They are those that ran to their end. If none has, they are the longer ones, from the length
    that keeps the most of their data.
    """
    if any(are_whole):
        return list(are_whole)
    shortest = max(lengths, key=lambda length: length * sum(n >= length for n in lengths))
    return [length >= shortest for length in lengths]


def _condition_names(runs: Sequence[RunDirectory], reread: Reread) -> list[str]:
    """Returns a name for each run, shared by those whose settings differ only in the seed.

    It is the name that a sweep gave to such a run, or else that of the first one's folder.
    """
    settings = [frozenset(each.items()) for each in comparable_settings(runs, reread)]
    conditions = [run.describe().get("condition") for run in runs]
    swept = {
        each: name for each, name in zip(settings[::-1], conditions[::-1], strict=True) if name
    }
    names: dict[object, str] = {}
    uses: collections.Counter[str] = collections.Counter()
    found = []
    for run, own, condition in zip(runs, settings, conditions, strict=True):
        given = condition or swept.get(own)
        if (given, own) not in names:
            name = given or path_without_seed(run.path).name
            uses[name] += 1
            names[given, own] = name if uses[name] == 1 else f"{name} ({uses[name]})"
        found.append(names[given, own])
    return found


def _refuse_repeated_seeds(runs: Sequence[RunDirectory], conditions: Sequence[str]) -> None:
    """Refuses two runs of one condition on one seed, which would narrow every interval."""
    first: dict[tuple[str, int], RunDirectory] = {}
    for run, condition in zip(runs, conditions, strict=True):
        earlier = first.setdefault((condition, run.describe()["seed"]), run)
        if earlier is not run:
            raise InputError(
                f"{earlier.path} and {run.path} have the same settings and the same seed, so they "
                "are not independent. Leave one out."
            )
