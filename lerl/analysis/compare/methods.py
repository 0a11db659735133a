"""Tells which conditions on different games are one method, and where in a grid each lies."""

import collections
import dataclasses
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from lerl.analysis.compare.curves import Condition
from lerl.common.compare import path_without_seed
from lerl.common.reporting.tables import Table, shown_table

_ENVIRONMENT = "Runner.create_environment_fn"


class Factors:
    """Turns the axes of a sweep's grid into columns of a table.

    Tables for people leave out the axis that chooses the game.
    """

    def __init__(self, conditions: Sequence[Condition]) -> None:
        self.game_settings = _game_settings([c for c in conditions if c.source == "lerl"])
        self._all = list(dict.fromkeys(name for c in conditions for name in c.factors))
        self._shown = [name for name in self._all if name not in self.game_settings]

    def values(self, condition: Condition) -> dict[str, str | None]:
        """Returns a condition's value on each axis, as cells of a CSV file."""
        return {_column(name): condition.factors.get(name) for name in self._all}

    def shown(self, condition: Condition) -> dict[str, str | None]:
        """Returns a condition's cells for people, where its name does not repeat the axes."""
        cells = {_column(name): condition.factors.get(name) for name in self._shown}
        return {"condition": own_name(condition) or None} | cells

    def labels(self, condition: Condition) -> str:
        """Returns the grid's words in a condition's name, such as `cycle=5`, less the game."""
        return _labels({name: condition.factors.get(name) for name in self._shown})

    def table(self, rows: Sequence[Mapping[str, Any]], numbers: Mapping[str, str]) -> Table:
        """Returns a table with the task, the condition and the axes, and then the `numbers`."""
        uses = collections.Counter(map(_parameter, self._shown))
        titles = {"task": "Task"} if "task" in rows[0] else {}
        titles["condition"] = "Condition"
        for name in self._shown:
            titles[_column(name)] = _parameter(name) if uses[_parameter(name)] == 1 else name
        text_columns = len(shown_table(rows, titles)[0])
        return Table(*shown_table(rows, titles | dict(numbers)), text_columns)


def own_name(condition: Condition) -> str:
    """Returns a condition's name without the labels that a grid added, so perhaps nothing."""
    labels = _labels(condition.factors)
    return condition.name.replace(labels, "", 1).strip() if labels else condition.name


def _labels(factors: Mapping[str, str | None]) -> str:
    return " ".join(f"{_parameter(k)}={value}" for k, value in factors.items() if value is not None)


def _parameter(name: str) -> str:
    return name.rpartition(".")[2]


def _column(name: str) -> str:
    """Returns an axis's column. A macro keeps its `%`, so that `%steps` cannot replace `steps`."""
    return name if "." in name else f"%{name}"


def _game_settings(conditions: Sequence[Condition]) -> set[str]:
    """Returns the Gin names that choose the game: the environment's, if they vary only by task."""
    settings = [dict(c.settings) | dict(c.factors) for c in conditions]
    creators = {_parameter((each.get(_ENVIRONMENT) or "").lstrip("@")) for each in settings}
    num_tasks = len({condition.task for condition in conditions})

    def chooses_game(name: str) -> bool:
        found = {(c.task, s[name]) for c, s in zip(conditions, settings, strict=True) if name in s}
        tasks, values = map(set, zip(*found, strict=True))
        if len(found) > len(tasks):
            return False
        owner = _parameter(name.rpartition(".")[0])
        is_environments = name == _ENVIRONMENT or not owner or owner in creators
        is_named = _parameter(name) in ("game_name", "environment_name")
        return is_named or (is_environments and (len(values) > 1 or len(tasks) < num_tasks))

    return set(filter(chooses_game, {name for each in settings for name in each}))


@dataclasses.dataclass(frozen=True)
class Method:
    """Holds a condition for each game. Its name is its `own_name` and a grid's `labels`."""

    own_name: str
    labels: str
    games: dict[str, Condition]
    settings: frozenset[frozenset[tuple[str, str]]]  # Each different set, but for the game.

    @property
    def name(self) -> str:
        return f"{self.own_name} {self.labels}".strip()

    @property
    def first(self) -> Condition:
        return next(iter(self.games.values()))

    @property
    def varying_settings(self) -> list[str]:
        varying = frozenset.union(*self.settings) - frozenset.intersection(*self.settings)
        return sorted({name for name, _ in varying})


def find_methods(conditions: Sequence[Condition], factors: Factors) -> list[Method]:
    """Joins those that have the same name or the same settings, once the game is taken out."""
    has_folders = len(set(map(_folder, conditions)) - {""}) > 1
    methods = []
    for condition in conditions:
        name, labels = own_name(condition), factors.labels(condition)
        name = name if condition.source == "published" else _without_game(name, condition.task)
        if not (name or labels):
            name = _without_game(_folder(condition), condition.task) if has_folders else ""
            name = name or condition.agent or "default"
        settings = frozenset(s for s in condition.settings if s[0] not in factors.game_settings)
        methods.append(Method(name, labels, {condition.task: condition}, frozenset([settings])))
    methods = _joined(methods, lambda method: (method.name, method.settings))
    methods = _joined(methods, lambda method: method.name)
    methods = _joined(methods, lambda m: m.settings if m.first.source == "lerl" else m.name)
    uses: collections.Counter[str] = collections.Counter()
    for place, method in enumerate(methods):
        uses[method.name] += 1
        if uses[method.name] > 1:
            numbered = f"{method.own_name} ({uses[method.name]})".strip()
            methods[place] = dataclasses.replace(method, own_name=numbered)
    return methods


def _joined(methods: Sequence[Method], key: Callable[[Method], Hashable]) -> list[Method]:
    """Joins the methods that share a key, unless two of them play the same game."""
    groups = collections.defaultdict(list)
    for method in methods:
        groups[key(method)].append(method)
    found = []
    for group in groups.values():
        games = {game: condition for method in group for game, condition in method.games.items()}
        if len(games) < sum(len(method.games) for method in group):
            found += group
        else:
            settings = frozenset.union(*(method.settings for method in group))
            found.append(dataclasses.replace(group[0], games=games, settings=settings))
    return found


def _folder(condition: Condition) -> str:
    """Returns the folder above a condition's own: `dqn` for `runs/dqn/Pong/seed_0`."""
    path = condition.runs[0].path
    return path_without_seed(path).parent.name if path else ""


def game_pattern(task: str) -> str:
    """Matches the spellings of a task, such as `space_invaders`, where case is ignored."""
    letters = re.sub(r"-MinAtar$|-v\d+$|[\W_]", "", task)
    return "[-_ ]?".join(letters) + r"([-_ ]?MinAtar|-v\d+)?(?![^\W_])"


def _without_game(name: str, task: str) -> str:
    """Takes the game out of a name.

    It gives `dqn` for `dqn_space_invaders`, `dqn game_name=Pong`, and a second folder's `dqn (2)`.
    """
    pattern = rf"(^|[-_ .,/]+)((?<!\S)\w+=)?{game_pattern(task)}|(^| )\(\d+\)$"
    bare = re.sub(pattern, "", name, flags=re.IGNORECASE)
    return name if bare == name else bare.strip("-_ .,/")
