"""A run's folder, and its `run.json`."""

import contextlib
import dataclasses
import importlib.metadata
import platform
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from lerl.experiment import files
from lerl.experiment.errors import InputError

FORMAT = 1
# `logs` and `checkpoints` also mark a run that Dopamine itself wrote.
_MARKS_OF_A_RUN = ("run.json", "config.gin", "report.html", "figures", "logs", "checkpoints")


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
        refuse_occupied(run.path, writes)
        try:
            run.path.mkdir(parents=True, exist_ok=True)
            # Exclusive, so that one of two runs started together loses.
            with (run.path / "config.gin").open("x", encoding="utf-8") as file:
                file.write(config)
        except OSError as error:
            raise InputError(f"Cannot write to {run.path}: {error.strerror}.") from None
        versions = {name: _version(name) for name in ("lineage-rl", *libraries)}
        description = {
            "format": FORMAT,
            "system": system,
            "status": "running",
            "seed": seed,
            "champion": None,
            "versions": {"python": platform.python_version(), **versions},
            "device": device,
        }
        files.write_json(run.path / "run.json", description | details)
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
        """The contents of `run.json`."""
        return files.read_json(self.path / "run.json")

    def update(self, **fields: Any) -> None:
        files.write_json(self.path / "run.json", self.describe() | fields)

    @contextlib.contextmanager
    def recording_status(self) -> Iterator[None]:
        """Sets `status` by the way that the block ends."""
        try:
            yield
        except KeyboardInterrupt:
            self.update(status="stopped")
            raise
        except BaseException as error:
            self.update(status="failed", error=str(error) or type(error).__name__)
            raise
        self.update(status="finished")


def refuse_occupied(path: str | Path, writes: Iterable[str] = ()) -> None:
    """Refuses a folder where a new run would overwrite something. Other files may stay."""
    path = Path(path).expanduser()
    if path.exists() and not path.is_dir():
        raise InputError(f"--base_dir {path} is a file, not a folder.")
    for name in (*_MARKS_OF_A_RUN, *writes):
        if (path / name).exists():
            raise InputError(
                f"{path} already holds {name}, and an earlier run is never overwritten. "
                "Choose another --base_dir."
            )


def _version(library: str) -> str | None:
    try:
        return importlib.metadata.version(library)
    except importlib.metadata.PackageNotFoundError:
        return None
