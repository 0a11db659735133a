"""Hands out a trained member for use outside its run, as a policy or as weights."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import jax
import numpy as np

from lerl import records
from lerl.algorithms.base import push_frame
from lerl.common import files
from lerl.common.errors import InputError
from lerl.common.runs.directory import RunDirectory
from lerl.common.runs.resuming import stored_config_in_force, stored_gin_files
from lerl.common.settings import Natural, checked_argument
from lerl.common.terminal import say
from lerl.config import load_gin, with_parsed_gin, with_stored_choices
from lerl.config.table import VOCABULARY
from lerl.envs.atari import SCREEN_WIDTH, frame_of_screen
from lerl.envs.compiled import CompiledEnvironment, flattened
from lerl.envs.gym import GymnasiumEnvironment
from lerl.envs.infos import checked_mask, mask_in
from lerl.envs.opening import closing_environments
from lerl.envs.wrappers import Statistics, give_statistics, normalisers_of, read_statistics
from lerl.population import MemberState, Params, take
from lerl.records import Run, read_run
from lerl.settings import Experiment
from lerl.training.phases import Phases
from lerl.training.playoff import contestants, hold_playoff, last_beats_best
from lerl.training.setup import Setup, set_up


def load_policy(
    run: str | Path,
    member: int | None = None,
    *,
    best: bool = False,
    experiment: Experiment | None = None,
) -> "Policy":
    """Returns a member that plays as in `evaluate`, with its frame stack and `epsilon_eval`.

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
    """Chooses an action for each of an episode's observations, as the environment gives them."""

    def __init__(self, setup: Setup, weights: Params, statistics: Statistics | None) -> None:
        self._statistics = statistics or {}
        self._spec, self._blank = setup.spec, setup.algorithm.blank_observation()
        environment = setup.environment
        self._flatten: Callable[[Any], Any] = lambda observation: observation
        self._as_action: Callable[[Any], Any] = (
            np.array if setup.spec.blank_action.ndim else _number
        )
        if isinstance(environment, GymnasiumEnvironment):
            translation = environment.translation
            self._flatten, self._as_action = translation.flattened, translation.action
        elif isinstance(environment, CompiledEnvironment) and environment.is_flattened:
            self._flatten = flattened

        algorithm, self._blank_memory = setup.algorithm, setup.algorithm.blank_memory()

        def act(online: Params, key: jax.Array, past: Any, frame: jax.Array, mask: Any) -> Any:
            stack, masks = push_frame(past[0], frame), algorithm.actions.masks(take(mask, None))
            member = MemberState(online, None, None, key, steps, memory=past[1])
            member, actions, _ = algorithm.choose(member, stack[None], masks, True)
            action = algorithm.actions.for_environment(actions)[0]
            return member.key, (stack, member.memory), action

        steps, weights = jax.numpy.int32(0), jax.device_put(weights)
        self.reset(seed=0)
        frame = np.zeros(self._spec.frame_shape, self._spec.frame_dtype)
        mask = np.ones(sum(self._spec.choices), bool) if self._spec.has_masks else None
        # Compiled now, while the Gin that a user's network may read is in force.
        compiled = jax.jit(act).lower(weights, self._key, self._past, frame, mask).compile()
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
        """Forgets the episode so far. A `seed` restarts the stream of exploring actions."""
        self._past = self._blank, self._blank_memory
        if seed is not None:
            self._key = jax.random.PRNGKey(checked_argument("seed", seed, Natural))

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        """Returns the action. It needs the `action_mask`, if the environment's `info` has one."""
        frame, mask = self._frame(observation), None
        if self._spec.has_masks:
            given = mask_in(observation, None) if action_mask is None else action_mask
            if given is None:
                raise InputError(
                    f"The member learned with the legal actions of {self._spec.name}. Give them, "
                    "as in policy(observation, action_mask=info['action_mask'])."
                )
            mask = checked_mask(given, self._spec)
        self._key, self._past, action = self._act(self._key, self._past, frame, mask)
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


def _number(action: jax.Array) -> Any:
    return action.item()


def _sides(shape: tuple[int, ...]) -> list[int]:
    return [side for side in shape if side != 1]


def load_weights(
    run: str | Path,
    member: int | None = None,
    *,
    best: bool = False,
    experiment: Experiment | None = None,
) -> dict[str, Any]:
    """Returns the weights of a run's champion, after the last finished iteration.

    They are a Flax dictionary of variables, as in `network.apply(load_weights(run), state)`. To
    play with them, use `load_policy`.

    Args:
        run: A run directory.
        member: The index of another member to take.
        best: Take the best weights that the run has seen, in place of its last.
        experiment: The run's settings, if `config.gin` names a part that cannot be imported. Only
            the play-off of an unfinished run needs them.
    """
    return records.as_tree(chosen_weights(run, member, best, experiment)[1])


def chosen_weights(
    run: str | Path, member: int | None, best: bool, experiment: Experiment | None
) -> tuple[int, dict[str, Any]]:
    """Returns the index of the member that was asked for, and its arrays with a member axis."""
    if best and member is not None:
        raise InputError("Give either a member or best=True. The best weights are one member's.")
    if member is not None:
        return member, records.read_weights(run, member)
    recorded, weights = read_run(run), records.read_weights(run)
    standing = settle(recorded, experiment, weights)
    if best and not (standing and standing["last_beats_best"]):
        return records.read_best(recorded.directory)
    champion = (standing or recorded.description)["champion"]
    return champion, take(weights, [champion])


def settle(
    run: Run, experiment: Experiment | None = None, weights: dict[str, Any] | None = None
) -> dict[str, Any] | None:
    """Returns the result of an unfinished run's play-off, which is held if need be.

    It is kept among the run's evaluations, if those can be written to. A run that is going replaces
    its `weights`, so a caller that has read them gives those.
    """
    if not run.awaits_playoff or run.standing:
        return run.standing
    folder, iterations = run.directory.path, run.num_iterations
    weights = weights or records.read_weights(folder)
    with stored_setup(run.directory, experiment) as setup:
        say(f"{folder} has not finished, so a play-off now chooses its champion.")
        runner = Phases(setup)
        if run.is_search:
            runner.running = run.metrics["steps"][-1] > 0
        champion, playoff = hold_playoff(setup, runner, contestants(setup, weights), iterations)
        last = take(weights, [champion])
        wins = bool(run.description.get("best")) and last_beats_best(
            setup, runner, last, records.read_best(run.directory)[1], iterations
        )
    standing = playoff | {"progress": iterations, "champion": champion, "last_beats_best": wins}
    with contextlib.suppress(OSError, InputError):
        files.write_json((run.out or folder) / records.STANDING, standing)
    return standing


@contextlib.contextmanager
def stored_setup(run: RunDirectory, experiment: Experiment | None) -> Iterator[Setup]:
    """Sets a stored run up to play, with its Gin in force for the block.

    An `experiment` stands in for its `config.gin`.
    """
    experiment = experiment and with_parsed_gin(with_stored_choices(experiment, run.path))
    with (
        stored_config_in_force(run, VOCABULARY, keeps_parsed=bool(experiment)),
        closing_environments(),
    ):
        experiment = experiment or _stored_experiment(run.path)
        yield set_up(experiment, for_training=False)


def _stored_experiment(folder: Path) -> Experiment:
    try:
        return load_gin(stored_gin_files(folder / "config.gin")).experiment
    except InputError as error:
        raise InputError(
            f"{error} Run this where the run's own parts can be imported, or from Python as "
            "lerl.evaluate(run, experiment=...). load_policy and load_weights take that too."
        ) from None
