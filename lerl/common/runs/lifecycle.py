"""Takes a run through its life: checks its folder, locks it, trains or resumes, and reports."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from lerl.common import files
from lerl.common.errors import InputError, RunError
from lerl.common.runs import resuming
from lerl.common.runs.directory import (
    CONFIG,
    REPORT,
    RunDirectory,
    check_unoccupied,
    holds_run,
    locked,
)
from lerl.common.runs.resources import Requirement, check_resources
from lerl.common.runs.resuming import RECORDS_GIN
from lerl.common.stopping import raise_if_stopped
from lerl.common.terminal import say

Train = Callable[[RunDirectory, str], object]  # It takes the run, and the estimate of its needs.
Undo = Callable[[], bool]


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunPlan:
    """Describes the run that a command asks for, in terms that both systems share."""

    folder: Path
    system: str
    seed: int
    config: str
    device: str
    libraries: Iterable[str]
    details: Mapping[str, Any]  # For `run.json`.
    writes: Sequence[str]  # The system's own files.
    needs: Sequence[Requirement]
    length: str  # The Gin name that may be raised.
    free: tuple[str, ...]  # The beginnings of those that may change at will.
    reread: resuming.Reread
    is_complete: Callable[[RunDirectory], bool]  # Whether it holds all the records asked for.
    other_limit: str | None = None  # A Gin name that may end the run before its `length` does.
    # The least `length` to which an unfinished run may be cut.
    shortest: Callable[[RunDirectory], int] | None = None
    # Remembers a finished run that is to be extended. What it returns puts that run back, unless
    # the extension has gained something, and tells whether it did.
    remember: Callable[[RunDirectory], Undo] | None = None
    newly_recorded: Sequence[str] = ()  # Names that a run of the first release has wrong, or lacks.

    def check(self) -> str | None:
        """Refuses what cannot be done, without writing. Returns the estimate, if work is left."""
        if holds_run(self.folder):
            run = RunDirectory.open(self.folder, self.system)
            self._refuse_changes(run)
            if self.is_complete(run) and has_finished(self.folder):
                return None
        else:
            check_unoccupied(self.folder, self.writes, self.config)
        return check_resources(self.needs, self.folder)

    def open(self) -> RunDirectory:
        """Creates the run, or marks the stored one as going again."""
        details = {**self.details, "settings": resuming.settings_of(self.config)}
        if holds_run(self.folder):
            run = RunDirectory(self.folder)
            if self.config.startswith("import ") and not run.describe().get(RECORDS_GIN):
                say(
                    "This run has no record of what gin.parse_config bound. If it was trained with "
                    "such bindings, make them again before you resume it."
                )
            run.reopen(self.config, **details)
            return run
        files.remove_partials(self.folder)
        details[RECORDS_GIN] = True
        return RunDirectory.create(
            self.folder,
            system=self.system,
            seed=self.seed,
            config=self.config,
            device=self.device,
            libraries=self.libraries,
            writes=self.writes,
            **details,
        )

    def _refuse_changes(self, run: RunDirectory) -> None:
        # Those in `run.json` count, since people edit `config.gin`.
        stored, asked = run.describe().get("settings", {}), resuming.settings_of(self.config)
        stored = resuming.updated_settings(stored, [asked], lambda: self.reread(run.path / CONFIG))
        stored = resuming.with_unrecorded(run, stored, asked, self.newly_recorded)
        free = self.free
        if self.shortest and not has_finished(self.folder):
            free, least = (*free, self.length), self.shortest(run)
            if int(asked[self.length]) < least:
                raise InputError(
                    f"The run in {self.folder} has come further than that. To end it now, bind "
                    f"{self.length} = {least}."
                )
        if found := list(resuming.changes(stored, asked, self.length, free)):
            raise resuming.refusal(self.folder, found, self.length)


def train_or_resume(
    plan: RunPlan,
    prepare: Callable[[], AbstractContextManager[Train]],
    write_report: Callable[[Path], object],
) -> Path:
    """Trains the run if work is left, and returns the report's path.

    `prepare` reads all that training goes on from, and writes nothing. Its errors cost nothing.
    """
    report = plan.folder / REPORT
    if plan.check() is not None or not report.exists():
        raise_if_stopped()
        with locked(plan.folder), files.explaining_disk_errors():
            # Again, since another process may have had the folder until now.
            if estimate := plan.check():
                with contextlib.ExitStack() as prepared:
                    train = prepared.enter_context(prepare())
                    with _reporting(plan, write_report) as run, prepared.pop_all():
                        train(run, estimate)
                return report
            files.remove_partials(plan.folder)
            write_report(plan.folder)
    limits = " or ".join(filter(None, [plan.other_limit, plan.length]))
    say(f"The run in {plan.folder} has already finished. Raise {limits} to extend it.")
    return report


@contextlib.contextmanager
def _reporting(plan: RunPlan, write_report: Callable[[Path], object]) -> Iterator[RunDirectory]:
    """Opens the run, records how the block ends, and then writes the report."""
    undo = None
    if plan.remember and has_finished(plan.folder):
        undo = plan.remember(RunDirectory(plan.folder))
    run = plan.open()
    try:
        try:
            with run.recording_status(), files.explaining_disk_errors():
                yield run
                files.check_pinned()
                # So a finished run's report is either its last or absent.
                (run.path / REPORT).unlink(missing_ok=True)
        except BaseException as error:
            # What was finished is still worth a report, but the first error is the one to show.
            with contextlib.suppress(Exception):
                if undo and isinstance(error, Exception) and undo():
                    error.add_note("The run stays as it had finished.")
                write_report(run.path)
            raise
        write_report(run.path)
    except InputError as error:  # That would say that nothing has been written.
        raise RunError(str(error)) from error


def has_finished(folder: Path) -> bool:
    return holds_run(folder) and RunDirectory(folder).describe().get("status") == "finished"


def remember_files(run: RunDirectory, paths: Iterable[Path]) -> Callable[[], None]:
    """Returns a function that puts those files back as they are now, with the run's settings."""
    # `run.json` is last, so the run counts as finished only once the rest is back.
    kept = (*paths, run.path / CONFIG, run.path / "run.json")
    remembered = {path: path.read_bytes() for path in kept if path.exists()}

    def put_back() -> None:
        for path, contents in remembered.items():
            with files.replacing(path, durable=True) as file:
                file.write(contents)

    return put_back
