"""From `Task.name` to the rules."""

import functools

from darlei.settings import Task
from darlei.settings.parts import name_of
from darlei.tasks.push_box import PushBox
from darlei.tasks.rules import Rules
from darlei.tasks.variable_terrain import VariableTerrain
from lerl.experiment.errors import InputError


@functools.cache
def rules_of(task: Task) -> Rules:
    if task.name == "variable_terrain":
        return VariableTerrain(task.seed, task.roughness)
    ours = {"flat": Rules, "push_box": PushBox}
    rules = ours[task.name]() if isinstance(task.name, str) else task.name()
    if not isinstance(rules, Rules):
        raise InputError(f"Task.name: {name_of(task.name)} must be a subclass of darlei.Rules.")
    return rules
