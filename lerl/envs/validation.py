"""Plays a few steps of a Gymnasium environment before a run.

So a fault shows at once, and we learn where the environment can be stepped, and how slow it is.
"""

import concurrent.futures
import contextlib
import dataclasses
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from lerl.common.errors import InputError, in_one_line
from lerl.envs.adapt import closing_environments, open_environment
from lerl.envs.gym import OLD_API_ADVICE, GymnasiumEnvironment
from lerl.envs.interface import Spec
from lerl.envs.source import Source
from lerl.envs.stepped import Copies, VectorEnvironment

_STEPS = 100
_SIGNS_OF_THE_OLD_API = r"expected 5, got 4|unexpected keyword argument '(seed|options)'"


class Trial(NamedTuple):
    """What the first steps of an environment showed."""

    played: list[bytes] | None  # What they led to, if that is the same every time.
    seconds_per_step: float
    is_bound_to_thread: bool
    uses_jax: bool
    warnings: list[str]


def try_environment(create: Callable[[], Any]) -> Trial:
    """Plays new copies of a Gymnasium environment, and refuses one that cannot work."""

    def opened() -> GymnasiumEnvironment:
        return cast(GymnasiumEnvironment, open_environment(create))

    def play(environment: GymnasiumEnvironment) -> list[bytes]:
        return _play(Copies([environment]), environment.spec)

    with closing_environments():
        first, second = opened(), opened()
        name = first.spec.name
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
        is_bound, uses_jax, warnings = elsewhere is None, again is None, []
        if (elsewhere or play(opened())) != played:
            warning = (
                f"Warning: {name} ignores its seed. The same seed and actions gave two different "
                "episodes, so this run cannot be repeated. Take all randomness from the "
                "environment's `np_random`, and call `super().reset(seed=seed)`."
            )
            return Trial(None, seconds, is_bound, uses_jax, [warning])
        if (again or play(first)) != played:
            warnings.append(
                f"Warning: {name} keeps state from one seeded reset to the next, as the running "
                "statistics of NormalizeObservation and NormalizeReward do. That state is not "
                "stored, and members do not each keep their own. So `evaluate` and a resumed run "
                "start it afresh, and may score otherwise. Scale by fixed numbers instead."
            )
        return Trial(played, seconds, is_bound, uses_jax, warnings)


def fault_in_a_process(source: Source, spec: Spec, trial: Trial) -> str | None:
    """Says why a new process cannot stand in for this one, or returns None if it can."""
    try:
        with contextlib.closing(dataclasses.replace(source, stepping="process").open(1, 1)) as one:
            played = _play(one, spec)
    except Exception as error:  # Pickling anyone's code may raise anything.
        return in_one_line(error.__cause__ or error).rstrip(".")
    return None if trial.played in (played, None) else "it plays other episodes there"


def _play(environment: VectorEnvironment, spec: Spec) -> list[bytes]:
    """Returns what the same seed and actions lead to. As bytes, NaN equals itself."""
    try:
        seen: list[Any] = environment.reset([0], [0])
        for action in spec.random_actions(_STEPS):
            environment.send([action])
            (timestep,) = environment.receive()
            seen += timestep
            if timestep.terminated or timestep.truncated:
                seen += environment.reset([0], None)
    except InputError:
        raise
    except Exception as error:  # An environment is anyone's code.
        cause = in_one_line(error).rstrip(".")
        advice = f" {OLD_API_ADVICE}" if re.search(_SIGNS_OF_THE_OLD_API, cause) else ""
        raise InputError(f"{spec.name} failed in its first steps: {cause}.{advice}") from error
    return [np.asarray(each).tobytes() for each in seen]
