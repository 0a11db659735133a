"""A trained member as a function, for the user's own loop."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import jax
import numpy as np

from lerl.algorithms.base import push_frame
from lerl.analysis.champion import chosen_weights
from lerl.analysis.stored_agent import stored_setup
from lerl.analysis.validation import read_run
from lerl.common.config.settings import Natural, checked_argument
from lerl.common.errors import InputError
from lerl.envs.atari import SCREEN_WIDTH, frame_of_screen
from lerl.envs.compiled import CompiledEnvironment, flattened
from lerl.envs.gym import GymnasiumEnvironment
from lerl.envs.wrappers import Statistics, give_statistics, normalisers_of, read_statistics
from lerl.population import MemberState, Params, take
from lerl.settings import Experiment
from lerl.training.setup import Setup


def load_policy(
    run: str | Path,
    member: int | None = None,
    *,
    best: bool = False,
    experiment: Experiment | None = None,
) -> "Policy":
    """A member that plays as it does in `evaluate`, with its frame stack and `epsilon_eval`.

        policy = lerl.load_policy("runs/cartpole")
        policy.reset()  # For each episode, and each life if `terminal_on_life_loss` is set.
        action = policy(observation)

    Args:
        run: A run directory.
        member: The index of the member. By default it is the champion.
        best: Take the best weights that the run has seen, in place of its last.
        experiment: The run's settings, if `config.gin` names a part that cannot be imported.
    """
    directory, (_, weights) = read_run(run).directory, chosen_weights(run, member, best, experiment)
    with stored_setup(directory, experiment) as setup:
        return Policy(setup, *take(setup.weights_from(weights), 0))


class Policy:
    """Call it with each of an episode's observations, as the environment gives them."""

    def __init__(self, setup: Setup, weights: Params, statistics: Statistics | None) -> None:
        self._statistics = statistics or {}
        self._spec, self._blank = setup.spec, setup.algorithm.blank_observation()
        environment = setup.environment
        self._flatten: Callable[[Any], Any] = lambda observation: observation
        self._as_action: Callable[[Any], Any] = int if setup.spec.has_discrete_actions else np.array
        if isinstance(environment, GymnasiumEnvironment):
            translation = environment.translation
            self._flatten, self._as_action = translation.flattened, translation.action
        elif isinstance(environment, CompiledEnvironment) and environment.is_flattened:
            self._flatten = flattened

        def act(online: Params, key: jax.Array, stack: jax.Array, frame: jax.Array) -> Any:
            stack, member = push_frame(stack, frame), MemberState(online, None, None, key, steps)
            member, actions, _ = setup.algorithm.act(member, stack[None], True)
            return member.key, stack, actions[0]

        steps, weights = jax.numpy.int32(0), jax.device_put(weights)
        self.reset(seed=0)
        frame = np.zeros(self._spec.frame_shape, self._spec.frame_dtype)
        # Compiled now, while the Gin that a user's network may read is in force.
        compiled = jax.jit(act).lower(weights, self._key, self._stack, frame).compile()
        self._act = functools.partial(compiled, weights)

    def prepare(self, environment: gymnasium.Env) -> gymnasium.Env:
        """Gives the environment's normalising wrappers the member's statistics, and holds them."""
        normalisers = normalisers_of(environment)
        theirs, ours = (
            jax.tree.map(np.shape, s) for s in (read_statistics(normalisers), self._statistics)
        )
        if theirs != ours:
            raise InputError(
                f"That environment does not have the normalising wrappers of {self._spec.name}, as "
                "the member was trained with them."
            )
        give_statistics([normalisers], self._statistics, frozen=True)
        return environment

    def reset(self, seed: int | None = None) -> None:
        """Forgets the frames so far. A `seed` restarts the stream of exploring actions."""
        self._stack = self._blank
        if seed is not None:
            self._key = jax.random.PRNGKey(checked_argument("seed", seed, Natural))

    def __call__(self, observation: Any) -> Any:
        self._key, self._stack, action = self._act(self._key, self._stack, self._frame(observation))
        return self._as_action(action)

    def _frame(self, observation: Any) -> np.ndarray:
        spec = self._spec
        try:
            observation = self._flatten(observation)
            frame = np.asarray(observation, float if spec.kind == "atari" else spec.frame_dtype)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"That is not one observation of {spec.name}: {error}") from None
        if spec.kind == "atari" and frame.ndim > 1 and frame.shape[1] == SCREEN_WIDTH:
            frame = frame_of_screen(frame, spec.preprocessing.screen_size)
        if _sides(frame.shape) != _sides(spec.frame_shape):
            raise InputError(
                f"The policy takes one observation of {spec.name}, of the shape "
                f"{spec.frame_shape}, not {frame.shape}. It stacks the frames itself."
            )
        return frame.astype(spec.frame_dtype).reshape(spec.frame_shape)


def _sides(shape: tuple[int, ...]) -> list[int]:
    return [side for side in shape if side != 1]
