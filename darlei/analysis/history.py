"""Reads a run directory: who has lived so far, with what body, and how each learned."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

from darlei import upgrade
from darlei.analysis.render.motion import Motion
from darlei.config import VOCABULARY, from_gin, to_gin
from darlei.evolution import Individual, hall_of_fame, racing
from darlei.evolution.population import Origin, origins
from darlei.learning.job import STILLBORN, Job, Opponent
from darlei.morphology.robot import Robot
from darlei.morphology.spaces import AnyGenotype
from darlei.records import LifetimeRecord, read_records, stored_genotype
from darlei.run_files import (
    INDIVIDUALS,
    PLAYOFF,
    SYSTEM,
    body_files,
    naming,
    read_arrays,
    read_policy,
    retraining_file,
)
from darlei.settings import Experiment, Tournament
from darlei.standings import finalists, standings
from lerl.common import files
from lerl.common.errors import InputError
from lerl.common.reporting.tables import read_table, short_count
from lerl.common.runs.directory import RunDirectory
from lerl.common.runs.evaluation import Evaluation
from lerl.common.runs.resuming import stored_config_in_force

_SELECTION = ("Tournament.selection ", "Tournament.descriptors ", "Tournament.objectives ")
_PART = re.compile(r"(?<![^ (])@([\w.]+/)*(\w+\.)+")


class SharedAge(NamedTuple):
    """The fitness of a body and of another, at an age that both have reached."""

    steps: int
    fitness: float
    others_fitness: float

    @property
    def lead(self) -> float:
        return self.fitness - self.others_fitness


@dataclasses.dataclass(frozen=True)
class History:
    """All that a run has recorded so far, read when it is first needed.

    `lines` are those of `individuals.jsonl`. With racing, a body has one for each stage.
    """

    run: RunDirectory
    lines: list[LifetimeRecord]
    out: Path | None = None  # Another folder that may hold its evaluations.
    just_played: Mapping[int, float] | None = None  # A play-off, which no folder need hold.
    _genotypes: dict[int, AnyGenotype] = dataclasses.field(default_factory=dict, repr=False)

    @classmethod
    def read(cls, path: str | Path) -> History:
        run = RunDirectory.open(path, SYSTEM)
        history, description = cls(run, read_records(run.path)), run.describe()
        planned = description.get("num_lifetimes")
        if description.get("status") == "finished" and isinstance(planned, int):
            missing = next((id for id in range(planned) if id not in history.records), None)
            if missing is not None:
                raise InputError(
                    f"{run.path / INDIVIDUALS} is damaged: it lacks lifetime {missing}."
                )
        return history

    @functools.cached_property
    def records(self) -> dict[int, LifetimeRecord]:
        """The line of each body's stored policy, by id, in the order of their first lines."""
        kept = {
            result[:2]
            for result in racing.kept_stages(self.results, self.experiment.racing).values()
        }
        return {one.id: one for one in self.lines if one.stage == 0 or (one.id, one.stage) in kept}

    @functools.cached_property
    def last_lines(self) -> list[LifetimeRecord]:
        """Each body's last stage that succeeded, whose counts cover all of its learning."""
        return [
            *{
                one.id: one for one in self.lines if not one.stage or one.fitness is not None
            }.values()
        ]

    @functools.cached_property
    def results(self) -> list[racing.StageResult]:
        return [line.stage_result for line in self.lines]

    @functools.cached_property
    def first_lines(self) -> dict[int, LifetimeRecord]:
        """Each body after its first stage, which is the one age that all have."""
        return {line.id: line for line in self.lines if line.stage == 0}

    @functools.cached_property
    def failed(self) -> set[int]:
        """The bodies of which any stage failed."""
        return {line.id for line in self.lines if line.fitness is None} - self.stillborn

    @functools.cached_property
    def stillborn(self) -> set[int]:
        """The bodies that could not stay up, and were given no lifetime."""
        return {line.id for line in self.lines if line.status == STILLBORN}

    def at_shared_age(self, id: int, other: int) -> SharedAge | None:
        """Compares two bodies at the greatest age at which both have a fitness, if there is one."""
        ours, theirs = self._by_stage.get(id, {}), self._by_stage.get(other, {})
        if not (shared := ours.keys() & theirs.keys()):
            return None
        if len(stopped := {id, other} & self.stopped_early) == 1:
            return self._at_the_early_stop(id, other, self.records[stopped.pop()].steps)
        (steps, fitness), (_, others) = ours[max(shared)], theirs[max(shared)]
        return SharedAge(steps, fitness, others)

    def _at_the_early_stop(self, id: int, other: int, steps: int) -> SharedAge | None:
        """Compares the returns that were predicted there, if fitness is a return too."""
        ours, theirs = self.records[id].promise, self.records[other].promise
        if ours is None or theirs is None or self.written("Lifetime.fitness") != "episode_return":
            return None
        return SharedAge(steps, ours, theirs)

    @functools.cached_property
    def stopped_early(self) -> set[int]:
        """The children that `Lifetime.early_stop` has stopped."""
        lifetime = self.experiment.lifetime

        def planned_steps(record: LifetimeRecord) -> int:
            inherits = record.parent in self.fitness
            return (lifetime.with_inheritance() if inherits else lifetime).steps_taken

        succeeded = (self.records[id] for id in self.fitness) if lifetime.early_stop else ()
        return {record.id for record in succeeded if record.steps < planned_steps(record)}

    @functools.cached_property
    def _by_stage(self) -> dict[int, dict[int, tuple[int, float]]]:
        """Each body's steps and fitness at the stages that end at one age for all."""
        found: dict[int, dict[int, tuple[int, float]]] = {}
        for line in self.lines:
            if line.fitness is not None and line.stage <= self.experiment.racing.playoff:
                found.setdefault(line.id, {})[line.stage] = line.steps, line.fitness
        return found

    def after(self, steps: int) -> str:
        """Returns the words that give a fitness its age. Without stages, it needs none."""
        return f" after {short_count(steps)} steps" if self.has_stages else ""

    def fitness_label(self, stage: int = 0) -> str:
        """Names the fitness after a stage. Children that inherit have an age of their own."""
        if not self.has_stages:
            return "Fitness"
        ages = {ages[stage][0] for ages in self._by_stage.values() if stage in ages}
        return f"Fitness after {' or '.join(map(short_count, sorted(ages)))} steps"

    @property
    def has_stages(self) -> bool:
        """Whether any body has paused and gone on."""
        return len(self.lines) > len(self.records)

    @property
    def total_steps(self) -> int:
        """The steps of learning so far. In a run with a budget, all the steps that it has spent."""
        return sum(result.cost for result in self.results)

    def gin_in_force(self) -> AbstractContextManager[None]:
        """Gives the user's own code the bindings that it had in training."""
        return stored_config_in_force(self.run, VOCABULARY)

    def selection_in_force(self) -> AbstractContextManager[None]:
        """Enters `gin_in_force`, but only for a selection of the user's whose code is here."""
        is_needed = self._has_own_selection and self.tournament
        return self.gin_in_force() if is_needed else nullcontext()

    @property
    def _has_own_selection(self) -> bool:
        return any(_PART.search(line) for line in self._config if line.startswith(_SELECTION))

    @functools.cached_property
    def fittest(self) -> list[LifetimeRecord]:
        """The lifetimes that succeeded, from the best on record to the worst."""
        return [self.records[id] for id in standings(self.lines, self.experiment)]

    @functools.cached_property
    def ranked(self) -> list[LifetimeRecord]:
        """The lifetimes that succeeded, with the champion first. Finalists rank by the play-off."""
        return sorted(self.fittest, key=lambda record: -self.playoff.get(record.id, -math.inf))

    @functools.cached_property
    def finalists(self) -> list[int]:
        return finalists(self.lines, self.experiment)

    @functools.cached_property
    def playoff(self) -> Mapping[int, float]:
        """Each finalist's fitness in the play-off. It is empty until that has been held."""
        if self.just_played:
            return self.just_played
        for path in (folder / PLAYOFF for folder in (self.out, self.run.path) if folder):
            if not path.exists():
                continue
            with naming(path, "a play-off, so delete it"):
                stored = files.read_json(path)
                played = {
                    int(id): -math.inf if fitness is None else float(fitness)
                    for id, fitness in stored["fitness"].items()
                }
                if stored["progress"] == len(self.lines) and list(played) == self.finalists:
                    return played
        return {}

    @property
    def awaits_playoff(self) -> bool:
        return bool(self.finalists) and not self.playoff

    @property
    def is_game(self) -> bool:
        return self.experiment.task.is_game

    @property
    def champion(self) -> LifetimeRecord | None:
        return next(iter(self.ranked), None)

    @property
    def best_founder(self) -> LifetimeRecord | None:
        return next((record for record in self.ranked if record.parent is None), None)

    @property
    def unchanged_robot(self) -> LifetimeRecord | None:
        """The founder that is the user's robot as it came, once it has a fitness."""
        body = self.genotype(0) if 0 in self.fitness else None
        return self.records[0] if isinstance(body, Robot) and body == body.unchanged else None

    @property
    def has_bred(self) -> bool:
        return any(record.parent is not None for record in self.records.values())

    @functools.cached_property
    def fitness(self) -> dict[int, float]:
        """The fitness of each body that has one. In a race it is that after the first stage."""
        first = self.first_lines.values()
        return {line.id: line.fitness for line in first if line.fitness is not None}

    @functools.cached_property
    def experiment(self) -> Experiment:
        """The run's settings, with defaults for the user's own parts, whose code may be absent."""
        if not any(line.startswith("import ") for line in self._config):
            return from_gin([self.run.path / "config.gin"])
        ours = tuple(f"{kind.__name__}." for kind in Experiment.groups().values())
        plain = [line for line in self._config if line.startswith(ours) and not _PART.search(line)]
        former = [f"{name} = {value!r}" for name, value in upgrade.FORMER_VALUES.items()]
        return from_gin([], [*former, *plain])

    @functools.cached_property
    def tournament(self) -> Tournament | None:
        """The settings of selection, or None if they name a user's code that is absent."""
        if not self._has_own_selection:
            return self.experiment.tournament
        try:
            return from_gin([self.run.path / "config.gin"]).tournament
        except InputError:
            return None

    def written(self, setting: str) -> str:
        """Returns a setting as `config.gin` has it, without quotes or the modules of parts."""
        return _PART.sub("", self._values.get(setting, "")).replace("'", "")

    @functools.cached_property
    def _values(self) -> dict[str, str]:
        lines = [*to_gin(self.experiment).splitlines(), *self._config]
        return dict(line.rstrip().partition(" = ")[::2] for line in lines)

    def written_in_full(self, setting: str) -> tuple[str, ...]:
        """Returns what `written` does, and then the lines that give those parts their arguments."""
        parts = tuple(f"{name}." for name in re.findall(r"\w+", self.written(setting)))
        return self.written(setting), *(line for line in self._config if line.startswith(parts))

    @functools.cached_property
    def _config(self) -> list[str]:
        with naming(self.run.path / "config.gin", "settings"):
            return (self.run.path / "config.gin").read_text("utf-8-sig").splitlines()

    @functools.cached_property
    def origins(self) -> dict[int, Origin]:
        return origins(self.parents)

    @functools.cached_property
    def parents(self) -> dict[int, int | None]:
        return {id: record.parent for id, record in self.records.items()}

    @functools.cached_property
    def population(self) -> list[Individual]:
        """The individuals as tournaments see them, with ranks for fitness in a game or a race."""
        individuals = [line.with_body(self.genotype(line.id)) for line in self.lines]
        if self.is_game:
            return hall_of_fame.with_ranks(individuals)
        return racing.contenders(individuals, self.results, self.experiment.racing)

    @functools.cached_property
    def retrained(self) -> dict[int, list[float | None]]:
        """For each body that `retrain` has trained again, its fitness in those lifetimes."""
        found = {}
        for id in self.fitness:
            if (path := retraining_file(self.run.path, id)).exists():
                with naming(path, "a list of fitnesses"):
                    values = files.read_json(path)["fitness"]
                    found[id] = [None if value is None else float(value) for value in values]
        return found

    def chosen(self, individual: int | None) -> LifetimeRecord:
        """Returns the body that a user names, or else the champion so far.

        It must have a policy.
        """
        run = self.run.path
        if self.champion is None:
            raise InputError(f"No lifetime in {run} has succeeded yet, so there is no policy.")
        if individual is None:
            return self.champion
        if individual not in self.records:
            raise InputError(
                f"--individual {individual} has not finished a lifetime in {run}, whose "
                f"{len(self.records)} ids lie from {min(self.records)} to {max(self.records)}."
            )
        record = self.records[individual]
        if record.fitness is None:
            raise InputError(f"Body {individual} has no policy. {record.outcome}")
        return record

    def genotype(self, id: int) -> AnyGenotype:
        if id not in self._genotypes:
            self._genotypes[id] = stored_genotype(self.run.path, id)
        return self._genotypes[id]

    def job(self, id: int) -> Job:
        """Reads a body's job, with the policies of its opponents."""
        path = body_files(self.run.path, id).job
        with naming(path, "a job"):
            job = Job.from_dict(files.read_json(path))
        met = self.records[id].opponents
        return dataclasses.replace(job, opponents=tuple(map(self.as_opponent, met)))

    def as_opponent(self, id: int) -> Opponent:
        return Opponent(id, self.genotype(id), read_policy(body_files(self.run.path, id).policy))

    def motion(self, id: int, walk: np.ndarray) -> Motion:
        """Returns the body and its stored scene, posed as in `walk`."""
        paths = body_files(self.run.path, id)
        scene = read_arrays(paths.scene, "a scene") if paths.scene.exists() else None
        opponent = next(map(self.genotype, self.records[id].opponents), None)
        with naming(paths.model, "a model"):
            model = mujoco.MjModel.from_xml_string(paths.model.read_text("utf-8"))
        with naming(paths.walk, "a walk of that model"):
            return Motion.of(self.genotype(id), model, walk, scene, opponent)

    def walk(self, id: int) -> np.ndarray | None:
        """Reads the zero-padded `qpos` at each step of a recorded episode, if there is one."""
        path = body_files(self.run.path, id).walk
        if not path.exists():
            return None
        with naming(path, "a walk"):
            poses = np.load(path).astype(float)
            if not (poses.size and poses.ndim == 2 and np.isfinite(poses).all()):
                raise ValueError("expected rows of finite numbers")
            return poses

    def finished_with(self, id: int) -> int:
        """Returns how many lines there were when the body's policy last changed."""
        return self.lines.index(self.records[id]) + 1

    def evaluation(self, record: LifetimeRecord | None) -> Evaluation | None:
        """Reads the stored evaluation of the body's present policy, if there is one."""
        if record is None:
            return None
        for folder in filter(None, (self.out, self.run.path)):
            with naming(folder / "evaluations" / f"{record.id}.json", "an evaluation"):
                if found := Evaluation.stored(folder, record.id, self.finished_with(record.id)):
                    return found
        return None

    def curve(self, id: int, columns: Iterable[str] | None = None) -> dict[str, np.ndarray]:
        """Reads columns of a body's learning curve, with NaN for an empty cell."""
        path = body_files(self.run.path, id).curve
        with naming(path, "a learning curve"):
            table = read_table(path, ["steps"], columns or (), with_others=columns is None)
            if (np.diff(table["steps"]) != table["steps"][0]).any():
                raise ValueError("an update is missing")
            return upgrade.learning_curve(table) if columns is None else table

    def reward_terms(self, id: int) -> dict[str, float]:
        path = body_files(self.run.path, id).rewards
        with naming(path, "reward terms"):
            return {name: float(total) for name, total in files.read_json(path).items()}
