"""What a body looks set to earn, a third of the way through its lifetime."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from darlei.settings import Upbringing
from darlei.tasks.environment import DEATH_REWARD


def judged_after(settings: Upbringing) -> int:
    """In updates."""
    return max(settings.lifetime.num_updates // 3, 1)


def promise(metrics: Mapping[str, Any], settings: Upbringing) -> jax.Array:
    """An episode's expected return, from the last third of the lessons until then.

    It is the reward per step times the length that the rate of deaths implies. The episodes that
    happened to end would mislead, since all the long ones time out together.
    """
    end = judged_after(settings)
    recent = slice(end - max(end // 3, 1), end)
    hazard = jnp.clip(jnp.mean(metrics["reward/death"][recent]) / DEATH_REWARD, 1e-9, 1)
    length = -jnp.expm1(settings.task.episode_steps * jnp.log1p(-hazard)) / hazard
    return jnp.mean(metrics["step_reward"][recent]) * length
