"""The `Workers.*` settings that DARLEI's lifetimes and both systems' sweep cells have in common."""

import dataclasses
import importlib.util
from typing import Annotated, Literal

from lerl.experiment.errors import InputError
from lerl.experiment.settings import Count, Range, Settings


@dataclasses.dataclass(frozen=True, kw_only=True)
class Executor(Settings):
    """`cpus` and `gpus` are what each worker asks of Ray. Local workers divide the machine."""

    executor: Literal["local", "ray"] = "local"
    cpus: Annotated[float, Range(at_least=0.01)] = 1.0
    gpus: Annotated[float, Range(at_least=0)] = 0.0
    tries: Annotated[Count, Range(at_most=100)] = 3

    def check(self) -> None:
        for name in ("cpus", "gpus"):
            amount = getattr(self, name)
            if not (amount.is_integer() or 0.01 <= amount < 1):
                self.refuse(name, f"must be a whole number or from 0.01 to 1, not {amount}.")

    def refuse_if_not_installed(self) -> None:
        """Not part of `check`, since a run that Ray trained can be read without it."""
        if self.executor == "ray" and importlib.util.find_spec("ray") is None:
            raise InputError(
                "Workers.executor is 'ray', but Ray is not installed. "
                "In lineage-rl's folder, run: pip install '.[ray]'"
            )
