"""The files of a LERL run. Training writes them, and analysis reads them."""

import collections
import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lerl.common import files
from lerl.common.errors import NUMPY_FILE_ERRORS, InputError
from lerl.common.runs.directory import RunDirectory
from lerl.common.runs.evaluation import Evaluation
from lerl.common.runs.keyed_tables import read_table

METRICS = "metrics.csv"
EVOLUTIONS = "evolution.jsonl"
CPU_TIME = "cpu_time.csv"
WEIGHTS = "weights.npz"
BEST_WEIGHTS = "best_weights.npz"
REPLAY = "replay.npz"
CHECKPOINTS = "checkpoints"
SET_ASIDE = "set_aside"
LOG = "train.log"
REACHED_TARGET = "reached_target"  # In `run.json`: the iterations of a run that finished early.
_REPAIR = "The command that trained the run writes it again from the checkpoint."
ALL_FILES = (METRICS, EVOLUTIONS, CPU_TIME, WEIGHTS, BEST_WEIGHTS, REPLAY)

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
    """Not a column of the metrics, since a run of the first release goes on with its own header."""
    _append(folder / CPU_TIME, {"iteration": [iteration], "cpu_seconds": [round(seconds, 3)]})


def _append(path: Path, columns: Mapping[str, Sequence[Any] | np.ndarray]) -> None:
    header = [] if path.exists() and path.stat().st_size else [tuple(columns)]
    rows = zip(*columns.values(), strict=True)
    files.append_text(path, files.csv_lines([*header, *rows]))


def remove_evaluations_after(folder: Path, iterations: int) -> None:
    """Their weights are gone, and may come out otherwise on another machine."""
    for path in folder.glob("evaluations/*.json"):
        if path.stem.isdecimal() and files.read_json(path).get("progress", 0) > iterations:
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
        """Whether a crossover is the mean of the elite."""
        return self.description.get("crossover") == "mean"

    @property
    def playoff(self) -> dict[str, Any] | None:
        """The `episodes`, `steps` and each member's mean `returns` of the run's play-off."""
        return self.description.get("playoff")

    @property
    def total_steps(self) -> int:
        """All members' steps in training and in the play-off."""
        return int(self.metrics["steps"].sum()) + (self.playoff or {}).get("steps", 0)

    @property
    def latest_returns(self) -> np.ndarray:
        """`train_return`, where a running member keeps its last until another episode ends."""
        returns = self.metrics["train_return"].copy()
        is_waiting = (self.metrics["episodes"] == 0) & (self.metrics["steps"] > 0)
        for before, now, waits in zip(returns, returns[1:], is_waiting[1:], strict=False):
            now[waits] = before[waits]
        return returns

    @property
    def cpu_seconds(self) -> np.ndarray:
        """Of each iteration, on all cores. NaN for those that the first release trained."""
        known = {}
        with contextlib.suppress(InputError):  # No result depends on them.
            table = read_table(self.directory.path / CPU_TIME, ["iteration"], ["cpu_seconds"])
            known = dict(zip(table["iteration"], table["cpu_seconds"], strict=True))
        return np.array([known.get(number, np.nan) for number in range(self.num_iterations)])

    @property
    def is_search(self) -> bool:
        """Whether its members are halved until one is left."""
        return bool(self.description.get("halvings"))

    @property
    def champions_ancestors(self) -> np.ndarray:
        """At each iteration, the member from which the champion has its hyperparameters.

        That is a crossover's thinking parent, and for a mean the best of its parents.
        """
        ancestors = np.full(self.num_iterations, self.description["champion"] or 0)
        for evolution in reversed(self.evolutions):
            after = evolution["iteration"] + 1
            if after < len(ancestors) and (parents := evolution["parents"][ancestors[after]]):
                ancestors[:after] = parents[0 if self.averages else -1]
        return ancestors

    @property
    def evaluation(self) -> Evaluation | None:
        """The champion's returns on evaluation episodes, if they were taken at this iteration."""
        champion = self.description["champion"]
        found = self.out and Evaluation.stored(self.out, champion, self.num_iterations)
        return found or Evaluation.stored(self.directory.path, champion, self.num_iterations)

    @property
    def lack_of_updates(self) -> str | None:
        """What to tell the user if no member has learned anything."""
        if not self.num_iterations or np.isfinite(self.metrics["loss"]).any():
            return None
        return (
            f"No member has made an update in its {self.metrics['steps'].sum(0).max():,.0f} steps, "
            "so these are the results of untrained weights. Dopamine's agents start to learn only "
            "after min_replay_history steps."
        )


def _read_metrics(path: Path, description: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Only a run that has not finished may lack the end of its last iteration."""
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
    """An evolution is written before the iteration that it opens, which may still be running."""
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
    """Under names such as `params/layer/kernel`, in the order of JAX's leaves."""
    found: dict[str, Any] = {}
    for key, value in sorted(weights.items()):
        branch = weights_by_name(value) if isinstance(value, Mapping) else {"": value}
        found |= {f"{key}/{name}".removesuffix("/"): leaf for name, leaf in branch.items()}
    return found


def save_weights(folder: Path, online: Mapping[str, Any], name: str = WEIGHTS) -> None:
    """Online networks, as arrays with a member axis under `params/layer/name`."""
    with files.replacing(folder / name) as file:
        np.savez(file, **weights_by_name(online))


def load_weights(
    run: str | Path, member: int | None = None, *, best: bool = False
) -> dict[str, Any]:
    """The weights of a `run`'s `member`, or of its champion, after the last finished iteration.

    With `best`, they are those of the member and iteration with the highest return in the run. They
    are a Flax dictionary of variables, as in `network.apply(load_weights(run), state)`. To play
    with them, use `load_policy`.
    """
    directory = RunDirectory.open(run, "lerl")
    description = directory.describe()
    if description["champion"] is None:
        raise InputError(f"{directory.path} has no weights yet: no iteration has finished.")
    if best and member is not None:
        raise InputError("Give either a member or best=True. The best weights are one member's.")
    if best and not description.get("best"):
        raise InputError(
            f"{directory.path} has no best weights: no episode has ended in it, or an earlier "
            "version of lineage-rl trained it."
        )
    member = 0 if best else description["champion"] if member is None else member
    if not 0 <= member < description["members"]:
        raise InputError(
            f"There is no member {member}: this run has 0 to {description['members'] - 1}."
        )
    path = directory.path / (BEST_WEIGHTS if best else WEIGHTS)
    params: dict[str, Any] = {}
    try:
        with np.load(path, allow_pickle=False) as arrays:
            for name, stacked in arrays.items():
                *branches, leaf = name.split("/")
                node = params
                for branch in branches:
                    node = node.setdefault(branch, {})
                node[leaf] = stacked[member].copy()
    except NUMPY_FILE_ERRORS as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    return params
