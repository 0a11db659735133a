"""Plays saved weights on episodes that the run has never seen."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from lerl.analysis.stored_agent import fitted_weights, stored_setup
from lerl.analysis.validation import read_run
from lerl.common import files
from lerl.common.config.settings import Count, Natural, checked_argument
from lerl.common.errors import InputError
from lerl.common.reporting.progress import Progress
from lerl.common.reporting.video import check_video_path, video_writer
from lerl.common.runs.evaluation import Evaluation
from lerl.common.runs.outputs import output_folder
from lerl.common.user_files import user_path
from lerl.config.setup import Setup
from lerl.envs.compiled import CompiledEnvironment
from lerl.envs.source import Source
from lerl.envs.video import RecordedBatch, RecordedEnvironment
from lerl.population import MemberState, Params
from lerl.records import Run, load_weights
from lerl.seeds import EVALUATION_EPISODES, Stream, seeds_for
from lerl.settings import Experiment
from lerl.training.runner import PopulationRunner

EPISODES_AT_ONCE = 10  # Each holds a copy of the weights.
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
    episodes = checked_argument("episodes", episodes, Count)
    seed = checked_argument("seed", seed, Natural)
    if video is not None:
        check_video_path(user_path(video))
    recorded = read_run(run)
    folder = recorded.directory.path
    weights, out = load_weights(folder, member, best=best), output_folder(folder, out)
    if member is None:
        member = (
            recorded.description["best"]["member"] if best else recorded.description["champion"]
        )
    if not recorded.description.get("is_playable", True) and experiment is None:
        raise InputError(f"{folder} learned from a data set, and has no environment to play in.")
    with stored_setup(recorded.directory, experiment) as setup, files.pinning(folder):
        if setup.environment is None:
            raise InputError("The experiment has no environment to play in.")
        experiment, weights = setup.experiment, fitted_weights(setup, weights, folder)
        seeds = seeds_for(experiment.seed, Stream.EVALUATION_EPISODES, seed, episodes)
        with Progress(episodes, unit="episodes") as progress:
            returns = play_episodes(PopulationRunner(setup), weights, seeds, progress.update)
            evaluation = Evaluation(member, recorded.num_iterations, seed, tuple(returns))
            unlucky = None if best else _unlucky_champion(recorded, evaluation)
            for warning in filter(None, [*setup.warnings, unlucky]):
                progress.say(warning)
        if not best:
            evaluation.save(out)
        if video is not None:
            _record(setup, weights, seeds[:1], user_path(video))
    return evaluation


def _record(setup: Setup, weights: Params, seeds: np.ndarray, video: Path) -> None:
    rate = max(_FRAMES_PER_SECOND[setup.spec.kind] // setup.spec.frames_per_step, 1)
    with video_writer(video, rate) as show:
        if isinstance(setup.environment, CompiledEnvironment):
            batch = RecordedBatch(setup.environment, 1)
            play_episodes(PopulationRunner(setup, batch), weights, seeds)
            for picture in batch.pictures():
                show(picture)
            return
        assert setup.source is not None
        open_one = setup.source.open_one
        # A renderer's context belongs to one thread.
        source = Source(lambda: RecordedEnvironment(open_one(), show), stepping="thread")
        play_episodes(PopulationRunner(dataclasses.replace(setup, source=source)), weights, seeds)


def _unlucky_champion(run: Run, evaluation: Evaluation) -> str | None:
    """A warning, if no play-off chose the champion and it scores far below its training return."""
    has_no_choice = run.is_search or run.num_members == 1
    if run.playoff or has_no_choice or evaluation.individual != run.description["champion"]:
        return None
    earned, (score, _, high) = run.latest_returns[-1, evaluation.individual], evaluation.estimate
    if not (score < earned - abs(earned) / 2 and (high is None or high < earned)):
        return None
    return (
        f"Warning: the champion scores {score:.4g}, far below its training return of {earned:.4g}. "
        "Its last weights may be a poor snapshot. To choose by a play-off instead, give the "
        "training command again with --gin_bindings='Runner.playoff_episodes=10'."
    )


def play_episodes(
    runner: PopulationRunner,
    weights: Params,
    seeds: np.ndarray,
    report: Callable[[int], None] = lambda played: None,
) -> list[float]:
    """The return of one episode from each seed."""
    returns: list[float] = []
    for first in range(0, len(seeds), EPISODES_AT_ONCE):
        returns += _play_at_once(runner, weights, seeds[first : first + EPISODES_AT_ONCE])
        report(len(returns))
    return returns


def _play_at_once(runner: PopulationRunner, weights: Params, seeds: np.ndarray) -> list[float]:
    """One step is enough, since evaluation plays its last episode to the end."""
    online = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (len(seeds), *leaf.shape)), weights)
    zeros = jax.numpy.zeros(len(seeds), np.int32)
    copies = MemberState(jax.device_put(online), None, None, zeros, zeros)
    return np.asarray(runner.evaluate(copies, seeds, num_steps=1).returns).tolist()
