"""A stored policy as a plain function, for a loop of the user's own."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from darlei.analysis.history import History
from darlei.analysis.scoring import choose
from darlei.learning.job import Job
from darlei.morphology.anatomy import express
from darlei.run_files import body_files, naming, read_policy
from darlei.tasks.rules import ANGLES, JOINT_VELOCITY_SCALE, SPEEDS, WRENCHES
from lerl.common.errors import InputError


class Policy:
    """Maps an observation of `gymnasium_env(policy.genotype, policy.task)` to the mean action.

    Observations may have leading axes, as those of a vector environment do.
    """

    def __init__(self, job: Job, path: Path) -> None:
        from darlei.learning.agent import Agent  # It loads Brax.

        self.genotype, self.task, settings = job.genotype, job.settings.task, job.settings.ppo
        with naming(path, "the network that its job describes"):
            agent = Agent.from_arrays(read_policy(path), settings)
        self._size = agent.observations.mean.size
        joints = sum(len(part.limb.joints) for part in express(job.genotype))

        def act(observation: jax.Array) -> jax.Array:
            action = agent.predict(observation, settings)[0].mean
            if settings.position_gain or settings.velocity_gain:
                speeds = observation[..., SPEEDS:WRENCHES] / JOINT_VELOCITY_SCALE
                action -= settings.position_gain * observation[..., ANGLES:SPEEDS]
                action -= settings.velocity_gain * speeds
            return action[..., :joints].clip(-1, 1)

        # Traced now, while Gin gives a user's network the arguments that it had in training.
        traced = jax.closure_convert(act, np.zeros(self._size, np.float32))[0]
        self._act = jax.jit(jnp.vectorize(traced, signature="(n)->(m)"))

    def __call__(self, observation: Any) -> np.ndarray:
        observation = np.asarray(observation, np.float32)
        if observation.shape[-1:] != (self._size,):
            raise InputError(
                f"This policy takes observations of {self._size} numbers, not of the shape "
                f"{observation.shape}. Give `gymnasium_env` the policy's own `task`."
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
