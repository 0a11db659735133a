"""Fits what an algorithm chooses to what its environment takes: bounds, parts and legal actions."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from lerl.envs import Spec

# The value or logit of an illegal action. It is finite, so that 0 times it is 0.
ILLEGAL = -1e30
MOST_COMBINATIONS = 4096


def masked(values: jax.Array, masks: jax.Array | None) -> jax.Array:
    """Returns the values of the legal actions, and `ILLEGAL` for the others."""
    return values if masks is None else jnp.where(masks, values, ILLEGAL)


def by_part(values: jax.Array, choices: tuple[int, ...], padding: Any) -> jax.Array:
    """Cuts the last axis into [part, choice], where each part has that many `choices`."""
    if len(set(choices)) == 1:
        return values.reshape(*values.shape[:-1], len(choices), -1)
    places, counts = np.arange(max(choices)), np.array(choices)[:, None]
    table = np.cumsum(counts, axis=0) - counts + np.minimum(places, counts - 1)
    return jnp.where(places < counts, values[..., table], padding)


def has_legal_action(masks: jax.Array, spec: Spec) -> jax.Array:
    """Tells for each mask whether every part of an action has a legal choice."""
    return by_part(masks, spec.choices, False).any(axis=-1).all(axis=-1)


class Bounds(NamedTuple):
    """Maps [-1, 1] to a `Box`. A number that lacks a bound stays as it is."""

    centre: np.ndarray
    radius: np.ndarray
    is_bounded: np.ndarray

    @classmethod
    def of(cls, space: Any) -> "Bounds":
        low, high = space.low.astype(float), space.high.astype(float)
        is_bounded = high - low < np.finfo(np.float32).max  # Some spell infinity as that.
        low, high = np.where(is_bounded, low, -1), np.where(is_bounded, high, 1)
        return cls(*np.float32([(low + high) / 2, (high - low) / 2]), is_bounded)  # type: ignore

    def scaled(self, units: jax.Array) -> jax.Array:
        return self.centre + self.radius * units

    def in_units(self, actions: jax.Array) -> jax.Array:
        return (actions - self.centre) / np.where(self.radius > 0, self.radius, 1)


@dataclasses.dataclass(frozen=True)
class Actions:
    """An environment's actions as one algorithm sees them.

    An algorithm that knows only `Discrete` sees each combination of a `MultiDiscrete` as one
    action. Arrays have an axis for the environment.
    """

    spec: Spec
    kinds: tuple[type[spaces.Space], ...]  # Those in which the algorithm can act.

    @property
    def are_combined(self) -> bool:
        has_parts = isinstance(self.spec.action_space, spaces.MultiDiscrete)
        return has_parts and spaces.MultiDiscrete not in self.kinds

    @property
    def space(self) -> spaces.Space:
        if self.are_combined:
            return spaces.Discrete(math.prod(self.spec.choices))
        return self.spec.action_space

    @property
    def choices(self) -> tuple[int, ...]:
        return (math.prod(self.spec.choices),) if self.are_combined else self.spec.choices

    @property
    def blank(self) -> np.ndarray:
        """Returns zeros in the shape and type of one action."""
        return np.zeros(self.space.shape or (), np.int32 if self.choices else np.float32)

    @property
    def blank_mask(self) -> np.ndarray | None:
        """Returns a mask in which all actions are legal, if the environment has masks."""
        return np.ones(sum(self.choices), bool) if self.spec.has_masks else None

    def misfit(self, label: str) -> str | None:
        """Says why the algorithm cannot act here, and which ones can."""
        spec, start = self.spec, f"{label} cannot act in {self.spec.name}, whose actions are"
        if self.are_combined and spaces.Discrete in self.kinds:
            if (count := math.prod(spec.choices)) <= MOST_COMBINATIONS:
                return None
            return (
                f"{start} {count:,} combinations. It can value {MOST_COMBINATIONS:,} at most. Set "
                "create_agent.agent_name to 'ppo', which chooses each part by itself."
            )
        if isinstance(spec.action_space, self.kinds):
            return None
        fitting = "'ppo', 'pqn', 'jax_dqn' or another of its family"
        fitting = fitting if spec.choices else "'sac' or 'ppo'"
        kind = "discrete" if spec.choices else "continuous"
        return f"{start} {kind}: {spec.action_space}. Set create_agent.agent_name to {fitting}."

    def masks(self, of_environment: jax.Array | None) -> jax.Array | None:
        """Returns the algorithm's masks. Where no action is legal, as after an end, all are."""
        if of_environment is None:
            return None
        masks = of_environment | ~has_legal_action(of_environment, self.spec)[..., None]
        if not self.are_combined:
            return masks
        choices = self.spec.choices
        parts = np.indices(choices).reshape(len(choices), -1).T
        return masks[..., parts + np.cumsum(choices) - choices].all(axis=-1)

    def made_legal(self, key: jax.Array, actions: jax.Array, masks: jax.Array) -> jax.Array:
        """Replaces each illegal choice by a random legal one.

        So a uniform choice among all actions becomes a uniform choice among the legal ones.
        """
        masks = by_part(masks, self.choices, False)
        chosen = actions.reshape(masks.shape[:-1])
        is_legal = jnp.any(masks & (jnp.arange(masks.shape[-1]) == chosen[..., None]), axis=-1)
        others = jax.random.categorical(key, masked(jnp.zeros(masks.shape), masks))
        return jnp.where(is_legal, chosen, others).reshape(actions.shape)

    def for_environment(self, actions: jax.Array) -> jax.Array:
        """Splits combined actions into their parts, and keeps numbers within their bounds."""
        space, blank = self.spec.action_space, self.spec.blank_action
        if self.are_combined:
            return jnp.stack(jnp.unravel_index(actions, self.spec.choices), axis=-1)
        if not isinstance(space, spaces.Box):
            return actions
        actions = jnp.clip(actions, -_at_most(-space.low.astype(float)), _at_most(space.high))
        return actions if blank.dtype == np.float32 else jnp.round(actions).astype(blank.dtype)


def _at_most(bound: np.ndarray) -> np.ndarray:
    """Rounds down to float32, since the nearest such number may lie beyond a float64's bound."""
    nearest = bound.astype(np.float32)
    return np.where(nearest > bound, np.nextafter(nearest, -np.float32(np.inf)), nearest)
