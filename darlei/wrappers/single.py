"""Steps one creature, with no world or creature axis and no automatic reset, for both wrappers."""

import contextlib
import weakref
from typing import Any

import jax
import jax.numpy as jnp

from darlei.morphology.genotype import MAX_JOINTS
from darlei.morphology.spaces import AnyGenotype
from darlei.settings import Lifetime, LifetimeConfig, Physics, Task
from darlei.tasks.building import open_task
from darlei.tasks.environment import Environment, Episodes, TimeStep
from lerl.common.machine import available_cores


def open_for(
    owner: Any, body: AnyGenotype, task: Task, physics: Physics, worlds: int
) -> Environment:
    """Opens an environment that stays open as long as `owner` lives."""
    settings = LifetimeConfig(lifetime=Lifetime(num_envs=worlds), task=task, physics=physics)
    stack = contextlib.ExitStack()
    weakref.finalize(owner, stack.close)
    return stack.enter_context(open_task(body, settings, min(available_cores(), worlds)))


@jax.jit
def reset(environment: Environment, key: jax.Array) -> Episodes:
    return _without_axes(environment.reset(key, 1))


@jax.jit
def step(environment: Environment, now: Episodes, action: jax.Array) -> tuple[Episodes, TimeStep]:
    """Takes one step. `action` has a number for each motor, in the order of the model's actuators.

    A blow-up leaves the creature as it was.
    """
    action = jnp.zeros(MAX_JOINTS).at[environment.body.motors.rows[: action.size]].set(action)
    before, action = jax.tree.map(lambda x: x[None, None], (now, action))
    after, timestep = environment.play(before, action, jnp.ones(1, bool))
    after = after.reset(timestep.blew_up, before.creatures)
    observation = environment.observe(after, action)
    following = Episodes(after, observation, timestep.length, timestep.total_reward)
    return _without_axes((following, timestep))


def _without_axes(tree: Any) -> Any:
    return jax.tree.map(lambda array: array[0, 0], tree)
