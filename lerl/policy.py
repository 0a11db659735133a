"""Hands out a trained member for use outside its run, as a policy or as weights."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lerl import records
from lerl.algorithms import Algorithm, Context
from lerl.algorithms.dopamine import Optimizer
from lerl.common import files
from lerl.common.errors import InputError
from lerl.common.runs.directory import CONFIG, RunDirectory
from lerl.common.runs.resuming import stored_config_in_force, stored_gin_files
from lerl.common.terminal import say
from lerl.config import load_gin, with_parsed_gin, with_stored_choices
from lerl.config.reading import load_agent
from lerl.config.table import VOCABULARY
from lerl.envs.interface import Interface
from lerl.envs.opening import closing_environments
from lerl.playing import Policy
from lerl.population import take
from lerl.records import Run, read_run
from lerl.replay import Replay
from lerl.settings import Experiment
from lerl.training.phases import Phases
from lerl.training.playoff import contestants, hold_playoff, last_beats_best
from lerl.training.setup import Setup, online_from, set_up

_PPO_PREPROCESSING = "create_gym_environment.use_ppo_preprocessing"


def load_policy(
    run: str | Path,
    member: int | None = None,
    *,
    best: bool = False,
    experiment: Experiment | None = None,
) -> Policy:
    """Returns a member that plays as in `evaluate`, with its frame stack and `epsilon_eval`.

    It needs the code of your own network or algorithm, but not that of the environment.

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
    with stored_algorithm(directory, experiment) as (algorithm, interface):
        online, statistics = online_from(algorithm, weights), records.split_weights(weights)[1]
        wraps = directory.describe()["settings"].get(_PPO_PREPROCESSING) == "True"
        return Policy(algorithm, interface, take(online, 0), take(statistics, 0), wraps)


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
        with _advising():
            experiment = experiment or load_gin(stored_gin_files(run.path / CONFIG)).experiment
        yield set_up(experiment, for_training=False)


@contextlib.contextmanager
def stored_algorithm(
    run: RunDirectory, experiment: Experiment | None
) -> Iterator[tuple[Algorithm, Interface]]:
    """Gives a stored run's algorithm, with its Gin in force for the block.

    It opens the environment only for an `experiment`, or if the run has not stored its spaces.
    """
    if experiment or not (stored := run.describe().get("interface")):
        with stored_setup(run, experiment) as setup:
            yield setup.algorithm, setup.interface
        return
    interface = Interface.from_json(stored)
    with stored_config_in_force(run, VOCABULARY):
        with _advising():
            agent = load_agent(files.read_text(run.path / CONFIG), interface.spec)
        num_envs = int(run.describe()["settings"]["Runner.num_envs"])
        yield agent.bind(Context(interface.spec, num_envs, Optimizer(), Replay())), interface


@contextlib.contextmanager
def _advising() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(
            f"{error} Run this where the run's own parts can be imported, or from Python as "
            "lerl.evaluate(run, experiment=...). load_policy and load_weights take that too."
        ) from None
