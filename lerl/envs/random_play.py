"""Plays an environment at random before a run, to see how large its rewards are."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lerl.envs.compiled import CompiledBatch, CompiledEnvironment
from lerl.envs.stepped import HostEnvironment

_STEPS = 500
_FEWEST_EPISODES = 5  # Of one length, before that is taken for a rule of the game.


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
    actions = environment.spec.random_actions(_STEPS)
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
    return Rewards(*map(np.array, zip(*steps[-_STEPS:], strict=True)))
