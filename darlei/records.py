"""Reads `individuals.jsonl`, for resuming a run and for analysis."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from darlei.evolution import Birth, Individual, Terrain
from darlei.evolution.racing import StageResult
from darlei.learning.job import STILLBORN
from darlei.morphology.spaces import AnyGenotype, genotype_from
from darlei.run_files import INDIVIDUALS, body_files, naming
from lerl.common import files
from lerl.common.errors import InputError
from lerl.common.settings import SettingError, Settings


@dataclasses.dataclass(frozen=True)
class LifetimeRecord(Settings):
    """The fields of a line of `individuals.jsonl` that are read back, checked on reading."""

    id: int
    parent: int | None
    generation: int
    mutation: str | None
    fitness: float | None
    speed: float | None
    episode_length: float | None
    collisions: float | None
    steps: int
    blow_ups: int
    fitness_blow_ups: int | None
    seconds: float
    status: str
    contestants: tuple[int, ...] = ()
    pool_size: int | None = None
    terrain: tuple[int, float] | None = None
    distance: float | None = None
    effort: float | None = None
    promise: float | None = None
    head_height: float | None = None
    ground_time: tuple[float, ...] | None = None
    power: float | None = None
    cost_of_transport: float | None = None
    peak_torque: float | None = None
    air_time: float | None = None
    deepest_contact: float | None = None
    opponents: tuple[int, ...] = ()
    stage: int = 0
    cost: int | None = None  # Only a run with a budget records it.

    @classmethod
    def of(cls, line: Mapping[str, Any]) -> "LifetimeRecord":
        names = (field.name for field in dataclasses.fields(cls))
        return cls(**{name: line[name] for name in names if name in line})

    def check(self) -> None:
        if self.fitness is not None and None in (self.speed, self.episode_length):
            self.refuse("fitness", "must come with a speed and an episode_length.")

    def with_body(self, genotype: AnyGenotype) -> Individual:
        origin = self.columns("id", "parent", "generation", "mutation", "contestants", "pool_size")
        terrain = None if self.terrain is None else Terrain(*self.terrain)
        birth = Birth(genotype=genotype, terrain=terrain, opponents=self.opponents, **origin)
        return Individual.of(birth, vars(self))

    @property
    def stage_result(self) -> StageResult:
        cost = self.steps if self.cost is None else self.cost
        return StageResult(self.id, self.stage, self.steps, cost, self.fitness)

    def columns(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    @property
    def outcome(self) -> str:
        """Why it has no fitness. A stillborn body is ruled out on purpose, which is no failure."""
        return self.status.capitalize() if self.status == STILLBORN else f"Failed: {self.status}"

    @property
    def all_blow_ups(self) -> int:
        return self.blow_ups + (self.fitness_blow_ups or 0)


def read_records(run: Path) -> list[LifetimeRecord]:
    """Reads and checks a run's lines, in the order of finishing.

    With racing, a body has one for each of its stages.
    """
    records: list[LifetimeRecord] = []
    stages: dict[int, int] = {}
    places: dict[int, int] = {}
    for number, line in enumerate(files.read_json_lines(run / INDIVIDUALS), start=1):
        place = f"{run / INDIVIDUALS}:{number}"
        try:
            record = LifetimeRecord.of(line)
        except SettingError as error:
            raise InputError(f"{place}: {error.field} {error.problem}") from None
        except TypeError as error:
            raise InputError(f"{place} does not describe a lifetime: {error!r}.") from None
        is_next = record.stage > stages[record.id] if record.id in stages else record.stage == 0
        if not is_next or (record.parent is not None and record.parent not in stages):
            raise InputError(f"{place} repeats an id, or comes before its parent's line.")
        records.append(record)
        stages[record.id] = record.stage
        places.setdefault(record.id, len(places))
        pool = len(places) - 1 if record.pool_size is None else record.pool_size
        earlier = (*record.contestants, *record.opponents)
        if pool >= len(places) or any(places.get(id, pool) >= pool for id in earlier):
            raise InputError(
                f"{place} does not follow the lifetimes that it was drawn from. The lines must all "
                "be there, in the order in which they were written."
            )
    return records


def individuals_of(run: Path, records: Sequence[LifetimeRecord]) -> list[Individual]:
    """Returns an individual, with its stored body, for each of the `records`."""
    genotypes = {id: stored_genotype(run, id) for id in {record.id for record in records}}
    return [record.with_body(genotypes[record.id]) for record in records]


def stored_genotype(run: Path, id: int) -> AnyGenotype:
    path = body_files(run, id).job
    with naming(path, "a job"):
        return genotype_from(files.read_json(path)["genotype"])
