"""The one driver of lifetimes, for evolution, trials and retraining.

Its caller says which job comes next, and stores each result as it comes. So whatever stops a
command, only the lifetimes that were under way are done again.
"""

import abc
import collections
import contextlib
import functools
import importlib
import inspect
import io
import pickle
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import cloudpickle

from darlei.learning.job import Job, Result
from darlei.settings import Experiment, Task, Workers
from lerl.common import machine, stopping
from lerl.common.errors import InputError
from lerl.common.gin import registry
from lerl.common.gin.registry import made_configurable, registration_of, unscoped
from lerl.common.gin.runs import parts_of
from lerl.common.gin.write import is_storable
from lerl.common.settings import name_of
from lerl.common.workers.pool import Pool, check_executor, launcher, room_on_ray
from lerl.common.workers.processes import Failure, check_main_guard, main_script

_POLL_SECONDS = 0.2
# While some compile for their bodies, or step `mujoco`, the others keep the card busy.
_FEWEST_ON_A_GPU, _MOST_ON_A_GPU = 2, 8
_BOUND = "<bound in Gin>"  # No part can have this name.


Watch = Callable[[int], None]  # It is told the steps so far of the lifetimes that are under way.
Ended = tuple[Job, Result]


class Shared(NamedTuple):
    """What a worker needs beside each job."""

    timeout: float  # The seconds that may pass without a heartbeat.
    config: str = ""
    main_parts: bytes = pickle.dumps({})
    on_accelerators: bool = False


class Driver(abc.ABC):
    """Keeps up to `count` lifetimes under way. A subclass says where they run."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.steps_under_way = 0

    def run(self, next_job: Callable[[], Job | None], watch: Watch) -> Iterator[Ended]:
        """Yields each job with its result, in the order of finishing. A signal stops it.

        Args:
            next_job: It is asked whenever there is room, once all results so far have been taken.
                None means that no job can start now. With none under way, that is the end.
            watch: It is called often, to show the progress.
        """

        def note(steps: int) -> None:
            self.steps_under_way = steps
            stopping.raise_if_stopped()
            watch(steps)

        busy = 0
        while True:
            while busy < self.count and (job := next_job()):
                self._submit(job)
                busy += 1
            if not busy:
                return
            for ended in self._wait(note):
                busy -= 1
                yield ended

    def run_all(self, jobs: Iterable[Job], watch: Watch = lambda steps: None) -> Iterator[Ended]:
        """Does the same for jobs that do not depend on each other."""
        waiting = iter(jobs)
        return self.run(lambda: next(waiting, None), watch)

    @abc.abstractmethod
    def _submit(self, job: Job) -> None: ...

    @abc.abstractmethod
    def _wait(self, note: Watch) -> list[Ended]:
        """Returns the lifetimes that have ended, as soon as there is one."""


class OnWorkers(Driver):
    """Runs lifetimes in local processes or on Ray.

    Every job gives one result, however often its worker had to be replaced.
    """

    def __init__(self, pool: Pool, count: int, shared: Shared) -> None:
        super().__init__(count)
        self._pool, self._shared = pool, shared
        self._under_way: dict[str, tuple[Job, float]] = {}

    def _submit(self, job: Job) -> None:
        name = f"Body {job.id}"
        self._under_way[name] = job, time.perf_counter()
        # Pickled apart, since it can be loaded only once its parts are there.
        self._pool.submit(name, (pickle.dumps(job), self._shared))

    def _wait(self, note: Watch) -> list[Ended]:
        ended: list[Ended] = []
        while not ended:
            note(self._pool.progress)
            for name, result in self._pool.collect(_POLL_SECONDS).items():
                job, submitted = self._under_way.pop(name)
                if isinstance(result, Failure):
                    result = Result(result.reason, time.perf_counter() - submitted)
                ended.append((job, result))
        return ended


class InProcess(Driver):
    """Runs lifetimes in this process, one after another. An exception in one reaches the caller."""

    def __init__(self, count: int = 1) -> None:
        super().__init__(count)
        self._waiting: collections.deque[Job] = collections.deque()

    def _submit(self, job: Job) -> None:
        self._waiting.append(job)

    def _wait(self, note: Watch) -> list[Ended]:
        from darlei.learning.lifetime import train_lifetime  # It takes seconds to import.

        note(0)
        job = self._waiting.popleft()
        return [(job, train_lifetime(job, machine.available_cores(), note))]


def check_workers(settings: Workers) -> None:
    """Refuses workers that could not start, and starts none."""
    check_executor(settings)
    if settings.executor == "local":
        check_main_guard()


def count_workers(settings: Workers, device: str) -> int:
    """Returns `Workers.count`, with `auto` resolved for lifetimes on this kind of `device`."""
    if settings.count != "auto":
        return settings.count
    if settings.executor == "ray":
        return room_on_ray(settings)
    if device == "cpu":
        return machine.available_cores()
    if not (gpus := len(machine.visible_gpus())):
        return 1  # Other accelerators than NVIDIA's are not divided between processes.
    return gpus * min(max(machine.available_cores() // gpus, _FEWEST_ON_A_GPU), _MOST_ON_A_GPU)


@contextlib.contextmanager
def open_workers(settings: Workers, count: int, shared: Shared | None = None) -> Iterator[Driver]:
    """Starts `count` workers. Leaving the block ends them, as does this process's death."""
    shared = shared or Shared(settings.timeout)
    with (
        launcher(settings, "darlei.training.worker:run_job", count) as launch,
        Pool(
            launch,
            count,
            settings.tries,
            timeout=settings.timeout,
            on_accelerators=shared.on_accelerators,
        ) as pool,
    ):
        yield OnWorkers(pool, count, shared)


class _Pickler(cloudpickle.Pickler):
    """Gin's wrapper of a function holds Gin's own state, so the worker's Gin makes another."""

    def reducer_override(self, value: Any) -> Any:
        is_local = inspect.isfunction(value) and value.__module__ == "__main__"
        entry = registration_of(value) if is_local else None
        if entry and value is entry.wrapper:
            return made_configurable, (entry.wrapped, entry.name, entry.module)
        return super().reducer_override(value)


def pickled_main_parts(experiment: Experiment, tasks: Sequence[Task] = ()) -> bytes:
    """With their code, and the globals that they use. A local worker imports a script itself."""
    is_imported = experiment.workers.executor == "local" and main_script() is not None
    parts = (unscoped(part)[1] for part in parts_of([experiment.lifetime_config, *tasks]))
    own = {name_of(p): p for p in parts if p.__module__ == "__main__" and not is_imported}
    modules, bindings = registry.parsed()
    unstored = [binding for binding in bindings if not is_storable(binding.value)]
    imports = [module.__name__ for module in modules if module.__name__ != "__main__"]
    names = [*own, *(binding.name for binding in unstored)]
    try:
        return pickled_part(own | ({_BOUND: (imports, unstored)} if unstored else {}))
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"{' or '.join(names)} uses something that cannot be sent to workers: {error}. Move it "
            "to a module that they can import."
        ) from None


def pickled_part(part: Any) -> bytes:
    pickled = io.BytesIO()
    _Pickler(pickled).dump(part)
    return pickled.getvalue()


@functools.cache
def install_main_parts(pickled: bytes) -> None:
    """Once, so that every job finds the same functions, and so their compiled code."""
    parts = pickle.loads(pickled)
    imports, bindings = parts.pop(_BOUND, ((), ()))
    vars(sys.modules["__main__"]).update(parts)
    for name in imports:
        importlib.import_module(name)
    for binding in bindings:
        if binding.is_macro:
            registry.bind_macro(binding.name, binding.value)
            continue
        for entry in registry.registered(binding.selector):
            registry.bind(binding.scope, entry, binding.parameter, binding.value)
