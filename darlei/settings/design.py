"""The settings that say which bodies may be born."""

import dataclasses
from typing import Annotated, Literal

from darlei.settings.lifetime import Part
from lerl.common.settings import Count, Positive, Range, Settings, comparable

ParameterKind = Literal["length", "thickness", "mass", "gear", "gear_share", "range"]
Factor = Annotated[float, Range(at_least=0.01, at_most=100)]
ParameterRule = tuple[ParameterKind, str | tuple[str, ...], Factor, Factor]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Design(Settings):
    """The bodies that may be born. The limits hold for every founder and child.

    Attributes:
        robot: An MJCF file, whose numbers evolve in place of UNIMALs. `'gymnasium:ant.xml'` is one
            of Gymnasium's own.
        parameters: The robot's numbers that evolve. Each is a kind, a name or a list of names that
            are tied together, and the lowest and highest factor. With None, each limb's `length`
            and each motor's `gear_share` do, within a factor of two.
        max_mass: The most that a body may weigh, in kilograms.
        max_motors: The most motors that it may have.
        symmetric: Whether its left must mirror its right, also in its joints' ranges.
        constraints: Functions `f(genotype)`, each of which must return True.
    """

    robot: str | None = None
    parameters: tuple[ParameterRule, ...] | None = None
    max_mass: Positive | None = None
    max_motors: Count | None = None
    symmetric: bool = False
    constraints: tuple[Part, ...] = ()

    def check(self) -> None:
        object.__setattr__(self, "constraints", comparable(self.constraints))
        if self.parameters is not None and self.robot is None:
            self.refuse("parameters", "needs Design.robot, whose parts it names.")
        if self.parameters == ():
            self.refuse("parameters", "must list at least one, or be None.")
        for kind, names, low, high in self.parameters or ():
            if not names:
                self.refuse("parameters", f"has a {kind} with no name.")
            if not low <= 1 <= high or low == high:
                self.refuse(
                    "parameters",
                    f"has the factors {low:g} to {high:g} for the {kind} of {names!r}. They must "
                    "rise, and include 1, which is the unchanged robot.",
                )
