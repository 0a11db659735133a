"""Puts a command's results into a folder, where it replaces only what that command wrote."""

import contextlib
import dataclasses
import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from lerl.common import files
from lerl.common.errors import InputError
from lerl.common.files import user_path
from lerl.common.runs.directory import REPORT, holds_run

RECORD = ".outputs.json"
_SECONDS_AFTER_A_REPORT = 60


@dataclasses.dataclass(frozen=True)
class Outputs:
    """Writes one command's results. `RECORD`, in their folder, has the digest of each file.

    Attributes:
        command: What writes them, as in `lerl compare`.
        subtitle: How their report's subtitle begins, by which a folder with no record is known.
        names: The files that are known before any work is done.
    """

    command: str
    subtitle: str | None = None
    names: tuple[str, ...] = ()

    def check(self, folder: Path, flag: str = "--out") -> None:
        """Refuses a folder that cannot take them. It writes nothing, so call it before the work."""
        files.check_writable(folder, f"{flag} {folder}")
        if holds_run(folder):
            raise InputError(
                f"{flag} {folder} is a run directory, whose report would be overwritten."
            )
        self._refuse_others(folder, (REPORT, *self.names))

    @contextlib.contextmanager
    def writing(self, folder: Path) -> Iterator[Path]:
        """Gives an empty folder to write into, whose files go to `folder` if they have a report."""
        with tempfile.TemporaryDirectory() as draft:
            try:
                yield Path(draft)
            finally:
                if Path(draft, REPORT).exists():
                    self._publish(Path(draft), folder)

    def _publish(self, draft: Path, folder: Path) -> None:
        paths = sorted(path for path in draft.rglob("*") if path.is_file())
        new = {path.relative_to(draft).as_posix(): [_digest(path)] for path in paths}
        self._refuse_others(folder, new)
        old = self._recorded(folder)
        stale = [name for name in old.keys() - new.keys() if _digest(folder / name) in old[name]]
        # Both versions are ours until the last file is in place, so a kill costs nothing.
        both = {name: [_digest(folder / name), *new.get(name, [])] for name in [*new, *stale]}
        files.write_json(folder / RECORD, {"command": self.command, "files": both})
        for name in new:
            with (draft / name).open("rb") as source, files.replacing(folder / name) as target:
                shutil.copyfileobj(source, target)
        for name in stale:
            (folder / name).unlink()
        files.write_json(folder / RECORD, {"command": self.command, "files": new})

    def _refuse_others(self, folder: Path, names: Iterable[str]) -> None:
        recorded = self._recorded(folder)
        for name in names:
            path = folder / name
            files.check_writable(path.parent, str(path))
            if not path.exists() or _digest(path) in recorded.get(name, ()):
                continue
            if not self._is_from_before_records(folder, path):
                why = "has been changed" if name in recorded else f"is not from `{self.command}`"
                raise InputError(
                    f"{path} {why}, and would be overwritten. Move it, or choose another folder."
                )

    def _recorded(self, folder: Path) -> dict[str, list[str]]:
        """Returns the digests of the files in `folder` that this command wrote, by name."""
        if not (folder / RECORD).exists():
            return {}
        record = files.read_json(folder / RECORD)
        if not (isinstance(record, dict) and record.get("command") == self.command):
            return {}
        return {
            name: digests
            for name, digests in record.get("files", {}).items()
            if (folder / name).is_file() and folder.resolve() in (folder / name).resolve().parents
        }

    def _is_from_before_records(self, folder: Path, path: Path) -> bool:
        """Releases up to 0.2 kept no record. Their report, which came last, stands for one."""
        report = folder / REPORT
        if self.subtitle is None or (folder / RECORD).exists() or not report.is_file():
            return False
        is_ours = f"</h1>\n<p>{self.subtitle}".encode() in report.read_bytes()
        return is_ours and path.stat().st_mtime < report.stat().st_mtime + _SECONDS_AFTER_A_REPORT


def output_folder(run: Path, out: str | Path | None) -> Path:
    """Returns where the report or an evaluation of a `run` goes: to `out`, or else into the run."""
    if out is None:
        files.check_writable(run, "into the run", " Choose another folder with --out.")
        return run
    folder = user_path(out)
    if not _is_the_run(folder, run):
        _report_of(run).check(folder)
    return folder


def writing_report(run: Path, folder: Path) -> contextlib.AbstractContextManager[Path]:
    """Gives the folder to write a `run`'s report into, so that it ends in `folder`."""
    if _is_the_run(folder, run):
        return contextlib.nullcontext(folder)
    return _report_of(run).writing(folder)


def _is_the_run(folder: Path, run: Path) -> bool:
    return folder.exists() and folder.samefile(run)


def _report_of(run: Path) -> Outputs:
    system = files.read_json(run / "run.json")["system"]
    return Outputs(f"{system} report {run.resolve()}")


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
