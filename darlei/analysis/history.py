"""Reads a run directory: who has lived so far, with what body, and how each learned."""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from darlei.morphology import Genotype
from darlei.run_files import INDIVIDUALS, SYSTEM, body_files
from lerl.experiment import files
from lerl.experiment.errors import InputError
from lerl.experiment.run_directory import RunDirectory
from lerl.experiment.settings import SettingError, Settings


@dataclasses.dataclass(frozen=True)
class Life(Settings):
    """The part of a line of `individuals.jsonl` that analysis uses, checked on reading."""

    id: int
    parent: int | None
    generation: int
    mutation: str | None
    fitness: float | None
    speed: float | None
    episode_length: float | None
    steps: int
    blow_ups: int
    fitness_blow_ups: int | None
    status: str

    def check(self) -> None:
        if self.fitness is not None and None in (self.speed, self.episode_length):
            self.refuse("fitness", "must come with a speed and an episode_length.")


@dataclasses.dataclass(frozen=True)
class History:
    """`lives` are by id, in the order of finishing."""

    run: RunDirectory
    lives: dict[int, Life]

    @classmethod
    def read(cls, path: str | Path) -> History:
        run = RunDirectory.open(path, SYSTEM)
        lives: dict[int, Life] = {}
        for number, line in enumerate(files.read_json_lines(run.path / INDIVIDUALS), start=1):
            place = f"{run.path / INDIVIDUALS}:{number}"
            try:
                life = Life(**{field.name: line[field.name] for field in dataclasses.fields(Life)})
            except SettingError as error:
                raise InputError(f"{place}: {error.field} {error.problem}") from None
            except (KeyError, TypeError) as error:
                raise InputError(f"{place} does not describe a lifetime: {error!r}.") from None
            if life.id in lives or (life.parent is not None and life.parent not in lives):
                raise InputError(f"{place} repeats an id, or comes before its parent's line.")
            lives[life.id] = life
        return cls(run, lives)

    @functools.cached_property
    def ranked(self) -> list[Life]:
        """The lifetimes that succeeded, fittest first."""
        succeeded = [life for life in self.lives.values() if life.fitness is not None]
        return sorted(succeeded, key=lambda life: -(life.fitness or 0))

    @functools.cached_property
    def parents(self) -> dict[int, int | None]:
        return {id: life.parent for id, life in self.lives.items()}

    def genotype(self, id: int) -> Genotype:
        path = body_files(self.run.path, id).job
        with _naming(path, "a job"):
            return Genotype.from_dict(files.read_json(path)["genotype"])

    def curve(self, id: int, columns: Iterable[str]) -> dict[str, np.ndarray]:
        """Columns of a body's learning curve, with NaN for an empty cell."""
        path = body_files(self.run.path, id).curve
        with _naming(path, "a learning curve"):
            header, *rows = csv.reader(files.whole_lines(path))
            numbers = np.array([[float(cell or "nan") for cell in row] for row in rows])
            return {name: numbers[:, header.index(name)] for name in columns}

    def reward_terms(self, id: int) -> dict[str, float]:
        path = body_files(self.run.path, id).rewards
        with _naming(path, "reward terms"):
            return {name: float(total) for name, total in files.read_json(path).items()}


@contextlib.contextmanager
def _naming(path: Path, contents: str) -> Iterator[None]:
    """Turns the errors that a damaged file causes into one that names it."""
    try:
        yield
    except InputError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is missing, or does not hold {contents}: {error!r}.") from None
