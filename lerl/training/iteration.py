"""One iteration of the whole population, as a function of the state before it."""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from lerl import cpu
from lerl.common.errors import RunError
from lerl.evolution import Probe, Record, evolve, found, halving
from lerl.evolution.crossover import PROBED_STATES
from lerl.population import MemberState, Population, has_finite_weights, take
from lerl.records import champions_weights, stored_weights
from lerl.seeds import Stream, seeds_for
from lerl.training.episodes import Metrics
from lerl.training.founders import founders_from
from lerl.training.offline import HeldOutLoss
from lerl.training.phases import Phases, Watcher
from lerl.training.setup import Setup

_USUAL_ADVICE = "A lower learning_rate may help."


class Best(NamedTuple):
    """The weights with the highest return so far, by name, with a member axis of one."""

    record: dict[str, Any]  # Their `iteration`, `member` and `return`.
    weights: dict[str, np.ndarray]


class TrainingState(NamedTuple):
    """All that the next iteration depends on, beside the replays and the environments."""

    population: Population
    iteration: int  # The one that comes next.
    # The next evolution's scores are the ratio of these.
    score_sums: np.ndarray
    score_counts: np.ndarray
    is_running: np.ndarray | None = None  # By member, in a run with halvings.


@dataclasses.dataclass(frozen=True)
class Iteration:
    """What a finished iteration measured. Arrays are by member."""

    number: int
    training: Metrics
    evaluation: Metrics | None
    held_out_loss: np.ndarray | None
    ongoing_scores: np.ndarray | None  # Where episodes span iterations.
    epsilon: np.ndarray
    hyperparameters: dict[str, np.ndarray]  # Those in which members differ.
    lineage: np.ndarray
    is_finite: np.ndarray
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
    def infos(self) -> list[dict[str, float]]:
        """Returns each member's means of the numbers that its training episodes ended with."""
        means = self.training.infos.items()
        return [
            {name: float(row[member]) for name, row in means if count and np.isfinite(row[member])}
            for member, count in enumerate(self.training.episodes)
        ]

    @property
    def champion(self) -> int:
        merit = _mean(*self.score_terms(from_evaluation=False), self.ongoing_scores)
        return int(np.argmax(np.where(self.is_finite & np.isfinite(merit), merit, -np.inf)))

    def improve(self, best: Best | None, members: MemberState) -> Best | None:
        """Returns `best`, or a member that has just done better, in evaluation if there is any."""
        returns = _mean(*self.score_terms(from_evaluation=True))
        returns = np.where(self.is_finite & np.isfinite(returns), returns, -np.inf)
        member = int(returns.argmax())
        if returns[member] <= (best.record["return"] if best else -np.inf):
            return best
        record = {"iteration": self.number, "member": member, "return": float(returns[member])}
        return Best(record, take(weights_of(members), [member]))

    def score_terms(self, from_evaluation: bool) -> tuple[np.ndarray, np.ndarray]:
        """Returns the sums and counts whose ratio is ρ. A data set has no training episodes."""
        if self.held_out_loss is not None:
            return -self.held_out_loss, np.ones_like(self.held_out_loss)
        metrics = self.training
        is_offline = self.ongoing_scores is None and not metrics.episodes.any()
        if self.evaluation is not None and (from_evaluation or is_offline):
            metrics = self.evaluation
        return metrics.returns.astype(float), metrics.episodes.astype(float)


class Trainer:
    """Takes a run from one `TrainingState` to the next. Its `phases` hold the replays."""

    def __init__(self, setup: Setup) -> None:
        self.phases = Phases(setup)
        self._setup, self._experiment = setup, setup.experiment
        self._size = setup.evolution.population_size
        self._held_out_loss = HeldOutLoss(setup) if setup.held_out else None
        self.notes: list[str] = []  # On how the founders were made.

    def found(self) -> TrainingState:
        agent, source = self._setup.algorithm, self._setup.algorithm.donor

        def borrowing(member: MemberState) -> MemberState:
            assert source is not None
            online = agent.borrow(member.online, champions_weights(source), source)
            return agent.with_weights(member, online)

        founders = jax.jit(
            jax.vmap(lambda seed: agent.init(jax.random.PRNGKey(seed))),
            compiler_options=cpu.light_compilation_options(),
        )
        members = founders(self._seeds(Stream.MEMBERS, 0))
        members = members._replace(statistics=self._setup.first_statistics(self._size))
        if (origin := self._experiment.runner.init_from) is not None:
            members, note = founders_from(origin, agent, members)
            self.notes.append(note)
        if source is not None:
            members = jax.jit(jax.vmap(borrowing))(members)
        founded = _found(self._key(0), members, self._setup.evolution, self.learning_rate)
        return self._first_state(founded)

    def state_shapes(self) -> TrainingState:
        def population() -> Population:
            keys = jax.random.split(jax.random.PRNGKey(0), self._size)
            members = jax.vmap(self._setup.algorithm.init)(keys)
            members = members._replace(statistics=self._setup.first_statistics(self._size))
            return found(keys[0], members, self._setup.evolution, self.learning_rate)

        return self._first_state(jax.eval_shape(population))

    def evolve(self, state: TrainingState) -> tuple[TrainingState, Record]:
        scores = self._scores(state)
        key, settings, probe = self._key(state.iteration), self._setup.evolution, None
        if settings.crossover == "fitted":
            probe = self.probe(state, int(np.nanargmax(scores)), jax.random.fold_in(key, 4))
        inherit = self._setup.algorithm.inherit
        population, record = _compiled_evolve(**self._experiment.runner.compiler_options)(
            key, state.population, scores, settings, self._setup.perception, inherit, probe
        )
        nothing = np.zeros(self._size)
        return TrainingState(population, state.iteration, nothing, nothing), jax.device_get(record)

    def halve(self, state: TrainingState) -> TrainingState:
        assert state.is_running is not None
        scores = np.where(
            has_finite_weights(state.population.members.online), self._scores(state), np.nan
        )
        count = halving.num_running(self._setup.evolution, state.iteration)
        is_running, nothing = halving.halve(state.is_running, scores, count), np.zeros(self._size)
        return TrainingState(state.population, state.iteration, nothing, nothing, is_running)

    def _scores(self, state: TrainingState) -> np.ndarray:
        ongoing = self.phases.ongoing_scores(self._size)
        counts = state.score_counts
        if self._setup.evolution.score == "rewards":
            counts = np.maximum(counts, 1)
        if self._setup.evolution.score == "cycle" and self._has_children_at_play(
            state.iteration - 1
        ):
            counts = np.maximum(counts, self._fewest_episodes)
        scores = _mean(state.score_sums, counts, ongoing).astype(np.float32)
        if not np.any(
            np.isfinite(scores) & np.asarray(has_finite_weights(state.population.members.online))
        ):
            raise RunError(f"No member has a finite score after iteration {state.iteration - 1}.")
        return scores

    def probe(self, state: TrainingState, member: int, key: jax.Array) -> Probe:
        """Returns a probe for the fitted crossover, with observations that the member has met."""
        met = PROBED_STATES
        if not self._experiment.plays_whole_episodes:
            met = min(met, int(state.population.members.steps[member]))
        states = self.phases.recent_observations(member, key, met)
        return Probe(states, self._setup.algorithm.q_values)

    def iterate(
        self, state: TrainingState, watch: Callable[[int], None]
    ) -> tuple[TrainingState, Iteration]:
        """Trains, then evaluates if the run does. `watch` is told the steps done toward both."""

        def watcher(before: int, num_steps: int) -> Callable[[np.ndarray], None]:
            return lambda steps: watch(before + int(np.minimum(steps, num_steps).sum()))

        started, steps = time.monotonic(), self._setup.training_steps_in(state.iteration)
        self.phases.running = state.is_running
        began_with_inherited = self._has_inherited_episodes(state)
        members, training = self.phases.train(
            state.population.members,
            self._seeds(Stream.TRAINING, state.iteration),
            steps,
            watcher(0, steps),
        )
        if self._setup.evolution.shared_replay:
            self.phases.share_replays(training.steps)
        training_seconds = time.monotonic() - started
        is_finite = np.asarray(has_finite_weights(members.online)) & np.isfinite(training.returns)
        if not is_finite[training.steps > 0].any():
            raise RunError(
                f"In iteration {state.iteration} every member diverged: none has finite weights "
                f"and returns. {bad_observation(members, training) or _USUAL_ADVICE}"
            )
        evaluation = None
        if self._experiment.evaluates:
            watching = watcher(
                self._size * self._setup.training_steps, self._setup.evaluation_steps
            )
            evaluation = self._evaluate(members, state.iteration, watching)
        algorithm = self._setup.algorithm
        epsilon = np.nan if self._setup.data else algorithm.epsilon_of(members)
        held_out_loss = None
        if self._held_out_loss is not None:
            held_out_loss = self.phases.of_running(self._held_out_loss(members))
        iteration = Iteration(
            number=state.iteration,
            training=training,
            evaluation=evaluation,
            held_out_loss=held_out_loss,
            ongoing_scores=self.phases.ongoing_scores(self._size),
            epsilon=np.broadcast_to(epsilon, self._size),
            hyperparameters=jax.device_get(members.hyperparameters) or {},
            lineage=np.asarray(state.population.lineage),
            is_finite=is_finite,
            training_seconds=training_seconds,
            seconds=time.monotonic() - started,
        )
        sums, counts = self._toward_score(state, iteration, began_with_inherited)
        population = state.population._replace(members=members)
        return TrainingState(
            population, state.iteration + 1, sums, counts, state.is_running
        ), iteration

    def _evaluate(self, members: MemberState, iteration: int, watch: Watcher) -> Metrics:
        runner = self._experiment.runner
        if runner.evaluation_episodes is None:
            seeds = self._seeds(Stream.EVALUATION, iteration)
            return self.phases.evaluate(members, seeds, runner.evaluation_steps, watch)
        seeds = seeds_for(
            self._experiment.seed, Stream.EVALUATION, iteration, runner.evaluation_episodes
        )
        episodes = self.phases.play_episodes(members, seeds, watch)
        return jax.tree.map(lambda *column: np.sum(column, axis=0), *episodes)

    @property
    def learning_rate(self) -> float | None:
        """Returns the setting of the learning rate, if members have rates of their own."""
        evolution = self._setup.evolution
        is_own = evolution.varies_learning_rate or "learning_rate" in evolution.hyperparameters
        return self._setup.algorithm.base_learning_rate if is_own else None

    def _toward_score(
        self, before: TrainingState, iteration: Iteration, began_with_inherited: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the sums and counts whose ratio is the next evolution's score."""
        score, training = self._setup.evolution.score, iteration.training
        sums, counts = iteration.score_terms(from_evaluation=score == "evaluation")
        # A whole cycle began with inherited episodes, and a member's last one may be inherited too.
        is_doubtful = began_with_inherited or score == "cycle" or not counts.all()
        if score == "rewards" and not self._setup.data:
            sums = training.rewards.astype(float)
        elif score != "evaluation" and self._has_children_at_play(before.iteration) and is_doubtful:
            sums = training.rewards.astype(float)
            counts = counts if score == "cycle" else np.maximum(counts, self._fewest_episodes)
        if score in ("cycle", "rewards"):
            return sums + before.score_sums, counts + before.score_counts
        return sums, counts

    @property
    def _fewest_episodes(self) -> float:
        """Returns the least count by which rewards are divided. Fewer ends are mostly chance."""
        return max(self._experiment.runner.num_envs / 4, 1)

    def _has_children_at_play(self, iteration: int) -> bool:
        """Tells whether episodes span iterations, and an evolution has come in their middle."""
        cycle = self._setup.evolution.cycle
        return not self._experiment.plays_whole_episodes and iteration >= (cycle or np.inf)

    def _has_inherited_episodes(self, state: TrainingState) -> bool:
        """Tells whether any episode under way began before the last evolution."""
        if not self._has_children_at_play(state.iteration):
            return False
        since = state.iteration % (self._setup.evolution.cycle or 1) * self._setup.training_steps
        steps = (
            np.asarray(envs.episodes.steps)[: self._size] for envs in self.phases.envs.values()
        )
        return max(map(np.max, steps)) * self._experiment.runner.num_envs > since

    def _first_state(self, population: Population) -> TrainingState:
        nothing = np.zeros(self._size)
        is_running = np.ones(self._size, bool) if self._setup.evolution.halvings else None
        return TrainingState(population, 0, nothing, nothing, is_running)

    def _key(self, iteration: int) -> jax.Array:
        """Returns the key of the evolution that opens `iteration`. Founding counts as that of 0."""
        return jax.random.PRNGKey(self._seeds(Stream.EVOLUTION, iteration)[0])

    def _seeds(self, stream: Stream, iteration: int) -> np.ndarray:
        return seeds_for(self._experiment.seed, stream, iteration, self._size)


def weights_of(members: MemberState) -> dict[str, np.ndarray]:
    """Returns the members' arrays for `weights.npz`."""
    return jax.device_get(stored_weights(members.online, members.statistics))


def bad_observation(members: MemberState, training: Metrics) -> str | None:
    """Returns a sentence if an observation was not finite in the phase that led to `members`."""
    if not training.bad_frame_step.any():
        return None
    member = int(np.flatnonzero(training.bad_frame_step)[0])
    step = int(members.steps[member]) - training.steps[member] + training.bad_frame_step[member]
    return (
        "The environment gave an observation that is not finite, at "
        f"member {member}'s training step {step:,}."
    )


_found = jax.jit(found, static_argnums=2)


@functools.cache
def _compiled_evolve(**options: Any) -> Callable[..., Any]:
    """Compiles `evolve` quickly. It is rare and short, so most of its cost is compilation."""
    options |= cpu.quick_compilation_options()
    return jax.jit(evolve, static_argnums=(3, 4, 5), compiler_options=options)


def _mean(sums: np.ndarray, counts: np.ndarray, default: np.ndarray | None = None) -> np.ndarray:
    """Returns the ratios. Where a count is 0, that is the `default`, or else NaN."""
    means = np.full(len(sums), np.nan) if default is None else default.copy()
    return np.divide(sums, counts, out=means, where=counts > 0, dtype=float)
