"""Decides who is born next. Nothing here depends on how or where lifetimes are run."""

import enum
from collections.abc import Sequence

import numpy as np

from darlei.evolution import Birth, Individual, breed, found
from darlei.learning.job import Job
from darlei.morphology import Genotype
from darlei.settings import Experiment


class _Stream(enum.IntEnum):
    FOUNDERS = 0
    TOURNAMENT = 1
    LIFETIME = 2


class Schedule:
    """Each draw has a generator of its own, from the run's seed and the individual's id."""

    def __init__(self, experiment: Experiment, imported: Sequence[Genotype] = ()) -> None:
        self._experiment = experiment
        self._founders = found(experiment.tournament, self._generator(_Stream.FOUNDERS), imported)

    def birth(self, id: int, population: Sequence[Individual]) -> Birth | None:
        """Individual `id`, or None if the run is full or the founders have not all finished."""
        settings = self._experiment.tournament
        if id < settings.population_size:
            return self._founders[id]
        if id >= settings.num_lifetimes or len(population) < settings.population_size:
            return None
        return breed(population, id, settings, self._generator(_Stream.TOURNAMENT, id))

    def job(self, birth: Birth) -> Job:
        seed = int(self._generator(_Stream.LIFETIME, birth.id).integers(2**31))
        return Job(birth.id, seed, birth.genotype, self._experiment.upbringing)

    def _generator(self, stream: _Stream, id: int = 0) -> np.random.Generator:
        seeds = np.random.SeedSequence(self._experiment.run.seed, spawn_key=(stream, id))
        return np.random.default_rng(seeds)
