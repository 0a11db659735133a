"""How long a lifetime may be silent."""

import hashlib
import threading
import time

import jax
import pytest

from darlei.learning.job import Job
from darlei.settings import Lifetime, LifetimeConfig, Task
from darlei.training.worker import Deadline, heartbeat
from tests.processes import wait_until


@pytest.fixture
def job(pogo):
    """Its fitness episodes take three rounds of five rollouts."""
    lifetime = Lifetime(num_envs=4, horizon=20, fitness_episodes=9)
    return Job(0, 0, pogo, LifetimeConfig(lifetime=lifetime, task=Task(episode_steps=100)))


def test_each_phase_has_time_to_compile_and_to_play_the_fitness_episodes(job):
    deadline = Deadline(job, clock=iter([100, 130, 132, 133]).__next__)
    allowed = [deadline.seconds_left]
    for _ in range(3):
        deadline.renew()
        allowed.append(deadline.seconds_left)
    assert allowed == [3600 + 15, *(2 * (30 + 15 * pace) for pace in (30, 16, 11))]


def test_a_compilation_is_life_though_nothing_is_reported(job):
    beats = []
    with heartbeat(lambda: beats.append(None), 0.002, Deadline(job)):
        wait_until(lambda: len(beats) > 2, seconds=60)


@pytest.mark.parametrize(
    "stuck",
    [
        lambda: None,
        lambda: time.sleep(0.01),
        lambda: hashlib.pbkdf2_hmac("sha1", b"", b"", 10_000),
        lambda: jax.device_get(jax.device_put(0.0)),
    ],
    ids=["a loop", "a wait", "native code", "calls of JAX"],
)
def test_nothing_but_an_update_is_life_once_the_deadline_has_passed(job, stuck):
    deadline, beats, later = Deadline(job), [], threading.Event()
    deadline.seconds_left = 3 / 256
    with heartbeat(lambda: beats.append(None), 1 / 256, deadline):
        wait_until(lambda: len(beats) >= 3, seconds=60)
        threading.Timer(0.1, later.set).start()
        while not later.is_set():
            stuck()
        assert len(beats) == 3
        deadline.renew()
        wait_until(lambda: len(beats) > 3, seconds=60)
