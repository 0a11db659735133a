"""Plays an agent in an environment, for learning and for fitness alike."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from darlei.learning.agent import Agent
from darlei.morphology.genotype import MAX_JOINTS
from darlei.physics.interface import Body, Creatures
from darlei.settings import PPO, LifetimeConfig
from darlei.tasks.environment import Environment, Episodes, Scene, TimeStep
from darlei.tasks.observations import scaled_joint_positions

RECORDED_CREATURES = 32
# On a CPU, XLA's newer library is slower than its own loops for arrays as small as ours.
COMPILER_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}


class Trajectory(NamedTuple):
    """Shaped (time, creature, ...). `action` is as drawn, before any feedback or clipping.

    `qpos` is the pose in which each step began, for the first few creatures. `scene` is theirs too.
    """

    observation: jax.Array
    action: jax.Array
    timestep: TimeStep
    qpos: jax.Array
    scene: Scene | None = None


@functools.partial(jax.jit, static_argnames="num_envs")
def start_episodes(environment: Environment, key: jax.Array, num_envs: int) -> Episodes:
    """As many worlds as hold `num_envs` creatures."""
    return environment.reset(key, math.ceil(num_envs / len(environment.homes)))


def counted(tree: Any, num_envs: int) -> Any:
    """Flattens (world, creature, ...) to the first `num_envs` creatures. The rest are padding."""
    return jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2)[:num_envs], tree)


def with_feedback(action: jax.Array, body: Body, creatures: Creatures, settings: PPO) -> jax.Array:
    """What the motors are given. It is a part of the policy, so the task stays as it is."""
    if not (settings.position_gain or settings.velocity_gain):
        return action
    angles = scaled_joint_positions(body, creatures)
    speeds = creatures.joint_velocities
    return action - settings.position_gain * angles - settings.velocity_gain * speeds


def rollout(
    agent: Agent,
    environment: Environment,
    episodes: Episodes,
    key: jax.Array,
    explore: Any,
    awake: Any,
    settings: LifetimeConfig,
) -> tuple[Episodes, Trajectory, jax.Array]:
    """One horizon, and the key to go on with. Without `explore`, actions are the policy's mean.

    `explore` and `awake` are traced, so measuring fitness does not compile the physics again.
    """
    shape = settings.lifetime.horizon, settings.lifetime.num_envs
    return _rollout(agent, environment, episodes, key, explore, awake, settings.ppo, *shape)


@functools.partial(
    jax.jit, static_argnames=("settings", "horizon", "num_envs"), compiler_options=COMPILER_OPTIONS
)
def _rollout(
    agent: Agent,
    environment: Environment,
    episodes: Episodes,
    key: jax.Array,
    explore: jax.Array,
    awake: jax.Array,
    settings: PPO,
    horizon: int,
    num_envs: int,
) -> tuple[Episodes, Trajectory, jax.Array]:
    environment = environment.with_buffers(len(episodes.length))
    key, noise_key, reset_key = jax.random.split(key, 3)
    noise = explore * jax.random.normal(noise_key, (horizon, *episodes.length.shape, MAX_JOINTS))

    def step(now: Episodes, chance: tuple[jax.Array, jax.Array]) -> tuple[Episodes, Trajectory]:
        noise, key = chance
        policy, _ = agent.predict(now.observation, settings)
        action = policy.mean + jnp.exp(policy.log_std) * noise
        control = with_feedback(action, environment.body, now.creatures, settings)
        following, timestep = environment.step(now, control, key, awake)
        seen = counted(Trajectory(now.observation, action, timestep, now.creatures.qpos), num_envs)
        filmed = jax.tree.map(lambda x: x[:RECORDED_CREATURES], now.creatures)
        scene = counted(environment.scene(filmed), min(num_envs, RECORDED_CREATURES))
        return following, seen._replace(qpos=seen.qpos[:RECORDED_CREATURES], scene=scene)

    episodes, steps = jax.lax.scan(step, episodes, (noise, jax.random.split(reset_key, horizon)))
    return episodes, steps, key
