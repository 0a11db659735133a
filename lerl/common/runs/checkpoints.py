"""Saves and reads numbered checkpoints of named arrays, with Orbax.

`<number>/part_<k>` are Orbax checkpoints. Orbax holds a copy of all that it writes or reads, so
parts keep the extra memory small. It does not check an array's bytes, so `<number>/contents.json`
lists each part's arrays with their CRC-32.
"""

import asyncio
import contextlib
import errno
import functools
import json
import logging
import re
import shutil
import tempfile
import zlib
from collections.abc import Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orbax.checkpoint as ocp

from lerl.common import files
from lerl.common.errors import RunError
from lerl.common.stopping import raise_if_stopped

PART_BYTES = 128 << 20
_CONTENTS = "contents.json"
# The statuses by which Orbax's store names a fault of the system.
_SYSTEM_FAULTS = (
    r"PERMISSION_DENIED|UNAVAILABLE|RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED|OS error (?!2:)"
)

Arrays = Iterable[tuple[str, np.ndarray]]


class CorruptCheckpointError(Exception):
    """A checkpoint's files can be read, and are not as they were written."""


class Checkpoint:
    """Reads arrays by name, quickest in the order of their writing."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        _check_readable(folder, only=_CONTENTS)
        try:
            contents = json.loads((folder / _CONTENTS).read_bytes())
            self._parts: list[dict[str, int]] = contents["parts"]
            is_whole = contents == _contents(self._parts)
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            is_whole = False
        if not is_whole:
            raise CorruptCheckpointError(f"{_CONTENTS} has changed")
        self._places = {name: k for k, part in enumerate(self._parts) for name in part}
        self._part = functools.lru_cache(maxsize=2)(self._read_part)

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> np.ndarray:
        return self._part(self._places[name])[name]

    def __enter__(self) -> "Checkpoint":
        return self

    def __exit__(self, *_: object) -> None:
        self._part.cache_clear()

    def _read_part(self, k: int) -> dict[str, np.ndarray]:
        """Reads and checks one part.

        Orbax's errors do not tell damage from a disk that fails for a moment, so we look at the
        files and try again.
        """
        for _ in range(2):
            raise_if_stopped()
            try:
                with _orbax() as orbax, _safe_path(self._folder) as folder:
                    arrays = orbax.restore(folder / f"part_{k}")
            except MemoryError:
                raise
            except Exception as error:  # Orbax raises even a bare Exception.
                _check_readable(self._folder, only=f"part_{k}")
                failure = error
                continue
            if _checksums(arrays) != self._parts[k]:
                raise CorruptCheckpointError(f"part_{k} has changed")
            return arrays
        has_errno = getattr(failure, "errno", None) not in (None, errno.ENOENT)
        if has_errno or re.search(_SYSTEM_FAULTS, str(failure)):
            raise _unreadable(self._folder, failure) from failure
        raise CorruptCheckpointError(f"part_{k} cannot be decoded") from failure


def _check_readable(folder: Path, only: str | None = None) -> None:
    """Reads every byte under `folder`, or under its entry `only`, that the listings promise."""
    try:
        for path in folder.iterdir():
            if only in (None, path.name) and path.is_dir():
                _check_readable(path)
            elif only in (None, path.name):
                path.read_bytes()
    except OSError as error:
        raise _unreadable(folder, error) from error


def _unreadable(folder: Path, error: Exception) -> RunError:
    cause = str(error).strip().partition("\n")[0]
    return RunError(
        f"Cannot read {folder}: {cause}. Nothing was changed. Once it can be read, give the same "
        "command again."
    )


class Checkpoints:
    """Keeps at most two checkpoints: the newest, and the one before it or being written."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        self._partial = self._folder / "partial"

    def newest_first(self) -> list[int]:
        try:
            names = [path.name for path in self._folder.iterdir()]
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not self._folder.is_symlink():
                return []
            raise _unreadable(self._folder, error) from error
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)

    def open(self, number: int) -> Checkpoint:
        return Checkpoint(self._folder / str(number))

    def save(self, number: int, arrays: Arrays) -> None:
        """Saves `arrays` as the checkpoint `number`, unless a stop signal abandons that.

        An array whose name ends in `.zst` is not compressed again.
        """
        self._remove(self.newest_first()[1:])
        self._partial.mkdir(parents=True)
        try:
            checksums: list[dict[str, int]] = []
            for part, compress in _in_parts(arrays):
                files.check_pinned()
                if checksums:
                    raise_if_stopped()
                with _orbax(compress) as orbax, _safe_path(self._partial) as folder:
                    orbax.save(folder / f"part_{len(checksums)}", part)
                checksums.append(_checksums(part))
            files.write_json(self._partial / _CONTENTS, _contents(checksums))
            files.sync(*self._partial.rglob("*"), self._partial)
            self._partial.rename(self._folder / str(number))
            files.sync(self._folder)
        finally:
            self._remove(())

    def set_aside(self, number: int, folder: Path) -> None:
        files.check_pinned()
        shutil.move(self._folder / str(number), folder / f"checkpoint_{number}")

    def remove_after(self, number: int) -> None:
        self._remove(later for later in self.newest_first() if later > number)

    def _remove(self, numbers: Iterable[int]) -> None:
        files.check_pinned()
        shutil.rmtree(self._partial, ignore_errors=True)
        for number in numbers:
            # Renamed first, so that a numbered checkpoint is never half removed.
            shutil.rmtree((self._folder / str(number)).rename(self._partial))


def _in_parts(arrays: Arrays) -> Iterator[tuple[dict[str, np.ndarray], bool]]:
    """Yields parts of about `PART_BYTES`, each with whether to compress it."""
    parts: dict[bool, dict[str, np.ndarray]] = {True: {}, False: {}}
    sizes = {True: 0, False: 0}
    for name, array in arrays:
        compress = not name.endswith(".zst")
        parts[compress][name] = array
        sizes[compress] += array.nbytes
        if sizes[compress] >= PART_BYTES:
            yield parts[compress], compress
            parts[compress], sizes[compress] = {}, 0
    yield from ((part, compress) for compress, part in parts.items() if part)


class _DrainingHandler(ocp.type_handlers.NumpyHandler):
    """Raises an error only once every array's read or write has ended.

    Orbax's own closes its event loop at the first error. Each write still under way then prints a
    traceback, and may leave a file in a folder that we have removed.
    """

    async def serialize(self, values: Any, infos: Any, args: Any = None) -> list["_Writes"]:
        args = args or [ocp.SaveArgs()] * len(values)
        begun = await _for_each(super().serialize, values, infos, args)
        return [_Writes([write for writes in begun for write in writes])]

    async def deserialize(self, infos: Any, args: Any = None) -> list[np.ndarray]:
        args = args or [ocp.RestoreArgs()] * len(infos)
        return [array for (array,) in await _for_each(super().deserialize, infos, args)]


class _Writes(ocp.future.Future):
    """Stands for several writes, and has its result only once all of them have ended."""

    def __init__(self, writes: list[ocp.future.Future]) -> None:
        self._writes = writes

    def result(self, timeout: float | None = None) -> None:
        with contextlib.ExitStack() as waits:  # It goes on after an error, and raises at its end.
            for write in self._writes:
                waits.callback(write.result, timeout)


async def _for_each(call: Callable[..., Awaitable[Any]], *columns: Any) -> list[Any]:
    """Gives `call` each row of `columns` as lists of one, and raises only once all have ended."""
    calls = [call(*([item] for item in row)) for row in zip(*columns, strict=True)]
    results = await asyncio.gather(*calls, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


@contextlib.contextmanager
def _orbax(compress: bool = True) -> Iterator[ocp.Checkpointer]:
    """Gives a checkpointer that is quiet. Orbax would log a traceback for each error it raises."""
    # Training waits for the save, so the arrays need no protective copy.
    in_place = _DrainingHandler(deepcopy_host_arrays=False)
    registry = ocp.type_handlers.create_type_handler_registry((np.ndarray, in_place))
    log = logging.getLogger("absl")
    was_disabled, log.disabled = log.disabled, True
    try:
        with ocp.Checkpointer(
            ocp.PyTreeCheckpointHandler(use_compression=compress, type_handler_registry=registry)
        ) as checkpointer:
            yield checkpointer
    finally:
        log.disabled = was_disabled


@contextlib.contextmanager
def _safe_path(folder: Path) -> Iterator[Path]:
    """Gives a link to a folder with an odd name, since Orbax misreads `\\` and `.__lock`."""
    if re.fullmatch(r"([\w/ -]|\.(?!_))+", str(folder)):
        yield folder
        return
    with tempfile.TemporaryDirectory() as links:
        link = Path(links, "checkpoint")
        link.symlink_to(folder)
        yield link


def _checksums(arrays: dict[str, np.ndarray]) -> dict[str, int]:
    return {name: zlib.crc32(array.ravel().view(np.uint8).data) for name, array in arrays.items()}


def _contents(parts: list[dict[str, int]]) -> dict[str, object]:
    return {"parts": parts, "crc32": zlib.crc32(json.dumps(parts).encode())}
