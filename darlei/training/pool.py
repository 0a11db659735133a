"""The coordinator's side of its workers, which are local processes or Ray actors."""

import contextlib
import pickle
import time
from collections.abc import Iterator
from typing import NamedTuple

from darlei.learning.job import Job, Result
from darlei.settings import Workers
from lerl.common import machine
from lerl.common.workers.pool import Pool, launcher, room_on_ray
from lerl.common.workers.processes import Failure

# While some compile for their bodies, or step `mujoco`, the others keep the card busy.
_FEWEST_ON_A_GPU, _MOST_ON_A_GPU = 2, 8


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
