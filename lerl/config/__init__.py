"""Dopamine's Gin names, mapped to our settings and back."""

from lerl.config.reading import Loaded, Tasks, load_gin, load_tasks
from lerl.config.runs import in_force, reread, to_gin, with_parsed_gin, with_stored_choices

__all__ = [
    "Loaded",
    "Tasks",
    "in_force",
    "load_gin",
    "load_tasks",
    "reread",
    "to_gin",
    "with_parsed_gin",
    "with_stored_choices",
]
