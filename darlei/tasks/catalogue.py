"""Names the built-in tasks, and finds the rules that a task's settings ask for."""

import functools
from collections.abc import Callable, Mapping

from darlei.settings import Task
from darlei.tasks import derl, games
from darlei.tasks.push_box import PushBox
from darlei.tasks.rules import Rules
from darlei.tasks.terrain import VariableTerrain
from lerl.common.errors import InputError
from lerl.common.settings import name_of

_BUILT_IN: Mapping[str, Callable[[Task], Rules]] = {
    "flat": lambda _: Rules(),
    "variable_terrain": lambda task: VariableTerrain(task.seed, task.roughness, task.courses),
    "push_box": lambda _: PushBox(),
    "patrol": lambda _: derl.Patrol(),
    "point_navigation": lambda _: derl.PointNavigation(),
    "obstacles": lambda task: derl.Obstacles(task.seed),
    "exploration": lambda _: derl.Exploration(),
    "escape": lambda task: derl.Escape(task.seed),
    "incline": lambda _: derl.Incline(),
    "push_box_incline": lambda _: derl.PushBoxIncline(),
    "manipulate_ball": lambda _: derl.ManipulateBall(),
    "race": lambda _: games.Race(),
    "sumo": lambda _: games.Sumo(),
}


@functools.cache
def rules_of(task: Task) -> Rules:
    """Returns the task's rules, which are made once for each `task`."""
    rules = _BUILT_IN[task.name](task) if isinstance(task.name, str) else task.name()
    if not isinstance(rules, Rules):
        raise InputError(f"Task.name: {name_of(task.name)} must be a subclass of darlei.Rules.")
    return rules
