"""Plays an agent in an environment, for learning and for fitness alike."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from darlei.learning.agent import Agent
from darlei.morphology.genotype import MAX_JOINTS
from darlei.settings import PPO
from darlei.tasks.environment import Environment, Episodes, Outcome


class Trajectory(NamedTuple):
    """Shaped (time, world, creature, ...). `action` is as drawn, before the motors clip it.

    `qpos` is the pose in which each step began.
    """

    observation: jax.Array
    action: jax.Array
    outcome: Outcome
    qpos: jax.Array


@functools.partial(jax.jit, static_argnames="num_envs")
def start_episodes(environment: Environment, key: jax.Array, num_envs: int) -> Episodes:
    """Each creature alone in a world of its own."""
    return environment.reset(key, (num_envs, 1))


@functools.partial(jax.jit, static_argnames=("settings", "horizon"))
def rollout(
    agent: Agent,
    environment: Environment,
    episodes: Episodes,
    key: jax.Array,
    explore: bool,
    awake: jax.Array,
    settings: PPO,
    horizon: int,
) -> tuple[Episodes, Trajectory, jax.Array]:
    """`horizon` steps, and the key to go on with. Without `explore`, actions are the policy's mean.

    `explore` and `awake` are traced, so measuring fitness does not compile the physics again.
    """
    key, noise_key, reset_key = jax.random.split(key, 3)
    noise = explore * jax.random.normal(noise_key, (horizon, *episodes.length.shape, MAX_JOINTS))

    def step(now: Episodes, chance: tuple[jax.Array, jax.Array]) -> tuple[Episodes, Trajectory]:
        noise, key = chance
        policy, _ = agent.judge(now.observation, settings)
        action = policy.mean + jnp.exp(policy.log_std) * noise
        following, outcome = environment.step(now, action, key, awake)
        return following, Trajectory(now.observation, action, outcome, now.creatures.qpos)

    episodes, steps = jax.lax.scan(step, episodes, (noise, jax.random.split(reset_key, horizon)))
    return episodes, steps, key
