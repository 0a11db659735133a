"""Estimates the memory and disk that a run needs. The sizes are fitted to runs on a CPU."""

import itertools
import math

from darlei.morphology.genotype import MAX_JOINTS
from darlei.settings import Experiment
from darlei.tasks.rules import OBSERVATION_SIZE
from darlei.training.pool import count_workers
from lerl.common.runs.resources import Requirement, Resource

_COORDINATOR_BYTES, _WORKER_BYTES = 350e6, 700e6
_ENVIRONMENT_BYTES, _STEP_BYTES = 12e3, 1.5e3
_REPORT_BYTES = 4e6
_FILE_BYTES = 25e3  # Of a body's model and job.
_UPDATE_BYTES, _POSE_BYTES = 330, 108  # A row of a learning curve, and a step of a recorded walk.


def estimate_resources(experiment: Experiment, device: str) -> list[Requirement]:
    """Ray's workers may be on other machines, so they are left out."""
    lifetime, ppo = experiment.lifetime, experiment.ppo
    layers = itertools.pairwise((OBSERVATION_SIZE, *ppo.hidden_sizes, MAX_JOINTS))
    policy = 0 if ppo.network else 4 * sum(inputs * outputs for inputs, outputs in layers)
    bodies = _count_bodies(experiment)
    each = policy + _FILE_BYTES + _POSE_BYTES * experiment.task.episode_steps / 2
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
    """With a budget, that is as many as its search can take through their likely stages."""
    if not experiment.tournament.has_budget:
        return experiment.tournament.num_lifetimes
    racing = experiment.racing
    each = sum(
        math.prod(racing.promoted_shares[:number]) * experiment.cost_of(experiment.stage(0, number))
        for number in range(racing.playoff)
    )
    searched = (1 - racing.final_share) * experiment.total_steps
    return max(experiment.tournament.population_size, round(searched / each))
