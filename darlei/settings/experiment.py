"""The settings of a whole run."""

import dataclasses
from typing import Annotated, Literal, get_args

from darlei.settings import parts
from darlei.settings.upbringing import Part, Upbringing
from darlei.settings.workers import Workers
from lerl.experiment.settings import Count, Natural, NonNegative, Range, SettingError, Settings

MutationName = Literal[
    "grow_limb", "delete_limb", "limb_params", "density", "dof", "gear", "joint_angle"
]
StrategyName = Literal[
    "ageing", "speciation", "sharing", "novelty", "pareto", "archive", "coevolution"
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tournament(Settings):
    """Section 2.3: P, T, the number of generations, and the contestants in a tournament.

    `selection` is the paper's by default. The fields after it belong to other strategies.
    """

    population_size: Annotated[Count, Range(at_most=100_000)] = 100
    tournaments_per_generation: Count = 50
    num_generations: Natural = 10
    size: Count = 4
    mutations: tuple[MutationName | Part, ...] = get_args(MutationName)
    selection: StrategyName | Part = "ageing"
    niche_radius: Annotated[float, Range(above=0, at_most=1)] = 0.7
    neighbours: Count = 5
    min_travel: NonNegative = 10.0
    bodies_per_terrain: Count = 4

    def check(self) -> None:
        for field in ("mutations", "selection"):
            object.__setattr__(self, field, parts.comparable(getattr(self, field)))
        if not 0 < len(self.mutations) == len(set(map(parts.name_of, self.mutations))):
            self.refuse("mutations", "must list at least one mutation, and no name twice.")
        if self.num_generations > 0 and self.size > self.population_size:
            self.refuse(
                "population_size",
                f"is {self.population_size}, too few for tournaments of {self.size} different "
                "individuals. Raise it, or lower Tournament.size.",
            )

    @property
    def num_lifetimes(self) -> int:
        return self.population_size + self.tournaments_per_generation * self.num_generations


@dataclasses.dataclass(frozen=True)
class Founders(Settings):
    """MJCF files whose bodies take the first founders' places, in order."""

    files: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Run(Settings):
    seed: Natural = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment(Upbringing):
    """The settings of a whole run."""

    tournament: Tournament = dataclasses.field(default_factory=Tournament)
    founders: Founders = dataclasses.field(default_factory=Founders)
    workers: Workers = dataclasses.field(default_factory=Workers)
    run: Run = dataclasses.field(default_factory=Run)

    def check(self) -> None:
        given, places = len(self.founders.files), self.tournament.population_size
        if given > places:
            problem = f"names {given} bodies, but Tournament.population_size is {places}."
            raise SettingError("Founders", "files", problem)
        if self.tournament.selection == "coevolution" and self.task.name != "variable_terrain":
            problem = "= 'coevolution' needs Task.name = 'variable_terrain'."
            raise SettingError("Tournament", "selection", problem)

    def steps_of(self, lifetimes: int) -> int:
        """What the first so many are planned to take."""
        founders = min(lifetimes, self.tournament.population_size)
        own, inherited = self.lifetime.steps_taken, self.lifetime.of_heir().steps_taken
        return founders * own + (lifetimes - founders) * inherited

    @property
    def upbringing(self) -> Upbringing:
        return Upbringing(**{name: getattr(self, name) for name in Upbringing.groups()})
