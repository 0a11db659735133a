"""A stored policy as a plain function, for a loop of the user's own."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from darlei.analysis.history import History
from darlei.analysis.scoring import choose
from darlei.learning.job import Job
from darlei.physics.interface import Body
from darlei.physics.world import world_spec
from darlei.run_files import body_files, naming, read_policy
from darlei.tasks.environment import applied
from darlei.tasks.rules import ANGLES, JOINT_VELOCITY_SCALE, SPEEDS, WRENCHES
from lerl.common.errors import InputError


class Policy:
    """Maps an observation of `gymnasium_env(policy.genotype, policy.task)` to the mean action.

    Observations may have leading axes, as those of a vector environment do.
    """

    def __init__(self, job: Job, path: Path) -> None:
        from darlei.learning.agent import Agent  # It loads Brax.

        self.genotype, self.task, self._settings = job.genotype, job.settings.task, job.settings.ppo
        with naming(path, "the network that its job describes"):
            self._agent = Agent.from_arrays(read_policy(path), self._settings)
        self._body = jax.device_get(Body.of(world_spec(job.genotype).compile()))
        self.observation_size = size = self._agent.observations.mean.size
        # Traced now, while Gin gives a user's network the arguments that it had in training.
        traced = jax.closure_convert(lambda x: self.outputs(x)[0], np.zeros(size, np.float32))[0]
        self._act = jax.jit(jnp.vectorize(traced, signature="(n)->(m)"))

    def outputs(self, observation: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Returns the action and MuJoCo's `ctrl` by actuator, and the action as it is observed."""
        from darlei.learning.agent import feedback

        body, settings = self._body, self._settings
        action = self._agent.predict(observation, settings)[0].mean
        if settings.position_gain or settings.velocity_gain:
            speeds = observation[..., SPEEDS:WRENCHES] / JOINT_VELOCITY_SCALE
            action -= feedback(observation[..., ANGLES:SPEEDS], speeds, body, settings)
        action, rows = applied(body, action), body.motors.rows[: body.motors.count]
        return action[..., rows], body.controls(action)[..., rows], action

    def __call__(self, observation: Any) -> np.ndarray:
        observation = np.asarray(observation, np.float32)
        if observation.shape[-1:] != (self.observation_size,):
            raise InputError(
                f"This policy takes observations of {self.observation_size} numbers, not of the "
                f"shape {observation.shape}. Give `gymnasium_env` the policy's own `task`."
            )
        return np.array(self._act(observation))


def load_policy(run: str | Path, individual: int | None = None) -> Policy:
    """Loads the policy of a run's champion, or of the body `individual`, as `evaluate` plays it.

    policy = darlei.load_policy("runs/darlei")
    env = darlei.gymnasium_env(policy.genotype, policy.task)
    observation, _ = env.reset(seed=0)
    observation, reward, terminated, truncated, _ = env.step(policy(observation))
    """
    history, id = choose(History.read(run), individual)
    with history.gin_in_force():
        return Policy(history.job(id), body_files(history.run.path, id).policy)
