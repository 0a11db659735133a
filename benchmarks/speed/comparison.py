"""What a benchmark declares: the sides to measure, and the ratios to work out from them."""

import dataclasses
import sys
from collections.abc import Callable, Mapping, Sequence

# What one measurement found, by name. The name carries the unit, as in "steps a second".
Figures = dict[str, float]


@dataclasses.dataclass(frozen=True)
class Side:
    """One thing to measure, in a fresh process whose working directory is an empty folder.

    `measure` is pickled, so it is a module's function or a `functools.partial` of one. Its module
    should import nothing heavy at the top.
    """

    measure: Callable[[], Figures]
    # The cores that it gets, where that is not `--cores`.
    cores: int | None = None
    # Above 1, up to that many processes run at once and divide the cores. Their figures whose names
    # end in "a second" are added up, and the others averaged.
    copies: int = 1
    # Measured in the first repeat only, as suits a floor.
    once: bool = False
    environment: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # A peer that needs an environment of its own, and the command that makes it.
    python: str = sys.executable
    install: str = ""
    # Modules without which `benchmarks.gpu` skips it.
    needs: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Ratio:
    """A figure of one side over that of another in the same repeat, or without `over` by itself."""

    figure: str
    side: str
    over: str | None = None
    at_least: float | None = None
    at_most: float | None = None

    @property
    def label(self) -> str:
        return f"{self.side} / {self.over}" if self.over else self.side

    def of(self, measured: Mapping[str, Figures]) -> float:
        divisor = measured[self.over][self.figure] if self.over else 1
        return measured[self.side][self.figure] / divisor

    def verdict(self, value: float) -> str:
        bounds = {}
        if self.at_least is not None:
            bounds[f"at least {self.at_least:g}"] = value >= self.at_least
        if self.at_most is not None:
            bounds[f"at most {self.at_most:g}"] = value <= self.at_most
        outcome = "met" if all(bounds.values()) else "missed"
        return f"{' and '.join(bounds)}: {outcome}" if bounds else ""


@dataclasses.dataclass(frozen=True)
class Comparison:
    name: str  # For the command line, and the file `speed_<name>_<cores>_cores.csv`.
    title: str
    sides: Mapping[str, Side]
    ratios: Sequence[Ratio]
    # Where that is not `--repeats`, as for figures that involve no clock.
    repeats: int | None = None
