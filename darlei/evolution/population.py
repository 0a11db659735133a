"""Who has lived, and who descends from whom.

A population is a sequence of individuals in the order in which they finished.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from darlei.morphology.spaces import AnyGenotype, mass_of, space_of
from darlei.settings import Tournament

MEASURES = (
    *("speed", "distance", "effort", "power", "cost_of_transport"),
    *("promise", "head_height", "ground_time"),
)
Parents = Mapping[int, int | None]


class Terrain(NamedTuple):
    """A course of rough ground.

    Where terrains evolve, it replaces `Task.seed` and `Task.roughness`.
    """

    seed: int
    roughness: float


@dataclasses.dataclass(frozen=True)
class Birth:
    """A new body and where it came from. `pool_size` is Q when its contestants were drawn.

    In a game, `opponents` are the ids of the bodies that it meets.
    """

    id: int
    genotype: AnyGenotype
    parent: int | None = None
    generation: int = 0
    mutation: str | None = None
    contestants: tuple[int, ...] = ()
    pool_size: int | None = None
    terrain: Terrain | None = None
    opponents: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class Individual:
    """A finished lifetime, with its measures. `fitness` is None if it failed.

    `promise` is the return that was predicted a third of the way through it. `ground_time` has
    the share of the steps that each foot spent on the ground. In a race, `stages` has the body as
    it was after each of its stages of the search. One that gained no distance has an infinite
    `cost_of_transport`.
    """

    birth: Birth
    fitness: float | None
    speed: float = 0.0
    distance: float = 0.0
    effort: float = 0.0
    promise: float | None = None
    head_height: float = 0.0
    ground_time: tuple[float, ...] = ()
    stages: tuple["Individual", ...] = ()
    power: float = 0.0
    cost_of_transport: float = math.inf

    @classmethod
    def of(cls, birth: Birth, measures: Mapping[str, Any]) -> "Individual":
        known = {name: measures[name] for name in MEASURES if measures[name] is not None}
        return cls(birth, measures["fitness"], **known)

    @property
    def id(self) -> int:
        return self.birth.id

    @property
    def genotype(self) -> AnyGenotype:
        return self.birth.genotype

    @property
    def mass(self) -> float:
        return mass_of(self.genotype)

    @property
    def motors(self) -> int:
        return space_of(self.genotype).count_motors(self.genotype)

    @property
    def merit(self) -> float:
        """Its fitness, under which a failed lifetime loses to any other."""
        return -math.inf if self.fitness is None else self.fitness


Population = Sequence[Individual]
Niche = Mapping[int, Any]  # From ids to merits, which are numbers or tuples of them.
Strategy = Callable[[Population, Tournament], Sequence[Niche]]


def fittest(individuals: Iterable[Individual]) -> Individual:
    """Returns the individual with the highest fitness. The earlier one wins a tie."""
    return max(individuals, key=lambda one: one.merit)


class Origin(NamedTuple):
    """The founder that a body descends from, and the mutations since."""

    founder: int
    mutations: int


def origins(parents: Parents) -> dict[int, Origin]:
    """Returns each individual's `Origin`. Parents must precede their children."""
    found: dict[int, Origin] = {}
    for id, parent in parents.items():
        if parent is None:
            found[id] = Origin(id, 0)
        else:
            found[id] = Origin(found[parent].founder, found[parent].mutations + 1)
    return found


def ancestry(id: int, parents: Parents) -> list[int]:
    """Returns the line of descent from a founder down to `id`, with both ends."""
    line = [id]
    while (parent := parents[line[-1]]) is not None:
        line.append(parent)
    return line[::-1]


def children_of(parents: Parents) -> dict[int | None, list[int]]:
    """Returns each individual's children, in the order given. Founders are the children of None."""
    children: dict[int | None, list[int]] = {id: [] for id in (None, *parents)}
    for id, parent in parents.items():
        children[parent].append(id)
    return children
