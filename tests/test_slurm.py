"""The SLURM example, in real bash, with stand-ins for `srun` and `scontrol`."""

import os
import signal
import sys

import pytest

from tests.processes import REPOSITORY, family, has_ended, running, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="SLURM runs on Linux")

STAND_INS = {
    # The real one also passes SIGUSR1 on to its task.
    "srun": 'while [[ $1 == --* ]]; do flags+=" $1"; shift; done; FLAGS=$flags exec "$@"',
    "scontrol": 'if [[ $1 == show ]]; then tr , "\\n" <<<"$3"; else echo "$@" >>asked; fi',
    "python": 'echo "${FLAGS##* } $* ${#RAY_AUTH_TOKEN}" >>ray; exec sleep 1000',
}
# Stops as the commands do. It ends by itself once there is a file that holds its status.
COMMAND = """
import os, pathlib, sys, time
from lerl.common import stopping
from lerl.common.stopping import exit_status

def work():
    with stopping.deferring_signals():
        pathlib.Path("started").write_text(repr([os.environ.get("RAY_ADDRESS"), *sys.argv[1:]]))
        while not os.path.exists("status"):
            stopping.raise_if_stopped()
            time.sleep(0.05)

if status := exit_status(work):
    time.sleep(0.5)
    pathlib.Path("asked").write_text("saved\\n")
sys.exit(status or int(pathlib.Path("status").read_text()))
"""
AWKWARD = ["--gin_bindings=Task.name='flat'", "two  words; $(touch hacked) *"]


@pytest.fixture
def job(tmp_path):
    for name, text in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{text}\n")
        (tmp_path / name).chmod(0o755)

    def submit(nodes="a"):
        variables = {"SLURM_JOB_ID": "42", "SLURM_JOB_NODELIST": nodes, "RAY_START_SECONDS": "0"}
        variables |= {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        script = REPOSITORY / "examples/slurm/requeue.sbatch"
        command = ["bash", script, sys.executable, "-c", COMMAND, *AWKWARD]
        return running(command, cwd=tmp_path, env=variables)

    return submit


def test_a_warning_stops_the_run_and_only_then_requeues_the_job(job, tmp_path):
    with job() as script:
        wait_until((tmp_path / "started").exists)
        script.send_signal(signal.SIGUSR1)
        assert script.wait(timeout=600) == 0
    assert (tmp_path / "asked").read_text() == "saved\nrequeue 42\n"
    assert (tmp_path / "started").read_text() == repr([None, *AWKWARD])


@pytest.mark.parametrize("status", [0, 2])
def test_a_run_that_ends_by_itself_is_not_requeued(status, job, tmp_path):
    (tmp_path / "status").write_text(str(status))
    with job() as script:
        assert script.wait(timeout=600) == status
    assert not (tmp_path / "asked").exists()


def test_several_nodes_become_a_ray_cluster_that_ends_with_the_job(job, tmp_path):
    ray = tmp_path / "ray"
    with job("a,b") as script:
        wait_until(lambda: ray.exists() and ray.read_text().count("\n") == 2)
        wait_until((tmp_path / "started").exists)
        steps = family(script)
        script.send_signal(signal.SIGUSR1)
        assert script.wait(timeout=600) == 0
        wait_until(lambda: all(map(has_ended, steps)))
    start = "-m lerl.experiment.ray_cluster --block --num-cpus=1"
    assert sorted(ray.read_text().splitlines()) == [
        f"--nodelist=a {start} --head --port=20042 64",
        f"--nodelist=b {start} --address=a:20042 64",
    ]
    assert (tmp_path / "started").read_text() == repr(["a:20042", *AWKWARD])
