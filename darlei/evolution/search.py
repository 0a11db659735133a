"""Tournaments behind ask and tell, with no files and no physics."""

import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from darlei.evolution.population import MEASURES, Birth, Individual, Population, Terrain, fittest
from darlei.evolution.tournament import breed, found
from darlei.morphology.robot import Robot
from darlei.morphology.spaces import (
    UNIMALS,
    AnyGenotype,
    check_body,
    space_of,
)
from darlei.settings import Design, Tournament
from lerl.common.errors import InputError
from lerl.common.settings import Natural, checked_argument


class Stream(enum.IntEnum):
    """The independent random streams of a run."""

    FOUNDERS = 0
    TOURNAMENT = 1
    LIFETIME = 2


def generator(seed: int, stream: Stream, id: int = 0) -> np.random.Generator:
    """Returns the generator of one draw, from the run's seed and the individual's id."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, id)))


class Search:
    """Evolves bodies for a simulator or trainer of your own. It goes on for as long as you ask.

        search = darlei.Search(darlei.Tournament(population_size=16), seed=0)
        for _ in range(100):
            birth = search.ask()
            search.tell(birth, my_fitness(birth.genotype))

    Many births may be out at once, and be told in any order. Given the same fitnesses in the same
    order, they are those of a run with that seed. A search can be pickled.

    Args:
        tournament: The population and its selection.
        seed: Every draw follows from it.
        founders: Bodies that take the first founders' places. With a robot from `read_robot` among
            them, its variants evolve.
        design: The limits that every body must meet.
        terrain: For `coevolution`, the (seed, roughness) that the founders' terrains start from.

    Attributes:
        population: The individuals that have been told, in that order.
    """

    def __init__(
        self,
        tournament: Tournament,
        seed: int = 0,
        *,
        founders: Sequence[AnyGenotype] = (),
        design: Design | None = None,
        terrain: tuple[int, float] | None = None,
    ) -> None:
        self._settings = checked_argument("tournament", tournament, Tournament)
        self._seed = checked_argument("seed", seed, Natural)
        given = checked_argument("founders", founders, tuple[AnyGenotype, ...])
        if len(given) > (places := tournament.population_size):
            raise InputError(f"There are {len(given)} founders, but population_size is {places}.")
        for body in given:
            check_body(body)
        self._design = checked_argument("design", design or Design(), Design)
        if len({getattr(body, "unchanged", None) for body in given}) > 1:
            raise InputError("The founders must all be UNIMALs, or all be variants of one robot.")
        if self._design.robot and not (given and isinstance(given[0], Robot)):
            raise InputError("A search reads no file. Give founders=[darlei.read_robot(...)].")
        (space_of(given[0]) if given else UNIMALS).operators(
            tournament.mutations
        )  # It checks them.
        rng = generator(self._seed, Stream.FOUNDERS)
        self._founders = found(tournament, rng, given, terrain and Terrain(*terrain), self._design)
        self._untold: dict[int, Birth] = {}
        self.population: list[Individual] = []

    @property
    def can_ask(self) -> bool:
        """Whether `ask` would give a birth.

        It is false only while all founders have been asked for, and some have not been told.
        """
        return self._can_draw(len(self.population) + len(self._untold), self.population)

    @property
    def champion(self) -> Individual | None:
        """The fittest individual so far, with its `genotype` and `fitness`."""
        succeeded = [one for one in self.population if one.fitness is not None]
        return fittest(succeeded) if succeeded else None

    def ask(self) -> Birth:
        """Returns a birth, with its `id`, `genotype`, `parent`, `generation` and `mutation`."""
        birth = self.draw(len(self.population) + len(self._untold), self.population)
        if birth is None:
            raise InputError(
                "Tournaments start once every founder has been told, and these have not: "
                f"{', '.join(map(str, self._untold))}. Ask only while can_ask is True."
            )
        self._untold[birth.id] = birth
        return birth

    def tell(self, birth: Birth, fitness: float | None, **measures: Any) -> None:
        """Records a birth's `fitness`. None, or a number that is not finite, is a failed lifetime.

        The `measures` are for the strategies and descriptors that read them: `speed`, `distance`,
        `effort`, `power`, `cost_of_transport`, `head_height`, and `ground_time`, which is a list
        with a share for each foot. One that they read must be given, unless the lifetime failed.
        """
        if not isinstance(birth, Birth) or self._untold.get(birth.id) != birth:
            raise InputError("Tell each birth that this search's ask has returned, and only once.")
        is_valid = fitness is not None and math.isfinite(fitness)
        known = {name: _checked_measure(name, value) for name, value in measures.items()}
        missing = [name for name in _measures_read(self._settings) if name not in known]
        if is_valid and missing:
            raise InputError(
                f"The selection {self._settings.selection!r} reads {' and '.join(missing)}, so "
                f"tell it too, as in tell(birth, fitness, {missing[0]}=...)."
            )
        self.population.append(
            Individual(birth, float(fitness or 0) if is_valid else None, **known)
        )
        del self._untold[birth.id]

    def draw(self, id: int, population: Population) -> Birth | None:
        """Returns what `ask` would give as `id`, had `population` been told. It changes nothing."""
        if not self._can_draw(id, population):
            return None
        if id < len(self._founders):
            return self._founders[id]
        rng = generator(self._seed, Stream.TOURNAMENT, id)
        return breed(population, id, self._settings, rng, self._design)

    def _can_draw(self, id: int, population: Population) -> bool:
        return id < len(self._founders) or len(population) >= len(self._founders)


def _measures_read(settings: Tournament) -> list[str]:
    """Returns the names of the measures that one of our strategies selects by."""
    if settings.selection in ("archive", "pareto"):
        chosen = settings.descriptors if settings.selection == "archive" else settings.objectives
        names = (name.partition("[")[0] for name, *_ in chosen if isinstance(name, str))
        travel = ["distance"] * (settings.selection == "pareto" and settings.travel_for_a_front > 0)
        return [name for name in dict.fromkeys([*names, *travel]) if name in MEASURES]
    needs_travel = settings.selection in ("novelty", "coevolution") and settings.min_travel > 0
    return ["distance"] if needs_travel else []


def _checked_measure(name: str, value: Any) -> Any:
    """Refuses a measure that cannot be read.

    A birth is told only once, so a bad one would spoil every later ask.
    """
    if name not in MEASURES:
        raise InputError(f"There is no measure {name!r}. They are {', '.join(MEASURES)}.")
    numbers, is_list = np.asarray(value), name == "ground_time"
    if numbers.dtype.kind not in "fiu" or numbers.ndim != is_list or np.isnan(numbers).any():
        expected = "a list with a number for each foot" if is_list else "a number"
        raise InputError(f"{name} must be {expected}, not {value!r}.")
    return tuple(map(float, numbers)) if is_list else float(numbers)
