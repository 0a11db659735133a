"""The one process that owns the population: it hands out jobs, and records what comes back."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from darlei import run_files
from darlei.evolution import Birth
from darlei.learning.job import OK, STILLBORN, Job, Result
from darlei.morphology.limits import broken_limit
from darlei.records import LifetimeRecord
from darlei.settings import Experiment, Stage
from darlei.training import costs, driver, repair
from darlei.training.agenda import Agenda, Breeder, open_agenda
from darlei.training.checks import plan_run
from darlei.training.driver import Driver, Shared, count_workers, pickled_main_parts
from darlei.training.founders import given_founders
from darlei.training.recorder import Recorder, stored_events
from lerl.common import files
from lerl.common.errors import RunError
from lerl.common.machine import available_cores
from lerl.common.reporting.progress import Callback, Progress, call_each, wandb_callbacks
from lerl.common.runs.directory import RunDirectory
from lerl.common.runs.lifecycle import RunPlan, Train, has_finished, train_or_resume
from lerl.common.runs.resources import cost_lines
from lerl.common.terminal import say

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
    experiment, plan, shared, breeder = _checked(experiment, Path(base_dir).expanduser())

    @contextlib.contextmanager
    def prepare() -> Iterator[Train]:
        agenda, events = _open_agenda(experiment, breeder, plan.folder), stored_events(plan.folder)
        left = agenda.most_at_once
        count = min(count_workers(experiment.workers, plan.device), left) if left else 0

        def evolve(run: RunDirectory, estimate: str) -> None:
            with (
                wandb_callbacks(experiment.run.wandb_project, run, "place") as logging,
                Progress(experiment.total_steps, run.path / run_files.LOG) as progress,
            ):
                if workers:
                    at_once = _at_once(experiment, plan.device, count)
                    progress.expect_slower_end(experiment.steps_of_the_winner, at_once)
                coordinator = _Coordinator(
                    experiment, agenda, run, progress, [*logging, *callbacks]
                )
                coordinator.begin(count, plan.device, estimate)
                with Recorder(run.path, events) as recorder:
                    if workers:
                        coordinator.keep_busy(workers, recorder)

        opening = driver.open_workers(experiment.workers, count, shared)
        with opening if left else contextlib.nullcontext() as workers:
            yield evolve

    return train_or_resume(plan, prepare, write_report)


def dry_run(experiment: Experiment, folder: Path) -> list[str]:
    """Checks a run as `train` does, and returns the lines that give its cost."""
    experiment, plan, shared, breeder = _checked(experiment, folder)
    agenda = _open_agenda(experiment, breeder, folder)
    if not agenda.most_at_once:
        return [f"The run in {folder} has no steps left."]
    steps, seconds = experiment.total_steps - agenda.finished_steps, None
    if experiment.workers.executor == "local":
        count = min(count_workers(experiment.workers, plan.device), agenda.most_at_once)
        count = _at_once(experiment, plan.device, count)
        say("The workers train some founders for a moment, to time them.")
        with driver.open_workers(experiment.workers, count, shared) as workers:
            pace = costs.measure_pace(experiment, breeder, workers, plan.device)
        seconds = costs.seconds_left(experiment, steps, pace, count)
    return cost_lines(steps, seconds, plan.needs)


def _checked(experiment: Experiment, folder: Path) -> tuple[Experiment, RunPlan, Shared, Breeder]:
    """Refuses what cannot be run in `folder`, and returns what running it takes."""
    experiment, plan = plan_run(experiment, folder)
    parts = pickled_main_parts(experiment)
    shared = Shared(experiment.workers.timeout, plan.config, parts, plan.device != "cpu")
    if plan.check():
        driver.check_workers(experiment.workers)
    given = given_founders(experiment, folder)
    breeder = Breeder(experiment, given)
    if experiment.design.robot and (limit := broken_limit(given[0], experiment.design)):
        say(f"The unchanged robot breaks {limit}, so it is no founder.")
    return experiment, plan, shared, breeder


def _open_agenda(experiment: Experiment, breeder: Breeder, folder: Path) -> Agenda:
    agenda = open_agenda(experiment, breeder, folder)
    if experiment.tournament.has_budget and agenda.most_at_once and has_finished(folder):
        repair.check_paused(folder, agenda.records)
    return agenda


def _at_once(experiment: Experiment, device: str, count: int) -> int:
    """Returns how many of `count` workers make headway at once. More than the cores take turns."""
    shares_cores = device == "cpu" and experiment.workers.executor == "local"
    return min(count, available_cores()) if shares_cores else count


class _Coordinator:
    """Hands out the jobs of an open run, and records and logs what comes back."""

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
        """Says what the run will do, and mends what an earlier process has left damaged."""
        hardware = costs.describe_hardware(self._run.describe(), device)
        self._progress.say(f"{self._agenda.introduction} Workers: {count}. {hardware} {estimate}")
        records, racing = self._agenda.records, self._experiment.racing
        for line in repair.restore_policies(self._run.path, records, racing):
            self._progress.say(line)
        if files.repair_json_lines(self._run.path / run_files.INDIVIDUALS):
            self._progress.say(
                f"The last line of {run_files.INDIVIDUALS} was truncated, and is dropped."
            )
        if finished := len(self._agenda.results):
            self._progress.resume_at(self._agenda.finished_steps)
            self._progress.say(f"Continuing after {finished:,} finished {self._agenda.unit}.")
        self._name_champion()

    def keep_busy(self, workers: Driver, recorder: Recorder) -> None:
        """Gives each free worker the agenda's next job and records the results, to the end."""
        agenda = self._agenda

        def next_job() -> Job | None:
            if (started := agenda.start_next()) is None:
                return None
            recorder.started(*started)
            return started[0]

        def show_progress(steps_under_way: int) -> None:
            self._progress.update(agenda.finished_steps + steps_under_way)

        try:
            for job, result in workers.run(next_job, show_progress):
                self._record(job, result, recorder)
        except KeyboardInterrupt as stop:
            stop.add_note(
                f"{agenda.unit.capitalize()} that have finished and are kept: "
                f"{len(agenda.results):,}. Under way, and to be done again: "
                f"{len(agenda.under_way)}, with {workers.steps_under_way:,} steps so far."
            )
            raise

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
        """Puts the best body on record in `run.json`. It fails a run that has no founder left."""
        self._run.update(champion=(champion := self._agenda.champion))
        founders = self._experiment.tournament.population_size
        if champion is None and len(self._agenda.results) == founders:
            last = files.read_json_lines(self._run.path / run_files.INDIVIDUALS)[-1]
            raise RunError(f"Every founder's lifetime failed. The last: {last['status']}")

    def _summary(self, birth: Birth, stage: Stage | None, result: Result) -> str:
        origin = "a founder" if birth.parent is None else f"{birth.mutation} of {birth.parent}"
        if result.status == STILLBORN:
            return f"Body {birth.id}, {origin}, is {STILLBORN}"
        if result.status != OK:
            return f"Body {birth.id}, {origin}, failed: {result.status}"
        if stage:
            where = "in the play-off " if stage.number == self._experiment.racing.playoff else ""
            origin += f", {where}after {stage.end:,} steps"
        measures = result.measures
        return (
            f"Body {birth.id}, {origin}: fitness {measures.fitness:.4g}, {measures.speed:.2f} m/s "
            f"for {measures.episode_length:.0f} steps ({result.seconds:.0f} s)"
        )
