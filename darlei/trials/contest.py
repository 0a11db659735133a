"""`darlei contest`: bodies learn a game against each other, and then every pair meets."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import scipy.special
from matplotlib.figure import Figure

from darlei.analysis import interactive
from darlei.analysis.history import History
from darlei.analysis.render.motion import motion_of
from darlei.analysis.render.video import write_video
from darlei.config import from_gin, in_force, to_gin
from darlei.evolution.hall_of_fame import hall_of_fame as champions_of
from darlei.learning.job import Job, Opponent, Result
from darlei.morphology.spaces import AnyGenotype
from darlei.physics.world import check_can_meet
from darlei.settings import TRIAL_SEEDS, Experiment, GameName, LifetimeConfig, Stage
from darlei.training.checks import resolve_defaults
from darlei.trials.batch import (
    Batch,
    check_succeeded,
    checked_seeds,
    for_trials,
    open_batch,
    with_task,
)
from darlei.trials.entrants import Given, gallery, read_entrants
from lerl.common import files
from lerl.common.errors import InputError
from lerl.common.files import user_path
from lerl.common.reporting import report as page
from lerl.common.reporting.figures import FigureSpec, Plot, save_figures
from lerl.common.reporting.statistics import mean_with_interval
from lerl.common.reporting.tables import flat_rows
from lerl.common.runs.directory import CONFIG
from lerl.common.runs.outputs import Outputs
from lerl.common.settings import as_list, checked_argument
from lerl.common.workers.processes import exit_if_unguarded

PHASES = 3  # Of each body's lifetime: one against a dummy, and the rest against the others.
_OUTPUTS = Outputs(
    "darlei contest", "DARLEI: every pair of bodies", ("contest.csv", "ratings.csv", "bout.mp4")
)

Players = Mapping[str, Opponent]
_OUTCOMES = {"wins": "win", "draws": "draw", "losses": "loss"}
_MOST_LABELLED = 14
MEAN_RATING = 1000.0
_POINTS_PER_LOGIT = 400 / np.log(10)


class Match(NamedTuple):
    """The bouts of one seed that `body` played from its side."""

    body: str
    opponent: str
    seed: int
    job: Job
    result: Result


def contest(
    bodies: Sequence[Given],
    out: str | Path,
    *,
    game: GameName,
    gin_files: Sequence[str | Path] = (),
    gin_bindings: Sequence[str] = (),
    seeds: Sequence[int] = TRIAL_SEEDS,
    founders: bool = False,
    hall_of_fame: bool = False,
) -> Path:
    """Trains the bodies for a game, and plays each pair. Writes `contest.csv`, and its report.

    It returns the report's path. Workers are spawned, so a script must call this under
    `if __name__ == "__main__":`.

    Args:
        bodies: Genotypes, MJCF files, folders of those, or runs, which stand for their champions.
        out: The folder for the results. A lifetime that it holds already is not done again.
        game: `'race'` or `'sumo'`.
        gin_files: The settings of the lifetimes and the workers. By default `contest.gin`. Each
            pair plays `Lifetime.fitness_episodes` bouts from each side.
        gin_bindings: Strings such as `'Name.parameter=1'`, which win over the files.
        seeds: Each gives a round robin of its own, with policies that are trained anew.
        founders: Whether each run also enters the founder that its champion descends from.
        hall_of_fame: Whether `bodies` is one run that evolved by this game. The champions of its
            generations then play as they are, with the run's settings beneath the given ones.
    """
    exit_if_unguarded()
    out, seeds, game = (
        user_path(out),
        checked_seeds(seeds),
        checked_argument("game", game, GameName),
    )
    _OUTPUTS.check(out)
    if hall_of_fame:
        experiment, champions = _hall_of_fame(as_list(bodies), game, gin_files, gin_bindings)
        entrants = {name: champion.genotype for name, champion in champions.items()}
    else:
        given = from_gin(as_list(gin_files) or ["gin_configs/darlei/contest.gin"], gin_bindings)
        experiment = with_task(for_trials(given), game)
        entrants, champions = read_entrants(bodies, founders), {}
    if len(entrants) < 2:
        raise InputError(f"A contest needs at least two bodies, and has {len(entrants)}.")
    for pair in itertools.pairwise(entrants.values()):
        check_can_meet(*pair)
    with in_force(experiment):
        experiment, _ = resolve_defaults(experiment)
        settings = _of_a_phase(experiment.lifetime_config, len(entrants) - 1)
        steps = 0 if champions else PHASES * settings.lifetime.steps_taken
        count = len(entrants) * len(seeds)
        with open_batch(experiment, out, count, count * steps) as batch:
            by_seed = dict.fromkeys(seeds, champions)
            for phase in range(0 if champions else PHASES):
                by_seed = _train(batch, entrants, by_seed, phase, settings)
            matches = _round_robin(batch, by_seed, settings)
        with _OUTPUTS.writing(out) as draft:
            return out / write_contest(matches, to_gin(experiment), draft, not champions).name


def _hall_of_fame(
    runs: Sequence[Given], game: str, gin_files: Sequence[str | Path], gin_bindings: Sequence[str]
) -> tuple[Experiment, dict[str, Opponent]]:
    """Returns the settings of a run of this game, and each generation's champion by name."""
    if len(runs) != 1 or isinstance(runs[0], AnyGenotype):
        raise InputError("--hall_of_fame takes one run, and no other body.")
    history = History.read(runs[0])
    if (task := history.written("Task.name")) != game:
        raise InputError(f"--hall_of_fame needs a run of {game}, and {runs[0]} is one of {task}.")
    given = from_gin([history.run.path / CONFIG, *as_list(gin_files)], gin_bindings)
    if given.ppo != history.job(history.chosen(None).id).settings.ppo:
        raise InputError(
            "With --hall_of_fame nothing learns, so PPO.* must stay as the run has it."
        )
    champions = {
        f"generation {history.records[id].generation} (body {id})": history.as_opponent(id)
        for id in champions_of(history.population, history.experiment.tournament)
    }
    return with_task(for_trials(given), game), champions


def _of_a_phase(settings: LifetimeConfig, opponents: int) -> LifetimeConfig:
    """Returns the settings of one phase, with equally many rounds against each opponent."""
    lifetime, rounds = settings.lifetime, opponents * math.ceil(settings.contest.rounds / opponents)
    return dataclasses.replace(
        settings,
        lifetime=dataclasses.replace(lifetime, num_steps=-(-lifetime.num_steps // PHASES)),
        contest=dataclasses.replace(settings.contest, rounds=rounds),
    )


def _train(
    batch: Batch,
    entrants: Mapping[str, AnyGenotype],
    by_seed: Mapping[int, Players],
    phase: int,
    settings: LifetimeConfig,
) -> dict[int, dict[str, Opponent]]:
    """Trains each body on from its last phase, against the others as they were after theirs."""
    cells, jobs = list(itertools.product(by_seed, enumerate(entrants))), []
    for seed, (place, name) in cells:
        players = by_seed[seed]
        others: Any = [player for other, player in players.items() if other != name]
        # Or all would end by learning to beat the body that was listed first.
        np.random.default_rng([seed, phase, place]).shuffle(others)
        start = players[name].policy if players else None
        job = Job(0, _seed(seed, phase, place), entrants[name], settings, start)
        job = dataclasses.replace(job, opponents=tuple(others))
        jobs.append((f"{name}, seed {seed}, phase {phase + 1} of {PHASES}", job))
    trained: dict[int, dict[str, Opponent]] = {seed: {} for seed in by_seed}
    for (seed, (place, name)), result in zip(cells, _run(batch, jobs), strict=True):
        trained[seed][name] = Opponent(place, entrants[name], result.policy)
    return trained


def _round_robin(
    batch: Batch, by_seed: Mapping[int, Players], settings: LifetimeConfig
) -> list[Match]:
    """Plays each pair from both sides, for each seed."""
    cells, jobs = [], []
    only_bouts = Stage(0, 0, 0, 0, settings.lifetime.fitness_episodes)
    for seed, players in by_seed.items():
        for (name, own), (other, theirs) in itertools.permutations(players.items(), 2):
            job = Job(0, _seed(seed, PHASES, own.id, theirs.id), own.genotype, settings, own.policy)
            job = dataclasses.replace(job, stage=only_bouts, opponents=(theirs,))
            cells.append((name, other, seed, job))
            jobs.append((f"{name} against {other}, seed {seed}", job))
    return [Match(*cell, result) for cell, result in zip(cells, _run(batch, jobs), strict=True)]


def _run(batch: Batch, jobs: Sequence[tuple[str, Job]]) -> list[Result]:
    results = batch.run(jobs)
    check_succeeded([title for title, _ in jobs], results, "and a round robin needs every body")
    return results


def _seed(*numbers: int) -> int:
    return int(np.random.default_rng(numbers).integers(2**31))


def tally(matches: Sequence[Match], names: Sequence[str]) -> np.ndarray:
    """Counts wins, draws and losses from both sides, shaped (body, opponent, outcome)."""
    counts = np.zeros((len(names), len(names), len(_OUTCOMES)), int)
    for match in matches:
        outcomes = [np.count_nonzero(match.result.episodes[term]) for term in _OUTCOMES.values()]
        counts[names.index(match.body), names.index(match.opponent)] += outcomes
    return counts + counts.swapaxes(0, 1)[..., ::-1]


def write_contest(matches: Sequence[Match], config: str, out: Path, is_trained: bool) -> Path:
    """Writes the tables, the figure, the video and the report, and returns the report's path."""
    bodies = {match.body: match.job.genotype for match in matches}
    names, seeds = list(bodies), sorted({match.seed for match in matches})
    by_seed = [tally([one for one in matches if one.seed == seed], names) for seed in seeds]
    counts, ratings = np.sum(by_seed, axis=0), [elo_ratings(_points(each)) for each in by_seed]
    pairs = [
        {"body": names[i], "opponent": names[j], **dict(zip(_OUTCOMES, counts[i, j], strict=True))}
        for i, j in itertools.permutations(range(len(names)), 2)
    ]
    order = np.argsort(-np.mean(ratings, axis=0), kind="stable")
    standings = [
        {"body": names[i], "rating": mean_with_interval(np.transpose(ratings)[i])}
        | dict(zip(_OUTCOMES, counts[i].sum(axis=0), strict=True))
        for i in order
    ]
    files.write_csv(out / "contest.csv", pairs)
    files.write_csv(out / "ratings.csv", flat_rows(standings))

    best = names[order[0]], names[order[1]]
    final = next(match for match in matches if (match.body, match.opponent) == best)
    assert final.result.walk is not None
    motion = motion_of(final.job, final.result.walk, final.result.scene)
    caption = "The share of the points that each row took from each column. A draw counts half."
    spec = FigureSpec("pairs", "Each pair", caption, partial(_pairs, names, counts, pairs))
    rows = [[body, str(rating), *rest] for body, rating, *rest in map(dict.values, standings)]
    varying = "policies and bouts" if is_trained else "bouts"
    sections = [
        page.Section(
            "Ratings",
            "Elo's, fitted to each seed's bouts, with a mean of 1,000. A lead of 200 takes 76% of "
            "the points. "
            f"Student's 95% intervals are over the seeds, which differ in their {varying}.",
            page.table(("Body", "Rating", "Wins", "Draws", "Losses"), rows),
        ),
        page.Section(
            "A bout",
            f"A typical one of {best[0]}, in blue, against {best[1]}. It is also in bout.mp4.",
            interactive.viewer(motion),
        ),
        *save_figures([spec], out).values(),
        gallery(bodies),
        page.Section("Settings", "Those of lifetimes and workers.", page.listing("Gin", config)),
    ]
    facts = {
        "Game": final.job.settings.task.name,
        "Bodies": len(names),
        "Seeds": len(seeds),
        "Bouts of each pair": counts[0, 1].sum(),
    }
    subtitle = "DARLEI: every pair of bodies meets, from both sides."
    report = page.write_report(out, "Contest", subtitle, facts, sections)
    write_video(motion, out / "bout.mp4")  # Last, so that a machine without ffmpeg has the rest.
    return report


def _points(counts: np.ndarray) -> np.ndarray:
    return counts @ np.array([1, 0.5, 0])


def _pairs(names: Sequence[str], counts: np.ndarray, numbers: list[dict]) -> Plot:
    bouts = counts.sum(axis=-1)
    shares = 100 * _points(counts) / np.where(bouts, bouts, np.nan)
    side = min(3.2 + 0.5 * len(names), 9)
    figure = Figure(figsize=(side + 1.5, side))
    axes = figure.subplots()
    figure.colorbar(axes.imshow(shares, cmap="RdBu", vmin=0, vmax=100), label="Points, %")
    axes.set_xticks(range(len(names)), names, rotation=35, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Opponent", ylabel="Body")
    axes.grid(False)
    for (row, column), share in np.ndenumerate(shares):
        if row != column and len(names) <= _MOST_LABELLED:
            ink = "white" if abs(share - 50) > 30 else "black"
            axes.text(column, row, f"{share:.0f}", ha="center", va="center", color=ink)
    return Plot(figure, numbers)


def elo_ratings(points: np.ndarray) -> np.ndarray:
    """Fits Elo ratings to all bouts at once, by Bradley and Terry's model.

    `points[i, j]` is i's wins against j, and half of their draws. Each pair gets one more draw,
    without which an unbeaten body's rating would be infinite.
    """
    points = points + (1 - np.eye(len(points))) / 2

    def loss(strengths: np.ndarray) -> tuple[float, np.ndarray]:
        leads = strengths[:, None] - strengths
        surprises = points * scipy.special.expit(-leads)
        gradient = surprises.sum(axis=0) - surprises.sum(axis=1)
        return -np.sum(points * scipy.special.log_expit(leads)), gradient

    strengths = scipy.optimize.minimize(loss, np.zeros(len(points)), jac=True).x
    return MEAN_RATING + _POINTS_PER_LOGIT * (strengths - strengths.mean())
