"""A round robin: bodies learn a game against each other, and then every pair meets."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from darlei.analysis.history import History
from darlei.config import from_gin, in_force, to_gin
from darlei.evolution.hall_of_fame import hall_of_fame as champions_of
from darlei.learning.job import Job, Opponent, Result
from darlei.morphology import Genotype
from darlei.settings import TRIAL_SEEDS, Experiment, GameName, LifetimeConfig, Stage
from darlei.training.planning import resolve_defaults
from darlei.trials.batch import (
    Batch,
    check_succeeded,
    checked_seeds,
    for_trials,
    open_batch,
    with_task,
)
from darlei.trials.contest_report import Match, write_contest
from darlei.trials.entrants import Given, read_entrants
from lerl.common.config.settings import as_list, checked_argument
from lerl.common.errors import InputError
from lerl.common.files import user_path
from lerl.common.runs.directory import CONFIG
from lerl.common.runs.outputs import Outputs
from lerl.common.workers.processes import exit_if_unguarded

PHASES = 3  # Of each body's lifetime: one against a dummy, and the rest against the others.
_OUTPUTS = Outputs(
    "darlei contest", "DARLEI: every pair of bodies", ("contest.csv", "ratings.csv", "bout.mp4")
)

Players = Mapping[str, Opponent]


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
    if len(runs) != 1 or isinstance(runs[0], Genotype):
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
    """With equally many rounds against each of the `opponents`."""
    lifetime, rounds = settings.lifetime, opponents * math.ceil(settings.contest.rounds / opponents)
    return dataclasses.replace(
        settings,
        lifetime=dataclasses.replace(lifetime, num_steps=-(-lifetime.num_steps // PHASES)),
        contest=dataclasses.replace(settings.contest, rounds=rounds),
    )


def _train(
    batch: Batch,
    entrants: Mapping[str, Genotype],
    by_seed: Mapping[int, Players],
    phase: int,
    settings: LifetimeConfig,
) -> dict[int, dict[str, Opponent]]:
    """Each body goes on from its last phase, against the others as they were after theirs."""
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
