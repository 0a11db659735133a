"""Rollouts from many environments: the loops beside each other, and what they count."""

import dataclasses
import functools
import json
from typing import NamedTuple
from unittest import mock

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnax.environments import environment, spaces
from numpy.testing import assert_allclose, assert_array_equal

import lerl
from lerl.__main__ import main
from lerl.analysis.compare.loading import load_inputs
from lerl.common.runs.checkpoints import Checkpoints
from lerl.records import Run
from lerl.replay import Steps
from lerl.training.episodes import Episodes
from lerl.training.phases import Phases
from lerl.training.setup import set_up
from tests.lerl.training.recorded import records_of
from tests.lerl.training.small_population import found

pytestmark = pytest.mark.usefixtures("only_training")
ALONE = {"num_general": 0, "num_mutants": 0, "num_crossovers": 0}


def stairs(height, action):
    """Action 1 climbs a stair, and pays 3. The fourth stair ends the episode."""
    return height + action, 3.0 * action, height + action == 4


class HostStairs(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 4, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.height = 0
        return np.float32([1]), {}

    def step(self, action):
        self.height, reward, ended = stairs(self.height, action)
        return np.float32([1 + self.height]), reward, ended, False, {}


class Stair(NamedTuple):
    height: int
    time: int = 0


class CompiledStairs(environment.Environment):
    def action_space(self, params):
        return spaces.Discrete(2)

    def reset_env(self, key, params):
        return jnp.float32([1]), Stair(0)

    def step_env(self, key, state, action, params):
        height, reward, ended = stairs(state.height, action)
        return jnp.float32(1 + height)[None], Stair(height), reward, ended, {}


AGENTS = {
    "pqn": lerl.PQN(
        network=functools.partial(lerl.networks.PQNDenseNetwork, hidden_units=8, num_layers=1),
        stack_size=2,
        num_steps=4,
        num_minibatches=2,
        learning_rate=0.01,
        epsilon_train=0.5,
        epsilon_decay_period=50,
    ),
    "rainbow": lerl.Rainbow(
        network=functools.partial(lerl.networks.ClassicControlRainbowNetwork, hidden_units=8),
        num_atoms=5,
        stack_size=2,
        update_horizon=2,
        min_replay_history=30,
        update_period=4,
        target_update_period=20,
        epsilon_train=0.5,
        epsilon_decay_period=50,
    ),
    "dqn": lerl.DQN(
        network=functools.partial(lerl.networks.ClassicControlDQNNetwork, hidden_units=8),
        min_replay_history=30,
        update_period=4,
        target_update_period=20,
        epsilon_decay_period=50,
    ),
}


def experiment_of(name, create, iterations=2, **evolution):
    runner = lerl.Runner(
        schedule="continuous_train",
        num_iterations=iterations,
        training_steps=48,
        num_envs=3,
        max_steps_per_episode=7,
    )
    experiment = lerl.Experiment(
        create,
        agent=AGENTS[name],
        runner=runner,
        evolution=lerl.Evolution(**ALONE | {"cycle": None} | evolution),
    )
    if name == "pqn":
        return experiment
    replay = lerl.Replay(max_capacity=130, batch_size=4)
    return dataclasses.replace(
        experiment, replay=replay, optimizer=lerl.Optimizer(learning_rate=0.01)
    )


def with_runner(experiment, **changes):
    return dataclasses.replace(experiment, runner=dataclasses.replace(experiment.runner, **changes))


@functools.cache
def trained(name, create, mapping, frames="auto"):
    experiment = with_runner(
        experiment_of(name, create), member_mapping=mapping, replay_frames=frames
    )
    setup = set_up(experiment)
    runner, members = Phases(setup), found(setup, 2)
    for _ in range(2):
        members, metrics = runner.train(members, np.arange(2, dtype=np.int32), 48)
    return jax.device_get(members), metrics, runner.ongoing_scores(2)


@pytest.mark.parametrize("name", ["pqn", "rainbow"])
def test_the_host_and_vmap_give_what_one_compiled_member_gets(name):
    expected = trained(name, CompiledStairs, "separate")
    assert expected[1].episodes.min() >= 5
    assert expected[1].returns.min() > 3 * expected[1].episodes.max(), "returns are not clipped"
    same = functools.partial(assert_allclose, atol=1e-4)
    jax.tree.map(same, trained(name, HostStairs, "vmap")[0], expected[0])
    jax.tree.map(same, trained(name, HostStairs, "vmap")[1][:4], expected[1][:4])
    jax.tree.map(same, trained(name, CompiledStairs, "vmap"), expected)


@pytest.mark.parametrize(
    ("name", "mapping", "frames"), [("rainbow", "vmap", "host"), ("dqn", "separate", "host")]
)
def test_frames_on_the_host_change_nothing(name, mapping, frames):
    members, metrics, _ = trained(name, HostStairs, mapping, frames)
    expected = trained(name, CompiledStairs, "separate")
    jax.tree.map(functools.partial(assert_allclose, atol=1e-4), members, expected[0])
    assert metrics.updates.tolist() == [48 // 12] * 2
    assert_allclose(metrics.losses, expected[1].losses, rtol=1e-3)


@pytest.mark.parametrize("create", [CompiledStairs, HostStairs])
def test_a_time_slice_is_one_transfer_each_way_and_changes_no_result(create, monkeypatch):
    expected = trained("pqn", CompiledStairs, "separate")[0]
    monkeypatch.setattr("lerl.training.loop.SECONDS_PER_SLICE", 0)
    setup = set_up(with_runner(experiment_of("pqn", create), member_mapping="vmap"))
    runner, members, seen = Phases(setup), found(setup, 2), []
    with (
        mock.patch.object(jax, "device_put", wraps=jax.device_put) as put,
        mock.patch.object(jax, "device_get", wraps=jax.device_get) as get,
    ):
        members, _ = runner.train(
            members,
            np.arange(2, dtype=np.int32),
            96,
            lambda steps: seen.append((steps[0], put.call_count, get.call_count)),
        )
    assert np.diff(seen[-8:-1], axis=0).tolist() == [[12, 1, 1]] * 6
    jax.tree.map(functools.partial(assert_allclose, atol=1e-4), members, expected)


def test_dopamines_agents_keep_their_ratio_of_updates_to_steps():
    members, metrics, _ = trained("rainbow", CompiledStairs, "separate")
    assert metrics.steps.tolist() == [48, 48]
    assert members.steps.tolist() == [96, 96]
    # Rollouts have 12 steps. The third warms the replay, and from it on every fourth step updates.
    assert optax.tree.get(members.optimizer_state, "count").tolist() == [72 // 4] * 2
    # The last copy to the target came with the update at step 80, four updates ago.
    assert not np.array_equal(*(jax.tree.leaves(net)[0] for net in members[:2]))


@pytest.mark.parametrize("create", [CompiledStairs, HostStairs])
def test_a_shared_replay_is_extended_exactly_and_exported(create, tmp_path):
    for folder, iterations in (("long", 3), ("extended", 2), ("extended", 3)):
        experiment = experiment_of("rainbow", create, iterations, shared_replay=True)
        experiment = with_runner(experiment, export_replay=True, replay_frames="device")
        lerl.run_experiment(experiment, tmp_path / folder)
    assert records_of(tmp_path / "extended") == records_of(tmp_path / "long")
    if create is HostStairs:
        lerl.run_experiment(with_runner(experiment, replay_frames="host"), tmp_path / "host")
        weights = (lerl.load_weights(tmp_path / name) for name in ("host", "long"))
        jax.tree.map(functools.partial(assert_allclose, atol=1e-5), *weights)
    steps = Steps.read(tmp_path / "long/replay.npz")
    goes_on = ~(steps.terminals | steps.cuts)[:-1]
    heights = steps.observations[:, 0]
    assert_array_equal(heights[1:][goes_on], (heights + steps.actions)[:-1][goes_on])
    assert_array_equal(steps.terminals, heights + steps.actions == 5)
    # The replay has 43 rows of three. Its last 18 are the other's 16 between gaps, and before those
    # lie its own 16 and a gap.
    assert 3 * 32 <= len(heights) <= 3 * 40


def test_an_algorithm_of_ones_own_is_run_from_gin_extended_and_evaluated(tmp_path, capsys):
    (tmp_path / "own.gin").write_text(
        """
        import tests.lerl.training.own_algorithm
        import tests.lerl.training.test_many_envs
        create_agent.agent_name = @own_algorithm.Bandit
        Bandit.step_size = 0.25
        Runner.create_environment_fn = @HostStairs
        create_runner.schedule = 'continuous_train'
        Runner.num_iterations = 2
        Runner.num_envs = 2
        Runner.training_steps = 3
        Evolution.cycle = 1
        """.replace("        ", "")
    )
    run = tmp_path / "run"
    lerl.run_gin(run, [tmp_path / "own.gin"])
    assert "rounded up to whole rollouts: 8" in capsys.readouterr().err
    assert main(["train", f"--base_dir={run}", "--gin_bindings=Runner.num_iterations=4"]) == 0
    assert "Bandit.step_size = 0.25" in (run / "config.gin").read_text()
    assert json.loads((run / "run.json").read_text())["agent"] == "Bandit"
    with Checkpoints(run / "checkpoints").open(4) as stored:
        assert stored["replay/6/rollouts"] == 4
    assert lerl.evaluate(run, episodes=2).returns == (12, 12)
    lerl.run_gin(tmp_path / "other", [run / "config.gin"], seed=1)
    inputs = load_inputs([run, tmp_path / "other"], None, None, "none")
    assert [len(condition.runs) for condition in inputs.conditions] == [2]

    # In its first four steps a member ends an episode only by climbing at each. Until one does,
    # it has no training return, and its score is the mean of its returns so far.
    recorded = Run.read(run)
    returns, scores = recorded.metrics["train_return"], np.array(recorded.evolutions[0]["scores"])
    has_none = recorded.metrics["episodes"][0] == 0
    assert has_none.sum() >= 3
    assert np.isnan(returns[0, has_none]).all()
    assert set(scores[has_none]) <= set(np.arange(0, 9.1, 1.5))
    assert len(set(scores[has_none])) > 1


def test_a_score_without_a_new_episode_takes_each_environments_longer_one():
    steps, returns = np.array([[5, 2, 9]]), np.array([[1.0, 2, 4]])
    last_steps, last_returns = np.array([[0, 7, 8]]), np.array([[0.0, 10, 100]])
    assert Episodes(None, steps, returns, last_steps, last_returns, None, None).score() == [5]


class Wages(HostStairs):
    def step(self, action):
        return np.float32([1]), 1.0, False, False, {}


def test_a_score_by_rewards_has_only_those_of_the_cycle(tmp_path):
    # Each of three environments takes 32 steps in a cycle, and ends its first episode at 50.
    experiment = experiment_of("pqn", Wages, 5, cycle=2, score="rewards", num_mutants=1)
    lerl.run_experiment(with_runner(experiment, max_steps_per_episode=50), tmp_path)
    assert [line["scores"] for line in Run.read(tmp_path).evolutions] == [[96] * 3, [32] * 3]
