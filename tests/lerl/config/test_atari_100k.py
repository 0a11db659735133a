"""Gin files of our own, with the names and values of Dopamine's four for Atari 100k."""

import flax.linen as nn
import jax
import numpy as np
import pytest

import lerl
from lerl.algorithms.dopamine.imports import atari_100k_rainbow_agent
from lerl.algorithms.dopamine.rainbow import _augmented
from lerl.config import load_gin, to_gin
from lerl.envs import AtariPreprocessing
from lerl.records import Run
from lerl.training.setup import set_up

COMMON = """
import dopamine.labs.atari_100k.atari_100k_rainbow_agent
import dopamine.tf.replay_memory.prioritized_replay_buffer
atari_lib.create_atari_environment.game_name = 'Pong'
atari_lib.create_atari_environment.sticky_actions = False
AtariPreprocessing.terminal_on_life_loss = True
MaxEpisodeEvalRunner.num_eval_episodes = 100
JaxFullRainbowAgent.epsilon_fn = @jax.agents.dqn.dqn_agent.linearly_decaying_epsilon
JaxDQNAgent.update_period = 1
OutOfGraphPrioritizedReplayBuffer.replay_capacity = 1_000_000
PrioritizedSamplingDistribution.max_capacity = 1_000_000
"""
SHARED_NAMES = ("update_horizon", "target_update_period", "epsilon_train", "epsilon_eval")
DRQ = {
    **{"update_horizon": 10, "target_update_period": 1, "epsilon_train": 0.1, "epsilon_eval": 0.05},
    **{"noisy": False, "distributional": False, "num_atoms": 1, "replay_scheme": "uniform"},
    "data_augmentation": True,
}
AGENTS = {
    "DER": {"update_horizon": 10, "target_update_period": 2000, "data_augmentation": False},
    "DrQ": DRQ,
    "DrQ_eps": DRQ | {"epsilon_train": 0.01, "epsilon_eval": 0.001},
    "OTRainbow": {
        **{"update_horizon": 3, "target_update_period": 500, "num_updates_per_train_step": 8},
        **{"noisy": False, "dueling": False, "double_dqn": False, "data_augmentation": False},
    },
}
SHORT = """
AtariPreprocessing.screen_size = 16
MaxEpisodeEvalRunner.num_eval_episodes = 2
JaxDQNAgent.min_replay_history = 12
Runner.num_iterations = 2
Runner.training_steps = 15
Runner.max_steps_per_episode = 20
ReplayBuffer.batch_size = 2
ReplayBuffer.max_capacity = 64
Evolution.cycle = None
Evolution.num_elite = 1
Evolution.num_general = 0
Evolution.num_mutants = 0
Evolution.num_crossovers = 0
"""


def gin_of(name):
    owners = dict.fromkeys(SHARED_NAMES, "JaxDQNAgent")
    owners["data_augmentation"] = "Atari100kRainbowAgent"
    return [COMMON] + [
        f"{owners.get(key, 'JaxFullRainbowAgent')}.{key} = {value!r}"
        for key, value in AGENTS[name].items()
    ]


class OneLayer(nn.Module):
    """Takes the place of Dopamine's network, which is slow to compile."""

    num_actions: int
    num_atoms: int
    noisy: bool
    dueling: bool
    distributional: bool

    @nn.compact
    def __call__(self, state, support, eval_mode=False, key=None):
        logits = nn.Dense(self.num_actions * self.num_atoms)(state.mean(axis=(0, 1)) / 255)
        logits = logits.reshape(self.num_actions, self.num_atoms)
        if not self.distributional:
            return lerl.networks.DQNNetworkType(logits.sum(axis=1))
        probabilities = nn.softmax(logits)
        return lerl.networks.RainbowNetworkType(probabilities @ support, logits, probabilities)


@pytest.mark.usefixtures("only_training")
@pytest.mark.parametrize("name", AGENTS)
def test_each_trains_for_exactly_its_steps_and_is_evaluated(name, tmp_path):
    small = f"import {__name__}\nAtari100kRainbowAgent.network = @OneLayer"
    network = "" if name == "DrQ" else small  # One of them trains Dopamine's own.
    bindings = [*gin_of(name), SHORT, network]
    updates = AGENTS[name].get("num_updates_per_train_step", 1)
    assert load_gin([], bindings).experiment.agent.num_updates_per_train_step == updates
    fewer = {"num_updates_per_train_step": min(updates, 2)}  # Each is compiled on its own.
    more = [f"JaxFullRainbowAgent.{key} = {value}" for key, value in fewer.items()]
    lerl.run_gin(tmp_path, [], [*bindings, *more])
    metrics = Run.read(tmp_path).metrics
    assert metrics["steps"].tolist() == [[15], [15]]
    assert metrics["episodes"].tolist() == [[0], [1]]
    assert np.all(metrics["loss"] > 0)
    assert metrics["eval_return"].tolist() == [[0], [0]]
    agent = load_gin([tmp_path / "config.gin"]).experiment.agent
    assert {key: getattr(agent, key) for key in AGENTS[name] | fewer} == AGENTS[name] | fewer


def protocol(*bindings):
    setup = set_up(load_gin([], bindings).experiment, for_training=False)
    runner = setup.experiment.runner
    return runner.exact_steps, runner.evaluation_episodes, setup.spec.preprocessing


def test_the_runners_protocol_comes_with_its_agent_and_config_gin_gives_it_back():
    der = [text.replace("MaxEpisodeEvalRunner", "# ") for text in gin_of("DER")]
    expected = True, 100, AtariPreprocessing(terminal_on_life_loss=True, max_noops=30)
    assert protocol(*der) == expected
    assert protocol(to_gin(load_gin([], der).experiment)) == expected
    lives = AtariPreprocessing(terminal_on_life_loss=True)
    assert protocol(*der, "DataEfficientAtariRunner.max_noops = 0")[2] == lives
    assert protocol(*der, "create_agent.agent_name = 'full_rainbow'") == (False, None, lives)


def own_atari():
    return lerl.create_atari_environment("Pong")


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        (
            "AtariPreprocessing.frame_skip = 0",
            "AtariPreprocessing.frame_skip must be at least 1",
        ),
        ("MaxEpisodeEvalRunner.num_eval_episodes = 0", "num_eval_episodes must be"),
        ("Atari100kRainbowAgent.data_augmentaton = True", "Did you mean .*data_augmentation"),
        ("SPRAgent.jumps = 5", "SPR learns from sequences"),
        (
            f"import {__name__}\nRunner.create_environment_fn = @own_atari",
            "terminal_on_life_loss has no effect on your own environment",
        ),
    ],
)
def test_what_cannot_take_effect_is_refused(binding, message):
    with pytest.raises(lerl.InputError, match=message):
        load_gin([], [*gin_of("DER"), binding])


def test_augmenting_bytes_equals_dopamines_augmenting_of_fractions():
    states = np.random.default_rng(0).integers(256, size=(3, 12, 12, 4), dtype=np.uint8)
    key = jax.random.PRNGKey(1)
    theirs = atari_100k_rainbow_agent.preprocess_inputs_with_augmentation(states, True, key)
    np.testing.assert_allclose(_augmented(key, states) / 255, theirs, rtol=1e-6)
    assert np.abs(theirs - states / 255).mean() > 0.1


def test_ders_own_network_equals_one_of_strided_convolutions():
    network, key = lerl.networks.DataEfficientRainbowNetwork(3, 5), jax.random.PRNGKey(0)
    state = jax.random.randint(key, (84, 84, 4), 0, 256).astype(np.uint8)
    support = np.linspace(-2, 2, 5)
    params = network.init(key, state, support, key=key)
    layers, x = params["params"], state[None] / 255
    for name in ("Dense_0", "Dense_1"):
        kernel, order = layers[name]["kernel"], ("NHWC", "HWIO", "NHWC")
        kernel = kernel.reshape(5, 5, -1, kernel.shape[1])
        x = jax.lax.conv_general_dilated(x, kernel, (5, 5), "VALID", dimension_numbers=order)
        x = np.maximum(x + layers[name]["bias"], 0)
    assert x.shape == (1, 3, 3, 64)

    def dense(index, x):
        layer = layers[f"NoisyNetwork_{index}"]
        return x @ layer["kernel_mu"] + layer["bias_mu"]

    advantages, value = (dense(n + 1, np.maximum(dense(n, x.ravel()), 0)) for n in (0, 2))
    advantages = advantages.reshape(3, 5)
    expected = jax.nn.softmax(value + advantages - advantages.mean(axis=0)) @ support
    quiet = network.apply(params, state, support, eval_mode=True, key=key).q_values
    np.testing.assert_allclose(quiet, expected, atol=1e-5)
    assert not np.allclose(network.apply(params, state, support, key=key).q_values, quiet)
