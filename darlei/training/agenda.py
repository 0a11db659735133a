"""Decides what a run does next: which body is born, or which paused one goes on."""

import abc
import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from darlei import run_files
from darlei.evolution import Birth, Individual, hall_of_fame, racing
from darlei.evolution.search import Search, Stream, generator
from darlei.evolution.tournament import early_stop_threshold
from darlei.learning.inheritance import inherit
from darlei.learning.job import Job, Opponent
from darlei.morphology.spaces import AnyGenotype
from darlei.records import LifetimeRecord, individuals_of, read_records
from darlei.settings import Experiment, Stage
from darlei.standings import standings
from darlei.training.recorder import interrupted_stages, stored_pool_size


class Breeder:
    """Draws a run's births, and makes their jobs. It knows nothing of workers or files."""

    def __init__(self, experiment: Experiment, imported: Sequence[AnyGenotype] = ()) -> None:
        self._experiment = experiment
        settings, task = experiment.tournament, experiment.task
        terrain = (task.seed, task.roughness) if settings.selection == "coevolution" else None
        self._search = Search(
            settings,
            experiment.run.seed,
            founders=imported,
            design=experiment.design,
            terrain=terrain,
        )

    def birth(self, id: int, population: Sequence[Individual]) -> Birth | None:
        """Draws individual `id`. It gives None if the run is full, or others must finish first."""
        experiment, settings = self._experiment, self._experiment.tournament
        if not settings.has_budget and id >= settings.num_lifetimes:
            return None
        if not experiment.task.is_game or id < settings.population_size:
            return self._search.draw(id, population)
        # A generation waits for the last, so that all of its children meet the same opponents.
        elder_siblings = (id - settings.population_size) % settings.tournaments_per_generation
        if len(population) < id - elder_siblings:
            return None
        birth = self._search.draw(id, hall_of_fame.with_ranks(population))
        opponents = hall_of_fame.opponents(population, settings, experiment.contest.opponents)
        return birth and dataclasses.replace(birth, opponents=opponents)

    def job(
        self,
        birth: Birth,
        population: Sequence[Individual],
        policy_of: Callable[[int], Mapping[str, np.ndarray]],
        stage: Stage | None = None,
    ) -> Job:
        """Makes the job of a birth.

        It depends only on those who had finished when `birth` was drawn.
        """
        seed = int(generator(self._experiment.run.seed, Stream.LIFETIME, birth.id).integers(2**31))
        settings, earlier = self._experiment.lifetime_config, population[: birth.pool_size or 0]
        if birth.terrain:
            task = dataclasses.replace(settings.task, **birth.terrain._asdict())
            settings = dataclasses.replace(settings, task=task)
        parent = next((one for one in earlier if one.id == birth.parent), None)
        start, is_new = None, stage is None or stage.number == 0
        if settings.lifetime.inherited_steps and is_new and parent and parent.fitness is not None:
            start = inherit(policy_of(parent.id), parent.genotype, birth.genotype, settings.ppo)
        bodies = {one.id: one.genotype for one in earlier}
        return Job(
            birth.id,
            seed,
            birth.genotype,
            settings,
            start,
            early_stop_threshold(earlier, settings.lifetime),
            stage,
            opponents=tuple(Opponent(id, bodies[id], policy_of(id)) for id in birth.opponents),
        )


class _Work(NamedTuple):
    birth: Birth
    stage: Stage | None


class Agenda(abc.ABC):
    """Knows what a run has done, what is under way and what comes next."""

    unit: str  # What a line of `individuals.jsonl` stands for.

    def __init__(
        self, experiment: Experiment, breeder: Breeder, run: Path, records: list[LifetimeRecord]
    ) -> None:
        self._experiment, self._breeder, self._run = experiment, breeder, run
        self._population = individuals_of(run, records)
        self.records = list(records)
        self.results = [record.stage_result for record in records]
        self.under_way: dict[int, _Work] = {}

    @abc.abstractmethod
    def start_next(self) -> tuple[Job, int | None] | None:
        """Returns a job, if one can start now, and the lines that its body's tournament saw."""

    @property
    @abc.abstractmethod
    def most_at_once(self) -> int:
        """A bound on the workers that the rest of the run can use. It is 0 if nothing is left."""

    @property
    @abc.abstractmethod
    def finished_steps(self) -> int: ...

    @property
    @abc.abstractmethod
    def introduction(self) -> str:
        """The log's sentence on the size of the run."""

    @property
    @abc.abstractmethod
    def position(self) -> str:
        """How far the run has come, for the log."""

    @property
    def champion(self) -> int | None:
        return next(iter(standings(self.records, self._experiment)), None)

    def keeps(self, stage: Stage | None, fitness: float | None) -> bool:
        """Says whether a job's policy takes the place of any that its body has."""
        if stage is None:
            return fitness is not None
        result = racing.StageResult(stage.id, stage.number, stage.end, 0, fitness)
        kept = racing.kept_stages([*self.results, result], self._experiment.racing)
        return kept.get(stage.id) is result

    def finish(self, record: LifetimeRecord) -> None:
        """Notes a job that has ended, so that its body can enter tournaments."""
        self._population.append(record.with_body(self.under_way.pop(record.id).birth.genotype))
        self.records.append(record)
        self.results.append(record.stage_result)

    def _start_new(self, id: int, stage: Stage | None) -> tuple[Job, int | None] | None:
        # An interrupted lifetime gets the same body again, or slow ones would be selected against.
        seen = stored_pool_size(self._run, id)
        seen = len(self.results) if seen is None else seen
        settings = self._experiment.racing
        population = racing.contenders(self._population[:seen], self.results[:seen], settings)
        if (birth := self._breeder.birth(id, population)) is None:
            return None
        self.under_way[id] = _Work(birth, stage)
        job = self._breeder.job(birth, population, self._policy_of, stage)
        start = run_files.body_files(self._run, id).start
        if stage and job.start is not None and start.exists():  # Its parent may have learned since.
            job = dataclasses.replace(job, start=run_files.read_policy(start))
        return job, None if birth.parent is None else seen

    def _policy_of(self, id: int) -> dict[str, np.ndarray]:
        return run_files.read_policy(run_files.body_files(self._run, id).policy)


class _Generations(Agenda):
    """The paper's run: a fixed number of whole lifetimes."""

    unit = "lifetimes"

    def __init__(
        self, experiment: Experiment, breeder: Breeder, run: Path, records: list[LifetimeRecord]
    ) -> None:
        super().__init__(experiment, breeder, run, records)
        self._total, finished = experiment.tournament.num_lifetimes, {one.id for one in records}
        self._waiting = collections.deque(id for id in range(self._total) if id not in finished)

    def start_next(self) -> tuple[Job, int | None] | None:
        started = self._start_new(self._waiting[0], None) if self._waiting else None
        if started:
            self._waiting.popleft()
        return started

    @property
    def most_at_once(self) -> int:
        return len(self._waiting)

    @property
    def finished_steps(self) -> int:
        return self._experiment.steps_of(len(self.results))

    @property
    def introduction(self) -> str:
        lifetime = self._experiment.lifetime
        steps = f"{lifetime.steps_taken:,} steps"
        if lifetime.inherited_steps:
            steps += f", or {lifetime.with_inheritance().steps_taken:,} with a parent's policy"
        return f"Lifetimes: {self._total:,} of {steps}."

    @property
    def position(self) -> str:
        return f"{len(self.results)}/{self._total}"


class _Race(Agenda):
    """Stages, until `Tournament.total_steps` is spent."""

    unit = "stages"

    def __init__(
        self, experiment: Experiment, breeder: Breeder, run: Path, records: list[LifetimeRecord]
    ) -> None:
        super().__init__(experiment, breeder, run, records)
        self._interrupted = interrupted_stages(run, records)

    def start_next(self) -> tuple[Job, int | None] | None:
        stage = self._interrupted.pop(0) if self._interrupted else self._next_stage()
        if stage is None or stage.number == 0:
            return stage and self._start_new(stage.id, stage)
        birth = next(one.birth for one in self._population if one.id == stage.id)
        path = run_files.paused_file(self._run, stage.id, stage.start)
        paused = run_files.read_arrays(path, "a paused lifetime")
        self.under_way[stage.id] = _Work(birth, stage)
        job = self._breeder.job(birth, (), self._policy_of, stage)
        return dataclasses.replace(job, paused=paused), stored_pool_size(self._run, stage.id)

    @property
    def most_at_once(self) -> int:
        if not (self._interrupted or self._next_stage()):
            return 0
        experiment = self._experiment
        left = experiment.total_steps - self.finished_steps
        return max(left // experiment.cost_of(experiment.stage(0, 0)), 1)

    @property
    def finished_steps(self) -> int:
        return sum(result.cost for result in self.results)

    @property
    def introduction(self) -> str:
        experiment = self._experiment
        ages = (f"{experiment.stage(0, n).end:,}" for n in range(experiment.racing.playoff))
        return f"Budget: {experiment.total_steps:,} steps. Bodies pause at {', '.join(ages)}."

    @property
    def position(self) -> str:
        return f"{self.finished_steps / self._experiment.total_steps:.0%}"

    def _next_stage(self) -> Stage | None:
        under_way = [work.stage for work in self.under_way.values() if work.stage]
        return racing.next_stage(self.results, under_way, self._experiment)


def open_agenda(experiment: Experiment, breeder: Breeder, run: Path) -> Agenda:
    """Reads how far the run has come, and writes nothing."""
    kind = _Race if experiment.tournament.has_budget else _Generations
    return kind(experiment, breeder, run, read_records(run))
