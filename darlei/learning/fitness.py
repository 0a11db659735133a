"""Measures a trained policy on whole evaluation episodes.

Averaging the episodes that happen to end late in training would be biased, since all the long
ones time out together.
"""

import collections
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import mujoco
import numpy as np

from darlei.learning.job import Job, Measures
from darlei.morphology.spaces import mass_of
from darlei.physics.interface import GRAVITY, Layout
from darlei.physics.world import heads
from darlei.settings import Arena
from darlei.tasks.building import build_world
from darlei.tasks.catalogue import rules_of
from darlei.tasks.environment import Environment, Episodes, Scene, Trajectory, start_episodes

LAST_STEPS = 100_000

Play = Callable[[Episodes, jax.Array, np.ndarray], tuple[Episodes, Trajectory, jax.Array]]
"""Plays one horizon with the mean action, given the episodes, a key and the worlds still needed."""


class EpisodeResults(NamedTuple):
    """What some whole episodes gave, with one number for each episode in each array.

    Attributes:
        total_reward: The return.
        terms: Each reward term's sum. With `forfeit` among them, they add up to the return.
        length: The steps.
        advance: The metres gained toward the target.
        collisions: The steps in which it touched another creature.
        blew_up: Whether the simulation blew up.
        effort: The sum of Equation 1's cost of effort.
        seconds: The time that it lasted.
        energy: The motors' mechanical work, in joules.
        peak_torque: The greatest torque on any joint, in N m.
        walk: The `qpos` at each step of one typical episode: of the first few, the median by
            return.
        scene: The other creatures and the goal in that episode.
    """

    total_reward: np.ndarray
    terms: dict[str, np.ndarray]
    length: np.ndarray
    advance: np.ndarray
    collisions: np.ndarray
    blew_up: np.ndarray
    effort: np.ndarray
    seconds: np.ndarray
    energy: np.ndarray
    peak_torque: np.ndarray
    walk: np.ndarray | None = None
    scene: Scene | None = None

    @property
    def speed(self) -> np.ndarray:
        """The mean speed toward the target, in m/s."""
        return self.distance / self.seconds

    @property
    def distance(self) -> np.ndarray:
        """The metres gained toward the target. An episode that blew up counts as 0."""
        return np.where(self.blew_up, 0, self.advance)

    @property
    def scene_arrays(self) -> dict[str, np.ndarray]:
        """The parts of `scene` that the task has, by name."""
        parts = self.scene._asdict() if self.scene else {}
        return {name: part for name, part in parts.items() if part is not None}


def play_episodes(
    play: Play, environment: Environment, key: jax.Array, count: int, num_envs: int
) -> EpisodeResults:
    """Plays `count` episodes, in rounds of at most one for each of `num_envs` creatures."""
    rounds = []
    for done in range(0, count, num_envs):
        round_key, start_key = jax.random.split(jax.random.fold_in(key, done))
        episodes = start_episodes(environment, start_key, num_envs)
        share, step = min(count - done, num_envs), float(environment.body.control_step)
        rounds.append(_play_round(play, episodes, round_key, share, step))
    return joined(rounds)


def joined(parts: Sequence[EpisodeResults]) -> EpisodeResults:
    """Puts several results end to end, and keeps the recorded episode of the first."""
    sums = [results._replace(walk=None, scene=None) for results in parts]
    joined = jax.tree.map(lambda *columns: np.concatenate(columns), *sums)
    return joined._replace(walk=parts[0].walk, scene=parts[0].scene)


def measure(results: EpisodeResults, step_rewards: np.ndarray, job: Job) -> Measures:
    """Computes the body's fitness and its other measures from its fitness episodes.

    `step_rewards` has the mean over environments at each step of learning.
    """
    lifetime = job.settings.lifetime
    last_rewards = step_rewards[-math.ceil(LAST_STEPS / lifetime.num_envs) :]
    by_name = {
        "episode_return": float(results.total_reward.mean()),
        "step_reward": float(results.total_reward.sum() / results.length.sum()),
        "distance": float(results.distance.mean()),
        "last_steps": float(last_rewards.mean()) if last_rewards.size else 0.0,
    }
    chosen = lifetime.fitness
    return Measures(
        fitness=by_name[chosen]
        if isinstance(chosen, str)
        else float(chosen(results, job.genotype)),
        episode_return=by_name["episode_return"],
        mean_step_reward=by_name["step_reward"],
        last_steps_reward=by_name["last_steps"],
        speed=float(results.speed.mean()),
        episode_length=float(results.length.mean()),
        collisions=float(results.collisions.mean()),
        fitness_blow_ups=int(results.blew_up.sum()),
        distance=by_name["distance"],
        effort=float(results.effort.sum() / results.length.sum()),
        **measure_work(job, results),
    )


def measure_work(job: Job, results: EpisodeResults) -> dict[str, Any]:
    """Measures the mean power, the cost of transport and the peak torque over all the episodes."""
    energy, distance = results.energy.sum(), results.distance.sum()
    weight = GRAVITY * mass_of(job.genotype)
    return {
        "power": float(energy / results.seconds.sum()),
        "cost_of_transport": float(energy / (weight * distance)) if distance > 0 else None,
        "peak_torque": float(results.peak_torque.max()),
    }


def measure_by_the_worst(
    parts: Sequence[EpisodeResults], step_rewards: np.ndarray, job: Job
) -> Measures:
    """Measures all the `parts` together, but takes the fitness of the worst of them."""
    measures = measure(joined(parts), step_rewards, job)
    if len(parts) == 1:
        return measures
    each = np.array([measure(part, step_rewards, job).fitness for part in parts], float)
    return dataclasses.replace(measures, fitness=float(each.min()))


def measure_gait(job: Job, walk: np.ndarray) -> dict[str, Any]:
    """Measures the head's mean height in `walk`, and how its parts touch what is around them."""
    model = build_world(job.genotype, job.settings.task, Arena()).compile()
    data, touching = mujoco.MjData(model), np.zeros((len(walk), model.nbody), bool)
    is_own = model.body_rootid == heads(model)[0]
    in_the_air, deepest = 0, 0.0
    for step, qpos in enumerate(walk[:, Layout.of(model).qpos]):
        data.qpos = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        bodies = model.geom_bodyid[data.contact.geom]
        touching[step, bodies[bodies.min(axis=1) == 0]] = True
        own_sides = is_own[bodies].sum(axis=1)
        in_the_air += not np.any(own_sides == 1)
        deepest = np.max(-data.contact.dist[own_sides > 0], initial=deepest)
    on_feet = model.sensor_objid[model.sensor_type == mujoco.mjtSensor.mjSENS_FORCE]
    # Of one length for every episode, or each would be compiled for.
    places: Any = np.resize(walk[:, :2], (job.settings.task.episode_steps, 2))
    ground = np.asarray(rules_of(job.settings.task).ground(places))[: len(walk)]
    return {
        "head_height": float(np.mean(walk[:, 2] - ground)),
        "air_time": in_the_air / len(walk),
        "deepest_contact": float(deepest),
        "ground_time": tuple(
            touching[:, model.site_bodyid[on_feet]].mean(axis=0).round(3).tolist()
        ),
    }


def _play_round(
    play: Play, episodes: Episodes, key: jax.Array, count: int, control_step: float
) -> EpisodeResults:
    """Plays until each of the first `count` creatures has ended one episode, and sums those."""
    worlds, copies = episodes.length.shape
    unfinished = np.ones(count, bool)
    terms: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(count))
    sums, peak_torque, poses = np.zeros((6, count)), np.zeros(count), []
    while unfinished.any():
        awake = np.isin(np.arange(worlds), np.flatnonzero(unfinished) // copies)
        episodes, steps, key = play(episodes, key, awake)
        fetched = jax.device_get((steps.timestep, (steps.qpos, steps.scene)))
        timestep, recording = jax.tree.map(lambda array: array[:, :count], fetched)
        poses.append(jax.tree.map(np.copy, recording))
        counts = unfinished & (np.cumsum(timestep.ended, axis=0) == timestep.ended)
        for name, term in (timestep.terms | {"forfeit": -timestep.forfeit}).items():
            terms[name] += np.sum(term, axis=0, where=counts, dtype=float)
        measured = [counts, timestep.advance, timestep.collided, timestep.blew_up, timestep.effort]
        peak_torque = np.maximum(peak_torque, np.max(counts * timestep.peak_torque, axis=0))
        sums += np.sum([*measured, timestep.power], axis=1, where=counts, dtype=float)
        unfinished &= ~timestep.ended.any(axis=0)
    length, advance, collisions, blew_up, effort, power = sums
    returns, recorded = np.sum(list(terms.values()), axis=0), poses[0][0].shape[1]
    median = np.argsort(returns[:recorded], kind="stable")[(recorded - 1) // 2]
    episode = np.s_[: int(length[median]), median]
    shown = jax.tree.map(lambda *parts: np.concatenate(parts)[episode], *poses)
    work = control_step * length, control_step * power, peak_torque
    return EpisodeResults(
        returns, dict(terms), length, advance, collisions, blew_up > 0, effort, *work, *shown
    )
