"""The files of a LERL run. Training writes them, and analysis reads them."""

import collections
import contextlib
import csv
import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lerl.common import files
from lerl.common.errors import NUMPY_FILE_ERRORS, InputError
from lerl.common.reporting.tables import read_table
from lerl.common.runs.directory import RunDirectory
from lerl.common.runs.evaluation import Evaluation
from lerl.common.settings import Count, Natural, SettingError, Settings

METRICS = "metrics.csv"
EVOLUTIONS = "evolution.jsonl"
INFOS = "infos.csv"
CPU_TIME = "cpu_time.csv"
WEIGHTS = "weights.npz"
BEST_WEIGHTS = "best_weights.npz"
REPLAY = "replay.npz"
CHECKPOINTS = "checkpoints"
STANDING = "evaluations/playoff.json"  # That of an unfinished run.
PLAYING = "evaluations/playing.mp4"  # The champion, for the report.
RANDOM_PLAY = "evaluations/random_play.json"
_STATISTICS = "normalisers/"  # The names in `weights.npz` that are not the network's begin so.
SET_ASIDE = "set_aside"
LOG = "train.log"
REACHED_TARGET = "reached_target"  # In `run.json`: the iterations of a run that finished early.
_REPAIR = "The command that trained the run writes it again from the checkpoint."
ALL_FILES = (METRICS, EVOLUTIONS, CPU_TIME, INFOS, WEIGHTS, BEST_WEIGHTS, REPLAY)

_INFO_KEYS = ("iteration", "member")
COLUMNS = (
    "iteration",
    "member",
    "steps",
    "episodes",
    "train_return",
    "eval_return",
    "loss",
    "epsilon",
    "lineage",
    "seconds",
)


def append_metrics(folder: Path, columns: Mapping[str, Sequence[Any] | np.ndarray]) -> None:
    """Adds one iteration: for each of `COLUMNS` and any after them, a value for each member."""
    _append(folder / METRICS, columns)


def append_cpu_time(folder: Path, iteration: int, seconds: float) -> None:
    """Adds an iteration's CPU time. It is kept apart, since the metrics' columns are fixed."""
    _append(folder / CPU_TIME, {"iteration": [iteration], "cpu_seconds": [round(seconds, 3)]})


def append_infos(folder: Path, iteration: int, means: Sequence[Mapping[str, float]]) -> None:
    """Adds each member's means, if any has some. A new name adds a column to the earlier rows."""
    if not any(means):
        return
    path = folder / INFOS
    header, *earlier = csv.reader(files.whole_lines(path) or [",".join(_INFO_KEYS)])
    own = [{_info_column(name): value for name, value in each.items()} for each in means]
    names = list(dict.fromkeys([*header, *(name for each in own for name in each)]))
    rows = [[iteration, member, *map(each.get, names[2:])] for member, each in enumerate(own)]
    if names == header:
        files.append_text(path, files.csv_lines(rows))
    else:
        earlier = [row + [""] * (len(names) - len(row)) for row in earlier]
        files.write_text(path, files.csv_lines([names, *earlier, *rows]))


def _info_column(name: str) -> str:
    """Returns the name on one line, and with `info/` if it would be a key or begin a formula."""
    name = " ".join(name.split())
    return name if re.match(r"\w", name) and name.lower() not in _INFO_KEYS else f"info/{name}"


def _append(path: Path, columns: Mapping[str, Sequence[Any] | np.ndarray]) -> None:
    header = [] if path.exists() and path.stat().st_size else [tuple(columns)]
    rows = zip(*columns.values(), strict=True)
    files.append_text(path, files.csv_lines([*header, *rows]))


def remove_evaluations_after(folder: Path, iterations: int) -> None:
    """Removes what was played with later weights, which may come out otherwise this time."""
    (folder / PLAYING).unlink(missing_ok=True)
    for path in folder.glob("evaluations/*.json"):
        is_ours = path.stem.isdecimal() or path == folder / STANDING
        if is_ours and files.read_json(path).get("progress", 0) > iterations:
            path.unlink()


@dataclasses.dataclass(frozen=True)
class Run:
    """What a run has recorded so far."""

    directory: RunDirectory
    description: dict[str, Any]
    metrics: dict[str, np.ndarray]  # By column, each [iteration, member]. NaN where missing.
    evolutions: list[dict[str, Any]]
    out: Path | None = None  # Another folder that may hold its evaluations.

    @classmethod
    def read(cls, path: str | Path) -> "Run":
        directory = RunDirectory.open(path, "lerl")
        description = directory.describe()
        metrics = _read_metrics(directory.path / METRICS, description)
        evolutions = _read_evolutions(
            directory.path / EVOLUTIONS, description["cycle"], len(metrics["steps"])
        )
        return cls(directory, description, metrics, evolutions)

    @property
    def num_iterations(self) -> int:
        return len(self.metrics["steps"])

    @property
    def num_members(self) -> int:
        return self.description["members"]

    @property
    def averages(self) -> bool:
        """Tells whether a crossover is the mean of the elite."""
        return self.description.get("crossover") == "mean"

    @property
    def playoff(self) -> dict[str, Any] | None:
        """Returns the `episodes`, `steps` and each member's mean `returns` of the play-off."""
        return self.description.get("playoff")

    @property
    def awaits_playoff(self) -> bool:
        """Tells whether it has weights and an environment, but has not come to its end."""
        description = self.description
        has_weights = description["champion"] is not None and self.num_iterations > 0
        is_open = description.get("status", "finished") != "finished" and not self.playoff
        return has_weights and is_open and description.get("is_playable", True)

    @functools.cached_property
    def standing(self) -> dict[str, Any] | None:
        """Returns any play-off that has been held among an unfinished run's present weights."""
        paths = self._paths_of(STANDING) if self.awaits_playoff else []
        held = map(files.read_json, paths)
        return next((each for each in held if each.get("progress") == self.num_iterations), None)

    def find(self, name: str) -> Path | None:
        """Returns the file `name` among the run's own, or else among those in `out`."""
        return next(iter(self._paths_of(name)), None)

    def _paths_of(self, name: str) -> list[Path]:
        folders = filter(None, [self.directory.path, self.out])
        return [folder / name for folder in folders if (folder / name).exists()]

    @property
    def champion(self) -> int | None:
        """Returns the member that play has chosen, or until then the best in training."""
        return (self.standing or self.description)["champion"]

    @property
    def total_steps(self) -> int:
        """Counts all members' steps in training and in the play-off."""
        return int(self.metrics["steps"].sum()) + (self.playoff or {}).get("steps", 0)

    @property
    def latest_returns(self) -> np.ndarray:
        """Returns `train_return`, where a running member keeps its last until an episode ends."""
        returns = self.metrics["train_return"].copy()
        is_waiting = (self.metrics["episodes"] == 0) & (self.metrics["steps"] > 0)
        for before, now, waits in zip(returns, returns[1:], is_waiting[1:], strict=False):
            now[waits] = before[waits]
        return returns

    @property
    def cpu_seconds(self) -> np.ndarray:
        """Returns each iteration's time on all cores, or NaN where it was not recorded."""
        known = {}
        with contextlib.suppress(InputError):  # No result depends on them.
            table = read_table(self.directory.path / CPU_TIME, ["iteration"], ["cpu_seconds"])
            known = dict(zip(table["iteration"], table["cpu_seconds"], strict=True))
        return np.array([known.get(number, np.nan) for number in range(self.num_iterations)])

    @property
    def infos(self) -> dict[str, np.ndarray]:
        """Returns each column of `infos.csv` as [iteration, member], with NaN where it has none."""
        table = read_table(self.directory.path / INFOS, _INFO_KEYS, with_others=True)
        iterations, members = (table.pop(key) for key in _INFO_KEYS)
        is_known = np.isin(iterations, range(self.num_iterations))
        is_known &= np.isin(members, range(self.num_members))
        places = iterations[is_known].astype(int), members[is_known].astype(int)
        columns = {name: np.full(self.metrics["steps"].shape, np.nan) for name in table}
        for name, column in columns.items():
            column[places] = table[name][is_known]
        return columns

    @property
    def is_search(self) -> bool:
        """Tells whether its members are halved until one is left."""
        return bool(self.description.get("halvings"))

    @property
    def champions_ancestors(self) -> np.ndarray:
        """Returns at each iteration the member from which the champion has its hyperparameters.

        That is a crossover's thinking parent, and for a mean the best of its parents.
        """
        ancestors = np.full(self.num_iterations, self.champion or 0)
        for evolution in reversed(self.evolutions):
            after = evolution["iteration"] + 1
            if after < len(ancestors) and (parents := evolution["parents"][ancestors[after]]):
                ancestors[:after] = parents[0 if self.averages else -1]
        return ancestors

    @property
    def evaluation(self) -> Evaluation | None:
        """Returns the champion's evaluation, if it was made at this iteration."""
        champion = self.champion
        found = self.out and Evaluation.stored(self.out, champion, self.num_iterations)
        return found or Evaluation.stored(self.directory.path, champion, self.num_iterations)

    @property
    def random_returns(self) -> list[float] | None:
        """Returns those of random play, if the run has played any."""
        path = self.find(RANDOM_PLAY)
        return files.read_json(path).get("returns") if path else None

    @property
    def lack_of_updates(self) -> str | None:
        """Returns a sentence for the user if no member has learned anything."""
        if not self.num_iterations or np.isfinite(self.metrics["loss"]).any():
            return None
        return (
            f"No member has made an update in its {self.metrics['steps'].sum(0).max():,.0f} steps, "
            "so these are the results of untrained weights. Dopamine's agents start to learn only "
            "after min_replay_history steps."
        )


def _read_metrics(path: Path, description: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Returns each column as [iteration, member], and refuses a file with a missing row."""
    table = read_table(path, ("iteration", "member"), COLUMNS, with_others=True)
    members = description["members"]
    count = len(table["member"])
    if description["status"] == "finished":
        asked = description.get("settings", {}).get("Runner.num_iterations")
        planned = str(description.get(REACHED_TARGET) or asked)
        count = max(-(-count // members), int(planned) if planned.isdecimal() else 0) * members
    found = set(zip(table["iteration"].tolist(), table["member"].tolist(), strict=True))
    for iteration, member in (divmod(place, members) for place in range(count)):
        if (iteration, member) not in found:
            raise InputError(
                f"{path} is damaged: it has no row for iteration {iteration}, member {member}. "
                f"{_REPAIR}"
            )
    whole = count // members * members
    return {name: values[:whole].reshape(-1, members) for name, values in table.items()}


def _read_evolutions(path: Path, cycle: int | None, iterations: int) -> list[dict[str, Any]]:
    """Reads the evolutions, but for one that opens an iteration which is still running."""
    lines = [line for line in files.read_json_lines(path) if line["iteration"] < iterations]
    counts = collections.Counter(line["iteration"] for line in lines)
    for iteration in range(cycle - 1, iterations - 1, cycle) if cycle else ():
        if counts[iteration] != 1:
            raise InputError(
                f"{path} is damaged: it has {counts[iteration]} lines for iteration {iteration}. "
                f"{_REPAIR}"
            )
    return sorted(lines, key=lambda line: line["iteration"])


def weights_by_name(weights: Mapping[str, Any]) -> dict[str, Any]:
    """Flattens weights to names such as `params/layer/kernel`, in the order of JAX's leaves."""
    found: dict[str, Any] = {}
    for key, value in sorted(weights.items()):
        branch = weights_by_name(value) if isinstance(value, Mapping) else {"": value}
        found |= {f"{key}/{name}".removesuffix("/"): leaf for name, leaf in branch.items()}
    return found


def stored_weights(online: Mapping[str, Any], statistics: Any) -> dict[str, Any]:
    """Returns members' networks and normalisers under the names that `weights.npz` gives them."""
    named = {_STATISTICS + name: value for name, value in (statistics or {}).items()}
    return weights_by_name(online) | named


def split_weights(stored: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the network's arrays among the `stored`, and the normalisers' statistics."""
    network = {name: value for name, value in stored.items() if not name.startswith(_STATISTICS)}
    others = stored.keys() - network.keys()
    return network, {name.removeprefix(_STATISTICS): stored[name] for name in others}


def as_tree(stored: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Returns the first member's network among the `stored` arrays, as nested dictionaries."""
    params: dict[str, Any] = {}
    for name, stacked in split_weights(stored)[0].items():
        *branches, leaf = name.split("/")
        node = params
        for branch in branches:
            node = node.setdefault(branch, {})
        node[leaf] = stacked[0]
    return params


def save_weights(folder: Path, stored: Mapping[str, Any], name: str = WEIGHTS) -> None:
    """Writes what `stored_weights` gave, with a member axis."""
    with files.replacing(folder / name) as file:
        np.savez(file, **stored)


def read_weights(run: str | Path, member: int | None = None) -> dict[str, np.ndarray]:
    """Returns the arrays of `weights.npz`, with a row for one `member` or else for each."""
    directory = RunDirectory.open(run, "lerl")
    description = directory.describe()
    if description["champion"] is None:
        raise InputError(f"{directory.path} has no weights yet: no iteration has finished.")
    if member is not None and not 0 <= member < description["members"]:
        raise InputError(
            f"There is no member {member}: this run has 0 to {description['members'] - 1}."
        )
    return _read_arrays(directory.path / WEIGHTS, slice(None) if member is None else [member])


def read_best(directory: RunDirectory) -> tuple[int, dict[str, np.ndarray]]:
    """Returns the member whose weights are in `best_weights.npz`, and those."""
    if not (best := directory.describe().get("best")):
        raise InputError(
            f"{directory.path} has no best weights: no episode has ended in it, or an earlier "
            "version of lineage-rl trained it."
        )
    return best["member"], _read_arrays(directory.path / BEST_WEIGHTS, [0])


def champions_weights(run: str | Path) -> dict[str, Any]:
    """Returns the network of the champion, as far as play has chosen one."""
    return as_tree(read_weights(run, Run.read(run).champion))


def _read_arrays(path: Path, rows: Any) -> dict[str, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return {name: stacked[rows] for name, stacked in arrays.items()}
    except NUMPY_FILE_ERRORS as error:
        raise InputError(f"Cannot read {path}: {error}.") from None


@dataclasses.dataclass(frozen=True)
class _Description(Settings):
    status: str
    seed: Natural
    champion: Natural | None
    device: str
    agent: str
    optimizer: str
    environment: str
    frames_per_step: Count
    sticky_actions: bool | None
    members: Count
    cycle: Count | None

    def check(self) -> None:
        if (self.champion or 0) >= self.members:
            self.refuse("champion", f"must be one of the {self.members} members.")


@dataclasses.dataclass(frozen=True)
class _Evolution(Settings):
    iteration: Natural
    roles: tuple[Literal["elite", "general", "mutant", "crossover"], ...]
    parents: tuple[tuple[Natural, ...], ...]

    def check(self) -> None:
        is_member = [parent < len(self.roles) for pair in self.parents for parent in pair]
        if len(self.parents) != len(self.roles) or not all(is_member):
            self.refuse("parents", "must name members, for each of the roles.")


@dataclasses.dataclass(frozen=True)
class _Playoff(Settings):
    episodes: Count
    steps: int
    returns: tuple[float | None, ...]


def read_run(path: str | Path) -> Run:
    directory = RunDirectory.open(path, "lerl")
    _check(directory.describe(), _Description, f"{directory.path / 'run.json'}")
    if (playoff := directory.describe().get("playoff")) is not None:
        _check(playoff, _Playoff, f"The play-off in {directory.path / 'run.json'}")
    for line, record in enumerate(files.read_json_lines(directory.path / EVOLUTIONS), start=1):
        _check(record, _Evolution, f"{directory.path / EVOLUTIONS}:{line}")
    return Run.read(path)


def _check(record: Any, form: type[Settings], place: str) -> None:
    names = [field.name for field in dataclasses.fields(form)]
    if missing := [name for name in names if not isinstance(record, dict) or name not in record]:
        raise InputError(f"{place} is damaged: it lacks {missing[0]}.")
    try:
        form(**{name: record[name] for name in names})
    except SettingError as error:
        raise InputError(f"{place} is damaged: {error.field} {error.problem}") from None
