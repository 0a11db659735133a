"""Real processes for the tests of workers: commands, and Ray nodes on loopback."""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

REPOSITORY = Path(__file__).parents[1]
NODE = (
    *(sys.executable, "-m", "lerl.experiment.ray_cluster", "--block"),
    *("--node-ip-address=127.0.0.1", "--object-store-memory=100000000"),
    *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
)
HEAD = ("--head", "--port=0")


def wait_until(is_so, seconds=600):
    deadline = time.monotonic() + seconds
    while not (found := is_so()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


def kill_family(process):
    if process.poll() is None:
        for member in [process, *family(process)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(command, text=True, process_group=0, **options) as process:
        try:
            yield process
        finally:
            kill_family(process)


@contextlib.contextmanager
def no_cluster():
    """Variables under which no Ray is found. A socket's path must be shorter than pytest's are."""
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        yield os.environ | {
            "RAY_ADDRESS": "",
            "RAY_AUTH_TOKEN": secrets.token_hex(),  # Or Ray writes one in the home folder.
            "RAY_TMPDIR": folder,
            "RAY_enable_worker_prestart": "0",
            "RAY_prestart_worker_first_driver": "0",
        }


@contextlib.contextmanager
def ray_node(variables, *flags):
    """A head, or a node of the cluster that `variables` name. Gives it and that cluster's."""
    address = variables["RAY_ADDRESS"]
    role = [f"--address={address}"] if address else HEAD
    command = [*NODE, *role, *flags]
    folder = Path(variables["RAY_TMPDIR"])
    environment = variables | {"PYTHONUNBUFFERED": "1"}
    with running(command, env=environment, cwd=folder, stdout=subprocess.PIPE) as node:
        assert any("Ray runtime started" in line for line in node.stdout)
        written = folder / "ray/ray_current_cluster"
        yield (
            node,
            variables
            | {
                "RAY_ADDRESS": address
                or wait_until(lambda: written.exists() and written.read_text())
            },
        )
