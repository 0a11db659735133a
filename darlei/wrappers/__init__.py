"""Offers one body's task to other trainers. Each library is imported when it is asked for."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from darlei.morphology.importing import read_body
from darlei.morphology.spaces import AnyGenotype
from darlei.settings import Physics, Task
from lerl.common.settings import checked_argument

if TYPE_CHECKING:
    import brax.envs
    import gymnasium


def brax_env(
    body: AnyGenotype | str | Path,
    task: Task | None = None,
    *,
    physics: Physics | None = None,
    num_envs: int = 8192,
) -> "brax.envs.Env":
    """Returns one creature's task as a Brax `Env`, with an action for each motor.

    Args:
        body: A genotype or a robot, or the path of a UNIMAL's MJCF file.
        task: By default `Task()`.
        physics: By default `Physics()`.
        num_envs: The most copies that will step at once. Only `warp` needs it.
    """
    from darlei.wrappers.for_brax import BraxEnv

    return BraxEnv(_genotype(body), task or Task(), physics or Physics(), num_envs)


def gymnasium_env(
    body: AnyGenotype | str | Path,
    task: Task | None = None,
    *,
    physics: Physics | None = None,
    render_mode: Literal["rgb_array"] | None = "rgb_array",
) -> "gymnasium.Env":
    """Returns one creature's task as a Gymnasium environment, with an action for each motor.

    Args:
        body: A genotype or a robot, or the path of a UNIMAL's MJCF file.
        task: By default `Task()`.
        physics: By default `Physics('mujoco')`.
        render_mode: `render()` gives a frame as in the videos, and needs no display.
    """
    checked_argument("render_mode", render_mode, Literal["rgb_array"] | None)
    from darlei.wrappers.for_gymnasium import GymnasiumEnv

    return GymnasiumEnv(_genotype(body), task or Task(), physics or Physics("mujoco"), render_mode)


def _genotype(body: AnyGenotype | str | Path) -> AnyGenotype:
    return body if isinstance(body, AnyGenotype) else read_body(body)
