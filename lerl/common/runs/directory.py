"""Creates, opens and locks a run's folder, and keeps its `run.json`."""

import contextlib
import dataclasses
import importlib.metadata
import platform
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock

from lerl.common import files
from lerl.common.errors import InputError, RunError

FORMAT = 1
CONFIG = "config.gin"
REPORT = "report.html"
_LOCK = ".lock"
# `logs` and `checkpoints` also mark a run that Dopamine itself wrote.
_MARKS_OF_A_RUN = ("run.json", CONFIG, REPORT, "figures", "logs", "checkpoints")


@dataclasses.dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @classmethod
    def create(
        cls,
        path: str | Path,
        *,
        system: str,
        seed: int,
        config: str,
        device: str,
        libraries: Iterable[str],
        writes: Iterable[str] = (),
        **details: Any,
    ) -> "RunDirectory":
        """Claims `path`. `writes` are the system's own files, and `details` go in `run.json`."""
        run = cls(Path(path).expanduser())
        check_unoccupied(run.path, writes, config)
        files.write_text(run.path / CONFIG, config, durable=True)
        versions = {name: version_of(name) for name in ("lineage-rl", *libraries)}
        description = {
            "format": FORMAT,
            "system": system,
            "status": "running",
            "seed": seed,
            "champion": None,
            "versions": {"python": platform.python_version(), **versions},
            "device": device,
        }
        run._describe_as(description | details)
        return run

    @classmethod
    def open(cls, path: str | Path, system: str) -> "RunDirectory":
        run = cls(Path(path).expanduser())
        if not (run.path / "run.json").is_file():
            raise InputError(f"{run.path} is not a run directory: it has no run.json.")
        description = run.describe()
        if not isinstance(description, dict) or description.get("format") != FORMAT:
            raise InputError(
                f"{run.path / 'run.json'} is not in format {FORMAT}, which this version of "
                "lineage-rl reads. A newer version may have written it."
            )
        if description.get("system") != system:
            raise InputError(
                f"{run.path} is a {description.get('system')} run, not a {system} run."
            )
        return run

    def describe(self) -> dict[str, Any]:
        """Returns the contents of `run.json`."""
        return files.read_json(self.path / "run.json")

    def is_being_trained(self) -> bool:
        """Says whether a process holds the run's lock. A killed run's status is still `running`."""
        if not (self.path / _LOCK).exists():
            return False
        try:
            with filelock.FileLock(self.path / _LOCK, timeout=0):
                return False
        except filelock.Timeout:
            return True
        except OSError:  # The folder is read-only to us, so only its status can tell.
            return self.describe().get("status") == "running"

    def update(self, **fields: Any) -> None:
        before = self.describe()
        if before | fields != before:
            self._describe_as(before | fields)

    def reopen(self, config: str, **details: Any) -> None:
        """Marks a run as going again, with settings that may have been extended."""
        files.remove_partials(self.path)
        files.write_text(self.path / CONFIG, config, durable=True)
        description = self.describe() | details | {"status": "running"}
        description.pop("error", None)
        self._describe_as(description)

    @contextlib.contextmanager
    def recording_status(self) -> Iterator[None]:
        """Sets `status` by the way that the block ends."""
        try:
            yield
        except BaseException as error:
            files.check_pinned()  # A move is the cause of whatever error followed it.
            # A full disk must not hide the first error.
            with contextlib.suppress(OSError, InputError, RunError):
                if isinstance(error, KeyboardInterrupt):
                    self.update(status="stopped")
                else:
                    self.update(status="failed", error=str(error) or type(error).__name__)
            raise
        self.update(status="finished")

    def _describe_as(self, description: dict[str, Any]) -> None:
        files.write_json(self.path / "run.json", description, durable=True)


def holds_run(folder: Path) -> bool:
    return (folder / "run.json").exists()


def check_unoccupied(path: Path, writes: Iterable[str] = (), config: str | None = None) -> None:
    """Refuses a folder where a new run would overwrite something. Other files may stay.

    So may a `config.gin` that is `config` already, which a run that died as it began has left.
    """
    if path.exists() and not path.is_dir():
        raise InputError(f"--base_dir {path} is a file, not a folder.")
    is_begun = config is not None and files.whole_lines(path / CONFIG) == config.split("\n")[:-1]
    for name in (*_MARKS_OF_A_RUN, *writes):
        if (path / name).exists() and not (name == CONFIG and is_begun):
            raise InputError(
                f"{path} already holds {name}, but no run that this command can continue. "
                "Files are never overwritten: choose another --base_dir."
            )


@contextlib.contextmanager
def locked(folder: Path, name: str = _LOCK, doing: str = "training") -> Iterator[None]:
    """Makes `folder`, and keeps other processes out. The lock ends with its process."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # The wait is for a process that was killed a moment ago.
        lock = filelock.FileLock(folder / name).acquire(timeout=1)
    except filelock.Timeout:
        raise InputError(
            f"Another process is {doing} in {folder}. Stop it, or choose another --base_dir."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    with lock, files.pinning(folder):
        yield


def version_of(library: str) -> str | None:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return None
