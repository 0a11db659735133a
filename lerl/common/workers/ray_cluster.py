"""Runs workers on Ray, in a cluster that it joins or in one that it starts on loopback.

An actor holds a worker's CPUs and GPUs, and runs the same `Process` as a local pool does. So the
work starts in a fresh process with its devices set, and can be ended whatever it does.

Every workaround for Ray is in this file. `python -m lerl.experiment.ray_cluster FLAGS` is
`ray start FLAGS` with the same workarounds.
"""

import contextlib
import functools
import itertools
import logging
import math
import os
import signal
import site
import socket
import subprocess
import sys
import tempfile
import urllib.parse
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import filelock
import psutil
import ray
from ray._private import node, ray_constants, services, utils

from lerl.common import machine, stopping
from lerl.common.errors import InputError
from lerl.common.workers import processes, reaper
from lerl.common.workers.executor import Executor
from lerl.common.workers.processes import Worker, WorkerLost

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_PASSED_ON = ("JAX_", "XLA_", "MUJOCO_")  # The variables that a worker takes from the head.


@contextlib.contextmanager
def connected(executor: Executor) -> Iterator[None]:
    """Uses the Ray that the program has joined, or else the cluster's, or else one of its own."""
    with contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            stack.enter_context(_joined(address) if (address := _address()) else _started())
        _check_request(executor, _nodes())
        yield


def check_request(executor: Executor) -> None:
    """Refuses a request that no node can meet, for which Ray would wait for ever."""
    if ray.is_initialized() or _address():
        with connected(executor):
            return
    _check_request(executor, [_this_machine()])


def room_for_workers(executor: Executor) -> int:
    """Counts the workers that fit on the cluster, or on the Ray that this machine would start."""
    nodes: Sequence[Mapping[str, float]] = [_this_machine()]
    if ray.is_initialized() or _address():
        with connected(executor):
            nodes = _nodes()
    asked = {"CPU": executor.cpus, "GPU": executor.gpus}
    room = (min(each.get(kind, 0) / n for kind, n in asked.items() if n) for each in nodes)
    return max(sum(map(int, room)), 1)


def _nodes() -> list[Mapping[str, float]]:
    return [each["Resources"] for each in ray.nodes() if each["Alive"]]


def _address() -> str | None:
    return os.environ.get("RAY_ADDRESS") or utils.read_ray_address()


def _this_machine() -> dict[str, int]:
    return {"CPU": machine.available_cores(), "GPU": len(machine.visible_gpus())}


@contextlib.contextmanager
def _started() -> Iterator[None]:
    cpus, gpus = _this_machine().values()
    children = functools.partial(psutil.Process().children, recursive=True)
    earlier = set(children())
    with _session("local", True, num_cpus=cpus, num_gpus=gpus, include_dashboard=False):
        # Most of Ray dies with this process, but the raylet's agents would stay for a minute.
        started = [str(process.pid) for process in set(children()) - earlier]
        command = [sys.executable, "-P", reaper.__file__, *started]
        with _shielded():
            waiting = subprocess.Popen(command, stdin=subprocess.PIPE)
        try:
            yield
        finally:
            ray.shutdown()
            waiting.communicate()


def _joined(address: str) -> contextlib.AbstractContextManager[None]:
    if address == "auto" and not (address := utils.read_ray_address()):
        raise InputError("RAY_ADDRESS is auto, but no Ray has been started on this machine.")
    if "://" in address:
        raise InputError(f"RAY_ADDRESS must be the head's HOST:PORT, not {address}.")
    try:  # Ray itself would try for minutes.
        head = urllib.parse.urlsplit(f"//{address}")
        socket.create_connection((head.hostname, head.port or 0), timeout=10).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Ray cluster answers at {address} ({error}). Set RAY_ADDRESS to its head's "
            "HOST:PORT, or unset it and run `ray stop` to have a local Ray started."
        ) from None
    return _session(address, head.hostname in _LOOPBACK)


@contextlib.contextmanager
def _session(address: str, is_loopback: bool, **options: Any) -> Iterator[None]:
    with _private(is_loopback):
        try:
            with _shielded(), warnings.catch_warnings():
                # JAX warns of every fork, though Ray's are followed by an exec.
                warnings.filterwarnings("ignore", "os.fork", RuntimeWarning)
                ray.init(address, logging_level=logging.ERROR, **options)
        except (ConnectionError, RuntimeError) as error:
            raise InputError(f"Cannot use Ray at {address}: {error}") from None
        try:
            yield
        finally:
            ray.shutdown()


@contextlib.contextmanager
def _private(is_loopback: bool) -> Iterator[None]:
    """Keeps Ray from addressing anything outside the cluster."""
    variables = {"RAY_USAGE_STATS_ENABLED": "0"}
    with contextlib.ExitStack() as stack:
        # With the dashboard and usage reports both off, Ray still starts the dashboard's process.
        # That asks three clouds' metadata servers where it is, and reports that reports are off.
        stack.enter_context(mock.patch.object(node.Node, "start_api_server"))
        # Nothing here uses `ray://`, whose fixed port two clusters on one machine would fight for.
        stack.enter_context(mock.patch.object(node.Node, "start_ray_client_server"))
        if is_loopback:
            # Otherwise Ray replaces 127.0.0.1 with the address from which it would reach 8.8.8.8.
            # The variable tells the processes that it starts; this one has already read it.
            variables[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
            probe = "node_ip_address_from_perspective"
            stack.enter_context(mock.patch.object(services, probe, return_value=_LOOPBACK[0]))
        stack.enter_context(mock.patch.dict(os.environ, variables))
        yield


@contextlib.contextmanager
def _shielded() -> Iterator[None]:
    """Blocks stop signals while Ray's processes start.

    They inherit the mask, so a signal to the group is ours alone to handle.
    """
    handler = signal.getsignal(signal.SIGTERM)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, stopping.STOP_SIGNALS)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is not handler:  # Ray has put in its own.
            signal.signal(signal.SIGTERM, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _check_request(executor: Executor, nodes: Sequence[Mapping[str, float]]) -> None:
    sizes = sorted({(each.get("CPU", 0), each.get("GPU", 0)) for each in nodes})
    if not any(cpus >= executor.cpus and gpus >= executor.gpus for cpus, gpus in sizes):
        offered = "; ".join(f"{cpus:g} CPUs and {gpus:g} GPUs" for cpus, gpus in sizes)
        raise InputError(
            f"No Ray node can meet Workers.cpus = {executor.cpus:g} and Workers.gpus = "
            f"{executor.gpus:g}. The nodes have {offered}."
        )


def start_node() -> None:
    """Runs `ray start`, with this process's flags."""
    from ray.scripts.scripts import start

    with _private(is_loopback=any(flag.rpartition("=")[2] in _LOOPBACK for flag in sys.argv)):
        start(prog_name="python -m lerl.experiment.ray_cluster")


class _RuntimeEnvironment(NamedTuple):
    """Holds what a local worker would have inherited."""

    folder: Path
    import_path: list[str]
    sources: dict[Path, bytes]
    variables: dict[str, str]

    @classmethod
    def here(cls) -> "_RuntimeEnvironment":
        variables = {name: text for name, text in os.environ.items() if name.startswith(_PASSED_ON)}
        variables.pop("JAX_PLATFORMS", None)  # The head may have other devices than the nodes.
        import_path = [str(Path(entry).absolute()) for entry in sys.path]
        return cls(Path.cwd(), import_path, dict(_users_sources()), variables)

    def apply(self, scratch: Path) -> None:
        """Puts it in force. Copies in `scratch` serve a node that lacks the user's own files."""
        with contextlib.suppress(OSError):
            os.chdir(self.folder)
        for name, source in self.sources.items():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).write_bytes(source)
        sys.path += [*self.import_path, str(scratch)]
        os.environ.update(self.variables)


@contextlib.contextmanager
def ray_processes(work: str, executor: Executor) -> Iterator[Callable[[int], Worker]]:
    """Gives the function that starts a worker by its number."""
    with connected(executor):
        # Two calls at once, so that one can stop the process while another waits for its message.
        host = ray.remote(_RayActor).options(
            num_cpus=executor.cpus, num_gpus=executor.gpus, max_concurrency=2
        )
        environment = _RuntimeEnvironment.here()
        yield lambda number: _RayWorker(host.remote(work, number, environment))


class _RayWorker:
    """Serves as the `Worker` that stands for a `_RayActor`."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor
        self._is_placed = False

    def wait_for_resources(self) -> None:
        self._call("wait_for_resources")
        self._is_placed = True

    def send(self, task: bytes) -> None:
        self._call("send", task)

    def receive(self) -> bytes:
        return self._call("receive")

    def stop(self, grace: float = 0) -> None:
        if grace and self._is_placed:
            ray.wait([self._actor.stop.remote(grace)], timeout=grace)
        ray.kill(self._actor)

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return ray.get(getattr(self._actor, method).remote(*arguments))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:
            last_line = str(error).strip().splitlines()[-1].strip().rstrip(".")
            raise WorkerLost(f"was lost by Ray ({last_line})") from None


class _RayActor(processes.Process):
    def __init__(self, work: str, number: int, environment: _RuntimeEnvironment) -> None:
        processes.die_with_parent()
        context = ray.get_runtime_context()
        scratch = Path(context.get_temp_dir(), context.get_session_name())
        environment.apply(Path(tempfile.mkdtemp(prefix="sources-", dir=scratch)))
        granted = context.get_assigned_resources()
        if gpus := context.get_accelerator_ids().get("GPU"):
            os.environ.update(machine.gpu_variables(gpus, min(granted["GPU"], 1), os.environ))
        else:
            os.environ.update(CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
        self._cores = _claim_cores(math.ceil(granted["CPU"]), scratch)
        super().__init__(work, number, functools.partial(machine.pin_to_cores, list(self._cores)))


def _claim_cores(count: int, folder: Path) -> dict[int, filelock.BaseFileLock]:
    """Claims this node's least claimed cores, each for as long as its lock lives.

    Ray counts cores but assigns none, and XLA would start a thread for each that it finds.
    """
    cores = machine.allowed_cores()
    claimed: dict[int, filelock.BaseFileLock] = {}
    for depth in itertools.count():
        for core in (core for core in cores if core not in claimed):
            lock = filelock.FileLock(folder / f"core-{core}-{depth}.lock", thread_local=False)
            with contextlib.suppress(filelock.Timeout):
                claimed[core] = lock.acquire(blocking=False).lock
            if len(claimed) == min(count, len(cores)):
                return claimed
    raise AssertionError


def _users_sources() -> Iterator[tuple[Path, bytes]]:
    """Yields the source of each loaded module that is neither installed nor ours, by its path."""
    installed = (sys.prefix, sys.base_prefix, site.getusersitepackages())
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if spec is None or spec.name != name or name.partition(".")[0] in ("lerl", "darlei"):
            continue
        file = Path(spec.origin or "")
        if file.suffix == ".py" and not any(map(file.is_relative_to, installed)) and file.is_file():
            place = Path(*name.split("."))
            is_package = spec.submodule_search_locations is not None
            yield place / file.name if is_package else place.with_suffix(".py"), file.read_bytes()
