"""Whole runs on environments as users write them."""

import jax
import numpy as np
import pytest

import lerl
from lerl.config import load_gin
from lerl.envs.opening import open_environment
from lerl.records import Run
from lerl.training.setup import set_up
from tests.lerl.envs import quirky

pytestmark = pytest.mark.usefixtures("only_training")

SMALL = [
    *("import tests.lerl.envs.quirky", "create_agent.agent_name='jax_dqn'"),
    *("ClassicControlDQNNetwork.hidden_units=16", "create_optimizer.learning_rate=1e-2"),
    *("JaxDQNAgent.gamma=0.5", "JaxDQNAgent.min_replay_history=20", "JaxDQNAgent.update_period=1"),
    *("JaxDQNAgent.target_update_period=20", "JaxDQNAgent.epsilon_decay_period=200"),
    *("ReplayBuffer.max_capacity=500", "create_runner.schedule='continuous_train'"),
    *("Runner.num_iterations=2", "Runner.training_steps=150", "Evolution.cycle=None"),
    *("Evolution.num_elite=2", "Evolution.num_general=0", "Evolution.num_mutants=0"),
    "Evolution.num_crossovers=0",
]


def on(name, *bindings):
    return [*SMALL, f"Runner.create_environment_fn=@quirky.{name}", *bindings]


def train(folder, name, *bindings):
    lerl.run_gin(folder, [], on(name, *bindings))
    return Run.read(folder)


def test_the_truncated_step_is_learned_from_and_a_reward_may_be_an_array(tmp_path):
    plain, in_arrays = (train(tmp_path / name, name) for name in ("Countdown", "PaysInArrays"))
    np.testing.assert_array_equal(in_arrays.metrics["loss"], plain.metrics["loss"])
    for member in range(2):
        assert lerl.evaluate(tmp_path / "Countdown", member=member, episodes=3).returns == (1, 1, 1)
    assert plain.lack_of_updates is None


def test_episodes_shorter_than_the_update_horizon_give_updates(tmp_path):
    run = train(tmp_path, "Countdown", "JaxDQNAgent.update_horizon=5", "Runner.num_iterations=1")
    assert np.isfinite(run.metrics["loss"]).all()


def test_a_run_that_never_updates_says_so(tmp_path, capsys):
    train(tmp_path, "Countdown", "Runner.training_steps=4")
    assert "No member has made an update in its 8 steps" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["OldStep", "OldReset"])
def test_the_old_gym_api_is_named_before_anything_is_written(name, tmp_path):
    with pytest.raises(lerl.InputError, match=r"old Gym API.*shimmy"):
        train(tmp_path / "run", name)
    assert list(tmp_path.iterdir()) == []


def test_a_nan_reward_is_placed_and_every_environment_is_still_closed(tmp_path):
    with pytest.raises(
        lerl.RunError, match=r"reward that is not .* member [01]'s training step 250"
    ):
        train(tmp_path, "Counted")
    assert quirky.Counted.num_open == 0


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Countdown", ""),
        ("Unseeded", "ignores its seed"),
        ("normalised", ""),
        ("Tiring", "keeps state"),
    ],
)
def test_what_would_mislead_gets_a_warning(name, expected):
    warnings = set_up(load_gin([], on(name)).experiment).warnings
    assert [expected in warning for warning in warnings] == ([True] if expected else [])


def test_a_wrapped_gymnax_environment_trains(tmp_path):
    run = train(tmp_path, "flattened_catch", "Runner.num_iterations=1", "Runner.training_steps=90")
    assert run.metrics["episodes"].tolist() == [[10, 10]]  # The ball falls for nine steps.
    assert np.isfinite(run.metrics["loss"]).all()


def test_sac_is_refused_on_discrete_actions_with_the_agents_that_fit():
    with pytest.raises(lerl.InputError, match=r"SAC cannot act in Countdown.* 'ppo', 'pqn'"):
        load_gin([], on("Countdown", "create_continuous_agent.agent_name='sac'"))


@pytest.mark.parametrize("create", [quirky.CartPoleByName, quirky.logged_cartpole_by_name])
def test_a_gymnax_dictionary_is_flattened_in_the_order_of_its_keys(create):
    environment = open_environment(create)
    env_state, timestep = jax.jit(
        lambda: environment.step(environment.start(jax.random.PRNGKey(0))[0], 1)
    )()
    state = env_state.state if create is quirky.CartPoleByName else env_state.state[0].env_state
    assert timestep.frame.tolist() == [state.x, state.theta, state.theta_dot]


def test_a_gymnax_dictionary_is_learned_from_and_taken_by_the_policy(tmp_path):
    run = train(tmp_path, "CartPoleByName", "Runner.num_iterations=1")
    assert np.isfinite(run.metrics["loss"]).all()
    assert lerl.load_policy(tmp_path)({"pole": np.float32([0.1, 0.2]), "cart": 0.0}) in (0, 1)


def test_a_dense_network_gets_advice_on_images_and_the_default_one_learns_them(tmp_path):
    dense = on("Spot", "JaxDQNAgent.network=@ClassicControlDQNNetwork")
    (warning,) = set_up(load_gin([], dense).experiment).warnings
    assert "images of (12, 16, 3)" in warning
    assert "@ImageDQNNetwork" in warning
    own = ["ImageDQNNetwork.hidden_units=16", "create_optimizer.learning_rate=3e-3"]
    train(tmp_path, "Spot", *own, "Evolution.num_elite=1")
    assert "Warning" not in (tmp_path / "train.log").read_text()
    assert lerl.evaluate(tmp_path, best=True, episodes=20).estimate.value >= 0.85
    assert not (tmp_path / "evaluations").exists()


@pytest.mark.parametrize(("name", "agent"), [("rainbow", "Rainbow"), ("quantile", "Quantile")])
def test_the_image_network_for_distributions_fits_both_agents(name, agent):
    own = f"create_agent.agent_name='jax_{name}'", f"Jax{agent}Agent.network=@ImageRainbowNetwork"
    assert set_up(load_gin([], on("Spot", *own)).experiment).warnings == ()


def test_an_image_with_its_channels_first_gets_the_same_values():
    image = np.random.default_rng(0).integers(256, size=(12, 16, 3, 2), dtype=np.uint8)
    last, first = (lerl.networks.ImageDQNNetwork(2, channels_first=f) for f in (False, True))
    weights = jax.jit(last.init)(jax.random.PRNGKey(0), image)
    turned = jax.jit(first.apply)(weights, np.moveaxis(image, 2, 0) / 255)
    np.testing.assert_allclose(turned, jax.jit(last.apply)(weights, image), atol=1e-5)
