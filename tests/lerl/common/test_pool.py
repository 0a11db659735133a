"""Workers that die and hang, as real processes here and on a real Ray."""

import contextlib
import json
import multiprocessing
import os
import signal
import subprocess
import sys

import psutil
import pytest

from lerl.common import machine
from lerl.common.errors import RunError
from lerl.common.runs.directory import RunDirectory
from lerl.common.stopping import exit_status
from lerl.common.workers.pool import Pool
from lerl.common.workers.processes import local_processes
from tests.lerl.common.chores import WORK, tries
from tests.processes import (
    family,
    has_ended,
    no_cluster,
    ray_node,
    running,
    wait_until,
)

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="some promises are Linux's"),
    pytest.mark.usefixtures("all_cores"),
]


@pytest.fixture
def alone():
    with no_cluster() as variables:
        yield variables


@pytest.fixture(scope="module")
def cluster():
    """One node, with two GPUs that are only counted."""
    with no_cluster() as variables:
        variables["CUDA_VISIBLE_DEVICES"] = "5,6"
        with ray_node(variables, "--num-cpus=2", "--num-gpus=2") as (_, joined):
            yield joined


def coordinator(variables, folder, *chores, **settings):
    command = [sys.executable, "-m", "tests.lerl.common.chores", folder, json.dumps(settings)]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return running([*command, *chores], env=variables, **output)


def outcomes(process):
    printed, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors
    return json.loads(printed.splitlines()[-1])


def all_have_ended(pids):
    return all(has_ended(process) for process in psutil.process_iter() if process.pid in pids)


@pytest.mark.parametrize(
    ("executor", "place", "timeout"),
    [("local", "alone", 2), pytest.param("ray", "cluster", 5, marks=pytest.mark.slow)],
)
def test_a_worker_that_dies_or_hangs_is_replaced(executor, place, timeout, tmp_path, request):
    chores = ("die", "always_die", "freeze", "hold_the_gil", "raise")
    settings = {"executor": executor, "count": 2, "tries": 2, "timeout": timeout}
    with coordinator(request.getfixturevalue(place), tmp_path, *chores, **settings) as process:
        ended = outcomes(process)
    assert [len(tries(tmp_path, chore)) for chore in chores] == [2, 2, 2, 2, 1]
    assert "cores" in ended["die"]
    assert "cores" in ended["freeze"]
    assert ended["always_die"].startswith("its worker was killed by SIGKILL")
    assert ended["hold_the_gil"] == (
        f"its worker hung: no sign of life for {timeout} s (Workers.timeout), on try 2 of 2"
    )
    assert ended["raise"] == "ValueError: no room"
    wait_until(lambda: all(all_have_ended(tries(tmp_path, chore)) for chore in chores))


@pytest.mark.slow
def test_a_stopped_actor_has_hung_too_and_the_wait_for_its_room_is_announced(cluster, tmp_path):
    settings = {"executor": "ray", "count": 2, "cpus": 2, "timeout": 5}
    with coordinator(cluster, tmp_path, "freeze_actor", "next", **settings) as process:
        errors = process.communicate(timeout=600)[1]
    assert process.returncode == 0, errors
    assert "freeze_actor: its worker hung" in errors
    assert "of 2 workers are waiting for Ray" in errors
    wait_until(lambda: all_have_ended(tries(tmp_path, "freeze_actor")))


def test_a_worker_that_died_while_idle_costs_no_try(tmp_path):
    with Pool(local_processes(WORK, 1), 1, tries=1) as pool:
        pool.submit("first", (tmp_path, "first"))
        wait_until(lambda: pool.collect(0.1))
        (idle,) = tries(tmp_path, "first")
        os.kill(idle, signal.SIGKILL)
        wait_until(lambda: all_have_ended([idle]))
        pool.submit("second", (tmp_path, "second"))
        assert "cores" in wait_until(lambda: pool.collect(0.1))["second"]
        pool.submit("third", lambda: None)
        assert "cannot be sent to a worker" in pool.collect(0.1)["third"].reason
    assert multiprocessing.active_children() == []


def test_workers_that_cannot_start_fail_no_task():
    with Pool(local_processes("absent:work", 1), 1, tries=1) as pool:
        pool.submit("task", None)
        with pytest.raises(RunError, match="Workers cannot start"):
            wait_until(lambda: pool.collect(0.1))


def outcome(pool, folder, chore):
    pool.submit(chore, (folder, chore))
    return wait_until(lambda: pool.collect(0.1))[chore]


def test_after_a_device_error_a_new_process_tries_and_a_dead_device_ends_the_run(tmp_path):
    with Pool(local_processes(WORK, 1), 1, tries=2) as pool:
        assert "cores" in outcome(pool, tmp_path, "spoil_1")
        reason = "its worker had a device error (an illegal memory access), on try 2 of 2"
        assert outcome(pool, tmp_path, "spoil_2").reason == reason
        with pytest.raises(RunError, match=r"4 times in a row.*illegal memory access"):
            outcome(pool, tmp_path, "spoil_3")


def test_running_out_of_memory_fails_no_task_and_gets_one_message(tmp_path, capfd):
    def in_a_worker():
        with Pool(local_processes(WORK, 1), 1, tries=2) as pool:
            outcome(pool, tmp_path, "allocate")

    for work in (in_a_worker, lambda: bytearray(2**60)):
        assert exit_status(work) == 1
        (line,) = capfd.readouterr().err.splitlines()
        assert line.startswith("error: Memory ran out (MemoryError")


def test_a_device_that_cannot_be_used_ends_the_run_and_fails_no_task(tmp_path):
    with (
        Pool(local_processes(WORK, 1), 1, tries=1) as pool,
        pytest.raises(RunError, match=r"3 times in a row.*fallen off the bus"),
    ):
        outcome(pool, tmp_path, "no_device")


def test_on_accelerators_a_worker_that_keeps_crashing_ends_the_run(tmp_path):
    with Pool(local_processes(WORK, 1), 1, tries=2, on_accelerators=True) as pool:
        assert "SIGKILL" in outcome(pool, tmp_path, "always_die").reason
        with pytest.raises(RunError, match=r"4 times in a row.*it was killed by SIGKILL"):
            outcome(pool, tmp_path, "always_die")


def test_local_workers_divide_the_cores_and_the_visible_gpus(alone, tmp_path):
    chores = [f"meet_{number}_of_3" for number in range(3)]
    with coordinator(
        alone | {"CUDA_VISIBLE_DEVICES": "5,6"}, tmp_path, *chores, count=3
    ) as process:
        shares = sorted(tuple(share.values()) for share in outcomes(process).values())
    cores = [machine.share_of(machine.allowed_cores(), number, 3) for number in range(3)]
    assert shares == sorted(zip(cores, "565", ["0.375", "0.75", "0.375"], strict=True))


def test_ray_workers_get_what_they_ask_for_and_the_users_code(cluster, tmp_path):
    chores = ["meet_1_of_2", "meet_2_of_2", "mine"]
    with coordinator(cluster, tmp_path, *chores, executor="ray", count=2, gpus=0.5) as process:
        ended = outcomes(process)
    assert ended.pop("mine") == "my own"
    cores, gpus, fractions = zip(*(share.values() for share in ended.values()), strict=True)
    assert [len(each) for each in cores] == [1, 1]
    assert cores[0] != cores[1] or machine.available_cores() == 1
    assert set(gpus) <= {"5", "6"}
    assert fractions == ("0.375", "0.375")


@pytest.mark.parametrize(
    ("place", "variables", "message"),
    [
        ("alone", {}, "No Ray node can meet Workers.cpus = 1 and Workers.gpus = 99"),
        ("cluster", {}, "The nodes have 2 CPUs and 2 GPUs"),
        ("alone", {"RAY_ADDRESS": "auto"}, "no Ray has been started"),
    ],
)
def test_what_ray_would_wait_for_in_vain_is_refused(place, variables, message, tmp_path, request):
    variables = request.getfixturevalue(place) | variables
    with coordinator(variables, tmp_path, "chore", executor="ray", gpus=99) as process:
        assert message in process.communicate(timeout=600)[1]
    assert process.returncode == 2


@pytest.mark.parametrize(
    ("executor", "place", "number"),
    [
        ("local", "alone", signal.SIGKILL),
        ("ray", "cluster", signal.SIGKILL),
        ("ray", "alone", signal.SIGKILL),
        ("ray", "alone", signal.SIGUSR1),
    ],
)
def test_nothing_outlives_the_coordinator(executor, place, number, tmp_path, request):
    variables = request.getfixturevalue(place)
    with coordinator(variables, tmp_path, "freeze", executor=executor) as process:
        (frozen,) = map(psutil.Process, wait_until(lambda: tries(tmp_path, "freeze")))
        wait_until(lambda: frozen.status() == psutil.STATUS_STOPPED)
        started = [frozen, frozen.parent(), *family(process)]
        for each in started:
            with contextlib.suppress(psutil.NoSuchProcess):
                assert "dashboard.py" not in " ".join(each.cmdline())
                for connection in each.net_connections():
                    assert connection.laddr.ip in ("127.0.0.1", "::1", "::ffff:127.0.0.1")
        (os.kill if number == signal.SIGKILL else os.killpg)(process.pid, number)
        assert process.wait(timeout=600) in (-signal.SIGKILL, 128 + signal.SIGUSR1)
        wait_until(lambda: all(map(has_ended, started)))
        # Without a network, a Ray that sought its address outside would fall back to loopback.
        assert "Failed to determine local IP" not in process.stderr.read()


def test_cells_run_on_ray_and_keep_their_own_workers_off_it(cluster, tmp_path):
    command = [sys.executable, "-m", "tests.lerl.common.toy_system", "my sweep"]
    command += ["has_workers=1", "Workers.executor='ray'", "Workers.cpus=2"]
    with running(command, env=cluster, cwd=tmp_path) as process:
        assert process.wait(timeout=600) == 0
    for seed in (0, 1):
        cell = RunDirectory(tmp_path / f"my sweep/default/seed_{seed}").describe()
        assert cell["bindings"][-1] == "Workers.executor = 'local'"
        assert cell["cores"] == min(2, machine.available_cores())
