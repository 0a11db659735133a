"""A user's environment or data set is taken as it is, and Dopamine's keep its protocol."""

import dataclasses
import os
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import TimeLimit, vector
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import lerl
from lerl.algorithms.dopamine.rainbow import Widening
from lerl.config import load_gin, to_gin
from lerl.envs.opening import closing_environments, open_environment
from lerl.envs.trial import Rewards
from lerl.records import Run
from lerl.replay import Batch, Steps
from lerl.training.run import _beyond_support
from lerl.training.setup import set_up
from tests.lerl.envs import ordinary
from tests.lerl.envs.test_own_environments import SMALL
from tests.lerl.training.recorded import records_of

pytestmark = pytest.mark.usefixtures("only_training")
RAINBOW = "create_agent.agent_name='jax_rainbow'", "JaxRainbowAgent.gamma=0.5"


def on(name, *bindings):
    own = "import tests.lerl.envs.ordinary", f"Runner.create_environment_fn=@ordinary.{name}"
    return [*SMALL, *own, *bindings]


def train(folder, name, *bindings):
    lerl.run_gin(folder, [], on(name, *bindings))
    return Run.read(folder)


def setup_on(name, *bindings):
    return set_up(load_gin([], on(name, *bindings)).experiment)


def test_a_large_prize_is_learned_to_be_worth_more_than_several_small_ones(tmp_path):
    train(tmp_path, "Sale")
    assert lerl.evaluate(tmp_path, episodes=3).returns == (40, 40, 40)
    assert "Runner.clip_rewards = False" in (tmp_path / "config.gin").read_text()


@pytest.mark.parametrize(
    ("create", "is_dopamines"),
    [
        (partial(lerl.create_atari_environment, "Pong"), True),
        (partial(lerl.create_minatar_env, "breakout"), True),
        (partial(lerl.create_gym_environment, "Acrobot", "v1"), True),
        (partial(lerl.create_gym_environment, "LunarLander", "v3"), True),
        (partial(lerl.create_gym_environment, "FrozenLake", "v1"), False),
        (partial(lerl.create_gymnax_environment, "CartPole-v1"), False),
    ],
)
def test_only_dopamines_tasks_get_its_clipping_and_support(create, is_dopamines):
    network = partial(lerl.networks.ClassicControlRainbowNetwork, hidden_units=4)
    experiment = set_up(lerl.Experiment(create, agent=lerl.Rainbow(network=network))).experiment
    assert experiment.runner.clip_rewards is is_dopamines
    # FrozenLake's goal may be out of reach of random play, and CartPole pays 1 for ever.
    assert experiment.agent.vmax in ((10,) if is_dopamines else (10, 120))


def test_a_registered_environment_keeps_its_time_limit_and_is_found_by_its_module(tmp_path):
    name = "create_gym_environment.environment_name='tests.lerl.envs.ordinary:OrdinaryWage-v0'"
    lerl.run_gin(
        tmp_path, [], [*SMALL, "Runner.create_environment_fn=@create_gym_environment", name]
    )
    assert set(Run.read(tmp_path).metrics["train_return"].flat) == {6 * 5}
    assert "'tests.lerl.envs.ordinary:OrdinaryWage'" in (tmp_path / "config.gin").read_text()
    with pytest.raises(lerl.InputError, match="the module 'absent', which fails to import"):
        lerl.create_gym_environment("absent:Maze")


@pytest.mark.parametrize(("limit", "earliest"), [(None, None), (True, 200)])
def test_cartpole_has_a_time_limit_only_if_it_is_asked_for(limit, earliest):
    assert lerl.create_gym_environment("CartPole", time_limit=limit).earliest_truncation == earliest


@pytest.mark.parametrize(("last_frame", "ends"), [(None, False), (400, True)])
def test_an_atari_game_is_terminal_at_a_frame_only_if_that_is_asked_for(last_frame, ends):
    game = lerl.create_atari_environment("Breakout", last_frame=last_frame)
    game.reset(0)
    assert any((game.send(0), game.receive())[1].terminated for _ in range(110)) == ends


def test_the_size_of_returns_by_hand():
    rewards = Rewards(np.array([1, -8, 2, 4.0]), np.array([False, True, False, False]))
    assert rewards.largest_return(0.5) == 8
    assert rewards.bound(0.5, max_steps=3) == 8 * 1.75
    assert Rewards(np.full(10, 3.0), np.arange(10) % 2 == 1).bound(1, max_steps=99) == 6


def test_a_support_fits_the_environment_and_one_that_is_too_narrow_is_named():
    fitted = setup_on("Wage", *RAINBOW)
    assert (fitted.experiment.agent.vmax, fitted.warnings) == (1.2 * 5 / (1 - 0.5), ())
    assert "JaxRainbowAgent.vmax = 12.0" in to_gin(fitted.experiment)
    wider = setup_on("Wage", *RAINBOW, "Evolution.hyperparameters={'gamma': (0.5, 0.75)}")
    assert wider.experiment.agent.vmax == 24
    (warning,) = setup_on("Wage", *RAINBOW, "JaxRainbowAgent.vmax=7").warnings
    assert "return of 10 in size lies beyond the agent's support, -7 to 7" in warning


def test_a_support_is_not_misled_by_a_new_normaliser_or_by_small_rewards():
    # A new NormalizeReward turns the first reward into 70.
    assert 10 <= setup_on("normalised_wage", *RAINBOW).experiment.agent.vmax < 30
    assert setup_on("Gauge", *RAINBOW).experiment.agent.vmax == 10


def test_normalisers_that_a_member_could_not_keep_are_brought_within_reach_or_refused():
    with closing_environments():
        spread = open_environment(
            lambda: AsyncVectorEnv([ordinary.normalised_gauge] * 2, context="spawn")
        )
        assert [len(own) for own in spread.normalisers()] == [1, 1]
    with pytest.raises(lerl.InputError, match=r"NormalizeReward around.*Wrap each"):
        open_environment(lambda: vector.NormalizeReward(SyncVectorEnv([ordinary.Sale] * 2)))


def test_a_fitted_support_widens_for_prizes_that_random_play_did_not_find(tmp_path):
    quick = ["min_replay_history=20", "update_period=1", "target_update_period=20"]
    bindings = [f"JaxRainbowAgent.{binding}" for binding in [*quick, "epsilon_decay_period=2000"]]
    small = "ClassicControlRainbowNetwork.hidden_units=16", "Runner.training_steps=700"
    run = train(tmp_path, "Bonus", *RAINBOW, *bindings, *small)
    assert "JaxRainbowAgent.vmax = 10.0" in (tmp_path / "config.gin").read_text()
    assert "Warning" not in (tmp_path / "train.log").read_text()
    # Within a support of 10 the two late prizes look alike, and the early ones favour action 0.
    assert lerl.load_policy(run.directory.path, 0)(np.zeros(1, np.float32)) == 1


def test_the_widening_of_a_support_by_hand():
    def batch(*rewards):
        return Batch(None, None, None, np.float32(rewards), np.float32([0, 1]), None)

    steady = Widening(1.0, reward=3.0, stopping=0.75)  # A mean value of 4.
    assert steady.after(batch(3, 3), 0.5, limit=5.1) == pytest.approx(steady)
    assert steady.after(batch(3, 3), 0.5, limit=4.9).factor == 2
    assert steady.after(batch(0, -70), 0.5, limit=10).factor == 8
    assert steady._replace(factor=16.0).after(batch(0, 0), 0.5, limit=10).factor == 16


def test_a_bound_support_stays_and_a_later_reward_beyond_it_is_named():
    setup = setup_on("Bonus", *RAINBOW, "JaxRainbowAgent.vmax=10")
    late = SimpleNamespace(number=1, training=SimpleNamespace(largest_reward=np.array([500])))
    assert "a reward of 500 in size lies beyond" in _beyond_support(setup, late)


def limited_wage():
    return TimeLimit(ordinary.Wage(), 30_000)


@pytest.mark.parametrize(
    ("create", "longest"),
    [
        (ordinary.Wage, 27_000),
        (limited_wage, 30_000),
        (lambda: SyncVectorEnv([limited_wage] * 2), 30_000),
        (
            partial(lerl.create_gymnax_environment, "CartPole-v1", {"max_steps_in_episode": 1e5}),
            1e5,
        ),
    ],
)
def test_an_episode_lasts_as_long_as_its_environment_says(create, longest):
    with closing_environments():
        spec = open_environment(create).spec
    assert lerl.Runner().with_defaults(spec).max_steps_per_episode == longest
    assert lerl.Runner(max_steps_per_episode=9).with_defaults(spec).max_steps_per_episode == 9


@pytest.mark.parametrize("name", ["normalised_sale", "normalised_sales"])
def test_returns_are_in_the_environments_units_and_learning_in_the_wrappers(name, tmp_path):
    run = train(tmp_path, name, "Runner.export_replay=True")
    assert 30 < run.metrics["train_return"][-1].min() <= 44
    assert set(lerl.evaluate(tmp_path, episodes=2).returns) <= {40, 42, 44}
    assert np.median(Steps.read(tmp_path / "replay.npz").rewards) < 10


@pytest.mark.parametrize("bindings", [[], ["Runner.num_envs=2", "Runner.stepping='thread'"]])
def test_each_members_normaliser_is_stored_resumed_and_held_fixed_in_play(bindings, tmp_path):
    for folder, iterations in (("long", 2), ("extended", 1), ("extended", 2)):
        train(
            tmp_path / folder, "normalised_gauge", f"Runner.num_iterations={iterations}", *bindings
        )
    assert records_of(tmp_path / "extended") == records_of(tmp_path / "long")
    assert "Warning" not in (tmp_path / "long/train.log").read_text()
    means = np.load(tmp_path / "long/weights.npz")["normalisers/0/mean"][:, 0]
    assert_allclose(means, 5000.5, atol=0.1)
    assert means[0] != means[1]
    # Fresh statistics would turn the first observation of each episode into 0.
    assert lerl.evaluate(tmp_path / "long", episodes=20).estimate.value == 1

    policy = lerl.load_policy(tmp_path / "long", 1)
    with pytest.raises(lerl.InputError, match=r"policy\.prepare"):
        policy([5000])
    gauge = policy.prepare(ordinary.normalised_gauge())
    assert all(gauge.step(policy(gauge.reset(seed=seed)[0]))[1] == 1 for seed in range(10))
    assert gauge.obs_rms.mean == means[1]
    assert lerl.load_weights(tmp_path / "long").keys() == {"params"}
    with pytest.raises(lerl.InputError, match="does not have the normalising wrappers"):
        policy.prepare(ordinary.Gauge())


@pytest.mark.parametrize(
    ("shape", "channels"),
    [((3, 24, 24), 3), ((4, 24, 20), 4), ((4, 24, 24, 3), 12), ((20, 7, 7), 20), ((9, 9, 20), 20)],
)
def test_the_channels_of_an_image_are_found_wherever_they_are(shape, channels):
    init = lerl.networks.ImageDQNNetwork(2).init
    weights = jax.eval_shape(init, jax.random.PRNGKey(0), np.zeros((*shape, 1), np.uint8))
    assert weights["params"]["Conv_0"]["kernel"].shape == (3, 3, channels, 16)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (
            "Fractions",
            r"declares its observations as Box\(0, 255, \(1,\), uint8\), but gives float32",
        ),
        ("Orders", r"observation\['order'\]\[0\] is a Words.*FilterObservation"),
    ],
)
def test_observations_that_would_be_lost_are_refused(name, message):
    with pytest.raises(lerl.InputError, match=message):
        setup_on(name)


def test_a_global_generator_is_named():
    (warning,) = setup_on("GlobalDice").warnings
    assert "global generator" in warning


@pytest.mark.parametrize("agent", [lerl.DQN(min_replay_history=4), lerl.PQN(num_minibatches=1)])
def test_variables_outside_params_do_not_learn(agent, tmp_path):
    experiment = lerl.Experiment(
        partial(lerl.create_gym_environment, "CartPole"),
        agent=dataclasses.replace(agent, network=ordinary.Normed),
        runner=lerl.Runner(num_iterations=1, training_steps=32, evaluation_steps=0),
        evolution=lerl.Evolution(single_agent=True),
    )
    lerl.run_experiment(experiment, tmp_path)
    weights = lerl.load_weights(tmp_path)
    assert_array_equal(weights["batch_stats"]["BatchNorm_0"]["var"], np.ones(4))
    assert weights["params"]["BatchNorm_0"]["bias"].any()


def test_timeouts_in_a_data_set_are_cuts_and_other_arrays_are_named(tmp_path):
    steps, path = np.arange(12), tmp_path / "steps.npz"
    arrays = {"observations": steps / 12, "actions": steps % 2, "rewards": 9.0 * steps}
    np.savez(path, **arrays, terminals=steps == 11, timeouts=steps % 4 == 3, infos=steps)
    assert Steps.read(path).episodes().tolist() == (steps // 4).tolist()
    setup = set_up(lerl.Experiment(None, dataset=lerl.Dataset(path)))
    assert setup.remarks == ("These arrays of the data set are not used: infos.",)
    assert setup.data.state.rewards.max() > 1


def test_an_environment_that_draws_only_if_asked_is_filmed(tmp_path, monkeypatch):
    monkeypatch.delenv("SDL_VIDEODRIVER", raising=False)
    train(tmp_path, "wrapped_painter", "Runner.num_iterations=1", "Runner.training_steps=1")
    lerl.evaluate(tmp_path, episodes=1, video=tmp_path / "sale.gif")
    assert "SDL_VIDEODRIVER" not in os.environ
    assert_allclose(
        Image.open(tmp_path / "sale.gif").convert("RGB").getpixel((8, 8)), [250, 0, 0], atol=8
    )
