"""Turns settings into text and back: Gin for a run, and JSON for a job.

In Gin, the name of a class of settings is its selector.
"""

import functools
import pkgutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from darlei import upgrade
from darlei.settings import Experiment
from lerl.common.errors import InputError
from lerl.common.files import add_working_directory_to_path
from lerl.common.gin.bind import GinTable, gin_names, gin_values
from lerl.common.gin.names import Vocabulary
from lerl.common.gin.read import read_gin
from lerl.common.gin.registry import Scoped, unscoped
from lerl.common.gin.runs import config_in_force, configured, table_for, with_other_bindings
from lerl.common.gin.write import format_gin
from lerl.common.settings import Settings, as_list, name_of, unbind

VOCABULARY = Vocabulary([kind.__name__ for kind in Experiment.groups().values()])
_TASK = "Task.name"


def from_gin(gin_files: Sequence[str | Path] = (), gin_bindings: Sequence[str] = ()) -> Experiment:
    """Reads an `Experiment` from `gin_files` and then `gin_bindings`. The later binding wins."""
    return from_gin_with_tasks(gin_files, gin_bindings, ())[0]


def from_gin_with_tasks(
    gin_files: Sequence[str | Path], gin_bindings: Sequence[str], references: Sequence[str]
) -> tuple[Experiment, list[Any]]:
    """Also reads the tasks that `references` such as `@my.Task` name, ignoring `Task.name`."""
    listed = [f"{_TASK} = [{', '.join(references)}]"] if references else []
    bindings = [*as_list(gin_bindings), *listed]
    text = read_gin(as_list(gin_files), bindings, beneath=upgrade.bindings_beneath)
    table = GinTable(text, VOCABULARY)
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
    """Gives an experiment from Python what Gin has bound for its parts and the user's code."""
    table = table_for(experiment, VOCABULARY)
    return with_other_bindings(configured(experiment, table), table)


def to_gin(experiment: Experiment, tasks: Sequence[Any] = ()) -> str:
    """Returns its `config.gin`. With `tasks`, `Task.name` lists them, which only people read."""
    values: dict[str, Any] = {}
    for field, kind in Experiment.groups().items():
        values |= gin_values(getattr(experiment, field), gin_names(kind, kind.__name__))
    return format_gin(values | ({_TASK: list(tasks)} if tasks else {}), others=experiment.bindings)


def in_force(experiment: Experiment) -> AbstractContextManager[None]:
    """Gives Gin the experiment's bindings for a block. Objects that it cannot spell stay bound."""
    return config_in_force(to_gin(experiment), VOCABULARY, keeps_parsed=True)


def reread(config: Path) -> str:
    """Returns a stored `config.gin` as this release would write it."""
    return to_gin(from_gin([config]))


def to_data(value: Any) -> Any:
    """Returns settings as plain data for JSON, with a part as its path and its arguments."""
    if isinstance(value, Settings):
        return to_data(vars(value))
    if isinstance(value, tuple | list):
        return [to_data(item) for item in value]
    if isinstance(value, Mapping):
        return {key: to_data(item) for key, item in value.items()}
    if not callable(value):
        return value
    function, arguments = unbind(value)
    scope, function = unscoped(function)
    data = {"part": f"{function.__module__}:{name_of(function)}", "arguments": to_data(arguments)}
    return data | ({"scope": scope} if scope else {})


def from_data(data: Any) -> Any:
    """Undoes `to_data`, but leaves settings as dictionaries. It imports the parts' modules."""
    if isinstance(data, list):
        return tuple(map(from_data, data))
    if not isinstance(data, Mapping):
        return data
    if data.keys() - {"scope"} != {"part", "arguments"}:
        return {key: from_data(item) for key, item in data.items()}
    add_working_directory_to_path()
    try:
        function = pkgutil.resolve_name(data["part"])
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"The run uses {data['part']}, which cannot be imported: {error}. "
            "Work in that module's folder, or put the folder on PYTHONPATH."
        ) from None
    function = Scoped(data["scope"], function) if "scope" in data else function
    arguments = from_data(data["arguments"])
    return functools.partial(function, **arguments) if arguments else function
