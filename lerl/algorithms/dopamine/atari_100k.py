"""Dopamine's `Atari100kRainbowAgent`: DER, DrQ, DrQ(ε) and OTRainbow."""

import dataclasses

import jax
import jax.numpy as jnp

from lerl.algorithms.dopamine.agent import Model, Update
from lerl.algorithms.dopamine.full_rainbow import FullRainbow
from lerl.algorithms.dopamine.imports import atari_100k_rainbow_agent
from lerl.population import MemberState
from lerl.replay import Batch


@dataclasses.dataclass(frozen=True, kw_only=True)
class Atari100kRainbow(FullRainbow):
    """`FullRainbow` with the image augmentation of DrQ (Kostrikov and others, 2020).

    Attributes:
        data_augmentation: Whether each state that is learned from is shifted by up to four pixels,
            and brightened or darkened by up to a tenth.
    """

    data_augmentation: bool = False

    @property
    def label(self) -> str:
        return "Atari 100k Rainbow"

    def gradient_step(
        self, model: Model, member: MemberState, batch: Batch, key: jax.Array
    ) -> Update:
        if self.data_augmentation:
            key, first, second = jax.random.split(key, 3)
            batch = batch._replace(
                states=_augmented(first, batch.states),
                next_states=_augmented(second, batch.next_states),
            )
        return super().gradient_step(model, member, batch, key)


def _augmented(key: jax.Array, states: jax.Array) -> jax.Array:
    """Dopamine divides by 255 first. Here the network does so afterwards, to the same effect."""
    if states.ndim < 4:
        raise ValueError("data_augmentation needs observations that are images.")
    images = states.reshape(*states.shape[:3], -1).astype(jnp.float32)
    return atari_100k_rainbow_agent.drq_image_augmentation(key, images).reshape(states.shape)
