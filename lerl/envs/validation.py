"""Plays a few steps of a Gymnasium environment before a run.

So a fault shows at once, and we learn where the environment can be stepped, and how slow it is.
"""

import concurrent.futures
import contextlib
import dataclasses
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from lerl.common.errors import InputError, in_one_line
from lerl.envs.adapt import closing_environments, open_environment
from lerl.envs.gym import OLD_API_ADVICE, GymnasiumEnvironment
from lerl.envs.interface import Spec
from lerl.envs.source import Source
from lerl.envs.stepped import Copies, VectorEnvironment
from lerl.envs.wrappers import Statistics, read_statistics

_STEPS = 100
_SIGNS_OF_THE_OLD_API = r"expected 5, got 4|unexpected keyword argument '(seed|options)'"


class Trial(NamedTuple):
    """What the first steps of an environment showed."""

    played: list[bytes] | None  # What they led to, if that is the same every time.
    seconds_per_step: float
    is_bound_to_thread: bool
    uses_jax: bool
    statistics: Statistics  # Those with which its normalisers start.
    warnings: list[str]


def try_environment(create: Callable[[], Any]) -> Trial:
    """Plays new copies of a Gymnasium environment, and refuses one that cannot work."""

    def opened() -> GymnasiumEnvironment:
        return cast(GymnasiumEnvironment, open_environment(create))

    def play(environment: GymnasiumEnvironment) -> list[bytes]:
        return list(_play(Copies([environment]), environment.spec, statistics))

    with closing_environments():
        first, second = opened(), opened()
        name, statistics = first.spec.name, read_statistics(first.normalisers()[0])
        if second.gymnasium.unwrapped is first.gymnasium.unwrapped:
            raise InputError(
                f"The function that creates {name} returns the same environment each time. It "
                "must make a new one, since each member needs its own."
            )
        played, elsewhere, again = play(first), None, None
        with contextlib.suppress(InputError), concurrent.futures.ThreadPoolExecutor(1) as thread:
            elsewhere = thread.submit(play, second).result()
        started = time.monotonic()
        with contextlib.suppress(InputError), jax.transfer_guard("disallow_explicit"):
            again = play(first)
        seconds = (time.monotonic() - started) / _STEPS / first.width
        found = seconds, elsewhere is None, again is None, statistics
        pair = (_play(Copies([opened()]), first.spec, statistics) for _ in range(2))
        # In turns, so that a generator which the copies share shows.
        if any(one != other for one, other in zip(*pair, strict=False)):
            warning = (
                f"Warning: {name} ignores its seed, or takes its randomness from a global "
                "generator. The same seed and actions gave two different episodes, so this run "
                "cannot be repeated. Take all randomness from the environment's `np_random`, and "
                "call `super().reset(seed=seed)`."
            )
            return Trial(None, *found, [warning])
        if (again or play(first)) != played:
            warning = (
                f"Warning: {name} keeps state of its own from one seeded reset to the next. That "
                "state is not stored, so `evaluate` and a resumed run start it afresh, and may "
                "score otherwise."
            )
            return Trial(played, *found, [warning])
        return Trial(played, *found, [])


def fault_in_a_process(source: Source, spec: Spec, trial: Trial) -> str | None:
    """Says why a new process cannot stand in for this one, or returns None if it can."""
    try:
        with contextlib.closing(dataclasses.replace(source, stepping="process").open(1, 1)) as one:
            played = list(_play(one, spec, trial.statistics))
    except Exception as error:  # Pickling anyone's code may raise anything.
        return in_one_line(error.__cause__ or error).rstrip(".")
    return None if trial.played in (played, None) else "it plays other episodes there"


def _play(environment: VectorEnvironment, spec: Spec, statistics: Statistics) -> Iterator[bytes]:
    """Yields what the same seed and actions lead to at each step. As bytes, NaN equals itself."""

    def as_bytes(values: Any) -> bytes:
        return b"".join(np.asarray(value).tobytes() for value in values if value is not None)

    try:
        environment.exchange_statistics(statistics, False)
        yield as_bytes(environment.reset([0], [0]))
        for action in spec.random_actions(_STEPS):
            environment.send([action])
            (timestep,) = environment.receive()
            yield as_bytes([*timestep, *(environment.reset([0], None) if timestep.is_last else ())])
    except InputError:
        raise
    except Exception as error:  # An environment is anyone's code.
        cause = in_one_line(error).rstrip(".")
        advice = f" {OLD_API_ADVICE}" if re.search(_SIGNS_OF_THE_OLD_API, cause) else ""
        raise InputError(f"{spec.name} failed in its first steps: {cause}.{advice}") from error
