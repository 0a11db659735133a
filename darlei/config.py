"""Gin text to an `Experiment`, and back. A class's name is its selector."""

import dataclasses
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from darlei import upgrade
from darlei.settings import Experiment
from lerl.common.config.gin_files import read_gin
from lerl.common.config.gin_namespace import Vocabulary
from lerl.common.config.gin_runs import config_in_force, configured, table_for, with_other_bindings
from lerl.common.config.gin_table import GinTable, gin_names, gin_values
from lerl.common.config.gin_writing import format_gin
from lerl.common.config.settings import as_list

VOCABULARY = Vocabulary([kind.__name__ for kind in Experiment.groups().values()])
_TASK = "Task.name"


def from_gin(gin_files: Sequence[str | Path] = (), gin_bindings: Sequence[str] = ()) -> Experiment:
    """The `Experiment` that `gin_files` and then `gin_bindings` describe. The later one wins."""
    return from_gin_with_tasks(gin_files, gin_bindings, ())[0]


def from_gin_with_tasks(
    gin_files: Sequence[str | Path], gin_bindings: Sequence[str], references: Sequence[str]
) -> tuple[Experiment, list[Any]]:
    """Also the tasks that `references` such as `@my.Task` name, in place of its `Task.name`."""
    listed = [f"{_TASK} = [{', '.join(references)}]"] if references else []
    text = read_gin(as_list(gin_files), [*as_list(gin_bindings), *listed])
    former = [each for file in as_list(gin_files) for each in upgrade.bindings_beneath(file)]
    table = GinTable(dataclasses.replace(text, bindings=(*former, *text.bindings)), VOCABULARY)
    with table.in_force():
        tasks, without = (table.take(_TASK), ["name"]) if references else ([], [])
        groups: dict[str, Any] = {
            field: table.fill(kind, gin_names(kind, kind.__name__, without))
            for field, kind in Experiment.groups().items()
        }
    table.check_all_used()
    with table.placing_errors():
        return Experiment(**groups, bindings=table.other_bindings()), tasks


def with_parsed_gin(experiment: Experiment) -> Experiment:
    """An experiment from Python, with what Gin gives to its parts and to the user's other code."""
    table = table_for(experiment, VOCABULARY)
    return with_other_bindings(configured(experiment, table), table)


def to_gin(experiment: Experiment, tasks: Sequence[Any] = ()) -> str:
    """Every value in force. For a reader, and not for Gin, `Task.name` may list several `tasks`."""
    values: dict[str, Any] = {}
    for field, kind in Experiment.groups().items():
        values |= gin_values(getattr(experiment, field), gin_names(kind, kind.__name__))
    return format_gin(values | ({_TASK: list(tasks)} if tasks else {}), others=experiment.bindings)


def in_force(experiment: Experiment) -> AbstractContextManager[None]:
    """Gives Gin the experiment's bindings for a block. Objects that it cannot spell stay bound."""
    return config_in_force(to_gin(experiment), VOCABULARY, keeps_parsed=True)


def reread(config: Path) -> str:
    return to_gin(from_gin([config]))
