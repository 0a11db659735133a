"""Keeps a finished run as it was, if extending it fails before anything is gained."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from darlei.records import LifetimeRecord, read_records
from darlei.run_files import BODIES, INDIVIDUALS, paused_file, read_arrays
from lerl.common import files
from lerl.common.errors import InputError, RunError
from lerl.common.runs.directory import CONFIG, RunDirectory, holds_run, locked


def has_finished(run: Path) -> bool:
    return holds_run(run) and RunDirectory(run).describe().get("status") == "finished"


def check_paused(run: Path, records: Sequence[LifetimeRecord]) -> None:
    """Refuses to go on with a race, unless every body that has paused could."""
    ages = {record.id: record.steps for record in records if record.fitness is not None}
    for id, age in ages.items():
        read_arrays(paused_file(run, id, age), "the paused lifetime that a race goes on from")


@contextlib.contextmanager
def undone_if_fruitless(
    run: Path, write_report: Callable[[Path], object]
) -> Iterator[Callable[[], None]]:
    """Gives a function that remembers the finished `run`, to be called under its lock.

    If the block then fails, and no lifetime has succeeded in it, the run is put back.
    """
    remembered: dict[Path, bytes] = {}
    bodies: set[Path] = set()
    lines = 0

    def remember() -> None:
        nonlocal lines
        bodies.update((run / BODIES).iterdir())
        jobs = (path for path in bodies if path.name.endswith(".job.json"))
        # `run.json` is last, so the run counts as finished only once the rest is back.
        for path in (*jobs, *(run / name for name in (INDIVIDUALS, CONFIG, "run.json"))):
            if path.exists():
                remembered[path] = path.read_bytes()
        lines = len(read_records(run))

    try:
        yield remember
    except Exception as error:
        # The first error is the one to show.
        with contextlib.suppress(OSError, InputError, RunError):
            if remembered and holds_run(run):
                with locked(run):
                    if all(record.fitness is None for record in read_records(run)[lines:]):
                        _put_back(run, remembered, bodies)
                        error.add_note("The run stays as it had finished.")
                        write_report(run)
        raise


def _put_back(run: Path, remembered: dict[Path, bytes], bodies: set[Path]) -> None:
    for path in set((run / BODIES).iterdir()) - bodies:
        path.unlink()
    for path, contents in remembered.items():
        with files.replacing(path, durable=True) as file:
            file.write(contents)
