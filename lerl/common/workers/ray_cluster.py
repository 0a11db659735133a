"""Joins a Ray cluster, or starts one on loopback. It owns every workaround for Ray.

`python -m lerl.experiment.ray_cluster FLAGS` is `ray start FLAGS`, with the same workarounds.
"""

import contextlib
import functools
import logging
import os
import signal
import socket
import subprocess
import sys
import urllib.parse
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import psutil
import ray
from ray._private import node, ray_constants, services, utils

from lerl.common import machine, stopping
from lerl.common.errors import InputError
from lerl.common.workers import reaper
from lerl.common.workers.executor import Executor

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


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
    """How many fit on the nodes that are there, or on the Ray that this machine would start."""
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
    """Ray's processes inherit this mask, so a stop signal to the group is ours alone to handle."""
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
    """`ray start`, with this process's flags."""
    from ray.scripts.scripts import start

    with _private(is_loopback=any(flag.rpartition("=")[2] in _LOOPBACK for flag in sys.argv)):
        start(prog_name="python -m lerl.experiment.ray_cluster")
