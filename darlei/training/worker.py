"""What runs in a worker process: one lifetime at a time, under a watchdog.

The pool imports this module only once the process has been given its cores and its GPU.
"""

import contextlib
import math
import pickle
import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax

from darlei.config import VOCABULARY
from darlei.learning import lifetime
from darlei.learning.job import Job, Result
from darlei.training.driver import Shared, install_main_parts
from lerl.common.errors import in_one_line
from lerl.common.gin.runs import config_in_force
from lerl.common.workers.processes import DeviceError, DeviceUnusable, WorkerContext

_BEATS_PER_TIMEOUT = 10
_MOST_SECONDS_BETWEEN_BEATS = 10
_SECONDS_TO_COMPILE = 3600
_SECONDS_OF_A_SLOW_ROLLOUT = 1  # It stands in for the pace until an update has shown that.
_MARGIN = 2
# Warp, and JAX while it starts or allocates, raise these as Python's own kinds of error.
_OF_THE_DEVICE = re.compile(r"(?i)\bcuda|RESOURCE_EXHAUSTED")


def run_job(task: tuple[bytes, Shared], context: WorkerContext) -> Result:
    """Trains one body. `task` is its pickled job, and what all jobs share."""
    pickled, (timeout, config, main_parts, on_accelerators) = task
    install_main_parts(main_parts)
    job = pickle.loads(pickled)
    steps, deadline = 0, Deadline(job)

    def report(taken: int) -> None:
        nonlocal steps
        steps = int(taken)
        deadline.renew()
        context.report(steps)

    interval = min(timeout / _BEATS_PER_TIMEOUT, _MOST_SECONDS_BETWEEN_BEATS)
    with (
        _naming_device_errors(),
        heartbeat(lambda: context.report(steps), interval, deadline),
        config_in_force(config, VOCABULARY, keeps_parsed=True),
        jax.default_device(_working_device(context.number, on_accelerators)),
    ):
        return lifetime.train_lifetime(job, context.threads, report)


def _working_device(number: int, must_accelerate: bool) -> Any:
    """Returns this worker's device, and refuses one that does not work.

    JAX only warns if CUDA does not start, and a lifetime would then take days on the CPU.
    """
    try:
        device = jax.local_devices()[number % jax.local_device_count()]
        jax.device_put(0, device).block_until_ready()
    except RuntimeError as error:
        raise DeviceUnusable(in_one_line(error)) from error
    if must_accelerate and device.platform == "cpu":
        raise DeviceUnusable("JAX finds no accelerator in this worker")
    return device


@contextlib.contextmanager
def _naming_device_errors() -> Iterator[None]:
    """Turns a device's errors into `DeviceError`, so that the job is tried in a new process.

    After one, CUDA refuses all further work in this process.
    """
    try:
        yield
    except DeviceError:
        raise
    except Exception as error:
        if isinstance(error, jax.errors.JaxRuntimeError) or _OF_THE_DEVICE.search(str(error)):
            raise DeviceError(in_one_line(error)) from error
        raise


class Deadline:
    """Says for how long a lifetime may rightly go without a report of progress.

    A lifetime reports after each update, so it has two kinds of silent phase. Before its first
    update it compiles. After any other, it may compile for a new opponent, or play its fitness
    episodes. `Workers.timeout` is counted only from the end of the phase's `seconds_left`.
    """

    def __init__(self, job: Job, clock: Callable[[], float] = time.monotonic) -> None:
        lifetime, task = job.settings.lifetime, job.settings.task
        episodes = job.stage.episodes if job.stage else lifetime.fitness_episodes
        rounds = math.ceil(episodes / lifetime.num_envs) + len(job.opponents)
        rounds *= 1 + job.stage.refinement if job.stage and job.stage.refinement > 1 else 1
        self._rollouts = rounds * math.ceil(task.episode_steps / lifetime.horizon)
        self._clock, self._started = clock, clock()
        self._updates, self._seconds_to_start = 0, 0.0
        self.seconds_left: float = _SECONDS_TO_COMPILE + self._rollouts * _SECONDS_OF_A_SLOW_ROLLOUT

    def renew(self) -> None:
        """Begins the phase after an update. No rollout takes longer than a whole update has."""
        seconds = self._clock() - self._started
        self._updates += 1
        if self._updates == 1:
            self._seconds_to_start = seconds
        playing = self._rollouts * seconds / self._updates
        self.seconds_left = _MARGIN * (self._seconds_to_start + playing)


@contextlib.contextmanager
def heartbeat(beat: Callable[[], None], interval: float, deadline: Deadline) -> Iterator[None]:
    """Calls `beat` after each `interval` of the block, while the `deadline` has not passed."""
    is_over = threading.Event()

    def count_down() -> None:
        # By intervals and not by the clock, so that time for which the run is suspended is free.
        while not is_over.wait(interval):
            if deadline.seconds_left > 0:
                deadline.seconds_left -= interval
                beat()

    thread = threading.Thread(target=count_down, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
