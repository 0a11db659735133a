"""Plays saved weights on episodes that the run has never seen."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np

from lerl import records
from lerl.algorithms.random_play import RandomPlay
from lerl.common import files
from lerl.common.errors import InputError, in_one_line
from lerl.common.files import user_path
from lerl.common.reporting.progress import Progress
from lerl.common.reporting.video import check_video_path, video_writer
from lerl.common.runs.evaluation import Evaluation
from lerl.common.runs.outputs import output_folder
from lerl.common.settings import Count, Natural, Range, checked_argument
from lerl.common.stopping import raise_if_stopped
from lerl.common.terminal import say
from lerl.envs.compiled import CompiledEnvironment
from lerl.envs.opening import closing_environments
from lerl.envs.video import RecordedBatch, RecordedEnvironment, without_a_screen
from lerl.policy import chosen_weights, settle, stored_setup
from lerl.population import MemberState, take
from lerl.records import Run, read_run
from lerl.seeds import EVALUATION_EPISODES, Stream, seeds_for
from lerl.settings import Experiment
from lerl.training.episodes import Metrics
from lerl.training.phases import Phases
from lerl.training.playoff import budget_for_play, contestants
from lerl.training.setup import Setup

EPISODES_AT_ONCE = 10  # Each holds a copy of the weights.
_SECONDS_IN_A_REPORT = 20
_SECONDS_OF_DRAWING = 15  # Without a GPU, MuJoCo would take a minute to draw those.
_FRAMES_PER_SECOND = {"atari": 60, "minatar": 10, "vector": 30}


def evaluate(
    run: str | Path,
    *,
    member: int | None = None,
    best: bool = False,
    episodes: int = EVALUATION_EPISODES,
    seed: int = 0,
    video: str | Path | None = None,
    experiment: Experiment | None = None,
    out: str | Path | None = None,
) -> Evaluation:
    """Plays saved weights on new episodes with the agent's `epsilon_eval`, and stores the result.

    Args:
        run: A run directory.
        member: The index of the member to play. By default it is the champion.
        best: Play the best weights that the run has seen, in place of its last. That result is not
            stored, since reports and comparisons show the champion's.
        episodes: How many to play.
        seed: Another seed gives other episodes.
        video: A `.mp4`, `.webm` or `.gif` file, for a recording of the first episode.
        experiment: The run's settings, if `config.gin` names a part that cannot be imported.
        out: A folder for the result, in place of the run's own.

    Returns:
        The `individual`, its `returns`, and their mean and 95% interval as `estimate`.
    """
    episodes = checked_argument("episodes", episodes, Annotated[Count, Range(at_most=1_000_000)])
    seed = checked_argument("seed", seed, Natural)
    if video is not None:
        check_video_path(user_path(video))
    recorded = read_run(run)
    folder = recorded.directory.path
    if not recorded.description.get("is_playable", True) and experiment is None:
        raise InputError(f"{folder} learned from a data set, and has no environment to play in.")
    out = output_folder(folder, out)
    member, weights = chosen_weights(run, member, best, experiment)
    with stored_setup(recorded.directory, experiment) as setup, files.pinning(folder):
        if setup.environment is None:
            raise InputError("The experiment has no environment to play in.")
        player = contestants(setup, weights)
        seeds = seeds_for(setup.experiment.seed, Stream.EVALUATION_EPISODES, seed, episodes)
        with Progress(episodes, unit="episodes") as progress:
            returns: list[float] = []
            for played in _play(Phases(setup), player, seeds):
                returns += played.returns.tolist()
                progress.update(len(returns))
            for warning in setup.warnings:
                progress.say(warning)
        evaluation = Evaluation(member, recorded.num_iterations, seed, tuple(returns))
        if not best:
            evaluation.save(out)
        if video is not None:
            _record(setup, player, seeds[:1], user_path(video))
    return evaluation


def score_stopped_run(run: Run) -> None:
    """Gives an unfinished run what a finished one has: a play-off, a score and a video."""
    settle(run)
    with stored_setup(run.directory, None) as setup:
        score_champion(setup, run.directory.path, run.out)


def score_champion(setup: Setup, folder: Path, out: Path | None = None) -> None:
    """Evaluates and films a run's champion for its report, into the run's `folder` or into `out`.

    It plays the episodes of `evaluate`, or fewer if they are long beside the training.
    """
    out = out or folder
    run = dataclasses.replace(Run.read(folder), out=out)
    if setup.environment is None or run.champion is None:
        return
    player = contestants(setup, records.read_weights(folder, run.champion))
    seeds = seeds_for(setup.experiment.seed, Stream.EVALUATION_EPISODES, 0, EVALUATION_EPISODES)
    budget = budget_for_play(run.total_steps)
    if run.evaluation is None:
        returns = _returns_within(budget, setup, player, seeds)
        Evaluation(run.champion, run.num_iterations, 0, returns).save(out)
    if (count := setup.experiment.runner.random_episodes) and not run.random_returns:
        chance = dataclasses.replace(setup, algorithm=RandomPlay().bind(setup.algorithm.context))
        more = seeds_for(setup.experiment.seed, Stream.EVALUATION_EPISODES, 0, count)
        returns = _returns_within(budget, chance, player._replace(online=None), more)
        files.write_json(out / records.RANDOM_PLAY, {"returns": returns})
    runner = setup.experiment.runner
    steps = min(runner.longest_episode, _SECONDS_IN_A_REPORT * _frame_rate(setup))
    runner = dataclasses.replace(runner, max_steps_per_episode=steps)
    short = dataclasses.replace(
        setup, experiment=dataclasses.replace(setup.experiment, runner=runner)
    )
    try:
        _record(short, player, seeds[:1], out / records.PLAYING, _SECONDS_OF_DRAWING)
    except Exception as error:  # A renderer is anyone's code, and the run is whole without it.
        say(f"The report has no video. {in_one_line(error)}")


def _returns_within(
    budget: float, setup: Setup, player: MemberState, seeds: np.ndarray
) -> tuple[float, ...]:
    """Plays an episode from each seed, but starts no more once the `budget` of steps is spent."""
    returns: list[float] = []
    for played in _play(Phases(setup), player, seeds, at_once=3):
        returns += played.returns.tolist()
        if (budget := budget - played.steps.sum()) <= 0:
            break
    return tuple(returns)


def _record(
    setup: Setup, player: MemberState, seeds: np.ndarray, video: Path, seconds: float = math.inf
) -> None:
    with (
        without_a_screen(),
        closing_environments(),
        video_writer(video, _frame_rate(setup)) as show,
    ):
        if isinstance(setup.environment, CompiledEnvironment):
            batch = RecordedBatch(setup.environment, 1)
            next(_play(Phases(setup, batch), player, seeds))
            for picture in batch.pictures():
                show(picture)
            return
        assert setup.source is not None
        create = functools.partial(RecordedEnvironment, setup.source.create, show, seconds)
        # A renderer's context belongs to one thread.
        source = dataclasses.replace(setup.source, create=create, stepping="thread")
        next(_play(Phases(dataclasses.replace(setup, source=source)), player, seeds))


def _frame_rate(setup: Setup) -> int:
    return max(_FRAMES_PER_SECOND[setup.spec.kind] // setup.spec.frames_per_step, 1)


def _play(
    runner: Phases,
    player: MemberState,
    seeds: np.ndarray,
    at_once: int = EPISODES_AT_ONCE,
) -> Iterator[Metrics]:
    """Yields the episodes of a member of one row, one from each seed, and some at once."""
    for first in range(0, len(seeds), at_once):
        own = seeds[first : first + at_once]
        copies = take(player, np.zeros(len(own), int))
        # One step is enough, since evaluation plays its last episode to the end.
        yield runner.evaluate(copies, own, 1, lambda _: raise_if_stopped())
