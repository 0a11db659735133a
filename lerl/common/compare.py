"""What comparing runs needs in either system: finding them, and telling seeds from conditions."""

import collections
import functools
import itertools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from lerl.common.errors import InputError
from lerl.common.files import read_text
from lerl.common.runs.directory import CONFIG, RunDirectory
from lerl.common.runs.resuming import Reread, is_macro, settings_of, updated_settings

T = TypeVar("T")


def find_runs(paths: Sequence[str | Path]) -> list[Path]:
    """Each run among `paths` once. A folder of runs, such as a sweep's, stands for all in it."""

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
    """`runs/dqn` for `runs/dqn_seed2`, `runs/dqn/seed_2` and `runs/dqn/2`."""
    path = path.resolve()
    name = re.sub(r"^\d+$|(^|[-_ .])(seed|run)[-_ =]?\d+$", "", path.name, flags=re.IGNORECASE)
    return path.parent / name


def distinct_names(paths: Collection[Path]) -> dict[Path, str]:
    """The fewest last parts of the paths that tell them all apart."""
    for length in itertools.count(1):
        names = {path: "/".join(path.parts[-length:]) for path in paths}
        if len(set(names.values())) == len(names):
            break
    return names


def significant_settings(settings: Mapping[str, str]) -> dict[str, str]:
    """Less the seed, macros and where the run ran. The number of workers does shape evolution."""
    incidental = re.compile(
        r"(\w*Agent|Run)\.seed$|Workers\.(?!count$)"
        r"|Runner\.(member_mapping|replay_frames|stepping|deterministic)$"
        r"|Run(ner)?\.wandb_project$"
    )
    return {k: v for k, v in settings.items() if not (incidental.match(k) or is_macro(k))}


def comparable_settings(runs: Sequence[RunDirectory], reread: Reread) -> list[dict[str, str]]:
    """What matters of each run's settings, whichever version wrote them."""
    paths = [run.path / CONFIG for run in runs]
    stored = [settings_of(read_text(path)) for path in paths]
    for _ in range(2):  # Once the oldest have today's settings, the newest may be behind them.
        stored = [
            updated_settings(settings, stored, functools.partial(reread, path))
            for settings, path in zip(stored, paths, strict=True)
        ]
    return list(map(significant_settings, stored))


def by_condition(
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
    """A name for each run, shared by those whose settings differ in nothing but the seed.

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
    """Two runs of one condition on one seed are the same run, and would narrow every interval."""
    first: dict[tuple[str, int], RunDirectory] = {}
    for run, condition in zip(runs, conditions, strict=True):
        earlier = first.setdefault((condition, run.describe()["seed"]), run)
        if earlier is not run:
            raise InputError(
                f"{earlier.path} and {run.path} have the same settings and the same seed, so they "
                "are not independent. Leave one out."
            )
