"""Loads what a comparison sets side by side: our runs, Dopamine's own, and published curves."""

import collections
import dataclasses
import functools
import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lerl.analysis.compare import baselines
from lerl.analysis.compare.curves import Condition, Curves
from lerl.common import compare
from lerl.common.errors import InputError
from lerl.envs.names import game_among
from lerl.records import Run, read_run

BaselineChoice = Literal["jax", "tf", "none"]


@dataclasses.dataclass
class Inputs:
    conditions: list[Condition] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)


def load_inputs(
    paths: Sequence[str | Path],
    game: str | None,
    folder: Path | None,
    choice: BaselineChoice | None,
) -> Inputs:
    if folder is not None and not folder.is_dir():
        raise InputError(f"--baselines {folder} is not a folder.")
    found = compare.find_runs(paths)
    runs = [read_run(path) for path in found if (path / "run.json").exists()]
    if game is not None:
        played = [run.description["environment"] for run in runs]
        game = (not runs and baselines.mujoco_id(game)) or game_among(game, played, "--game")
    inputs = Inputs()
    if not paths:
        if game is None or choice == "none":
            raise InputError("Give runs to compare, or --game NAME for Dopamine's curves alone.")
        if baselines.mujoco_task(game):
            choice = choice or "jax"
        for baseline_set in (choice,) if choice else ("tf", "jax"):
            inputs.conditions += baselines.read_baselines(game, baseline_set, folder)
    else:
        ours = _add_our_runs(inputs, runs, game)
        _add_dopamines_runs(inputs, [p for p in found if not (p / "run.json").exists()], game)
        if not inputs.conditions:
            raise InputError("None of these runs has finished an iteration.")
        if choice != "none":
            _add_baselines(inputs, ours, folder, choice)
    inputs.notes += baselines.mujoco_notes([c.task for c in inputs.conditions if c.is_sparse])
    return inputs


def _add_our_runs(inputs: Inputs, given: Sequence[Run], game: str | None) -> list[Run]:
    """Returns the first run of each condition that it adds."""
    runs = []
    for run in given:
        if game not in (None, run.description["environment"]):
            inputs.notes.append(f"{run.directory.path} is left out: it does not play {game}.")
        elif run.num_iterations == 0:
            inputs.notes.append(f"{run.directory.path} is left out: no iteration has finished.")
        else:
            runs.append(run)
    by_name = compare.group_by_condition(runs, lambda run: run.directory, _reread)
    firsts = [seeds[0] for seeds in by_name.values()]
    settings = compare.comparable_settings([run.directory for run in firsts], _reread)
    for (name, seeds), values in zip(by_name.items(), settings, strict=True):
        description = seeds[0].description
        condition = Condition(
            task=description["environment"],
            name=name,
            source="lerl",
            runs=tuple(map(Curves.of_run, seeds)),
            frames_per_step=description["frames_per_step"],
            agent=description["agent"],
            cycle=description["cycle"],
            settings=frozenset(values.items()),
            is_atari=description["sticky_actions"] is not None,
            factors=next(filter(None, map(_factors, seeds)), {}),
        )
        inputs.conditions.append(condition.without_short_runs())
    return firsts


def _factors(run: Run) -> dict[str, str | None]:
    found = run.description.get("factors", {})
    if not (isinstance(found, dict) and all(isinstance(v, str | None) for v in found.values())):
        path = run.directory.path / "run.json"
        raise InputError(f"{path} is damaged: factors must map Gin names to text.")
    return found


def _reread(config: Path) -> str:
    from lerl.config import reread  # Only for an older run, since Dopamine takes seconds to load.

    return reread(config)


def _add_dopamines_runs(inputs: Inputs, paths: Sequence[Path], game: str | None) -> None:
    """Adds runs that Dopamine itself wrote.

    They record neither the game nor the seed, so the other runs and the folders' names must say.
    """
    if not paths:
        return
    tasks = {(c.task, c.frames_per_step) for c in inputs.conditions}
    if game is not None and not tasks:
        tasks = {(game, 1 if baselines.mujoco_task(game) else baselines.FRAMES_PER_STEP)}
    if len(tasks) > 1:
        raise InputError(f"{paths[0]} does not record its game. Compare one game at a time.")
    task, frames_per_step = tasks.pop() if tasks else ("Unnamed task", 1)
    by_folder = collections.defaultdict(list)
    for path in paths:
        by_folder[compare.path_without_seed(path)].append(read_dopamine_run(path))
    for folder, name in compare.distinct_names(by_folder).items():
        label, runs = f"{name} (Dopamine)", by_folder[folder]
        condition = Condition(task, label, "dopamine", tuple(runs), frames_per_step)
        inputs.conditions.append(condition.without_short_runs())
    inputs.notes.append(
        "Dopamine's own logs are pickles. Only plain data was loaded from them. They do not record "
        f"their game, and are taken to be of {task}. On Atari or MuJoCo, --game says which."
    )


def _add_baselines(
    inputs: Inputs,
    first_runs: Sequence[Run],
    folder: Path | None,
    choice: baselines.BaselineSet | None,
) -> None:
    @functools.cache
    def published(game: str, baseline_set: baselines.BaselineSet) -> dict[str, Condition]:
        try:
            return {c.name: c for c in baselines.read_baselines(game, baseline_set, folder)}
        except InputError as error:
            if folder is not None:
                raise
            inputs.notes.append(str(error))  # Being offline should not cost the rest.
            return {}

    added: dict[tuple[str, str], Condition] = {}
    for place, run in enumerate(first_runs):
        condition = inputs.conditions[place]
        if not (condition.is_atari or baselines.mujoco_task(condition.task)):
            continue
        match = baselines.matching_baseline(run.description, choice)
        if isinstance(match, str):
            inputs.notes.append(f"{condition.name} has no baseline: {match}.")
        elif baseline := published(condition.task, match[0]).get(match[1]):
            added[baseline.task, baseline.name] = baseline
            inputs.conditions[place] = dataclasses.replace(condition, baseline=baseline.name)
            inputs.notes.append(f"The baseline of {condition.name} is {baseline.name}.")
    game = inputs.conditions[0].task
    # Dopamine's runs do not record their agent either, so they get the curves of all.
    if not first_runs and baselines.mujoco_task(game):
        added = {(game, name): c for name, c in published(game, choice or "jax").items()}
    elif not first_runs and inputs.conditions[0].frames_per_step == baselines.FRAMES_PER_STEP:
        for agent in baselines.PUBLISHED_AGENTS:
            match = baselines.curve_of(agent, choice)
            if not isinstance(match, str) and (found := published(game, match[0]).get(match[1])):
                added[game, found.name] = found
        if choice == "tf":  # That file has two DQNs.
            added = {(game, name): c for name, c in published(game, choice).items()}
    inputs.conditions += added.values()


class _NumberType:
    """Stands for `numpy.dtype`, so that a file never gets to set a real one's state."""

    def __init__(self, code: str, *_: Any) -> None:
        if not re.fullmatch(r"[biuf][1248]", code):
            raise pickle.UnpicklingError(f"it holds NumPy values of the type {code}")
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if state[1] == ">":  # The bytes are in big-endian order.
            self.code = f">{self.code}"


def _number(kind: _NumberType, data: bytes) -> float:
    return float(np.frombuffer(data, kind.code)[0])


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("numpy", "dtype"):
            return _NumberType
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name == "scalar":
            # A new function each time, since a pickle may set attributes on what it is given.
            return lambda kind, data: _number(kind, data)
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not plain data")


def read_dopamine_run(folder: Path) -> Curves:
    """Reads a run directory that Dopamine itself wrote.

    Its logs are pickles, and a pickle can run any code when it is loaded. So this builds only
    lists, dictionaries, strings and numbers, and refuses a file that asks for anything else.
    """
    logs = {
        int(match[1]): path
        for path in (folder / "logs").iterdir()
        if (match := re.fullmatch(r"log_(\d+)", path.name))
    }
    if not logs:
        raise InputError(f"{folder / 'logs'} holds no log of Dopamine's.")
    path = logs[max(logs)]
    try:
        with path.open("rb") as file:
            statistics = _PlainData(file).load()
        iterations = [statistics[f"iteration_{number}"] for number in range(len(statistics))]
        columns = [
            (
                np.mean(iteration["train_episode_returns"], dtype=float),
                np.mean(iteration.get("eval_episode_returns") or np.nan, dtype=float),
                np.sum(iteration["train_episode_lengths"], dtype=float),
            )
            for iteration in iterations
        ]
        train_return, eval_return, steps = np.transpose(columns)[..., None]
    except Exception as error:  # A damaged pickle can raise anything.
        cause = error if isinstance(error, pickle.UnpicklingError) else repr(error)
        raise InputError(f"{path} is not a log of Dopamine's that can be read: {cause}.") from None
    return Curves(train_return, eval_return, steps, folder)
