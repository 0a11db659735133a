"""Looks after Gymnasium's wrappers that scale rewards, keep statistics or limit the time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import ClipReward, NormalizeObservation, NormalizeReward, TimeLimit, vector
from gymnasium.wrappers.utils import RunningMeanStd

from lerl.common.errors import InputError

# Those of one member's normalisers, under names such as `0/mean`, from the outermost inward.
Statistics = dict[str, np.ndarray]
_MOMENTS = ("mean", "var", "count")
_LIMIT = 10  # Of normalised numbers, in Dopamine's preprocessing for PPO.
_KEEP_OBSERVATIONS = (
    gymnasium.RewardWrapper,
    gymnasium.wrappers.ClipAction,
    gymnasium.wrappers.RecordEpisodeStatistics,
    NormalizeReward,
    TimeLimit,
)
_FOR_VECTORS = vector.ClipReward, vector.NormalizeObservation, vector.NormalizeReward


class RewardTap(gymnasium.Wrapper):
    """Adds up the rewards beneath the wrappers that scale them for learning."""

    _total = 0.0

    @classmethod
    def within(cls, environment: gymnasium.Env) -> "RewardTap | None":
        """Puts a tap beneath the innermost such wrapper, if there is one."""
        scaling = [w for w in _wrappers(environment) if isinstance(w, NormalizeReward | ClipReward)]
        if not scaling:
            return None
        scaling[-1].env = tap = cls(scaling[-1].env)
        return tap

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        self._total += np.asarray(outcome[1]).item()
        return outcome

    def taken(self) -> float:
        """Returns the sum since the last call."""
        total, self._total = self._total, 0.0
        return total


def normalisers_of(environment: gymnasium.Env) -> list[Any]:
    kinds = NormalizeObservation | NormalizeReward
    return [wrapper for wrapper in _wrappers(environment) if isinstance(wrapper, kinds)]


def time_limit_of(environment: Any) -> int | None:
    """Returns the steps after which a `TimeLimit` truncates its episodes, if it has one."""
    if isinstance(environment.unwrapped, AsyncVectorEnv):
        with environment.unwrapped.env_fns[0]() as one:
            return time_limit_of(one)
    limits = (w._max_episode_steps for w in _wrappers(environment) if isinstance(w, TimeLimit))
    return min(limits, default=None)


def truncates_only_by_time(environment: gymnasium.Env) -> bool:
    """Tells whether all its layers are Gymnasium's own, of which only `TimeLimit` truncates."""
    layers = [*_wrappers(environment), environment.unwrapped]
    return all(type(layer).__module__.startswith(("gymnasium.", __name__)) for layer in layers)


def with_ppo_preprocessing(environment: gymnasium.Env) -> gymnasium.Env:
    if isinstance(environment.action_space, gymnasium.spaces.Box):
        environment = gymnasium.wrappers.ClipAction(environment)
    if not isinstance(environment.observation_space, gymnasium.spaces.Box):
        environment = gymnasium.wrappers.FlattenObservation(environment)
    environment = NormalizeReward(_ClipObservation(NormalizeObservation(environment)))
    return ClipReward(environment, -_LIMIT, _LIMIT)


class _ClipObservation(gymnasium.ObservationWrapper):
    def observation(self, observation: Any) -> Any:
        return np.clip(observation, -_LIMIT, _LIMIT)


def outermost_scaling(environment: Any, statistics: Statistics) -> tuple[Any, Any, float] | None:
    """Returns the mean, deviation and limit by which its observations are normalised in the end.

    It is None if a wrapper may change them afterwards.
    """
    limit, normalisers = np.inf, normalisers_of(environment)
    for wrapper in _wrappers(environment):
        if isinstance(wrapper, _ClipObservation):
            limit = _LIMIT
        elif isinstance(wrapper, NormalizeObservation):
            place = normalisers.index(wrapper)
            variance = statistics[f"{place}/var"] + wrapper.epsilon
            is_alone = not any(
                isinstance(w, NormalizeObservation) for w in normalisers[place + 1 :]
            )
            return (statistics[f"{place}/mean"], np.sqrt(variance), limit) if is_alone else None
        elif not isinstance(wrapper, (*_KEEP_OBSERVATIONS, RewardTap)):
            return None
    return None


def with_wrappers_at_hand(environment: VectorEnv) -> VectorEnv:
    """Returns a vector environment in which any such wrappers belong to copies in this process."""
    outer, inner = (
        [w for w in _wrappers(environment) if isinstance(w, _FOR_VECTORS)],
        environment.unwrapped,
    )
    is_hidden = False
    if isinstance(inner, AsyncVectorEnv):
        with inner.env_fns[0]() as one:
            is_hidden = bool(normalisers_of(one) or RewardTap.within(one))
    if not (outer or is_hidden):
        return environment
    environment.close()
    if isinstance(environment, AsyncVectorEnv):
        return SyncVectorEnv(environment.env_fns)
    found = f"{type(outer[0]).__name__} around a vector" if outer else "wrappers in other processes"
    raise InputError(
        f"With {found}, a member can neither store its statistics nor see the unscaled rewards. "
        "Wrap each of the vector's environments instead, within a SyncVectorEnv."
    )


def read_statistics(normalisers: Sequence[Any]) -> Statistics:
    return {
        f"{place}/{moment}": np.array(
            getattr(getattr(wrapper, _field(wrapper)), moment), np.float32
        )
        for place, wrapper in enumerate(normalisers)
        for moment in _MOMENTS
    }


def has_observations(statistics: Statistics) -> bool:
    return any(np.ndim(each) for each in statistics.values())  # Those of rewards are numbers.


def give_statistics(
    copies: Sequence[Sequence[Any]], statistics: Mapping[str, Any], frozen: bool
) -> None:
    """Has the normalisers of all `copies` share the statistics, which grow unless `frozen`."""
    for place, alike in enumerate(zip(*copies, strict=True)):
        running = RunningMeanStd()
        for moment in _MOMENTS:
            setattr(running, moment, np.array(statistics[f"{place}/{moment}"], float))
        for wrapper in alike:
            setattr(wrapper, _field(wrapper), running)
            wrapper.update_running_mean = not frozen
            if isinstance(wrapper, NormalizeReward):  # A checkpoint does not hold this.
                wrapper.discounted_reward = np.zeros_like(wrapper.discounted_reward)


def _field(wrapper: Any) -> str:
    return "return_rms" if isinstance(wrapper, NormalizeReward) else "obs_rms"


def _wrappers(environment: Any) -> Iterator[Any]:
    while isinstance(environment, gymnasium.Wrapper | VectorWrapper):
        yield environment
        environment = environment.env
