"""Plays saved policies on new episodes: to choose a run's champion, and to score it."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from darlei.analysis.history import History
from darlei.analysis.render.motion import motion_of
from darlei.analysis.render.video import write_video
from darlei.learning.job import Job
from darlei.run_files import PLAYOFF, body_files, naming, read_policy, write_recording
from darlei.settings import EVALUATION_EPISODES
from darlei.settings.lifetime import EpisodeCount
from lerl.common import files
from lerl.common.errors import InputError
from lerl.common.machine import available_cores
from lerl.common.reporting.video import check_video_path
from lerl.common.runs.evaluation import Evaluation
from lerl.common.runs.lifecycle import has_finished
from lerl.common.runs.outputs import output_folder
from lerl.common.settings import Natural, checked_argument
from lerl.common.terminal import say

if TYPE_CHECKING:
    from darlei.learning.fitness import EpisodeResults

EPISODES_AT_ONCE = 256
_PLAYOFF_SEED = 2**32 - 1  # No evaluation can have it.
_WITH_COURSES = ("variable_terrain", "obstacles", "escape")


def evaluate(
    run: str | Path,
    *,
    individual: int | None = None,
    episodes: int = EVALUATION_EPISODES,
    seed: int = 0,
    video: str | Path | None = None,
    out: str | Path | None = None,
    course: int | None = None,
    roughness: float | None = None,
) -> Evaluation:
    """Plays a saved policy's mean action on new episodes, and stores the result in the run.

    Args:
        run: A run directory.
        individual: The id of the body to play. By default it is the champion.
        episodes: How many to play.
        seed: Another seed gives other episodes.
        video: A `.mp4`, `.webm` or `.gif` file, for the median episode among the first 32.
        out: A folder for the result, in place of the run's own.
        course: Plays on the one course that this `Task.seed` lays out. That result is not the
            run's score, and is not stored.
        roughness: That of the `course` on `variable_terrain`. By default it is `Task.roughness`.

    Returns:
        The `individual`, its `returns`, their mean and 95% interval as `estimate`, and `measures`
        such as the `distance` of a mean episode.
    """
    episodes = checked_argument("episodes", episodes, EpisodeCount)
    seed = checked_argument("seed", seed, Natural)
    if video is not None:
        check_video_path(Path(video))
    history = History.read(run)
    history.chosen(individual)
    folder = output_folder(history.run.path, out)
    history, id = choose(dataclasses.replace(history, out=folder), individual)
    with history.gin_in_force(), files.pinning(history.run.path):
        job = _on_course(history.job(id), course, roughness)
        [results] = play(job, body_files(history.run.path, id).policy, episodes, seed)
        measures = _measures(job, results)
        files.check_pinned()
    returns = tuple(results.total_reward.tolist())
    evaluation = Evaluation(id, history.finished_with(id), seed, returns, measures)

    assert results.walk is not None
    if course is None:
        evaluation.save(folder)
        if out is None and not (paths := body_files(history.run.path, id)).walk.exists():
            write_recording(paths, results.walk, results.scene_arrays)
    if video is not None:
        with history.gin_in_force():
            write_video(motion_of(job, results.walk, results.scene_arrays), Path(video))
    return evaluation


def _measures(job: Job, results: EpisodeResults) -> dict[str, Any]:
    from darlei.learning import fitness

    assert results.walk is not None
    gait = fitness.measure_gait(job, results.walk)
    return {
        "speed": float(results.speed.mean()),
        "distance": float(results.distance.mean()),
        "episode_length": float(results.length.mean()),
        "collisions": float(results.collisions.mean()),
        "blow_ups": int(results.blew_up.sum()),
        **fitness.measure_work(job, results),
        **{name: gait[name] for name in ("air_time", "deepest_contact")},
    }


def choose(history: History, individual: int | None = None) -> tuple[History, int]:
    """Returns the id of the body that a user names, or else that of the champion.

    The latter may need a play-off first, whose result is in the history that is also returned.
    """
    if individual is None and history.awaits_playoff:
        history = _hold_playoff(history)
    return history, history.chosen(individual).id


def _hold_playoff(history: History) -> History:
    """Has the finalists play new episodes, and stores their fitness if the folder can take it."""
    run, settings = history.run, history.experiment.tournament
    episodes, refinement = settings.episodes_of_a_finalist, settings.refinement_of_a_playoff
    with history.gin_in_force(), files.pinning(run.path):
        jobs = list(map(history.job, history.finalists))
        say(f"A play-off of {episodes} episodes chooses the champion among {len(jobs)} bodies.")
        played = {
            job.id: _fitness_in_play(job, body_files(run.path, job.id).policy, episodes, refinement)
            for job in jobs
        }
        files.check_pinned()
    history = dataclasses.replace(history, just_played=played)
    with contextlib.suppress(OSError):  # A run that can only be read has a champion too.
        stored = {"progress": len(history.lines), "episodes": episodes, "fitness": played}
        files.write_json((history.out or run.path) / PLAYOFF, stored)
        _record_champion(history)
    return history


def _fitness_in_play(job: Job, policy: Path, episodes: int, refinement: int) -> float:
    """Returns the body's fitness in the play-off, at the timestep that suits it less."""
    parts = play(job, policy, episodes, _PLAYOFF_SEED, refinement)
    from darlei.learning.fitness import measure_by_the_worst

    if (
        job.settings.lifetime.fitness == "last_steps"
    ):  # Those are of learning, and none is done here.
        lifetime = dataclasses.replace(job.settings.lifetime, fitness="step_reward")
        job = dataclasses.replace(
            job, settings=dataclasses.replace(job.settings, lifetime=lifetime)
        )
    fitness = measure_by_the_worst(parts, np.zeros(0), job).fitness
    return fitness if fitness is not None and math.isfinite(fitness) else -math.inf


def _record_champion(history: History) -> None:
    """Names the champion in a finished run's `run.json`. Until then the coordinator does."""
    is_ours = history.out in (None, history.run.path)
    if is_ours and history.champion and has_finished(history.run.path):
        history.run.update(champion=history.champion.id)


def unscored(history: History) -> list[int]:
    """Returns which of the champion, the best founder and the unchanged robot have no score yet."""
    chosen = filter(None, (history.champion, history.best_founder, history.unchanged_robot))
    return sorted({record.id for record in chosen if history.evaluation(record) is None})


def score(run: Path, out: Path | None = None) -> History:
    """Evaluates the champion and the founders that show what evolution gained."""
    history = dataclasses.replace(History.read(run), out=out)
    if history.awaits_playoff:
        history = _hold_playoff(history)
    elif history.playoff:
        _record_champion(history)
    for id in unscored(history):
        evaluate(run, individual=id, out=out)
    return history


def describe(evaluation: Evaluation) -> str:
    """Returns the lines that `darlei evaluate` prints."""
    count, measures = len(evaluation.returns), evaluation.measures
    episodes = "1 evaluation episode" if count == 1 else f"{count} evaluation episodes"
    if evaluation.estimate.low is not None:
        episodes += ", with its 95% interval"
    return (
        f"Body {evaluation.individual}: mean return {evaluation.estimate} over {episodes}.\n"
        f"{measures['speed']:.2f} m/s, {measures['episode_length']:.0f} steps per episode, "
        f"{measures['distance']:.1f} m, {measures['blow_ups']} blow-ups."
    )


def _on_course(job: Job, course: int | None, roughness: float | None) -> Job:
    """Returns the job on the one course that the user asks for, if any."""
    task = job.settings.task
    if roughness is not None:
        if course is None or task.name != "variable_terrain":
            raise InputError("--roughness needs --course, and a run on variable_terrain.")
        task = dataclasses.replace(task, roughness=roughness)
    if course is None:
        return job
    if task.name not in _WITH_COURSES:
        raise InputError(f"--course needs a task that has courses: {', '.join(_WITH_COURSES)}.")
    last = task.seed + task.courses - 1 if task.name == "variable_terrain" else task.seed
    if task.seed <= checked_argument("course", course, Natural) <= last:
        say(f"Warning: the body learned on course {course}. Those above {last} are new to it.")
    task = dataclasses.replace(task, seed=course, courses=1)
    return dataclasses.replace(job, settings=dataclasses.replace(job.settings, task=task))


def play(
    job: Job, policy: Path, episodes: int, seed: int, refinement: int = 1
) -> list[EpisodeResults]:
    """Plays a stored policy on the back end that it learned on, since each has its own errors."""
    arrays = read_policy(policy)

    # The run's workers may be using the same GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Only now, so that bad input is refused without the seconds that JAX takes to load.
    from darlei.learning import lifetime
    from darlei.learning.agent import Agent

    # Two at least, since settings refuse a batch of one step.
    num_envs = max(min(episodes, EPISODES_AT_ONCE), 2)
    at_once = dataclasses.replace(job.settings.lifetime, num_envs=num_envs, horizon=32)
    settings = dataclasses.replace(job.settings, lifetime=at_once)
    job = dataclasses.replace(job, settings=settings)
    with naming(policy, "the network that its job describes"):
        agent = Agent.from_arrays(arrays, settings.ppo)
    key = lifetime.evaluation_key(job, seed)
    return lifetime.play(job, agent, key, episodes, refinement, available_cores())
