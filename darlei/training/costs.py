"""Estimates what a run costs: its quickest back end, its memory and disk, and its time."""

import dataclasses
import itertools
import math
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import mujoco

from darlei.learning.job import OK, Job, Result
from darlei.morphology.genotype import MAX_JOINTS
from darlei.morphology.spaces import AnyGenotype
from darlei.physics.backends import choose_backend, open_backend
from darlei.settings import EVALUATION_EPISODES, BackendName, Experiment, LifetimeConfig, Stage
from darlei.standings import FINALISTS
from darlei.tasks.building import build_world
from darlei.tasks.rules import OBSERVATION_SIZE
from darlei.training.agenda import Breeder
from darlei.training.driver import Driver, count_workers
from darlei.training.founders import typical_body
from lerl.common import machine
from lerl.common.errors import InputError, RunError
from lerl.common.runs.resources import Requirement, Resource

# Rough figures. Those for a GPU are estimates, and `make gpu-check` tests the choice they lead to.
_STEPS_A_SECOND_ON_A_CORE = 30e3
_STEPS_A_SECOND_ON_A_GPU = 1e6
_WORLDS_THAT_FILL_A_GPU = 8192
_COMPILING_SECONDS = 20  # For the mean body, since half of them share an earlier one's program.
_SLOWDOWN_OF_PLAIN_MJX = 16

# Sizes that were fitted to runs on a CPU.
_COORDINATOR_BYTES, _WORKER_BYTES = 350e6, 700e6
_ENVIRONMENT_BYTES, _STEP_BYTES = 12e3, 1.5e3
_REPORT_BYTES = 4e6
_FILE_BYTES = 25e3  # Of a body's model and job.
_UPDATE_BYTES, _POSE_BYTES = 330, 108  # A row of a learning curve, and a step of a recorded walk.

# The rehearsal that times the workers.
_BODIES, _STEPS = 8, 16_000
_LARGEST_BATCH_ON_A_CPU = 4096  # A larger one costs about as much for each step.
_SECONDS_OF_A_REPORT = 10
_COST_OF_A_PLAYED_STEP = 0.5  # Roughly, beside one that is learned from.


class Hardware(NamedTuple):
    """Where a run is computed.

    `device` is `cpu`, or the name of the accelerator. `reason` says why `auto` chose so.
    """

    backend: BackendName
    device: str
    reason: str = ""


def choose_hardware(experiment: Experiment, body: AnyGenotype | None = None) -> Hardware:
    """Resolves `Physics.backend`. Beside `mujoco`, large updates still run on an accelerator."""
    asked, workers = experiment.physics.backend, experiment.workers
    if workers.executor == "ray":  # Its head need not have what its workers ask for.
        platform, device = ("cuda", "Ray's GPUs") if workers.gpus else ("cpu", "cpu")
    else:
        platform, device = None, jax.devices()[0].device_kind
    backend, reason = choose_backend(asked, platform), ""
    if asked == "auto":
        if device == "cpu":
            reason = "there is no accelerator"
        elif workers.executor == "ray":
            reason = "the workers ask Ray for GPUs"
        else:
            backend, reason = _quicker(backend, experiment, body or typical_body(experiment))
    uses_device = backend != "mujoco" or experiment.fills_an_accelerator
    return Hardware(backend, device if uses_device else "cpu", reason)


def describe_hardware(description: Mapping[str, Any], device: str) -> str:
    """Returns the log's sentence on where the run with this `run.json` is computed, and why."""
    backend, reason = description["backend"], description.get("backend_reason")
    is_split = backend == "mujoco" and device != "cpu"
    where = f"cpu, with the updates on {device}" if is_split else device
    return f"Physics: {backend} on {where}{f', since {reason}' if reason else ''}."


def _quicker(
    on_device: BackendName, experiment: Experiment, body: AnyGenotype
) -> tuple[BackendName, str]:
    """Chooses between a back end on the accelerator and `mujoco` on the cores, and says why."""
    physics = dataclasses.replace(experiment.physics, backend=on_device)
    world = build_world(body, experiment.task, experiment.arena, physics=physics)
    try:
        with open_backend(physics, world, 1):
            pass
    except InputError:
        return "mujoco", f"{on_device} cannot simulate this task"
    cores, lifetime = machine.available_cores(), experiment.lifetime
    share = min(lifetime.num_envs / _WORLDS_THAT_FILL_A_GPU, 1)
    stepping = jax.local_device_count() * share * _STEPS_A_SECOND_ON_A_GPU
    if on_device == "mjx" and not _suits_mjx(world.compile()):
        stepping /= _SLOWDOWN_OF_PLAIN_MJX
    # With a budget, most bodies learn only for the first stage.
    steps = experiment.stage(0, 0).end if experiment.tournament.has_budget else lifetime.num_steps
    there = min(stepping, cores * steps / _COMPILING_SECONDS)
    here = cores * _STEPS_A_SECOND_ON_A_CORE
    return on_device if there > here else "mujoco", (
        f"by a rough estimate, {on_device} would make {there:,.0f} steps a second with its "
        f"compilation, and mujoco {here:,.0f} on {cores} cores"
    )


def _suits_mjx(model: mujoco.MjModel) -> bool:
    from darlei.physics import mjx_backend  # It takes seconds to import.

    return mjx_backend.can_step_in_stages(model) and not model.nhfield


def estimate_resources(
    experiment: Experiment, device: str, body: AnyGenotype | None = None
) -> list[Requirement]:
    """Estimates the memory and disk that a run needs.

    Ray's workers may be on other machines, so they are left out.
    """
    lifetime, ppo = experiment.lifetime, experiment.ppo
    layers = itertools.pairwise((OBSERVATION_SIZE, *ppo.hidden_sizes, MAX_JOINTS))
    policy = 0 if ppo.network else 4 * sum(inputs * outputs for inputs, outputs in layers)
    bodies = _count_bodies(experiment)
    each = policy + _FILE_BYTES + _POSE_BYTES * experiment.task.episode_steps / 2
    each += 2 * len(getattr(body, "mjcf", ""))  # A robot's text is in its job and its model.
    if experiment.tournament.has_budget:  # A paused lifetime has Adam's moments, and its episodes.
        each += 3 * policy + 8 * OBSERVATION_SIZE * lifetime.num_envs
    curves = _UPDATE_BYTES * experiment.total_steps / lifetime.batch_size
    fewer = "Tournament.num_generations, Tournament.population_size or PPO.hidden_sizes"
    disk = _REPORT_BYTES + bodies * each + curves
    needs = [Requirement("disk", disk, "the bodies and policies", fewer)]
    if experiment.workers.executor != "local":
        return needs
    workers, steps = min(count_workers(experiment.workers, device), bodies), lifetime.batch_size
    held: Resource = "memory" if device == "cpu" else "accelerator memory"
    batch = _ENVIRONMENT_BYTES * lifetime.num_envs + (_STEP_BYTES + 12 * ppo.epochs) * steps
    # A minibatch keeps four arrays of each layer for its gradient, and a whole batch passes two.
    minibatch = steps // max(steps // ppo.minibatch_size, 1)
    widest = max(ppo.hidden_sizes, default=0)
    activations = 4 * max(4 * minibatch * sum(ppo.hidden_sizes), 2 * steps * widest)
    processes = _COORDINATOR_BYTES + workers * _WORKER_BYTES
    return [
        *needs,
        Requirement("memory", processes, "the workers themselves", "Workers.count"),
        Requirement(
            held,
            workers * batch,
            "the steps that the workers learn from",
            "Lifetime.num_envs, Lifetime.horizon or Workers.count",
        ),
        # A policy comes with its gradient and Adam's two moments, and an update copies some.
        Requirement(
            held,
            workers * (6 * policy + activations),
            "the networks",
            "PPO.hidden_sizes, PPO.minibatch_size, Lifetime.num_envs or Workers.count",
        ),
    ]


def _count_bodies(experiment: Experiment) -> int:
    """Returns the bodies of a run.

    With a budget, that is as many as its search can take through their likely stages.
    """
    if not experiment.tournament.has_budget:
        return experiment.tournament.num_lifetimes
    racing = experiment.racing
    each = sum(
        math.prod(racing.promoted_shares[:number]) * experiment.cost_of(experiment.stage(0, number))
        for number in range(racing.playoff)
    )
    searched = (1 - racing.final_share) * experiment.total_steps
    return max(experiment.tournament.population_size, round(searched / each))


class Pace(NamedTuple):
    """The seconds that a worker takes to start and compile, for each job, and for each step."""

    start: float
    job: float
    step: float


def measure_pace(experiment: Experiment, breeder: Breeder, workers: Driver, device: str) -> Pace:
    """Times a job of one update and a longer one for each body, with every worker busy."""
    count = workers.count
    settings = (
        _smaller(experiment.lifetime_config) if device == "cpu" else experiment.lifetime_config
    )
    batch = settings.lifetime.batch_size
    births = (
        breeder.birth(id, []) for id in range(min(_BODIES, experiment.tournament.population_size))
    )
    bodies = [birth.genotype for birth in births if birth]

    def jobs(updates: int, number: int) -> list[Job]:
        stage = Stage(0, 0, 0, updates * batch, 1)
        return [
            Job(id, id, bodies[id % len(bodies)], settings, stage=stage) for id in range(number)
        ]

    started = time.perf_counter()
    _run(jobs(1, count), workers)
    start, number = time.perf_counter() - started, max(len(bodies), count)
    short, long = (_run(jobs(n, number), workers) for n in (1, 2 + _STEPS // batch))
    seconds, steps = (
        [statistics.mean(getattr(result, name) for result in results) for results in (short, long)]
        for name in ("seconds", "steps")
    )
    step = (seconds[1] - seconds[0]) / (steps[1] - steps[0])
    # MJX and Warp compile for a body in its first job, which the second is then spared.
    if step <= 0 or experiment.physics.backend != "mujoco":
        step = seconds[1] / steps[1]
    return Pace(start, max(seconds[0] - step * steps[0], 0), step)


def seconds_left(experiment: Experiment, steps: int, pace: Pace, count: int) -> float:
    """Returns the time of the run's last `steps`, with `count` workers that do not share a core."""
    spend = _seconds_of_a_race if experiment.tournament.has_budget else _seconds_of_generations
    episodes = 2 * EVALUATION_EPISODES  # Those of the champion, and of the best founder.
    if not experiment.racing.final_share:
        finer = (1 + experiment.tournament.refinement_of_a_playoff) / 2
        episodes += round(FINALISTS * experiment.tournament.episodes_of_a_finalist * finer)
    playing = episodes * experiment.task.episode_steps * pace.step * _COST_OF_A_PLAYED_STEP
    scoring = pace.start + playing
    return pace.start + spend(experiment, steps, pace, count) + scoring + _SECONDS_OF_A_REPORT


def _seconds_of_generations(experiment: Experiment, steps: int, pace: Pace, count: int) -> float:
    settings, lifetime = experiment.tournament, experiment.lifetime
    episodes = lifetime.fitness_episodes * experiment.task.episode_steps
    own, inherited = lifetime.steps_taken, lifetime.with_inheritance().steps_taken
    children = min(settings.num_lifetimes - settings.population_size, steps // inherited)
    founders = (steps - children * inherited) // own
    # Children wait for all the founders, and in a game for the whole last generation.
    at_once = min(count, settings.tournaments_per_generation) if experiment.task.is_game else count
    turns = (math.ceil(founders / count), own), (math.ceil(children / at_once), inherited)
    return sum(number * (pace.job + (each + episodes) * pace.step) for number, each in turns)


def _seconds_of_a_race(experiment: Experiment, steps: int, pace: Pace, count: int) -> float:
    """Returns the time of a race.

    Only the finalists are busy in the play-off, and only its winner after that.
    """
    racing = experiment.racing
    alone = min(steps, experiment.steps_of_the_winner)
    playoff = min(steps - alone, experiment.playoff_cost)
    turns = math.ceil(racing.finalists / count)
    shares = [math.prod(racing.promoted_shares[:stage]) for stage in range(racing.playoff)]
    costs = [experiment.cost_of(experiment.stage(0, stage)) for stage in range(racing.playoff)]
    step = pace.step + pace.job / statistics.fmean(costs, shares)
    search = (steps - alone - playoff) * step / count
    return search + (playoff * turns / racing.finalists + alone) * pace.step


def _smaller(settings: LifetimeConfig) -> LifetimeConfig:
    """Shrinks a large batch, so that a rehearsal takes seconds."""
    lifetime, ppo = settings.lifetime, settings.ppo
    fewest = min(lifetime.num_envs, max(settings.arena.creatures_per_world, 16))
    num_envs = min(lifetime.num_envs, max(_LARGEST_BATCH_ON_A_CPU // lifetime.horizon, fewest))
    minibatch = min(ppo.minibatch_size, num_envs * lifetime.horizon)
    return dataclasses.replace(
        settings,
        lifetime=dataclasses.replace(lifetime, num_envs=num_envs),
        ppo=dataclasses.replace(ppo, minibatch_size=minibatch),
    )


def _run(jobs: Sequence[Job], workers: Driver) -> list[Result]:
    """Returns the results of the jobs that succeed."""
    results = [result for _, result in workers.run_all(jobs)]
    if succeeded := [result for result in results if result.status == OK]:
        return succeeded
    raise RunError(f"The lifetimes of this run would fail: {results[0].status}")
