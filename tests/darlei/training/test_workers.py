"""Real workers: on several devices, and on a Ray cluster that loses a node."""

import json
import pickle
import subprocess
import sys
from unittest import mock

import jax
import pytest

from darlei.learning import lifetime
from darlei.learning.job import Job
from darlei.settings import LifetimeConfig, Workers
from darlei.training.driver import Shared, count_workers, open_workers
from darlei.training.worker import run_job
from lerl.common.errors import InputError
from lerl.common.workers.processes import DeviceError, DeviceUnusable, WorkerContext
from tests.killing import command
from tests.processes import kill_family, no_cluster, ray_node, running, wait_until

TINY = (
    *("Tournament.population_size=2", "Tournament.size=2", "Tournament.num_generations=1"),
    *("Tournament.tournaments_per_generation=1", "Lifetime.num_steps=256", "Lifetime.num_envs=8"),
    *("Task.episode_steps=60", "Workers.count=2", "Workers.executor='ray'"),
)
# As `sitecustomize`, it holds each job until the doomed node has one, and that one for ever.
GATE = """
import os, pathlib, sys, time
import tests.children.sitecustomize

def hold(event, arguments):
    if event == "pickle.find_class" and arguments == ("darlei.learning.job", "Job"):
        taken = pathlib.Path(__file__).with_name("taken")
        while "DOOMED" in os.environ or not taken.exists():
            if "DOOMED" in os.environ:
                taken.touch()
            time.sleep(0.1)

sys.addaudithook(hold)
"""


JOB = Job(0, 0, None, LifetimeConfig())


class Probe:
    """A job that has its worker name its device, in place of training."""

    settings, stage, opponents = LifetimeConfig(), None, ()

    def __init__(self, id, folder):
        self.id, self.folder = id, folder

    def __setstate__(self, state):
        vars(self).update(state)
        lifetime.train_lifetime = name_the_device


def name_the_device(job, threads, report):
    report(64)
    wait_until((job.folder / "go").exists)
    raise LookupError(f"{jax.numpy.zeros(()).device.id} of {jax.device_count()}\nand more lines")


def test_workers_take_the_devices_in_turn_and_an_error_is_a_failed_lifetime(tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_force_host_platform_device_count=2")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    waiting, were_seen_learning = [Probe(id, tmp_path) for id in range(3)], tmp_path / "go"

    def watch(steps):
        if steps == 2 * 64 and not were_seen_learning.exists():
            assert len(waiting) == 1  # There is no room for a third.
            waiting.clear()
            were_seen_learning.touch()

    with open_workers(Workers(count=2), 2) as workers:
        ended = list(workers.run(lambda: waiting.pop() if waiting else None, watch))
        assert workers._pool.progress == 0
    assert {result.status for _, result in ended} == {"LookupError: 0 of 2", "LookupError: 1 of 2"}


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (jax.errors.JaxRuntimeError("INTERNAL: an illegal memory access"), DeviceError),
        (RuntimeError("Warp CUDA error 700"), DeviceError),
        (ValueError("RESOURCE_EXHAUSTED: Out of memory"), DeviceError),
        (ValueError("a barracuda has no legs"), ValueError),
    ],
)
def test_a_worker_tells_its_devices_errors_from_a_lifetimes(error, raised, monkeypatch):
    monkeypatch.setattr(lifetime, "train_lifetime", mock.Mock(side_effect=error))
    with pytest.raises(raised, match=str(error)):
        run_job((pickle.dumps(JOB), Shared(600)), WorkerContext(0, 1, print))


def test_a_worker_that_finds_no_gpu_does_not_train_on_the_cpu_instead():
    with pytest.raises(DeviceUnusable, match="no accelerator"):
        run_job((pickle.dumps(JOB), Shared(600, on_accelerators=True)), WorkerContext(0, 1, print))


@pytest.mark.parametrize(
    ("device", "gpus", "settings", "expected"),
    [
        ("NVIDIA H100", "0", {}, 8),
        ("NVIDIA H100", "0,1,2", {}, 9),
        ("NVIDIA H100", "0,1,2,3,4,5", {}, 12),
        ("TPU v5", "", {}, 1),
        ("cpu", "0,1,2", {}, 10),
        ("cpu", "0", {"count": 7}, 7),
        ("Ray's GPUs", "0,1", {"executor": "ray", "gpus": 0.5}, 4),
        ("Ray's GPUs", "0,1", {"executor": "ray", "gpus": 0.5, "cpus": 4}, 2),
    ],
)
def test_the_count_of_workers_follows_the_devices(device, gpus, settings, expected, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
    monkeypatch.setattr("lerl.common.machine.available_cores", lambda: 10)
    monkeypatch.setattr("lerl.common.workers.ray_cluster._address", lambda: None)
    assert count_workers(Workers(**{"count": "auto"} | settings), device) == expected


def test_without_ray_the_install_command_is_given(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InputError, match="pip install"), open_workers(Workers(executor="ray"), 1):
        pass


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Ray's clusters need Linux")
def test_a_run_on_two_nodes_survives_the_loss_of_one(tmp_path, quick_compilation):
    (tmp_path / "sitecustomize.py").write_text(GATE)
    words = command("darlei", tmp_path / "run", "gin_configs/darlei/demo.gin", TINY)
    with no_cluster() as alone:
        gated = {"PYTHONPATH": f"{tmp_path}:{alone['PYTHONPATH']}"}
        with (
            ray_node(alone | gated, "--num-cpus=1") as (_, joined),
            ray_node(joined | {"DOOMED": "1"}, "--num-cpus=1") as (doomed, _),
            running(words, env=joined | quick_compilation, stderr=subprocess.PIPE) as run,
        ):
            wait_until(lambda: (tmp_path / "taken").exists() or run.poll() is not None)
            kill_family(doomed)
            errors = run.communicate(timeout=900)[1]
    assert run.returncode == 0, errors
    assert errors.count("its worker was lost by Ray") == 1
    lines = (tmp_path / "run/individuals.jsonl").read_text().splitlines()
    records = sorted((line["id"], line["status"]) for line in map(json.loads, lines))
    assert records == [(0, "ok"), (1, "ok"), (2, "ok")]
