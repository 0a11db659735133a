"""One iteration of the whole population, as a function of the state before it."""

import dataclasses
import enum
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from lerl.evolution import Record, evolve
from lerl.experiment.errors import RunError
from lerl.play import Players, Setup, Tally
from lerl.population import Population, found_population, has_finite_weights


class Stream(enum.IntEnum):
    """The uses of a run's seed. None draws on another, so any can change by itself."""

    MEMBERS = 0
    TRAINING = 1
    EVALUATION = 2
    EVOLUTION = 3


def seeds_for(seed: int, stream: Stream, iteration: int, count: int) -> np.ndarray:
    """A seed for each member, which does not depend on how many others there are."""
    words = np.random.SeedSequence([seed, stream, iteration]).generate_state(count)
    return (words >> 1).astype(np.int32)


class TrainingState(NamedTuple):
    """All that the next iteration depends on, beside the replays."""

    population: Population
    iteration: int  # The one that comes next.
    # What the next evolution's scores are the ratio of.
    score_sums: np.ndarray
    score_counts: np.ndarray


@dataclasses.dataclass(frozen=True)
class Iteration:
    """What a finished iteration measured. Arrays are by member."""

    number: int
    training: Tally
    evaluation: Tally | None
    epsilon: np.ndarray
    lineage: np.ndarray
    is_sound: np.ndarray
    training_seconds: float
    seconds: float

    @property
    def train_return(self) -> np.ndarray:
        return _mean(self.training.returns, self.training.episodes)

    @property
    def eval_return(self) -> np.ndarray:
        if self.evaluation is None:
            return np.full(len(self.lineage), np.nan)
        return _mean(self.evaluation.returns, self.evaluation.episodes)

    @property
    def loss(self) -> np.ndarray:
        return _mean(self.training.losses, self.training.updates)

    @property
    def champion(self) -> int:
        return int(np.argmax(np.where(self.is_sound, self.train_return, -np.inf)))


def found(setup: Setup) -> TrainingState:
    size = setup.evolution.population_size
    seeds = seeds_for(setup.experiment.seed, Stream.MEMBERS, 0, size)
    members = jax.jit(jax.vmap(lambda seed: setup.learner.init(jax.random.PRNGKey(seed))))(seeds)
    return TrainingState(found_population(members), 0, np.zeros(size), np.zeros(size))


def evolve_population(setup: Setup, state: TrainingState) -> tuple[TrainingState, Record]:
    key = jax.random.PRNGKey(
        seeds_for(setup.experiment.seed, Stream.EVOLUTION, state.iteration, 1)[0]
    )
    scores = _mean(state.score_sums, state.score_counts).astype(np.float32)
    if not np.any(np.isfinite(scores) & np.asarray(_finite(state.population.members.online))):
        raise RunError(f"No member has a finite score after iteration {state.iteration - 1}.")
    population, record = evolve(key, state.population, scores, setup.evolution, setup.perception)
    nothing = np.zeros(len(scores))
    return TrainingState(population, state.iteration, nothing, nothing), jax.device_get(record)


def run_iteration(
    setup: Setup, players: Players, state: TrainingState, watch: Callable[[int], None]
) -> tuple[TrainingState, Iteration]:
    """Trains, then evaluates if the schedule asks. `watch` is told the steps done toward both."""
    experiment, size = setup.experiment, setup.evolution.population_size
    runner = experiment.runner

    def watcher(before: int, quota: int) -> Callable[[np.ndarray], None]:
        return lambda steps: watch(before + int(np.minimum(steps, quota).sum()))

    started = time.monotonic()
    members, training = players.train(
        state.population.members,
        seeds_for(experiment.seed, Stream.TRAINING, state.iteration, size),
        runner.training_steps,
        watcher(0, runner.training_steps),
    )
    training_seconds = time.monotonic() - started
    is_sound = np.asarray(_finite(members.online)) & np.isfinite(training.returns)
    if not is_sound.any():
        raise RunError(
            f"In iteration {state.iteration} every member diverged: none has finite weights and "
            "returns. A lower create_optimizer.learning_rate may help."
        )
    evaluation = None
    if runner.evaluates:
        evaluation = players.evaluate(
            members,
            seeds_for(experiment.seed, Stream.EVALUATION, state.iteration, size),
            runner.evaluation_steps,
            watcher(size * runner.training_steps, runner.evaluation_steps),
        )

    scored = evaluation if evaluation and setup.evolution.score == "evaluation" else training
    sums, counts = scored.returns.astype(float), scored.episodes.astype(float)
    if setup.evolution.score == "cycle":
        sums, counts = sums + state.score_sums, counts + state.score_counts
    iteration = Iteration(
        number=state.iteration,
        training=training,
        evaluation=evaluation,
        epsilon=np.broadcast_to(setup.learner.agent.epsilon(members.steps), size),
        lineage=np.asarray(state.population.lineage),
        is_sound=is_sound,
        training_seconds=training_seconds,
        seconds=time.monotonic() - started,
    )
    population = state.population._replace(members=members)
    return TrainingState(population, state.iteration + 1, sums, counts), iteration


_finite = jax.jit(has_finite_weights)


def _mean(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.divide(sums, counts, out=np.full(len(sums), np.nan), where=counts > 0, dtype=float)
