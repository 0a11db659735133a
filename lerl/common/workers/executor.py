"""Defines the `Workers.*` settings that DARLEI's lifetimes and all sweeps' cells have in common."""

import dataclasses
import importlib.util
from typing import Annotated, Literal

from lerl.common.errors import InputError
from lerl.common.settings import Count, Range, Settings


@dataclasses.dataclass(frozen=True, kw_only=True)
class Executor(Settings):
    """Says where workers run. Local workers divide the machine, and ignore `cpus` and `gpus`.

    Attributes:
        executor: `'local'` or `'ray'`.
        cpus: What each worker asks of Ray: a whole number, or a fraction from 0.01.
        gpus: The same. 0.25 puts four workers on a GPU, and with 0 a worker uses none.
        tries: How often a lifetime or a sweep's cell is started before it counts as failed.
    """

    executor: Literal["local", "ray"] = "local"
    cpus: Annotated[float, Range(at_least=0.01)] = 1.0
    gpus: Annotated[float, Range(at_least=0)] = 0.0
    tries: Annotated[Count, Range(at_most=100)] = 3

    def check(self) -> None:
        for name in ("cpus", "gpus"):
            amount = getattr(self, name)
            if not (amount.is_integer() or 0.01 <= amount < 1):
                self.refuse(name, f"must be a whole number or from 0.01 to 1, not {amount}.")

    def check_installed(self) -> None:
        """Refuses Ray where it is absent. `check` does not, since reading a run needs no Ray."""
        if self.executor == "ray" and importlib.util.find_spec("ray") is None:
            raise InputError(
                "Workers.executor is 'ray', but Ray is not installed. "
                "In lineage-rl's folder, run: pip install '.[ray]'"
            )
