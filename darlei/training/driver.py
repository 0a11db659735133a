"""Runs lifetimes on workers."""

import contextlib
import functools
import importlib
import inspect
import io
import pickle
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cloudpickle

from darlei.learning.job import Job, Result
from darlei.settings import Experiment, Task, Workers
from lerl.common import machine
from lerl.common.errors import InputError
from lerl.common.gin import registry
from lerl.common.gin.registry import made_configurable, registration_of, unscoped
from lerl.common.gin.runs import parts_of
from lerl.common.gin.write import is_storable
from lerl.common.settings import name_of
from lerl.common.workers.pool import Pool, launcher, room_on_ray
from lerl.common.workers.processes import Failure, main_script

# While some compile for their bodies, or step `mujoco`, the others keep the card busy.
_FEWEST_ON_A_GPU, _MOST_ON_A_GPU = 2, 8
_BOUND = "<bound in Gin>"  # No part can have this name.


class Shared(NamedTuple):
    """What a worker needs beside each job."""

    timeout: float  # The seconds that may pass without a heartbeat.
    config: str = ""
    main_parts: bytes = pickle.dumps({})
    on_accelerators: bool = False


class LifetimePool:
    """Every job gives one result, however often its worker had to be replaced."""

    def __init__(self, pool: Pool, count: int, shared: Shared) -> None:
        self._pool, self._count, self._shared = pool, count, shared
        self._under_way: dict[str, tuple[Job, float]] = {}

    @property
    def has_room(self) -> bool:
        return len(self._under_way) < self._count

    @property
    def steps_under_way(self) -> int:
        """Steps taken so far in lifetimes that have not finished."""
        return self._pool.progress

    def submit(self, job: Job) -> None:
        name = f"Body {job.id}"
        self._under_way[name] = job, time.perf_counter()
        # Pickled apart, since it can be loaded only once its parts are there.
        self._pool.submit(name, (pickle.dumps(job), self._shared))

    def collect(self, timeout: float) -> list[tuple[Job, Result]]:
        """The lifetimes that have ended, after waiting up to `timeout` seconds for one."""
        ended = []
        for name, result in self._pool.collect(timeout).items():
            job, submitted = self._under_way.pop(name)
            if isinstance(result, Failure):
                result = Result(result.reason, time.perf_counter() - submitted)
            ended.append((job, result))
        return ended


def count_workers(settings: Workers, device: str) -> int:
    """`Workers.count`, with `auto` resolved for lifetimes that run on this kind of `device`."""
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
def open_workers(
    settings: Workers, count: int, shared: Shared | None = None
) -> Iterator[LifetimePool]:
    """Leaving the block ends every worker, and so does the death of this process."""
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
        yield LifetimePool(pool, count, shared)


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
