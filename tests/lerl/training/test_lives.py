"""A lost life, exact steps and evaluation by episodes, on a game that can be followed by hand."""

import dataclasses
import functools

import gymnasium
import jax
import numpy as np
import pytest

import lerl
from lerl.envs import HostEnvironment, Spec, TimeStep
from lerl.records import Run
from lerl.replay import Steps
from lerl.training.phases import Phases
from lerl.training.setup import set_up
from tests.lerl.training.recorded import records_of
from tests.lerl.training.small_population import found

pytestmark = pytest.mark.usefixtures("only_training")


class TwoLives(HostEnvironment):
    """Frames count from 1. Each step pays 1. The third loses a life, and the fifth ends it."""

    spec = Spec("TwoLives", "vector", (1,), np.dtype(np.float32), gymnasium.spaces.Discrete(2))

    def reset(self, seed=None):
        self.steps = 0
        return np.float32([1])

    def send(self, action):
        self.steps += 1

    def receive(self):
        return TimeStep(np.float32([1 + self.steps]), 1.0, self.steps == 5, False, self.steps == 3)


def experiment_of(**runner):
    network = functools.partial(lerl.networks.ClassicControlDQNNetwork, hidden_units=4)
    agent = lerl.DQN(
        network=network, stack_size=2, update_horizon=2, min_replay_history=6, update_period=1
    )
    return lerl.Experiment(
        TwoLives,
        agent=agent,
        replay=lerl.Replay(max_capacity=100, batch_size=2),
        runner=lerl.Runner(**{"training_steps": 7, "evaluation_steps": 0} | runner),
        evolution=lerl.Evolution(cycle=None, num_general=0, num_mutants=0, num_crossovers=0),
    )


@pytest.mark.parametrize(("exact_steps", "steps", "games"), [(False, 15, 3), (True, 12, 2)])
def test_a_lost_life_ends_the_returns_that_are_learned_but_not_the_game(exact_steps, steps, games):
    setup = set_up(experiment_of(exact_steps=exact_steps))
    runner = Phases(setup)
    _, metrics = runner.train(found(setup, 1), np.zeros(1, np.int32), 12)
    totals = [metrics.steps, metrics.rewards, metrics.episodes, metrics.returns, metrics.lengths]
    assert np.ravel(totals).tolist() == [steps, steps, games, 5 * games, 5 * games]

    state, frames_at = runner._replay_on_host(0, (1,))
    sample = setup.algorithm.buffer.sample(jax.device_put(state), jax.random.PRNGKey(0), 200)
    batch = sample.with_frames(frames_at(np.asarray(sample.frame_slots)))
    rows = np.column_stack([batch.states[:, 0], batch.rewards, batch.terminals]).astype(float)
    # The stack of frames, the return of two steps, and whether nothing follows it.
    assert np.unique(rows.round(2), axis=0).tolist() == [
        [0, 1, 1.99, 0],
        [0, 4, 1.99, 1],
        [1, 2, 1.99, 1],
        [2, 3, 1, 1],
        [4, 5, 1, 1],
    ]


def test_exact_steps_are_shared_extended_and_evaluated_by_episodes(tmp_path):
    for folder, iterations in (("long", 3), ("extended", 2), ("extended", 3)):
        experiment = experiment_of(
            num_iterations=iterations, exact_steps=True, evaluation_episodes=3, export_replay=True
        )
        evolution = dataclasses.replace(experiment.evolution, shared_replay=True)
        lerl.run_experiment(dataclasses.replace(experiment, evolution=evolution), tmp_path / folder)
    records = records_of(tmp_path / "long")
    assert records_of(tmp_path / "extended") == records
    assert "'eval_episode_lengths': [5.0, 5.0]" in records["logs"]["log_2"]

    metrics = Run.read(tmp_path / "long").metrics
    assert metrics["steps"].tolist() == [[7, 7]] * 3
    assert metrics["episodes"][:, 0].tolist() == [1, 1, 2]
    assert set(metrics["train_return"].flat) == set(metrics["eval_return"].flat) == {5}
    # Where the other member's steps interrupt a game, the replay must not join the two.
    steps = Steps.read(tmp_path / "long/replay.npz")
    frames, goes_on = steps.observations[:, 0], ~(steps.terminals | steps.cuts)[:-1]
    assert len(frames) == 42
    assert set(np.diff(frames)[goes_on]) == {1}
