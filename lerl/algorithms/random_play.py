"""The baseline that every policy should beat."""

import dataclasses
from typing import ClassVar

import gymnasium
import jax
import jax.numpy as jnp

from lerl.algorithms.actions import Bounds
from lerl.algorithms.base import Algorithm, Rollout
from lerl.population import MemberState


@dataclasses.dataclass(frozen=True, kw_only=True)
class RandomPlay(Algorithm):
    """Draws legal actions uniformly. A number without bounds is drawn from [-1, 1]."""

    action_spaces: ClassVar = (
        gymnasium.spaces.Box,
        gymnasium.spaces.Discrete,
        gymnasium.spaces.MultiDiscrete,
    )

    def init(self, key: jax.Array) -> MemberState:
        return MemberState(None, None, None, key, jnp.int32(0))

    def act(
        self, state: MemberState, observations: jax.Array, eval_mode: bool
    ) -> tuple[MemberState, jax.Array, None]:
        key, action_key = jax.random.split(state.key)
        shape, choices = (len(observations), *self.actions.blank.shape), self.actions.choices
        if choices:
            actions = jax.random.randint(action_key, shape, 0, jnp.array(choices))
        else:
            units = jax.random.uniform(action_key, shape, minval=-1, maxval=1)
            actions = Bounds.of(self.action_space).scaled(units)
        return state._replace(key=key), actions, None

    def train(self, state: MemberState, rollout: Rollout) -> tuple[MemberState, jax.Array]:
        return state, jnp.float32(jnp.nan)

    @property
    def rollout_steps(self) -> int:
        return 1
