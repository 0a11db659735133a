"""The one process that owns the population: it hands out jobs, and records what comes back."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from darlei import run_files
from darlei.evolution import Birth
from darlei.learning.job import OK, STILLBORN, Job, Result
from darlei.morphology import Genotype
from darlei.morphology.importing import is_genotype_text, read_founder
from darlei.records import LifetimeRecord, stored_genotype
from darlei.settings import Experiment, Stage
from darlei.training.agenda import Agenda, open_agenda
from darlei.training.main_parts import pickled_main_parts
from darlei.training.planning import plan_run
from darlei.training.pool import LifetimePool, Shared, count_workers, open_workers
from darlei.training.recorder import Recorder, stored_events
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
        agenda, events = open_agenda(experiment, schedule, plan.folder), stored_events(plan.folder)
        left = agenda.most_at_once
        count = min(count_workers(experiment.workers, plan.device), left) if left else 0

        def evolve(run: RunDirectory, estimate: str) -> None:
            with (
                wandb_callbacks(experiment.run.wandb_project, run, "place") as logging,
                Progress(experiment.total_steps, run.path / run_files.LOG) as progress,
            ):
                coordinator = _Coordinator(
                    experiment, agenda, run, progress, [*logging, *callbacks]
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
        is_gone = not (is_genotype_text(path) or Path(path).exists())
        bodies.append(stored if stored and is_gone else read_founder(path))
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
        agenda: Agenda,
        run: RunDirectory,
        progress: Progress,
        callbacks: Sequence[Callback],
    ) -> None:
        self._experiment, self._agenda, self._callbacks = experiment, agenda, callbacks
        self._run, self._progress = run, progress
        self._failures_in_a_row = 0

    def begin(self, count: int, device: str, estimate: str) -> None:
        self._progress.say(
            f"{self._agenda.introduction} Workers: {count}. "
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
        if finished := len(self._agenda.results):
            self._progress.resume_at(self._agenda.finished_steps)
            self._progress.say(f"Continuing after {finished:,} finished {self._agenda.unit}.")
        self._name_champion()

    def keep_busy(self, workers: LifetimePool, recorder: Recorder) -> None:
        agenda = self._agenda
        try:
            self._hand_out(workers, recorder)
            while agenda.under_way:
                stopping.raise_if_stopped()
                for job, result in (ended := workers.collect(_POLL_SECONDS)):
                    self._record(job, result, recorder)
                if ended:
                    self._hand_out(workers, recorder)
                self._progress.update(agenda.finished_steps + workers.steps_under_way)
        except KeyboardInterrupt as stop:
            stop.add_note(
                f"{agenda.unit.capitalize()} that have finished and are kept: "
                f"{len(agenda.results):,}. Under way, and to be done again: "
                f"{len(agenda.under_way)}, with {workers.steps_under_way:,} steps so far."
            )
            raise

    def _hand_out(self, workers: LifetimePool, recorder: Recorder) -> None:
        while workers.has_room and (started := self._agenda.start_next()):
            recorder.started(*started)
            workers.submit(started[0])

    def _record(self, job: Job, result: Result, recorder: Recorder) -> None:
        agenda, birth = self._agenda, self._agenda.under_way[job.id].birth
        if job.stage and not result.cost:  # Its worker died, after steps that nobody counted.
            result = dataclasses.replace(result, cost=self._experiment.cost_of(job.stage))
        place = len(agenda.results)
        keeps_policy = agenda.keeps(job.stage, result.measures.fitness)
        line = recorder.finished(birth, result, place, job.stage, keeps_policy)
        # As the line holds it, which is what a resumed run will see.
        agenda.finish(LifetimeRecord.of(line))
        self._progress.say(f"[{agenda.position}] {self._summary(birth, job.stage, result)}")
        self._name_champion()
        call_each(self._callbacks, line | {"place": place})
        has_failed = result.status not in (OK, STILLBORN)
        self._failures_in_a_row = self._failures_in_a_row + 1 if has_failed else 0
        planned = self._experiment.tournament.num_lifetimes
        if self._failures_in_a_row >= np.clip(planned // 2, _FEWEST_FAILURES, _MOST_FAILURES):
            raise RunError(
                f"{self._failures_in_a_row} lifetimes in a row failed. The last: {result.status}"
            )

    def _name_champion(self) -> None:
        self._run.update(champion=(champion := self._agenda.champion))
        founders = self._experiment.tournament.population_size
        if champion is None and len(self._agenda.results) == founders:
            last = files.read_json_lines(self._run.path / run_files.INDIVIDUALS)[-1]
            raise RunError(f"Every founder's lifetime failed. The last: {last['status']}")

    def _summary(self, birth: Birth, stage: Stage | None, result: Result) -> str:
        origin = "a founder" if birth.parent is None else f"{birth.mutation} of {birth.parent}"
        if result.status != OK:
            return f"Body {birth.id}, {origin}, failed: {result.status}"
        if stage:
            is_playoff = stage.number == self._experiment.racing.playoff
            origin += f", {'in the play-off ' * is_playoff}after {stage.end:,} steps"
        measures = result.measures
        return (
            f"Body {birth.id}, {origin}: fitness {measures.fitness:.4g}, {measures.speed:.2f} m/s "
            f"for {measures.episode_length:.0f} steps ({result.seconds:.0f} s)"
        )
