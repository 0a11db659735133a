import functools
import json

import gymnasium
import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import lerl
from lerl.algorithms import Context
from lerl.envs import Spec
from lerl.envs.atari import Atari, frame_of_screen
from lerl.envs.interface import Interface
from lerl.envs.translation import Translation
from lerl.exporting import write_policy
from tests.fixtures.make import FORMAT_1
from tests.lerl.training.small_population import COMPILATION, counting


class Echo(gymnasium.Env):
    """It pays for repeating the light before this one, so it takes a stack of two to play."""

    observation_space = gymnasium.spaces.Dict(light=gymnasium.spaces.Discrete(2))
    action_space = gymnasium.spaces.Discrete(2, start=5)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.lights = [0, int(self.np_random.integers(2))]
        return {"light": self.lights[-1]}, {}

    def step(self, action):
        reward = float(action == 5 + self.lights[-2])
        self.lights.append(int(self.np_random.integers(2)))
        return {"light": self.lights[-1]}, reward, len(self.lights) == 8, False, {}


@pytest.mark.usefixtures("no_reports")
def test_a_policy_earns_in_ones_own_loop_what_evaluate_finds(tmp_path):
    network = functools.partial(lerl.networks.PQNDenseNetwork, hidden_units=16, num_layers=1)
    agent = lerl.PQN(
        network=network,
        stack_size=2,
        gamma=0,
        num_steps=8,
        num_minibatches=2,
        learning_rate=0.03,
        epsilon_eval=0,
    )
    runner = lerl.Runner(
        schedule="continuous_train", num_iterations=1, training_steps=2000, num_envs=8
    )
    alone = lerl.Evolution(cycle=None, num_elite=1, num_general=0, num_mutants=0, num_crossovers=0)
    lerl.run_experiment(
        lerl.Experiment(Echo, agent=agent, runner=runner, evolution=alone), tmp_path
    )
    assert lerl.evaluate(tmp_path, episodes=5).returns == (6,) * 5

    policy, environment = lerl.load_policy(tmp_path), Echo()
    for seed in range(10):
        policy.reset()
        observation, total = environment.reset(seed=seed)[0], 0
        for _ in range(6):
            observation, reward, *_ = environment.step(policy(observation))
            total += reward
        assert total == 6
    with pytest.raises(lerl.InputError, match="not one observation of Echo"):
        policy({"sound": 1})

    # In a batch, each row has its own earlier frame. In ONNX, the caller keeps it.
    model = onnxruntime.InferenceSession(lerl.export(tmp_path, tmp_path / "echo.onnx"))
    frames, lights = np.zeros((3, 2, 2), np.float32), np.array([[0, 1, 1], [1, 0, 1], [1, 1, 0]])
    policy.reset()
    for step, now in enumerate(lights):
        values, seen = policy.values({"light": now}), np.eye(2, dtype=np.float32)[now]
        action, frames, theirs = model.run(None, {"observation": seen, "frames": frames})
        assert_array_equal(policy({"light": now}), action)
        assert_allclose(values, theirs, atol=1e-5)
        assert step == 0 or action.tolist() == (5 + lights[step - 1]).tolist()
    policy.reset(where=[True, False, False])
    assert policy([{"light": 0}] * 3).tolist() == [5, 6, 5]
    with pytest.raises(lerl.InputError, match="before a batch of another size"):
        policy({"light": 0})
    with pytest.raises(lerl.InputError, match="PQN policy has no probabilities"):
        policy.probabilities({"light": lights[0]})


@pytest.mark.parametrize(
    "actions",
    [
        spaces.Box(np.float32([-np.inf, 0.1]), np.float32([3, np.inf])),
        spaces.Box(-2, 7, (), np.int64),
        spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[1, 0], [0, -1]]),
        spaces.MultiBinary([2, 3]),
    ],
    ids=str,
)
def test_the_spaces_that_a_run_stores_come_back_as_they_were(actions):
    parts = spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary([2])])
    observations = spaces.Dict([("z", spaces.Box(-5, 5, (2, 2))), ("a", parts)])
    spec = Translation("test", observations, actions, None).spec
    stored = Interface.from_json(
        json.loads(json.dumps(Interface(spec, observations, actions).to_json()))
    )
    assert (stored.spec, stored.actions) == (spec, actions)
    seen = observations.sample()
    assert_array_equal(
        spaces.flatten(stored.observations, seen), spaces.flatten(observations, seen)
    )


ATARI, MINATAR = ("atari", (36, 36), np.uint8), ("minatar", (10, 10, 2), np.uint8)
VECTOR = "vector", (3,), np.float32


@pytest.mark.parametrize(
    ("agent", "sight"),
    [
        (lerl.FullRainbow(num_atoms=3), ATARI),
        (lerl.PPO(sample_in_evaluation=False), ATARI),
        (lerl.PQN(num_minibatches=1, epsilon_eval=0), MINATAR),
        (lerl.Quantile(num_atoms=3, epsilon_eval=0), MINATAR),
        (lerl.ImplicitQuantile(epsilon_eval=0), VECTOR),
        (lerl.Gapls(epsilon_eval=0), VECTOR),
    ],
    ids=lambda each: each.label if isinstance(each, lerl.Algorithm) else each[0],
)
def test_onnx_has_the_values_and_actions_of_each_kind_of_agent(agent, sight, tmp_path):
    (kind, shape, dtype), rng = sight, np.random.default_rng(0)
    spec = Spec("test", kind, shape, np.dtype(dtype), spaces.Discrete(4))
    agent, interface = (
        agent.bind(Context(spec, 1, lerl.Optimizer(), lerl.Replay())),
        Interface.of(None, spec),
    )
    weights = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.1, x.shape)), agent.weight_shapes())
    write_policy(agent, interface, weights, tmp_path / "policy.onnx", lambda seen: seen)
    seen = rng.integers(256 if kind == "atari" else 2, size=(5, *shape)).astype(np.float32)
    past = {"frames": np.zeros((5, *shape, 4), np.float32)} if kind == "atari" else {}
    model = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    actions, values = model.run(["action", "values"], {"observation": seen, **past})
    policy = lerl.Policy(agent, interface, weights, {})
    assert_allclose(values, policy.values(seen), atol=1e-3, rtol=1e-3)
    if not isinstance(agent, lerl.ImplicitQuantile):  # It draws its quantiles.
        assert_array_equal(actions, policy(seen))


def test_a_policy_compiles_only_for_its_first_action():
    policy, seen = lerl.load_policy(FORMAT_1 / "lerl_compiled", 1), np.zeros(4)
    with counting(COMPILATION) as at_first:
        policy(seen)
    with counting(COMPILATION) as later:
        policy(seen)
        policy.reset(seed=1)
        policy(seen)
    assert (len(at_first), len(later)) == (1, 0)


def test_a_run_of_the_first_release_has_a_policy_but_no_best_weights():
    policy = lerl.load_policy(FORMAT_1 / "lerl_compiled", 1)
    assert policy([0.0, 0.1, 0.0, 0.2]) in (0, 1)
    assert policy(np.zeros((2, 4)), action_mask=[[0, 1], [1, 0]]).tolist() == [1, 0]
    with pytest.raises(lerl.InputError, match=r"shape \(4,\), or a batch of those, not \(4, 2\)"):
        policy(np.zeros((4, 2)))
    with pytest.raises(lerl.InputError, match="no best weights"):
        lerl.load_policy(FORMAT_1 / "lerl_compiled", best=True)


@pytest.mark.parametrize("in_grey", [True, False])
def test_a_whole_atari_screen_becomes_the_frame_that_the_emulator_gives(in_grey):
    screen = Atari("Asterix", False, grayscale=in_grey, img_height=210, img_width=160).reset(0)
    expected = Atari("Asterix", False).reset(0)
    assert np.abs(frame_of_screen(screen, 84).astype(int) - expected).max() <= 1
    assert expected.std() > 10
