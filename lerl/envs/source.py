"""Opens a run's environments on the host: inline, in a thread of their own, or in a process.

XLA chooses the thread from which a compiled loop calls the host, and members share the GIL. So an
environment that belongs to one thread needs the second, and a slow one gains from the third.
"""

import concurrent.futures
import contextlib
import dataclasses
import functools
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, Literal

import cloudpickle
import gymnasium
import numpy as np

from lerl.common.errors import RunError, in_one_line
from lerl.common.stopping import STOP_SIGNALS
from lerl.envs.gym import on_host
from lerl.envs.infos import numbers_in
from lerl.envs.spec import TimeStep
from lerl.envs.stepped import HostEnvironment, Joined, VectorEnvironment
from lerl.envs.wrappers import Statistics

Stepping = Literal["inline", "thread", "process"]
_SECONDS_TO_CLOSE = 2
# Not `multiprocessing`'s own start, which would run the user's script again in each process.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[3:]; from lerl.envs.source import serve; "
    "serve(*map(int, sys.argv[1:3]))"
)


@dataclasses.dataclass(frozen=True)
class Source:
    """How to make more of a run's environment, in this process or in another.

    Attributes:
        create: The user's function.
        stepping: Where the environments live.
        width: How many environments one call of `create` makes.
        steps_per_seed: As in `VectorEnvironment`.
        statistics: Those with which its normalisers start, if it has any.
        bindings: The lines of Gin for the user's own code, which a new process lacks.
        registered: The environment's entry in Gymnasium's registry, which it may lack too.
    """

    create: Callable[[], Any]
    stepping: Stepping = "inline"
    width: int = 1
    steps_per_seed: int = 0
    statistics: Statistics = dataclasses.field(default_factory=dict)
    bindings: tuple[str, ...] = ()
    registered: Any = None

    def open(self, count: int, cores: int) -> VectorEnvironment:
        """Returns `count` new environments, which may use that many `cores`."""
        if self.stepping == "inline":
            return self._open_here(count, cores)
        if self.stepping == "thread":
            return InThread(functools.partial(self._open_here, count, cores))
        sizes = self.process_sizes(count, cores)
        openers = (functools.partial(self._open_in_new_process, size) for size in sizes)
        parts = [InProcess(opener, self.steps_per_seed) for opener in openers]
        return parts[0] if len(parts) == 1 else Joined(parts, sizes)

    def process_sizes(self, count: int, cores: int) -> list[int]:
        """Returns how many of `count` environments each process holds, with one for each core."""
        width = min(self.width, count)
        processes = 1 if self.statistics else min(cores, count // width)  # They share those.
        return [width * len(range(part, count // width, processes)) for part in range(processes)]

    def open_one(self) -> HostEnvironment:
        """Returns a new environment in the calling thread."""
        environment = on_host(self.create())
        assert environment is not None
        return environment

    def _open_here(self, count: int, cores: int) -> VectorEnvironment:
        return self.open_one().widened(count, cores, self.open_one)

    def _open_in_new_process(self, count: int) -> VectorEnvironment:
        if self.bindings:
            from lerl.common.gin import registry  # Most processes need no Gin.

            registry.parse(self.bindings)
        if self.registered is not None:
            gymnasium.registry.setdefault(self.registered.id, self.registered)
        return self._open_here(count, 1)


class _Pipe:
    """Carries pickles both ways, with one system call for each."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming, self._outgoing = os.fdopen(incoming, "rb"), os.fdopen(outgoing, "wb")

    def send(self, message: Any) -> None:
        """Sends the message. If the other side has gone, the next `receive` tells."""
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(message, self._outgoing)
            self._outgoing.flush()

    def receive(self) -> Any:
        """Returns the next message, or None if the other side has gone."""
        try:
            return pickle.load(self._incoming)
        except (EOFError, pickle.UnpicklingError):
            return None

    def close(self) -> None:
        with self._incoming, contextlib.suppress(BrokenPipeError):
            self._outgoing.close()


class InThread(VectorEnvironment):
    """Environments that one thread makes, steps and closes."""

    def __init__(self, open_vector: Callable[[], VectorEnvironment]) -> None:
        self._thread = concurrent.futures.ThreadPoolExecutor(1)
        self._vector = self._thread.submit(open_vector).result()
        self.steps_per_seed = self._vector.steps_per_seed

    def reset(self, places: list[int], seeds: list[int] | None) -> list[np.ndarray]:
        return self._thread.submit(self._vector.reset, places, seeds).result()

    def send(self, actions: list[Any]) -> None:
        self._step = self._thread.submit(_step, self._vector, actions)

    def receive(self) -> Sequence[TimeStep]:
        return self._step.result()

    def normalisers(self) -> list[Sequence[Any]]:
        return self._vector.normalisers()

    def close(self) -> None:
        with self._thread:
            self._thread.submit(self._vector.close).result()


class InProcess(VectorEnvironment):
    """Environments in a process of their own, which ends when its pipe is closed."""

    def __init__(self, open_vector: Callable[[], VectorEnvironment], steps_per_seed: int) -> None:
        self.steps_per_seed, opener = steps_per_seed, cloudpickle.dumps(open_vector)
        (answers, answering), (questions, asking) = os.pipe(), os.pipe()
        self._pipe = _Pipe(answers, asking)
        with contextlib.closing(_Pipe(questions, answering)):
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(questions), str(answering), *sys.path],
                stdin=subprocess.DEVNULL,
                pass_fds=[questions, answering],
                # An environment that uses JAX must not claim most of the run's GPU.
                env={**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
                process_group=0,  # Ctrl-C is for the run to answer.
            )
        self._pipe.send(opener)

    def reset(self, places: list[int], seeds: list[int] | None) -> list[np.ndarray]:
        self._pipe.send((places, seeds))
        return list(_unpacked(*self._answer()))

    def send(self, actions: list[Any]) -> None:
        self._pipe.send(actions)

    def receive(self) -> list[TimeStep]:
        frames, signals = self._answer()
        return [TimeStep(f, *rest) for f, rest in zip(_unpacked(*frames), signals, strict=True)]

    def exchange_statistics(self, given: Statistics | None, frozen: bool) -> Statistics:
        self._pipe.send({"given": given, "frozen": frozen})
        return self._answer()

    def close(self) -> None:
        self._pipe.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_CLOSE)
        self._process.kill()
        self._process.wait()

    def _answer(self) -> Any:
        if (answer := self._pipe.receive()) is None:
            code = self._process.wait()
            raise RunError(f"An environment's process ended with the exit code {code}.")
        if isinstance(answer, bytes):
            raise pickle.loads(answer)
        return answer


def serve(questions: int, answers: int) -> None:
    """Answers an `InProcess` until it hangs up. A pickled exception is the last answer."""
    for number in STOP_SIGNALS:  # A scheduler sends them to every process of a job.
        signal.signal(number, signal.SIG_IGN)
    pipe = _Pipe(questions, answers)
    try:
        with contextlib.closing(pickle.loads(pipe.receive())()) as vector:
            while (question := pipe.receive()) is not None:
                if isinstance(question, tuple):
                    pipe.send(_packed(vector.reset(*question)))
                elif isinstance(question, dict):
                    pipe.send(vector.exchange_statistics(**question))
                else:
                    steps = _step(vector, question)
                    signals = [(*s[1:-1], s.info and numbers_in(s.info)) for s in steps]
                    pipe.send((_packed([step.frame for step in steps]), signals))
    except Exception as error:  # An environment is anyone's code.
        pipe.send(_pickled_error(error))


def _step(vector: VectorEnvironment, actions: list[Any]) -> Sequence[TimeStep]:
    vector.send(actions)
    return vector.receive()


def _packed(frames: Sequence[np.ndarray]) -> tuple[bytes, str, tuple[int, ...]]:
    """Returns frames as plain bytes, which are pickled several times as fast as small arrays."""
    return b"".join([frame.tobytes() for frame in frames]), frames[0].dtype.str, frames[0].shape


def _unpacked(raw: bytes, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    return np.frombuffer(raw, dtype).reshape(-1, *shape)


def _pickled_error(error: Exception) -> bytes:
    """Returns the error with its traceback as a note, or its text if it cannot be pickled."""
    note = f"In the environment's process:\n{''.join(traceback.format_exception(error)).rstrip()}"
    error.add_note(note)
    try:
        pickle.loads(pickled := cloudpickle.dumps(error))
    except Exception:
        stand_in = RuntimeError(in_one_line(error))
        stand_in.add_note(note)
        return pickle.dumps(stand_in)
    return pickled
