"""One iteration of the whole population, as a function of the state before it."""

import dataclasses
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from lerl.agents import Gapls
from lerl.agents.gapls import reuse_perceptions
from lerl.evolution import Probe, Record, evolve, found
from lerl.evolution.probe import PROBED_STATES
from lerl.experiment.errors import RunError
from lerl.play import HeldOutLoss, Players, Setup, Tally
from lerl.population import Member, Population, has_finite_weights
from lerl.records import load_weights
from lerl.replay.sharing import share
from lerl.seeds import Stream, seeds_for


class TrainingState(NamedTuple):
    """All that the next iteration depends on, beside the replays."""

    population: Population
    iteration: int  # The one that comes next.
    # The next evolution's scores are the ratio of these.
    score_sums: np.ndarray
    score_counts: np.ndarray


@dataclasses.dataclass(frozen=True)
class Iteration:
    """What a finished iteration measured. Arrays are by member."""

    number: int
    training: Tally
    evaluation: Tally | None
    held_out_loss: np.ndarray | None
    epsilon: np.ndarray
    learning_rate: np.ndarray | None  # Where members differ in it.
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
        merit = _mean(*self.score_terms(from_evaluation=False))
        return int(np.argmax(np.where(self.is_sound & np.isfinite(merit), merit, -np.inf)))

    def score_terms(self, from_evaluation: bool) -> tuple[np.ndarray, np.ndarray]:
        """Sums and counts whose ratio is ρ. A run on a data set has no training episodes."""
        if self.held_out_loss is not None:
            return -self.held_out_loss, np.ones_like(self.held_out_loss)
        tally = self.training
        if self.evaluation is not None and (from_evaluation or not tally.episodes.any()):
            tally = self.evaluation
        return tally.returns.astype(float), tally.episodes.astype(float)


class Trainer:
    """The steps from one `TrainingState` to the next. Its players hold the replays."""

    def __init__(self, setup: Setup) -> None:
        self.players = Players(setup)
        self._setup, self._experiment = setup, setup.experiment
        self._size = setup.evolution.population_size
        self._held_out_loss = HeldOutLoss(setup) if setup.held_out else None

    def found(self) -> TrainingState:
        learner, agent = self._setup.learner, self._experiment.agent
        source = agent.perceptions_from if isinstance(agent, Gapls) else None

        def founder(seed: jax.Array) -> Member:
            member = learner.init(jax.random.PRNGKey(seed))
            if source is None:
                return member
            online = reuse_perceptions(member.online, load_weights(source), source)
            return member._replace(online=online, target=online)

        @jax.jit
        def population(seeds: jax.Array, key: jax.Array) -> Population:
            return found(key, jax.vmap(founder)(seeds), self._setup.evolution)

        return self._first_state(population(self._seeds(Stream.MEMBERS, 0), self._key(0)))

    def state_shapes(self) -> TrainingState:
        def population() -> Population:
            keys = jax.random.split(jax.random.PRNGKey(0), self._size)
            return found(keys[0], jax.vmap(self._setup.learner.init)(keys), self._setup.evolution)

        return self._first_state(jax.eval_shape(population))

    def evolve(self, state: TrainingState) -> tuple[TrainingState, Record]:
        scores = _mean(state.score_sums, state.score_counts).astype(np.float32)
        if not np.any(np.isfinite(scores) & np.asarray(_finite(state.population.members.online))):
            raise RunError(f"No member has a finite score after iteration {state.iteration - 1}.")
        key, settings, probe = self._key(state.iteration), self._setup.evolution, None
        if settings.crossover == "fitted":
            probe = self.probe(int(np.nanargmax(scores)), jax.random.fold_in(key, 4))
        population, record = evolve(
            key, state.population, scores, settings, self._setup.perception, probe
        )
        nothing = np.zeros(self._size)
        return TrainingState(population, state.iteration, nothing, nothing), jax.device_get(record)

    def probe(self, member: int, key: jax.Array) -> Probe:
        """With states from that member's replay."""
        states = self.players.replayed_states(member, key, PROBED_STATES)
        return Probe(states, self._setup.learner.q_values)

    def iterate(
        self, state: TrainingState, watch: Callable[[int], None]
    ) -> tuple[TrainingState, Iteration]:
        """Trains, then evaluates if the run does. `watch` is told the steps done toward both."""
        runner, score = self._experiment.runner, self._setup.evolution.score

        def watcher(before: int, quota: int) -> Callable[[np.ndarray], None]:
            return lambda steps: watch(before + int(np.minimum(steps, quota).sum()))

        started = time.monotonic()
        members, training = self.players.train(
            state.population.members,
            self._seeds(Stream.TRAINING, state.iteration),
            runner.training_steps,
            watcher(0, runner.training_steps),
        )
        if self._setup.evolution.shared_replay:
            self.players.replays = share(self._setup.index, self.players.replays, training.steps)
        training_seconds = time.monotonic() - started
        is_sound = np.asarray(_finite(members.online)) & np.isfinite(training.returns)
        if not is_sound.any():
            raise RunError(
                f"In iteration {state.iteration} every member diverged: none has finite weights "
                "and returns. A lower create_optimizer.learning_rate may help."
            )
        evaluation = None
        if self._experiment.evaluates:
            evaluation = self.players.evaluate(
                members,
                self._seeds(Stream.EVALUATION, state.iteration),
                runner.evaluation_steps,
                watcher(self._size * runner.training_steps, runner.evaluation_steps),
            )
        epsilon = np.nan if self._setup.data else self._experiment.agent.epsilon(members.steps)
        factors, rate = members.rate_factor, self._experiment.optimizer.learning_rate
        iteration = Iteration(
            number=state.iteration,
            training=training,
            evaluation=evaluation,
            held_out_loss=self._held_out_loss(members) if self._held_out_loss else None,
            epsilon=np.broadcast_to(epsilon, self._size),
            learning_rate=None if factors is None else rate * np.asarray(factors),
            lineage=np.asarray(state.population.lineage),
            is_sound=is_sound,
            training_seconds=training_seconds,
            seconds=time.monotonic() - started,
        )
        sums, counts = iteration.score_terms(from_evaluation=score == "evaluation")
        if score == "cycle":
            sums, counts = sums + state.score_sums, counts + state.score_counts
        population = state.population._replace(members=members)
        return TrainingState(population, state.iteration + 1, sums, counts), iteration

    def _first_state(self, population: Population) -> TrainingState:
        nothing = np.zeros(self._size)
        return TrainingState(population, 0, nothing, nothing)

    def _key(self, iteration: int) -> jax.Array:
        """For the evolution that opens `iteration`, where founding counts as that of 0."""
        return jax.random.PRNGKey(self._seeds(Stream.EVOLUTION, iteration)[0])

    def _seeds(self, stream: Stream, iteration: int) -> np.ndarray:
        return seeds_for(self._experiment.seed, stream, iteration, self._size)


_finite = jax.jit(has_finite_weights)


def _mean(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.divide(sums, counts, out=np.full(len(sums), np.nan), where=counts > 0, dtype=float)
