"""Plays an environment at random before a run.

So a fault shows at once, and we learn where it can be stepped, how slow it is, and how large its
rewards are.
"""

import concurrent.futures
import contextlib
import dataclasses
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from lerl.common.errors import InputError, in_one_line
from lerl.envs.compiled import CompiledBatch, CompiledEnvironment
from lerl.envs.gym import OLD_API_ADVICE, GymnasiumEnvironment
from lerl.envs.opening import closing_environments, open_environment
from lerl.envs.source import Source
from lerl.envs.spec import Spec
from lerl.envs.stepped import Copies, HostEnvironment, VectorEnvironment
from lerl.envs.wrappers import Statistics, read_statistics

_TRIAL_STEPS = 100
_SIGNS_OF_THE_OLD_API = r"expected 5, got 4|unexpected keyword argument '(seed|options)'"
_REWARD_STEPS = 500
_FEWEST_EPISODES = 5  # Of one length, before that is taken for a rule of the game.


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
        seconds = (time.monotonic() - started) / _TRIAL_STEPS / first.width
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

    with _blaming(spec):
        environment.exchange_statistics(statistics, False)
        yield as_bytes(environment.reset([0], [0]))
        for action in spec.random_actions(_TRIAL_STEPS):
            environment.send([action])
            (timestep,) = environment.receive()
            first = environment.reset([0], None) if timestep.is_last else ()
            yield as_bytes([*timestep._replace(info=None), *first])


def offers_masks(environment: CompiledEnvironment | HostEnvironment) -> bool:
    """Tells whether the environment says which actions are legal."""
    with _blaming(environment.spec):
        can = isinstance(environment, CompiledEnvironment | GymnasiumEnvironment)
        return can and cast(Any, environment).offers_masks()


@contextlib.contextmanager
def _blaming(spec: Spec) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # An environment is anyone's code.
        cause = in_one_line(error).rstrip(".")
        advice = f" {OLD_API_ADVICE}" if re.search(_SIGNS_OF_THE_OLD_API, cause) else ""
        raise InputError(f"{spec.name} failed in its first steps: {cause}.{advice}") from error


class Rewards(NamedTuple):
    """Some steps' rewards, in order, and whether each step ended its episode."""

    values: np.ndarray
    ends: np.ndarray

    def largest_return(self, gamma: float) -> float:
        """Returns the size of the largest discounted return from any of the steps."""
        later = largest = 0.0
        for reward, is_end in zip(
            self.values[::-1].tolist(), self.ends[::-1].tolist(), strict=True
        ):
            later = reward + (0 if is_end else gamma * later)
            largest = max(largest, abs(later))
        return largest

    def bound(self, gamma: float, max_steps: int) -> float:
        """Returns the discounted return of an episode in which each step earned the largest."""
        lengths = np.diff(np.flatnonzero(self.ends), prepend=-1)
        if len(lengths) >= _FEWEST_EPISODES and np.ptp(lengths) == 0:
            max_steps = int(lengths[0])
        steps = max_steps if gamma == 1 else (1 - gamma**max_steps) / (1 - gamma)
        return float(np.abs(self.values).max()) * steps


def random_rewards(environment: CompiledEnvironment | HostEnvironment) -> Rewards:
    """Returns what the same random actions earn. Only an end that is terminal counts as one."""
    actions = environment.spec.random_actions(_REWARD_STEPS)
    if isinstance(environment, CompiledEnvironment):
        batch, never = CompiledBatch(environment, 1), jnp.zeros(1, bool)

        def step(simulators: Any, action: jax.Array) -> tuple[Any, Any]:
            simulators, timestep, _ = batch.step(simulators, action[None], never, True)
            return simulators, (timestep.reward[0], timestep.terminated[0])

        play = jax.jit(
            lambda seed: jax.lax.scan(step, batch.reset(None, seed)[0], jnp.array(actions))
        )
        return Rewards(*jax.device_get(play(0)[1]))
    environment.reset(0)
    steps = []
    # A new normaliser's first rewards are far too large, so it gets as many steps to settle.
    for action in actions * 2 if any(environment.normalisers()) else actions:
        environment.send(action)
        timestep = environment.receive()
        steps.append((timestep.reward, timestep.terminated))
        if timestep.is_last:
            environment.reset()
    return Rewards(*map(np.array, zip(*steps[-_REWARD_STEPS:], strict=True)))
