"""Reads what a sweep runs: named conditions, each a list of Gin files and bindings, and seeds."""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lerl.common.errors import InputError
from lerl.common.gin.bind import GinTable, gin_names, gin_values
from lerl.common.gin.files import find_file
from lerl.common.gin.parse import origin_of, parse_values, placed
from lerl.common.gin.read import read_gin
from lerl.common.runs.resuming import is_macro
from lerl.common.settings import Count, Natural, Settings
from lerl.common.workers.executor import Executor

MAX_CELLS = 10_000
_EXECUTOR_NAMES = gin_names(Executor, "Workers")


@dataclasses.dataclass(frozen=True)
class Condition:
    """Holds the Gin files and bindings that a sweep runs on every seed.

    `labels` are the words of its full name: its own, then one for each axis of the grid.

    `factors` has its value on each axis by Gin name, or None where it ignores the axis.
    """

    name: str
    gin_files: tuple[str, ...]
    gin_bindings: tuple[str, ...]
    labels: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    factors: Mapping[str, str | None] = dataclasses.field(default_factory=dict, compare=False)

    @property
    def description(self) -> dict[str, Any]:
        """Gives what its cells record in `run.json`."""
        return {"condition": self.name} | ({"factors": dict(self.factors)} if self.factors else {})

    def relabelled(self, labels: Sequence[str]) -> "Condition":
        """Returns it without the axes whose labels are now empty. It keeps its folder."""
        axes = zip(self.factors.items(), labels[1:], strict=True)
        factors = {name: value if label else None for (name, value), label in axes}
        return dataclasses.replace(self, name=name_from(labels), factors=factors)

    @property
    def folder_name(self) -> str:
        """Gives a name that is safe on any file system, and in a shell."""
        name = name_from(self.labels) if self.labels else self.name
        return re.sub(r"[^\w=,+-]+", "_", name.replace(".", "p"))[:100].lstrip("-") or "_"


def name_from(labels: Sequence[str]) -> str:
    return " ".join(filter(None, labels)) or "default"


@dataclasses.dataclass(frozen=True)
class Sweep(Settings):
    """Every condition is crossed with every point of the grid, and runs on every seed.

    Attributes:
        gin_files: The files that all conditions share.
        gin_bindings: The bindings that all conditions share.
        conditions: Maps each name to a list of files and bindings. By default there is one.
        grid: Maps Gin names to lists of values.
        seeds: The seeds of each condition.
        parallel: The cells that run at once. By default one for each core, or 256 on Ray.
    """

    gin_files: tuple[str, ...] = ()
    gin_bindings: tuple[str, ...] = ()
    conditions: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    grid: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    seeds: tuple[Natural, ...] = (0, 1, 2, 3, 4)
    parallel: Count | None = None

    def check(self) -> None:
        for name, items in self.conditions.items():
            is_text = isinstance(items, list | tuple) and all(isinstance(i, str) for i in items)
            if not (isinstance(name, str) and name and is_text):
                self.refuse("conditions", f"must map a name to a list of strings; see {name!r}.")
        cells = len(self.seeds) * max(len(self.conditions), 1)
        for name, values in self.grid.items():
            if not (isinstance(name, str) and isinstance(values, list | tuple) and values):
                self.refuse("grid", f"must map a Gin name to a list of values; see {name!r}.")
            cells *= len(values)
        if not self.seeds or len(set(self.seeds)) < len(self.seeds):
            self.refuse("seeds", "must be one or more different numbers.")
        if cells > MAX_CELLS:
            self.refuse("grid", f"makes {cells:,} cells, and the limit is {MAX_CELLS:,}.")

    def expand(self) -> list[Condition]:
        found: dict[str, Condition] = {}
        for (name, items), values in itertools.product(
            (self.conditions or {"": ()}).items(), itertools.product(*self.grid.values())
        ):
            point = dict(zip(self.grid, values, strict=True))
            labels = [f"{key.rpartition('.')[2]}={value}" for key, value in point.items()]
            files = [item for item in items if _is_file(item)]
            bindings = [item for item in items if not _is_file(item)]
            bindings += [placed(f"{k} = {value!r}", origin_of(k)) for k, value in point.items()]
            condition = Condition(
                name_from([name, *labels]),
                (*self.gin_files, *files),
                (*self.gin_bindings, *bindings),
                (name, *labels),
                {str(key): f"{value}" for key, value in point.items()},
            )
            other = found.setdefault(condition.folder_name.casefold(), condition)
            if other is not condition:
                raise InputError(
                    f"The conditions {other.name!r} and {condition.name!r} would share a folder."
                )
        return list(found.values())


def read_sweep(
    file: Path | None,
    gin_files: Sequence[str] = (),
    gin_bindings: Sequence[str] = (),
    conditions: Sequence[Sequence[str]] = (),
    grid: Sequence[str] = (),
    seeds: Sequence[int] | None = None,
    parallel: int | None = None,
) -> Sweep:
    """Reads a file of `Sweep.*` and `Workers.*` bindings, if any, and adds the flags to it."""
    table = GinTable(read_gin([] if file is None else [file]))
    names = gin_names(Sweep, "Sweep")
    # A reference in the grid is for the cells to resolve.
    file_grid = table.written(names.pop("grid"), {})
    sweep = table.fill(Sweep, names, grid=file_grid)
    executor = gin_values(table.fill(Executor, _EXECUTOR_NAMES), _EXECUTOR_NAMES)
    table.check_all_used()
    where = [f"{name} = {value!r}" for name, value in executor.items() if name in table]
    if file is not None:
        sweep = _with_files_found(sweep, find_file(str(file)))
    given = {name: items for name, *items in conditions}
    if len(given) < len(conditions):
        raise InputError("Two of the --condition flags have the same name.")
    axes = {**sweep.grid, **dict(map(_grid_axis, grid))}
    swept = [name.split(".")[-2:] for name in axes]
    for binding in gin_bindings:
        if binding.partition("=")[0].strip().split(".")[-2:] in swept:
            raise InputError(f"The grid would override {binding!r}. Give it with --grid.")
    # Flags win over the file's conditions, and a --condition wins over the other flags.
    flags = [*gin_files, *gin_bindings]
    merged = {name: [*items, *flags] for name, items in sweep.conditions.items()}
    merged |= {name: [*flags, *items] for name, items in given.items()}
    return Sweep(
        gin_files=(*sweep.gin_files, *(() if merged else gin_files)),
        gin_bindings=(*sweep.gin_bindings, *where, *(() if merged else gin_bindings)),
        conditions=merged,
        grid=axes,
        seeds=tuple(seeds or sweep.seeds),
        parallel=parallel or sweep.parallel,
    )


def significant_settings(settings: Mapping[str, str]) -> dict[str, str]:
    """Returns the settings that make a condition: all but the seed, macros and where it ran.

    The number of workers stays, since it shapes evolution.
    """
    incidental = re.compile(
        r"(\w*Agent|Run)\.seed$|Workers\.(?!count$)"
        r"|Runner\.(member_mapping|replay_frames|stepping|deterministic)$"
        r"|Run(ner)?\.wandb_project$"
    )
    return {k: v for k, v in settings.items() if not (incidental.match(k) or is_macro(k))}


def split_executor(bindings: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the bindings that say where a sweep's cells run, and the others."""
    names = _EXECUTOR_NAMES.values()
    ours = [binding for binding in bindings if binding.partition("=")[0].strip() in names]
    return ours, [binding for binding in bindings if binding not in ours]


def read_executor(bindings: Sequence[str]) -> Executor:
    table = GinTable(read_gin([], bindings))
    executor = table.fill(Executor, _EXECUTOR_NAMES)
    table.check_all_used()
    return executor


def _is_file(item: str) -> bool:
    return item.endswith(".gin") or not re.search(r"=|^(import|from|include) ", item)


def _with_files_found(sweep: Sweep, beside: Path) -> Sweep:
    """Finds the sweep's Gin files, which may lie beside its own file, as with `include`."""

    def found(items: Sequence[str]) -> tuple[str, ...]:
        return tuple(str(find_file(i, beside, str(beside))) if _is_file(i) else i for i in items)

    conditions = {name: found(items) for name, items in sweep.conditions.items()}
    return dataclasses.replace(sweep, gin_files=found(sweep.gin_files), conditions=conditions)


def _grid_axis(text: str) -> tuple[str, list[Any]]:
    """Reads `Name.parameter=1,2` or `Name.parameter=[1,2]`. A bare word is a string."""
    name, _, listed = (part.strip() for part in text.partition("="))
    if not name or not listed:
        raise InputError(f"--grid {text!r} must have the form 'Name.parameter=1,2,3'.")
    origin = f"--grid={text!r}"
    return placed(name, origin), parse_values(listed, origin)
