"""The one process that owns the population: it hands out jobs, and records what comes back."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from darlei import run_files
from darlei.evolution import Birth, Individual, champion
from darlei.learning.job import OK, Result
from darlei.morphology import Genotype
from darlei.morphology.importing import read_body
from darlei.records import stored_genotype
from darlei.settings import Experiment
from darlei.training.main_parts import pickled_main_parts
from darlei.training.planning import plan_run
from darlei.training.pool import LifetimePool, Shared, count_workers, open_workers
from darlei.training.recorder import Recorder, read_population, stored_events, stored_pool_size
from darlei.training.schedule import Schedule
from lerl.common import files, stopping
from lerl.common.config.gin_writing import OTHER_BINDINGS, unstored_names
from lerl.common.errors import InputError, RunError
from lerl.common.reporting.callbacks import Callback, call_each, wandb_callbacks
from lerl.common.reporting.progress import Progress
from lerl.common.runs.directory import RunDirectory, holds_run
from lerl.common.runs.lifecycle import Train, train_or_resume
from lerl.common.workers.pool import check_executor
from lerl.common.workers.processes import check_main_guard

_POLL_SECONDS = 0.2
# A run fails with this many lifetimes in a row, or with half of all its lifetimes if it is short.
_FEWEST_FAILURES, _MOST_FAILURES = 4, 20


def train(
    experiment: Experiment,
    base_dir: str | Path,
    write_report: Callable[[Path], object] = lambda _: None,
    callbacks: Sequence[Callback] = (),
) -> Path:
    """Evolves a population in `base_dir`, or continues it. Returns where its report belongs.

    Workers are spawned, so a script must call this under `if __name__ == "__main__":`.
    """
    experiment, plan = plan_run(experiment, Path(base_dir).expanduser())
    parts = pickled_main_parts(experiment)
    shared = Shared(experiment.workers.timeout, plan.config, parts, plan.device != "cpu")
    if plan.check():
        check_executor(experiment.workers)
        if experiment.workers.executor == "local":
            check_main_guard()
    schedule = Schedule(experiment, _imported(experiment.founders.files, plan.folder))

    @contextlib.contextmanager
    def prepare() -> Iterator[Train]:
        population, events = read_population(plan.folder), stored_events(plan.folder)
        left = experiment.tournament.num_lifetimes - len(population)
        count = min(count_workers(experiment.workers, plan.device), left) if left else 0

        def evolve(run: RunDirectory, estimate: str) -> None:
            steps = experiment.steps_of(experiment.tournament.num_lifetimes)
            with (
                wandb_callbacks(experiment.run.wandb_project, run, "place") as logging,
                Progress(steps, run.path / run_files.LOG) as progress,
            ):
                coordinator = _Coordinator(
                    experiment, schedule, run, progress, population, [*logging, *callbacks]
                )
                coordinator.begin(count, plan.device, estimate)
                with Recorder(run.path, events) as recorder:
                    if workers:
                        coordinator.keep_busy(workers, recorder)

        opening = open_workers(experiment.workers, count, shared)
        with opening if left else contextlib.nullcontext() as workers:
            yield evolve

    return train_or_resume(plan, prepare, write_report)


def _imported(paths: Sequence[str], folder: Path) -> list[Genotype]:
    """A founder that has begun needs its file no longer, but must not have another body in it."""
    bodies = []
    for id, path in enumerate(paths):
        has_begun = holds_run(folder) and run_files.body_files(folder, id).job.exists()
        stored = stored_genotype(folder, id) if has_begun else None
        bodies.append(stored if stored and not Path(path).exists() else read_body(path))
        if stored and stored != bodies[-1]:
            raise InputError(
                f"{path} holds another body than when the run in {folder} began. "
                "Put the file back, or choose another --base_dir."
            )
    return bodies


class _Coordinator:
    def __init__(
        self,
        experiment: Experiment,
        schedule: Schedule,
        run: RunDirectory,
        progress: Progress,
        population: list[Individual],
        callbacks: Sequence[Callback],
    ) -> None:
        self._callbacks = callbacks
        self._experiment, self._schedule = experiment, schedule
        self._run, self._progress = run, progress
        self._total = experiment.tournament.num_lifetimes
        self._population = population
        self._champion = champion(self._population)
        finished = {one.id for one in self._population}
        self._waiting = collections.deque(id for id in range(self._total) if id not in finished)
        self._under_way: dict[int, Birth] = {}
        self._failures_in_a_row = 0

    def begin(self, count: int, device: str, estimate: str) -> None:
        lifetime = self._experiment.lifetime
        steps = f"{lifetime.steps_taken:,} steps"
        if lifetime.inherited_steps:
            steps += f", or {lifetime.with_inheritance().steps_taken:,} with a parent's policy"
        self._progress.say(
            f"Lifetimes: {self._total:,} of {steps}. Workers: {count}. "
            f"Physics: {self._experiment.physics.backend} on {device}. {estimate}"
        )
        if unstored := unstored_names("\n".join([OTHER_BINDINGS, *self._experiment.bindings])):
            self._progress.say(
                f"Warning: Gin's text cannot hold the value of {', '.join(unstored)}. Workers have "
                "it only if importing your code binds it."
            )
        if files.repair_json_lines(self._run.path / run_files.INDIVIDUALS):
            self._progress.say(
                f"The last line of {run_files.INDIVIDUALS} was truncated, and is dropped."
            )
        if self._population:
            self._progress.resume_at(self._experiment.steps_of(len(self._population)))
            self._progress.say(f"Continuing after {len(self._population):,} finished lifetimes.")
        self._name_champion()

    def keep_busy(self, workers: LifetimePool, recorder: Recorder) -> None:
        try:
            while len(self._population) < self._total:
                stopping.raise_if_stopped()
                while workers.has_room and (birth := self._next_birth()):
                    job = self._schedule.job(birth, self._population, self._policy_of)
                    recorder.started(job, birth.pool_size)
                    workers.submit(job)
                for job, result in workers.collect(_POLL_SECONDS):
                    self._record(result, self._under_way.pop(job.id), recorder)
                finished_steps = self._experiment.steps_of(len(self._population))
                self._progress.update(finished_steps + workers.steps_under_way)
        except KeyboardInterrupt as stop:
            stop.add_note(
                f"Lifetimes that have finished and are kept: {len(self._population):,}. Under way, "
                f"and to be done again: {len(self._under_way)}, with "
                f"{workers.steps_under_way:,} steps so far."
            )
            raise

    def _next_birth(self) -> Birth | None:
        if not self._waiting:
            return None
        id = self._waiting[0]
        # An interrupted lifetime gets the same body again, or slow ones would be selected against.
        pool_size = stored_pool_size(self._run.path, id)
        population = self._population if pool_size is None else self._population[:pool_size]
        if birth := self._schedule.birth(id, population):
            self._under_way[self._waiting.popleft()] = birth
        return birth

    def _policy_of(self, id: int) -> dict[str, np.ndarray]:
        return run_files.read_policy(run_files.body_files(self._run.path, id).policy)

    def _record(self, result: Result, birth: Birth, recorder: Recorder) -> None:
        place = len(self._population)
        line = recorder.finished(birth, result, place)
        # The measures as the line holds them, which is what a resumed run will see.
        self._population.append(Individual.of(birth, files.plain(vars(result.measures))))
        self._champion = champion(filter(None, (self._champion, self._population[-1])))
        self._progress.say(f"[{len(self._population)}/{self._total}] {_summary(birth, result)}")
        self._name_champion()
        call_each(self._callbacks, line | {"place": place})
        self._failures_in_a_row = 0 if result.status == OK else self._failures_in_a_row + 1
        if self._failures_in_a_row >= np.clip(self._total // 2, _FEWEST_FAILURES, _MOST_FAILURES):
            raise RunError(
                f"{self._failures_in_a_row} lifetimes in a row failed. The last: {result.status}"
            )

    def _name_champion(self) -> None:
        self._run.update(champion=self._champion and self._champion.id)
        founders = self._experiment.tournament.population_size
        if self._champion is None and len(self._population) == founders:
            last = files.read_json_lines(self._run.path / run_files.INDIVIDUALS)[-1]
            raise RunError(f"Every founder's lifetime failed. The last: {last['status']}")


def _summary(birth: Birth, result: Result) -> str:
    origin = "a founder" if birth.parent is None else f"{birth.mutation} of {birth.parent}"
    if result.status != OK:
        return f"Body {birth.id}, {origin}, failed: {result.status}"
    measures = result.measures
    return (
        f"Body {birth.id}, {origin}: fitness {measures.fitness:.4g}, {measures.speed:.2f} m/s "
        f"for {measures.episode_length:.0f} steps ({result.seconds:.0f} s)"
    )
