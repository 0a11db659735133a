"""Gin files of our own, written with the names that Dopamine's use."""

import dataclasses
import re

import jax
import numpy as np
import pytest

import lerl
from lerl.common.gin.files import KINDS, shipped_files
from lerl.config import load_gin, to_gin
from lerl.records import Run
from lerl.training.phases import Phases
from lerl.training.setup import set_up

pytestmark = pytest.mark.usefixtures("only_training")

IMPORTS = """
import dopamine.discrete_domains.atari_lib
import dopamine.discrete_domains.gym_lib
import dopamine.discrete_domains.run_experiment
import dopamine.jax.agents.dqn.dqn_agent
import dopamine.jax.replay_memory.replay_buffer
import dopamine.labs.environments.minatar.minatar_env
import dopamine.tf.replay_memory.prioritized_replay_buffer
import flax
create_runner.schedule = 'continuous_train'
"""
AGENT_NAMES = {
    "JaxDQNAgent": "jax_dqn",
    "JaxRainbowAgent": "jax_rainbow",
    "JaxQuantileAgent": "jax_quantile",
}
SHORT = """
Runner.num_iterations = 2
Runner.training_steps = 12
Runner.max_steps_per_episode = 12
ReplayBuffer.batch_size = 2
ReplayBuffer.max_capacity = 64
Evolution.cycle = 1
Evolution.num_general = 0
Evolution.num_crossovers = 1
"""


def classic(agent, network, name, version, constant):
    limits = f"""
{network}.min_vals = %jax_networks.{constant}_MIN_VALS
{network}.max_vals = %jax_networks.{constant}_MAX_VALS
"""
    return f"""{IMPORTS}{limits * (constant != "LUNAR")}
create_agent.agent_name = '{AGENT_NAMES[agent]}'
{agent}.observation_shape = %gym_lib.{constant}_OBSERVATION_SHAPE
{agent}.observation_dtype = %jax_networks.{constant}_OBSERVATION_DTYPE
{agent}.stack_size = %gym_lib.{constant}_STACK_SIZE
{agent}.network = @networks.{network}
{agent}.epsilon_fn = @dqn_agent.identity_epsilon
{agent}.min_replay_history = 4
TrainRunner.create_environment_fn = @gym_lib.create_gym_environment
create_gym_environment.environment_name = '{name}'
create_gym_environment.version = '{version}'
"""


def minatar(agent, network, game):
    return f"""{IMPORTS}
create_agent.agent_name = '{AGENT_NAMES[agent]}'
{agent}.observation_shape = %minatar_env.{game.upper()}_SHAPE
{agent}.observation_dtype = %minatar_env.DTYPE
{agent}.stack_size = 1
{agent}.network = @minatar_env.{network}
{agent}.min_replay_history = 4
TrainRunner.create_environment_fn = @minatar_env.create_minatar_env
create_minatar_env.game_name = '{game}'
OutOfGraphPrioritizedReplayBuffer.replay_capacity = 5_000
OutOfGraphPrioritizedReplayBuffer.batch_size = 16
"""


FULL_RAINBOW = f"""{IMPORTS}
create_agent.agent_name = 'full_rainbow'
JaxDQNAgent.min_replay_history = 4
JaxDQNAgent.update_horizon = 3
JaxFullRainbowAgent.num_atoms = 11
JaxFullRainbowAgent.num_updates_per_train_step = 2
atari_lib.create_atari_environment.game_name = 'Pong'
"""
CARTPOLE = classic("JaxDQNAgent", "ClassicControlDQNNetwork", "CartPole", "v0", "CARTPOLE")
LUNAR = classic("JaxRainbowAgent", "ClassicControlRainbowNetwork", "LunarLander", "v2", "LUNAR")
FOURIER = classic("JaxDQNAgent", "JaxFourierDQNNetwork", "MountainCar", "v0", "MOUNTAINCAR")
QUANTILE = minatar("JaxQuantileAgent", "MinatarQuantileNetwork", "space_invaders")
QUANTILE += "JaxQuantileAgent.num_atoms = 5"


def load(*texts):
    return load_gin([], texts)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "children", "said"),
    [
        (FOURIER, ["mutant", "mutant"], "crossovers become mutants"),
        (LUNAR, ["crossover", "mutant"], "retired LunarLander-v2, so this run uses LunarLander-v3"),
        (QUANTILE, ["crossover", "mutant"], "4 QR-DQN agents on SpaceInvaders-MinAtar"),
        (FULL_RAINBOW, ["crossover", "mutant"], "4 Full Rainbow agents on Pong"),
    ],
    ids=["fourier", "lunar_lander", "quantile", "full_rainbow"],
)
def test_it_trains_and_evolves(tmp_path, text, children, said):
    lerl.run_gin(tmp_path, [], [text, SHORT])
    run = Run.read(tmp_path)
    assert np.all(run.metrics["loss"] > 0)
    assert sorted(role for role in run.evolutions[0]["roles"] if role != "elite") == children
    assert (tmp_path / "train.log").read_text().count(said) == 1


@pytest.mark.parametrize("game", ["asterix", "breakout", "freeway", "seaquest", "space_invaders"])
def test_each_minatar_shape_is_its_games(game):
    experiment = load(minatar("JaxDQNAgent", "MinatarDQNNetwork", game)).experiment
    assert experiment.agent.observation_shape == lerl.create_minatar_env(game).spec.frame_shape


def test_dqn_bindings_reach_full_rainbow_but_not_the_other_agents():
    assert load(FULL_RAINBOW).experiment.agent.update_horizon == 3
    as_rainbow = load(FULL_RAINBOW, "create_agent.agent_name = 'jax_rainbow'")
    assert (as_rainbow.experiment.agent.update_horizon, as_rainbow.experiment.agent.num_atoms) == (
        1,
        51,
    )
    assert as_rainbow.notes[0] == (
        "No meaning here, since Dopamine does not pass these on to Rainbow: "
        "JaxDQNAgent.min_replay_history, JaxDQNAgent.update_horizon."
    )


def test_the_retired_replay_names_count_until_a_later_binding_wins():
    assert load(QUANTILE).experiment.replay == lerl.Replay(max_capacity=5_000, batch_size=16)
    assert load(QUANTILE, "ReplayBuffer.batch_size = 8").experiment.replay == lerl.Replay(
        max_capacity=5_000, batch_size=8
    )


def test_each_binding_without_a_meaning_is_named_once():
    ignored = {
        "create_agent.debug_mode": True,
        "JaxRainbowAgent.use_new_replay_buffer": True,
        "PrioritizedSamplingDistribution.max_capacity": 10,
        "JaxRainbowAgent.observation_dtype": None,
        "NatureDQNNetwork.inputs_preprocessed": True,
        "create_atari_environment.game_name": "Pong",
    }
    bindings = [f"{name} = {value!r}" for name, value in ignored.items()]
    notes = " ".join(load(LUNAR, *bindings, *bindings).notes)
    assert sorted(
        re.findall(r"\w+\.\w+(?=[,.])", notes.replace("ReplayBuffer.max_capacity sets", ""))
    ) == sorted(ignored)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (
            [classic("JaxDQNAgent", "JaxFourierDQNNetwork", "LunarLander", "v2", "LUNAR")],
            "JaxFourierDQNNetwork.min_vals must be bound",
        ),
        (
            [
                "import gin.tf.external_configurables",
                "DQNAgent.optimizer = @tf.train.AdamOptimizer()",
            ],
            "TensorFlow agent",
        ),
        ([CARTPOLE, "JaxDQNAgent.epsilon_fn = @identity_epsilon()"], "leave out the brackets"),
        ([CARTPOLE, "create_agent.agent_name = 'dqn'"], "must be one of 'jax_dqn'"),
        ([FULL_RAINBOW, "create_atari_environment.use_legacy_gym = True"], "only be False"),
        ([LUNAR, "ClassicControlRainbowNetwork.num_atoms = 3"], "the agent sets it"),
        (
            ["create_agent.agent_name = 'jax_dqn'"],
            "create_atari_environment.game_name must be bound",
        ),
    ],
)
def test_what_cannot_run_is_refused_with_the_reason(texts, message):
    with pytest.raises(lerl.InputError, match=message):
        load(*texts)


def test_the_seed_flag_wins_over_the_agents_seed():
    bindings = [CARTPOLE, "JaxDQNAgent.seed = 5"]
    assert [load_gin([], bindings, seed).experiment.seed for seed in (None, 0)] == [5, 0]


@pytest.mark.parametrize(
    "file",
    [
        name
        for name, says in shipped_files("lerl").items()
        if not says.startswith(("Sweep", *KINDS))
    ],
)
def test_a_shipped_file_fits_its_environment_and_config_gin_gives_it_back(file):
    loaded = load_gin([file])
    assert loaded.notes == () or "two_tasks" in file
    config = to_gin(set_up(loaded.experiment).experiment)
    again = load(config)
    assert (to_gin(again.experiment), again.notes) == (config, ())


@pytest.mark.parametrize(
    ("name", "learning_rate", "eps", "horizon", "is_prioritised"),
    [
        ("dqn", 6.25e-5, 1.5e-4, 1, False),
        ("c51", 2.5e-4, 3.125e-4, 1, False),
        ("rainbow", 6.25e-5, 1.5e-4, 3, True),
        ("iqn", 5e-5, 3.125e-4, 3, False),
    ],
)
def test_the_atari_files_have_dopamines_values(name, learning_rate, eps, horizon, is_prioritised):
    experiment = load_gin([f"gin_configs/lerl/{name}_atari.gin"]).experiment
    agent = experiment.agent
    assert experiment.optimizer == lerl.Optimizer(learning_rate=learning_rate, eps=eps)
    assert (agent.label.lower(), agent.update_horizon) == (name, horizon)
    assert (agent.is_prioritised, agent.stack_size) == (is_prioritised, 4)
    assert (agent.min_replay_history, agent.update_period, agent.target_update_period) == (
        20_000,
        4,
        8_000,
    )
    assert experiment.runner == lerl.Runner(
        schedule="continuous_train",
        num_iterations=200,
        training_steps=250_000,
        evaluation_steps=125_000,
        max_steps_per_episode=27_000,
    )
    assert (experiment.replay, experiment.evolution) == (
        lerl.Replay(max_capacity=10**6, batch_size=32),
        lerl.Evolution(),
    )


def learned(*bindings):
    """One member's last layer after a short while on Acrobot, whose rewards are −1."""
    acrobot = classic("JaxDQNAgent", "ClassicControlDQNNetwork", "Acrobot", "v1", "ACROBOT")
    small = "ClassicControlDQNNetwork.hidden_units = 4\nClassicControlDQNNetwork.num_layers = 1"
    setup = set_up(load(acrobot, SHORT, small, *bindings).experiment)
    members = jax.jit(jax.vmap(setup.algorithm.init))(jax.random.split(jax.random.PRNGKey(0), 1))
    members, _ = Phases(setup).train(members, np.array([0]), 100)
    return members.online["params"]["final_layer"]["kernel"].tolist()


@pytest.mark.slow
def test_the_bindings_that_change_learning_change_it():
    plain = learned()
    assert learned("create_agent.debug_mode = True") == plain
    for binding in (
        "JaxDQNAgent.gamma = 0.5",
        "JaxDQNAgent.update_horizon = 2",
        "JaxDQNAgent.target_update_period = 8",
        "JaxDQNAgent.epsilon_train = 0.9",
        "JaxDQNAgent.optimizer = 'rmsprop'",
        "create_optimizer.eps = 0.1",
        "ReplayBuffer.max_capacity = 8",
    ):
        assert learned(binding) != plain, binding


def test_every_setting_of_every_agent_is_reached_by_its_gin_name():
    from lerl.config.table import AGENTS

    for name, entry in AGENTS.items():
        for field in dataclasses.fields(entry.settings):
            default = field.default
            if type(default) not in (bool, int, float) or (name, field.name) == (
                "gapls",
                "update_horizon",
            ):
                continue
            other = {bool: not default, int: default + 1, float: default / 2}[type(default)]
            binding = f"{entry.names[field.name]} = {other}"
            gin = lerl.config.table.read([], [binding])
            assert getattr(gin.fill(entry.settings, entry.names), field.name) == other


def test_a_repeat_probability_counts_only_with_sticky_actions():
    probability = "create_minatar_env.action_repeat_probability = 0.5"
    unused = load(QUANTILE, probability)
    assert to_gin(unused.experiment) == to_gin(load(QUANTILE).experiment)
    assert "it needs sticky_actions" in unused.notes[-1]
    sticky = load(QUANTILE, probability, "create_minatar_env.sticky_actions = True").experiment
    assert load(to_gin(sticky)).experiment.create_environment().stickiness == 0.5


def test_the_priority_exponent_raises_the_priorities_that_an_update_sets():
    def priorities(exponent):
        one_update = "JaxRainbowAgent.min_replay_history = 11", "Runner.exact_steps = True"
        setup = set_up(
            load(
                classic(
                    "JaxRainbowAgent", "ClassicControlRainbowNetwork", "Acrobot", "v1", "ACROBOT"
                ),
                *(SHORT, *one_update, "ClassicControlRainbowNetwork.hidden_units = 4"),
                f"PrioritizedSamplingDistribution.priority_exponent = {exponent}",
            ).experiment
        )
        runner, keys = Phases(setup), jax.random.split(jax.random.PRNGKey(0), 1)
        runner.train(jax.jit(jax.vmap(setup.algorithm.init))(keys), np.array([0]), 12)
        return np.asarray(runner.replays[0].buffer.sampler.levels[0])

    exponent = "PrioritizedSamplingDistribution.priority_exponent = 2"
    assert "the replay is uniform" in load(CARTPOLE, exponent).notes[-1]
    plain = priorities(1)
    assert plain.max() > 1.5
    np.testing.assert_allclose(priorities(3), plain**3, rtol=1e-5)
