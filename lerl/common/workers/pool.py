"""Runs tasks on workers. One that dies, hangs or loses its device is replaced, and its task rerun.

`ProcessPoolExecutor` cannot report a task's progress or end one that is running, and neither it
nor Ray notices a hang.
"""

import concurrent.futures
import contextlib
import dataclasses
import pickle
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

from lerl.common import stopping
from lerl.common.errors import RunError, out_of_memory
from lerl.common.terminal import say
from lerl.common.workers.executor import Executor
from lerl.common.workers.processes import (
    DeviceFailure,
    Failure,
    OutOfMemory,
    Success,
    Worker,
    WorkerLost,
    local_processes,
)

# A worker that is still importing its libraries sends no heartbeat.
_SECONDS_TO_START = 120
_START_ATTEMPTS = 5
_SECONDS_BEFORE_NOTICE = 30


@dataclasses.dataclass
class _Attempt:
    name: str
    task: bytes
    tries: int = 0
    progress: int = 0


@dataclasses.dataclass
class _Slot:
    """Stands for one worker and those that replace it. Each slot has a thread that may block."""

    number: int
    worker: Worker | None = None
    is_queued: bool = False
    timeout: float | None = None  # How long it may be silent, while a message is due.
    silence: float = 0.0
    has_hung: bool = False
    device_errors: int = 0  # Since a task last succeeded here.


def check_executor(executor: Executor) -> None:
    """Raises any error that `launcher` would, and starts nothing."""
    executor.check_installed()
    if executor.executor == "ray":
        from lerl.common.workers.ray_cluster import check_request

        check_request(executor)


def room_on_ray(executor: Executor) -> int:
    """Counts the workers that Ray's nodes can hold."""
    executor.check_installed()
    from lerl.common.workers.ray_cluster import room_for_workers

    return room_for_workers(executor)


@contextlib.contextmanager
def launcher(executor: Executor, work: str, count: int) -> Iterator[Callable[[int], Worker]]:
    """Gives the function that starts a worker by its number, here or on Ray."""
    if executor.executor == "local":
        yield local_processes(work, count)
        return
    executor.check_installed()
    from lerl.common.workers.ray_cluster import ray_processes

    with ray_processes(work, executor) as launch:
        yield launch


class Pool:
    """Hands tasks to workers, until its `with` block ends or this process dies.

    A worker has hung once a task has reported nothing for `timeout` seconds. Without `reuse`, each
    task has a new worker. `grace` is the time that a worker has to stop when the block ends.
    `on_accelerators`, a crash counts as an error of the device, since CUDA aborts on some.
    """

    def __init__(
        self,
        launch: Callable[[int], Worker],
        count: int,
        tries: int,
        *,
        timeout: float | None = None,
        reuse: bool = True,
        grace: float = 0,
        on_accelerators: bool = False,
    ) -> None:
        self._launch, self._tries, self._timeout = launch, tries, timeout
        self._reuse, self._grace, self._on_accelerators = reuse, grace, on_accelerators
        self._slots = [_Slot(number) for number in range(count)]
        self._threads = [
            threading.Thread(target=self._supervise, args=[slot], daemon=True)
            for slot in self._slots
        ]
        self._open: dict[str, _Attempt] = {}
        self._waiting: queue.SimpleQueue[_Attempt | None] = queue.SimpleQueue()
        self._ended: queue.SimpleQueue[tuple[str, Any] | Exception] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._last_check = self._last_full = time.monotonic()
        self._noticed = 0

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        for _slot in self._slots:
            self._waiting.put(None)
        workers = [slot.worker for slot in self._slots if slot.worker is not None]
        with concurrent.futures.ThreadPoolExecutor(len(self._slots)) as together:
            list(together.map(lambda worker: worker.stop(self._grace), workers))
        for thread in self._threads:
            thread.join()

    @property
    def progress(self) -> int:
        return sum(attempt.progress for attempt in self._open.values())

    def submit(self, name: str, task: object) -> None:
        """Queues a task. `name` stands for it in messages, and in what `collect` returns."""
        try:
            self._open[name] = _Attempt(name, pickle.dumps(task))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            self._open[name] = _Attempt(name, b"")
            self._ended.put((name, Failure(f"it cannot be sent to a worker: {error}")))
        else:
            self._waiting.put(self._open[name])

    def collect(self, timeout: float) -> dict[str, Any]:
        """Returns what tasks gave, or their `Failure`. It waits up to `timeout` seconds for one."""
        self._check_workers()
        found: dict[str, Any] = {}
        with contextlib.suppress(queue.Empty):
            while not isinstance(end := self._ended.get(not found, timeout), Exception):
                found[end[0]] = end[1]
            if not found:
                stopping.raise_if_stopped()
                raise end
            self._ended.put(end)  # What has finished is handed over first.
        if any(isinstance(outcome, Failure) for outcome in found.values()):
            stopping.raise_if_stopped()  # A signal to the whole group is no fault of a task's.
        for name in found:
            del self._open[name]
        return found

    def _check_workers(self) -> None:
        now = time.monotonic()
        if now - self._last_check < 0.5:
            return
        # A long gap means that this process was suspended, and its workers with it.
        elapsed, self._last_check = min(now - self._last_check, 2), now
        for slot in self._slots:
            worker, timeout = slot.worker, slot.timeout
            slot.silence += elapsed
            if worker and timeout and slot.silence > timeout and not slot.has_hung:
                slot.has_hung = True
                threading.Thread(target=worker.stop, daemon=True).start()
        lacking = sum(slot.is_queued for slot in self._slots)
        if not lacking or self._waiting.empty():
            self._last_full = now
        elif now - self._last_full > _SECONDS_BEFORE_NOTICE and lacking != self._noticed:
            self._last_full, self._noticed = now, lacking
            say(
                f"{lacking} of {len(self._slots)} workers are waiting for Ray to have their "
                "Workers.cpus and Workers.gpus free. `ray status` shows the nodes."
            )

    def _supervise(self, slot: _Slot) -> None:
        failed_starts = 0
        try:
            while not self._closed.is_set():
                if not self._reuse and self._waiting.empty():
                    self._closed.wait(0.2)  # An idle worker would hold a GPU for nothing.
                    continue
                try:
                    self._run_worker(slot)
                    failed_starts = 0
                except WorkerLost as lost:
                    failed_starts += 1
                    if failed_starts == _START_ATTEMPTS:
                        raise RunError(f"Workers cannot start here. The last {lost}.") from None
        except Exception as error:
            self._ended.put(error)

    def _run_worker(self, slot: _Slot) -> None:
        """Runs one worker until it ends. `WorkerLost` escapes only if it never became ready."""
        slot.has_hung = False
        slot.worker = worker = self._launch(slot.number)
        try:
            if self._closed.is_set():
                return
            slot.is_queued = True
            worker.wait_for_resources()
            slot.is_queued = False
            with _expecting_heartbeat(slot, max(self._timeout or 0, _SECONDS_TO_START)):
                worker.receive()
            while (attempt := self._waiting.get(block=self._reuse)) and not self._closed.is_set():
                if not (self._attempt(slot, worker, attempt) and self._reuse):
                    break
        except queue.Empty:
            pass  # Another worker took the last task.
        finally:
            worker.stop()

    def _attempt(self, slot: _Slot, worker: Worker, attempt: _Attempt) -> bool:
        """Gives the worker a task, and returns whether the worker can go on.

        One that died before it took the task costs the task no try.
        """
        try:
            with _expecting_heartbeat(slot, self._timeout):
                worker.send(attempt.task)
                worker.receive()
                attempt.tries += 1
                while isinstance(message := pickle.loads(worker.receive()), int):
                    attempt.progress, slot.silence = message, 0
        except WorkerLost as lost:
            if self._on_accelerators:
                self._note_device_error(slot, f"it {lost}")
            self._retry(attempt, lost)
            return False
        if isinstance(message, Success):
            slot.device_errors = 0
            self._ended.put((attempt.name, message.value))
            return not slot.has_hung
        if isinstance(message, OutOfMemory):
            raise out_of_memory(message.reason)
        if not isinstance(message, DeviceFailure):
            self._ended.put((attempt.name, message))
            return False  # Whatever went wrong may have spoiled the process.
        attempt.tries -= not message.had_begun
        self._note_device_error(slot, message.reason)
        self._retry(attempt, WorkerLost(f"had a device error ({message.reason})"))
        return False

    def _note_device_error(self, slot: _Slot, reason: str) -> None:
        """Ends the run if a slot's device keeps failing, or it would fail every task left."""
        slot.device_errors += 1
        if slot.device_errors > self._tries + 1:  # One task's tries prove nothing.
            raise RunError(
                f"Worker {slot.number} has failed on its device {slot.device_errors} times in a "
                f"row, each time in a new process. The last: {reason}"
            )

    def _retry(self, attempt: _Attempt, lost: WorkerLost) -> None:
        attempt.progress = 0
        if attempt.tries >= self._tries:
            reason = f"its worker {lost}, on try {attempt.tries} of {self._tries}"
            self._ended.put((attempt.name, Failure(reason)))
        elif not self._closed.wait(0.5):  # A signal to the whole group is about to close the pool.
            say(f"{attempt.name}: its worker {lost}. Try {attempt.tries + 1} of {self._tries}.")
            self._waiting.put(attempt)


@contextlib.contextmanager
def _expecting_heartbeat(slot: _Slot, timeout: float | None) -> Iterator[None]:
    slot.silence, slot.timeout = 0, timeout
    try:
        yield
    except WorkerLost:
        if slot.has_hung:
            raise WorkerLost(f"hung: no sign of life for {timeout:g} s (Workers.timeout)") from None
        raise
    finally:
        slot.timeout = None
