"""Section 2.2: one body learns to move, and is then given its fitness."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np

from darlei.learning import fitness, loop
from darlei.learning.agent import Agent
from darlei.learning.games import open_game
from darlei.learning.job import OK, STILLBORN, Job, Measures, Result
from darlei.morphology.spaces import space_of
from darlei.tasks.building import open_environment
from lerl.common.machine import enable_compilation_cache

_FINER_STREAM = 2**31  # `play_episodes` folds smaller numbers into the same key.


def train_lifetime(
    job: Job, threads: int = 1, report: Callable[[int], None] = lambda steps: None
) -> Result:
    """Trains and measures the job's body, for a whole lifetime or for the job's stage of one.

    Args:
        job: The body, its seed and its settings.
        threads: The threads that MuJoCo may use.
        report: After each update, it is told the steps that this job has learned from.
    """
    started = time.perf_counter()
    with open_trainer(job, threads) as trainer:
        life = _Life(job, trainer, started)
        if life.is_stillborn():
            return life.result(STILLBORN)
        life.learn(report)
        if life.has_diverged():
            return life.result("diverged: the weights are not finite")
        parts = life.play_fitness_episodes(threads)
    measures = fitness.measure_by_the_worst(parts, life.step_rewards, job)
    if not np.isfinite(measures.fitness or 0):
        return life.result(f"its fitness is {measures.fitness}")
    return life.full_result(measures, fitness.joined(parts))


@contextlib.contextmanager
def open_trainer(job: Job, threads: int = 1) -> Iterator[loop.Trainer]:
    """Builds the world of the job's body, and yields what trains and evaluates a policy there."""
    enable_compilation_cache()
    settings = job.settings
    if job.start is not None:
        settings = dataclasses.replace(settings, lifetime=settings.lifetime.with_inheritance())
    # Asked here, since physics on the host makes the CPU the default device.
    learner_device = jax.device_put(0).device if settings.fills_an_accelerator else None
    if settings.task.is_game:
        with open_game(job, settings, threads, learner_device) as trainer:
            yield trainer
    else:
        with open_environment(job.genotype, settings, threads) as environment:
            yield loop.Trainer(environment, settings, learner_device)


def play(
    job: Job, agent: Agent, key: jax.Array, count: int, refinement: int = 1, threads: int = 1
) -> list[fitness.EpisodeResults]:
    """Plays `count` episodes. With a `refinement`, half of them have a timestep that much finer."""
    finer = count // 2 if refinement > 1 else 0
    with open_trainer(job, threads) as trainer:
        parts = [trainer.evaluate(agent, key, count - finer)]
    if finer:
        refined = dataclasses.replace(job, settings=job.settings.refined(refinement))
        parts += play(refined, agent, jax.random.fold_in(key, _FINER_STREAM), finer, 1, threads)
    return parts


def lifetime_keys(job: Job) -> tuple[jax.Array, jax.Array]:
    """Returns the keys of the job's learning and of its fitness episodes, new for each stage."""
    learning_key, fitness_key = jax.random.split(jax.random.key(job.seed))
    if job.stage and job.stage.number:
        # A large number, since `play_episodes` folds small ones into the same key.
        fitness_key = jax.random.fold_in(fitness_key, 2**31 - job.stage.number)
    return learning_key, fitness_key


def evaluation_key(job: Job, seed: int) -> jax.Array:
    """Returns a key for episodes that the job has neither learned from nor been selected on."""
    *_, unused = jax.random.split(jax.random.key(job.seed), 3)
    return jax.random.fold_in(unused, seed)


class _Life:
    """A lifetime under way. It starts from a random policy, its parent's, or its own last stage.

    Attributes:
        state: The learner and its episodes.
        infos: What each update saw, with those of earlier stages.
        cost: The steps that this job has simulated, for whatever purpose.
    """

    def __init__(self, job: Job, trainer: loop.Trainer, started: float) -> None:
        self._job, self._trainer, self._started = job, trainer, started
        self._lifetime = trainer.settings.lifetime
        learning_key, self._fitness_key = lifetime_keys(job)
        joints = space_of(job.genotype).joints(job.genotype) if job.settings.ppo.network else None
        self.state = trainer.init(learning_key, joints)
        self.infos: list[loop.UpdateInfo] = []
        self.cost = 0
        if job.paused is not None:
            self.state, self.infos = loop.resume(job.paused, self.state)
        elif job.start is not None:
            inherited = Agent.from_arrays(job.start, job.settings.ppo)
            self.state = self.state._replace(learner=self.state.learner._replace(agent=inherited))

    def is_stillborn(self) -> bool:
        """Tests whether, before any learning, no copy stays up for `min_episode_steps`."""
        needed = self._job.stage.min_episode_steps if self._job.stage else 0
        state, longest = self.state, 0
        for _ in range(math.ceil(needed / self._lifetime.horizon)):
            state, seen = self._trainer.collect(state)
            longest = max(longest, int(np.max(seen.timestep.length - seen.timestep.died)))
            self.cost += self._lifetime.batch_size
        return longest < needed

    def learn(self, report: Callable[[int], None]) -> None:
        """Makes the updates of the whole lifetime, or those of the job's stage."""
        stage, batch_size = self._job.stage, self._lifetime.batch_size
        updates = (stage.end - stage.start) // batch_size if stage else self._lifetime.num_updates
        if updates:  # A stage may only play.
            self.state, new = self._trainer.train(self.state, updates, report, self._job.threshold)
            self.infos += new
            self.cost += len(new) * batch_size

    def has_diverged(self) -> bool:
        return not loop.is_finite(self.state)

    def play_fitness_episodes(self, threads: int) -> list[fitness.EpisodeResults]:
        """Returns the episodes at the body's own timestep, and in a play-off those at a finer."""
        agent, key, stage = self.state.learner.agent, self._fitness_key, self._job.stage
        count = stage.episodes if stage else self._lifetime.fitness_episodes
        if stage and stage.refinement > 1:
            parts = play(self._job, agent, key, count, stage.refinement, threads)
        else:
            parts = [self._trainer.evaluate(agent, key, count)]
        self.cost += sum(int(part.length.sum()) for part in parts)
        return parts

    @property
    def step_rewards(self) -> np.ndarray:
        """The mean reward over the environments, at each step of learning."""
        return np.ravel([info.step_rewards for info in self.infos])

    def result(self, status: str) -> Result:
        """Returns what is known of any lifetime, also of one that failed."""
        batch_size = self._lifetime.batch_size
        curve = [
            {"steps": done * batch_size} | {name: x.item() for name, x in info.metrics.items()}
            for done, info in enumerate(self.infos, start=1)
        ]
        return Result(
            status=status,
            seconds=time.perf_counter() - self._started,
            steps=len(curve) * batch_size,
            blow_ups=sum(row["blow_ups"] for row in curve),
            curve=curve,
            cost=self.cost,
        )

    def full_result(self, measures: Measures, episodes: fitness.EpisodeResults) -> Result:
        """Returns the result of a lifetime that succeeded, with its policy and recorded episode."""
        job, infos, promise = self._job, self.infos, None
        if not job.stage:
            metrics = loop.stacked(infos).metrics
            promise = float(loop.predicted_return(metrics, self._trainer.settings))
        assert episodes.walk is not None
        gait = fitness.measure_gait(job, episodes.walk)
        return dataclasses.replace(
            self.result(OK),
            measures=dataclasses.replace(measures, promise=promise, **gait),
            reward_terms={name: float(term.mean()) for name, term in episodes.terms.items()},
            policy=self.state.learner.agent.to_arrays(),
            walk=episodes.walk,
            paused=loop.pause(self.state, infos) if job.stage and infos else {},
            scene=episodes.scene_arrays,
            episodes={"advance": episodes.distance, **episodes.terms},
        )
