"""From a user's own environment to a policy that leaves the package, in one command."""

import pickle
import re
import sys
from pathlib import Path

import flax.linen as nn
import gymnasium
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lerl
from lerl.__main__ import main
from lerl.common.gin.parse import PARSED
from lerl.config import load_gin
from lerl.config.fitting import fitted_gin
from lerl.records import Run
from tests.lerl.envs import choosy

SHOP = '''
import gymnasium
import numpy as np
from gymnasium import spaces


class Shop(gymnasium.Env):
    """One orders 0 to 3 crates for a known demand. Each costs 1,000, and sells for 3,000."""

    action_space = spaces.Discrete(4)
    observation_space = spaces.Dict(demand=spaces.Box(5000, 5003), weekday=spaces.Discrete(7))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.morning()

    def morning(self):
        self.demand = int(self.np_random.integers(4))
        seen = {"demand": np.float32([5000 + self.demand]), "weekday": self.day % 7}
        return seen, {"action_mask": np.int8([1, 1, 1, self.day % 7 != 6])}

    def step(self, action):
        profit = 3000.0 * min(action, self.demand) - 1000 * action
        self.day += 1
        seen, info = self.morning()
        return seen, profit, False, False, info


gymnasium.register("Shop-v0", Shop, max_episode_steps=10)
'''


@pytest.fixture
def in_a_folder_with_a_shop(tmp_path, monkeypatch):
    (tmp_path / "my_shop.py").write_text(SHOP)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    sys.modules.pop("my_shop", None)
    gymnasium.registry.pop("Shop-v0", None)


@pytest.mark.usefixtures("in_a_folder_with_a_shop", "blank_figures")
def test_one_command_learns_and_the_policy_plays_without_the_environments_module(monkeypatch):
    command = ["train", "--env", "my_shop:Shop-v0", "--base_dir", "run"]
    command += ["--gin_bindings=Runner.training_steps=500"]  # Whole rollouts make 512.
    assert main([*command, "--steps", "2e4"]) == 0
    first = Run.read("run")
    assert main([*command, "--steps", "2e4"]) == 0
    assert Run.read("run").num_iterations == first.num_iterations
    assert main([*command, "--steps", "2.6e4"]) == 0
    run = Run.read("run")
    assert (first.num_iterations, run.num_iterations) == (9, 12)
    assert np.count_nonzero(run.metrics["steps"], axis=1).tolist() == [4, 2, *[1] * 10]
    assert_array_equal(run.metrics["train_return"][:9], first.metrics["train_return"])
    assert first.total_steps <= 20_000 < run.total_steps <= 26_000
    assert run.evaluation.estimate.value > 1.8 * np.mean(run.random_returns) > 0
    report = Path("run/report.html").read_text()
    assert "Random play, on 30 episodes" in report
    assert "s learning_rate" in report

    Path("my_shop.py").unlink()
    monkeypatch.setitem(sys.modules, "my_shop", None)
    del gymnasium.registry["Shop-v0"]
    policy = pickle.loads(pickle.dumps(lerl.load_policy("run")))
    days = {
        "demand": np.float32([[5000], [5001], [5002], [5003], [5003]]),
        "weekday": np.arange(2, 7),
    }
    masks = np.arange(4) < np.array([[4], [4], [4], [4], [3]])
    orders = policy(days, masks).tolist()
    assert (orders[0], *orders[3:]) == (0, 3, 2)
    chances, values = policy.probabilities(days, masks), policy.values(days, masks)
    assert_allclose(chances.sum(axis=1), 1, rtol=1e-6)
    assert chances[4, 3] == 0
    assert values.min() > 3_000  # In the environment's own units.
    # A vector environment also hands out the last observations, in which nothing may be legal.
    assert policy(days, masks & (days["weekday"] > 2)[:, None]).tolist() == orders

    assert main(["export", "run", "--onnx", "shop.onnx"]) == 0
    flat = np.hstack([days["demand"], np.eye(7, dtype=np.float32)[days["weekday"]]])
    model = onnxruntime.InferenceSession("shop.onnx")
    assert [each.name for each in model.get_outputs()] == ["action", "probabilities", "values"]
    outputs = model.run(None, {"observation": flat, "action_mask": masks})
    assert outputs[0].tolist() == orders
    assert_allclose(outputs[1], chances, atol=1e-4)
    assert_allclose(outputs[2], values, rtol=1e-4)


def chosen(environment, steps, *bindings):
    files, lines = fitted_gin(environment, steps, Path("absent"), [], bindings)
    create = None if isinstance(environment, str) else environment
    return load_gin([PARSED, *files], lines, None, create).experiment


@pytest.mark.parametrize("steps", [10_000, 123_456, 1_000_000, 500_000_000])
@pytest.mark.parametrize(
    "bindings",
    [
        [],
        ["Runner.num_envs=3", "Evolution.num_general=0", "Evolution.cycle=2"],
        ["PPOAgent.recurrent=True", "create_optimizer.learning_rate=1e-4"],
    ],
    ids=["as it is", "other sizes and a cycle", "memory and a rate"],
)
def test_the_schedules_fill_the_budget_around_the_users_own_bindings(steps, bindings):
    experiment = chosen("Pendulum-v1", steps, *bindings)
    runner, agent, evolution = experiment.runner, experiment.agent, experiment.evolution
    each = runner.num_iterations * runner.training_steps
    assert 0.9 * steps < each * evolution.population_size + (runner.playoff_steps or 0) <= steps
    assert experiment.holds_playoff == bool(runner.playoff_steps) == (not evolution.halvings)
    assert bool(evolution.halvings) == (evolution.cycle is None)
    assert runner.training_steps % agent.update_period == agent.update_period % runner.num_envs == 0
    assert experiment.optimizer.anneal_steps == each * agent.num_epochs / agent.batch_size
    assert ("learning_rate" in evolution.hyperparameters) != agent.recurrent


def test_the_budget_holds_when_the_length_a_batch_or_a_rollout_is_bound():
    bound = chosen("Pendulum-v1", 1_000_000, "Runner.num_iterations=10", "PPOAgent.batch_size=100")
    # Each of four members has 250,000 steps, and a rollout of 2,048 grows to a multiple of 200.
    assert (bound.agent.update_period, bound.runner.training_steps) == (2_200, 24_200)
    assert chosen("Pendulum-v1", 1_000_000, "PPOAgent.update_period=1000").agent.batch_size == 125


def test_dopamines_own_tasks_keep_their_rewards_and_limits_and_any_agent_can_be_bound():
    experiment = chosen("LunarLander-v3", 400_000, "create_agent.agent_name='jax_dqn'")
    assert experiment.runner.clip_rewards is False
    assert experiment.create_environment().spec.time_limit == 1_000
    assert experiment.agent.epsilon_decay_period == 100_000 // 4
    assert set(experiment.evolution.hyperparameters) == {"learning_rate", "gamma"}


def test_a_name_without_a_version_is_the_newest_or_has_none(monkeypatch):
    plain = gymnasium.envs.registration.EnvSpec("Plain", choosy.Switches)
    monkeypatch.setitem(gymnasium.registry, "Plain", plain)
    assert chosen("Plain", 10_000).create_environment().spec.name == "Plain"
    assert chosen("CartPole", 10_000).create_environment().spec.name == "CartPole-v1"


class Gesturing(choosy.Switches):
    action_space = gymnasium.spaces.Dict(hand=gymnasium.spaces.Discrete(2))


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--env Pendulm-v1 --steps 1e5", "--env is 'Pendulm-v1', .* Did you mean Pendulum-v1"),
        ("--env absent:Maze-v0 --steps 1e5", "--env names the module 'absent'"),
        ("--env Pendulum-v1 --steps 500", "500 steps are too few.*at least 6,000"),
        (f"--env {__name__}:Gesturing --steps 1e5", "actions are Dict.*TransformAction"),
        (
            "--env Pendulum-v1 --steps 1e6 --gin_files gin_configs/lerl/sac_pendulum.gin",
            "budget is 1,000,000 steps, but Runner.num_iterations",
        ),
        ("--env Pendulum-v1", "--env and --steps go together"),
    ],
)
def test_what_cannot_work_gets_one_message_and_no_folder(flags, said, tmp_path, capsys):
    assert main(["train", *flags.split(), "--base_dir", str(tmp_path / "run")]) == 2
    (message,) = capsys.readouterr().err.strip().splitlines()
    assert re.search(said, message)
    assert not (tmp_path / "run").exists()


def scaled_thermostat():
    return gymnasium.wrappers.NormalizeObservation(choosy.Thermostat())


ALONE = ["Evolution.single_agent=True", "Runner.num_iterations=1", "PPOAgent.hidden_units=8"]


@pytest.mark.usefixtures("only_training")
def test_onnx_has_a_wrappers_normaliser_the_memory_and_the_actions_bounds(tmp_path):
    bindings = [*ALONE, "PPOAgent.recurrent=True", "PPOAgent.normalise_observations=False"]
    policy = lerl.fit(scaled_thermostat, 6_000, tmp_path, gin_bindings=bindings)
    wrapper = policy.prepare(scaled_thermostat())
    model = onnxruntime.InferenceSession(lerl.export(tmp_path, tmp_path / "policy.onnx"))
    memory = np.zeros((2, 2, 8), np.float32)
    for seen in 1 + 1e-3 * np.random.default_rng(0).normal(size=(3, 2, 1)).astype(np.float32):
        action, memory, _ = model.run(None, {"observation": seen, "memory": memory})
        assert_allclose(action, policy(wrapper.observation(seen)), rtol=2e-3)
    assert np.ptp(action[:, 0]) > 10


@pytest.mark.usefixtures("only_training")
def test_a_policy_brings_dopamines_preprocessing_to_a_bare_environment(tmp_path):
    bindings = [*ALONE, "create_gym_environment.use_ppo_preprocessing=True"]
    policy = lerl.fit("Pendulum-v1", 6_000, tmp_path, gin_bindings=bindings)
    seen, _ = policy.prepare(gymnasium.make("Pendulum-v1")).reset(seed=0)
    raw, _ = gymnasium.make("Pendulum-v1").reset(seed=0)
    model = onnxruntime.InferenceSession(lerl.export(tmp_path, tmp_path / "policy.onnx"))
    assert_allclose(policy(seen), model.run(None, {"observation": raw[None]})[0][0], atol=1e-4)


@pytest.mark.usefixtures("only_training")
def test_a_policy_of_short_rollouts_loads_and_takes_a_list_of_tuples(tmp_path):
    bindings = [*ALONE[:2], "create_agent.agent_name='pqn'", "PQNAgent.num_steps=16"]
    policy = lerl.fit("Blackjack-v1", 6_000, tmp_path, gin_bindings=bindings)
    hands = [(12, 1, 0), (20, 10, 1), (5, 3, 0)]
    assert_allclose(policy.values(hands), [policy.values(hand) for hand in hands], atol=1e-5)


class Sorting(nn.Module):
    num_actions: int

    @nn.compact
    def __call__(self, state):
        x = nn.Dense(self.num_actions + 1)(state.ravel())
        return lerl.networks.PPONetworkType(jnp.sort(x[1:]), x[0])


@pytest.mark.usefixtures("only_training")
def test_a_network_that_cannot_be_exported_is_named(tmp_path):
    own = [f"import {__name__}", f"PPOAgent.network=@{__name__}.Sorting"]
    lerl.fit("CartPole-v1", 6_000, tmp_path, gin_bindings=[*ALONE, *own])
    with pytest.raises(lerl.InputError, match=r"`sort`.*Sorting"):
        lerl.export(tmp_path, tmp_path / "policy.onnx")
    assert not (tmp_path / "policy.onnx").exists()
