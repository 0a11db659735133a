"""Worker processes on this machine. Each takes one `Job` at a time and returns its `Result`.

`ProcessPoolExecutor` cannot report a task's progress, or end one that is running.
"""

from __future__ import annotations

import dataclasses
import multiprocessing
import multiprocessing.connection
import os
import signal
import threading
import time
import traceback
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Self

from darlei.learning.job import Job, Result
from darlei.settings import Workers
from lerl.experiment import machine, stopping
from lerl.experiment.errors import RunError


@dataclasses.dataclass
class _Worker:
    process: BaseProcess
    pipe: Connection
    job: Job | None = None
    steps: int = 0


class LocalWorkers:
    """Leaving the `with` block ends every worker, and so does the death of this process."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._workers: list[_Worker] = []

    def __enter__(self) -> Self:
        # JAX's threads do not survive a fork.
        context = multiprocessing.get_context("spawn")
        for index in range(self._count):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, index, self._count), daemon=True)
            process.start()
            theirs.close()
            self._workers.append(_Worker(process, ours))
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.process.kill()
        for worker in self._workers:
            worker.process.join()
            worker.pipe.close()

    @property
    def has_room(self) -> bool:
        return any(worker.job is None for worker in self._workers)

    @property
    def steps_under_way(self) -> int:
        """Steps taken so far in lifetimes that have not finished."""
        return sum(worker.steps for worker in self._workers)

    def submit(self, job: Job) -> None:
        worker = next(worker for worker in self._workers if worker.job is None)
        worker.job = job
        try:
            worker.pipe.send(job)
        except OSError:
            raise _lost(worker) from None

    def collect(self, timeout: float) -> list[tuple[Job, Result]]:
        """The lifetimes that have finished, after waiting up to `timeout` seconds for news."""
        busy = [(worker, worker.job) for worker in self._workers if worker.job is not None]
        ready = multiprocessing.connection.wait([worker.pipe for worker, _ in busy], timeout)
        finished = []
        for worker, job in busy:
            if worker.pipe not in ready:
                continue
            try:
                news = worker.pipe.recv()
            except (EOFError, OSError):
                raise _lost(worker) from None
            if isinstance(news, Result):
                finished.append((job, news))
                worker.job, worker.steps = None, 0
            else:
                worker.steps = news
        return finished


def open_workers(settings: Workers, count: int) -> LocalWorkers:
    return LocalWorkers(count)


def _lost(worker: _Worker) -> RunError:
    stopping.stop_if_asked()  # A signal to the whole process group reaches the workers too.
    worker.process.join(timeout=5)
    code = worker.process.exitcode
    hint = " Memory may have run out: lower Workers.count or Lifetime.num_envs." * (code == -9)
    body = worker.job and worker.job.id
    return RunError(f"The worker that was training body {body} died with exit code {code}.{hint}")


def _serve(pipe: Connection, index: int, count: int) -> None:
    """The life of a worker process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the coordinator's to handle.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    threads = max(machine.available_cores() // count, 1)
    machine.keep_to_share(index, count)
    _run_jobs(pipe, index, threads)


def _run_jobs(pipe: Connection, index: int, threads: int) -> None:
    # Not before the cores are set, since XLA sizes its thread pool by them.
    import jax

    from darlei.learning.lifetime import live

    devices = jax.local_devices()
    while True:
        try:
            job = pipe.recv()
        except EOFError:
            return
        started = time.perf_counter()
        try:
            with jax.default_device(devices[index % len(devices)]):
                result = live(job, threads, report=pipe.send)
        except Exception as error:  # One body's failure must not cost the whole run.
            traceback.print_exc()
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
            result = Result(reason, time.perf_counter() - started)
        pipe.send(result)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
