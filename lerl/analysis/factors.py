"""The axes of a sweep's grid, as columns of a table."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from lerl.analysis.curves import Condition
from lerl.common.reporting.tables import shown_table

_ENVIRONMENT = "Runner.create_environment_fn"


class Factors:
    """Those of all `conditions`. Tables for people leave out the one that chooses the game."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        self.game_settings = _game_settings([c for c in conditions if c.source == "lerl"])
        self._all = list(dict.fromkeys(name for c in conditions for name in c.factors))
        self._shown = [name for name in self._all if name not in self.game_settings]

    def values(self, condition: Condition) -> dict[str, str | None]:
        """Its cells in a CSV file."""
        return {_column(name): condition.factors.get(name) for name in self._all}

    def shown(self, condition: Condition) -> dict[str, str | None]:
        """Its cells in a table for people, where its name does not repeat the factors."""
        cells = {_column(name): condition.factors.get(name) for name in self._shown}
        return {"condition": own_name(condition) or None} | cells

    def labels(self, condition: Condition) -> str:
        """As in its name, but without the game."""
        return _labels({name: condition.factors.get(name) for name in self._shown})

    def table(
        self, rows: Sequence[Mapping[str, Any]], numbers: Mapping[str, str]
    ) -> tuple[list[str], list[list[Any]], int]:
        """A header, cells, and how many columns of text stand before those of `numbers`."""
        uses = collections.Counter(map(_parameter, self._shown))
        titles = {"task": "Task"} if "task" in rows[0] else {}
        titles["condition"] = "Condition"
        for name in self._shown:
            titles[_column(name)] = _parameter(name) if uses[_parameter(name)] == 1 else name
        return *shown_table(rows, titles | dict(numbers)), len(shown_table(rows, titles)[0])


def own_name(condition: Condition) -> str:
    """Its name without the labels that a grid added. It is empty for a grid alone."""
    labels = _labels(condition.factors)
    return condition.name.replace(labels, "", 1).strip() if labels else condition.name


def _labels(factors: Mapping[str, str | None]) -> str:
    return " ".join(f"{_parameter(k)}={value}" for k, value in factors.items() if value is not None)


def _parameter(name: str) -> str:
    return name.rpartition(".")[2]


def _column(name: str) -> str:
    """A macro is written as Gin refers to it, so that one called `steps` takes no other's place."""
    return name if "." in name else f"%{name}"


def _game_settings(conditions: Sequence[Condition]) -> set[str]:
    """The names that choose the game: those of the environment that vary only with the task."""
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
