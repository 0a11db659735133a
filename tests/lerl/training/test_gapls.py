import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lerl
import lerl.config
import lerl.networks
from lerl.records import Run
from lerl.replay import Batch, Steps
from lerl.training.iteration import Trainer
from lerl.training.setup import set_up

KEY = jax.random.PRNGKey(0)
CARTPOLE = functools.partial(lerl.create_gym_environment, environment_name="CartPole")
TWO_TASKS = ["gin_configs/lerl/gapls_two_tasks.gin"]


def changes(perception_updates, rewards):
    """How far one update moves each part, and how many steps each part's optimiser has taken."""
    network = functools.partial(lerl.networks.ClassicControlDQNNetwork, hidden_units=8)
    agent = lerl.Gapls(network=network, perception_updates=perception_updates)
    learner = set_up(
        lerl.Experiment(CARTPOLE, agent=agent, replay=lerl.Replay(max_capacity=10, batch_size=4))
    ).algorithm
    size, random = 4 * (perception_updates + 1), np.random.default_rng(0)
    states, next_states = random.normal(size=(2, size, 4, 1)).astype("f")
    zeros = np.zeros(size, "f")
    batch = Batch(states, np.arange(size) % 2, next_states, zeros + rewards, zeros, zeros + 1)
    member = jax.jit(learner.init)(KEY)
    update, _ = jax.jit(learner.update)(member, batch, KEY)
    moved = jax.tree.map(np.subtract, update.online["params"], member.online["params"])
    return (
        {part: np.concatenate(jax.tree.leaves(tree), axis=None) for part, tree in moved.items()},
        {part: int(state[0].count) for part, state in update.optimizer_state.items()},
    )


def test_thinking_trains_on_frozen_perceptions():
    moved, _ = changes(perception_updates=0, rewards=1)
    assert [part for part, change in moved.items() if change.any()] == ["thinking"]


def test_each_perception_takes_its_updates_and_is_blind_to_rewards():
    (moved, counts), (punished, _) = changes(3, rewards=1), changes(3, rewards=-1)
    assert counts == {"perception_0": 3, "perception_1": 3, "thinking": 1}
    for part in ("perception_0", "perception_1"):
        assert moved[part].any()
        assert_array_equal(moved[part], punished[part])
    assert not np.array_equal(moved["thinking"], punished["thinking"])


@pytest.mark.slow
def test_two_tasks_learn_and_the_second_starts_from_the_firsts_perceptions(tmp_path):
    report = lerl.run_gin(tmp_path, TWO_TASKS, ["Runner.num_iterations = 7"])
    assert "long_pole" in report.read_text()
    for task in ("short_pole", "long_pole"):
        run = Run.read(tmp_path / task)
        assert run.metrics["train_return"].max() > 3 * run.metrics["train_return"][0].max()
        assert {layer.split("/")[0] for layer in run.description["perception"]} == {
            "perception_0",
            "perception_1",
        }
        assert len(run.evolutions) == 1

    experiment = lerl.config.load_gin([tmp_path / "long_pole/config.gin"]).experiment
    assert experiment.create_environment().params.length == 1
    founders = Trainer(set_up(experiment)).found().population.members.online["params"]
    donor = lerl.load_weights(tmp_path / "short_pole")["params"]
    for member in (0, 6):
        own = jax.tree.map(lambda leaf, member=member: leaf[member], founders)
        jax.tree.map(assert_array_equal, own["perception_1"], donor["perception_1"])
        assert not own["thinking"]["final_layer"]["bias"].any()


def test_a_task_that_cannot_reuse_perceptions_is_refused_before_any_trains(tmp_path):
    tasks = "Tasks.bindings = {'a': [], 'b': ['Reconstruction.features = 5']}"
    with pytest.raises(lerl.InputError, match="perceptions of the task 'a' cannot be reused"):
        lerl.run_gin(tmp_path / "run", TWO_TASKS, [tasks])
    assert list(tmp_path.iterdir()) == []


def test_an_exported_replay_holds_whole_episodes_in_order(cartpole_run):
    run, steps = Run.read(cartpole_run), Steps.read(cartpole_run / "replay.npz")
    champion = run.description["champion"]
    assert len(steps.actions) == run.metrics["steps"][:, champion].sum()
    assert steps.episodes()[-1] + 1 == run.metrics["episodes"][:, champion].sum()
    assert set(np.bincount(steps.episodes())[steps.episodes()[steps.cuts]]) == {200}
    goes_on = ~(steps.terminals | steps.cuts)[:-1]
    position, speed = steps.observations[:, 0], steps.observations[:, 1]
    assert_allclose(np.diff(position)[goes_on], 0.02 * speed[:-1][goes_on], atol=1e-6)
    assert_array_equal((np.diff(speed) > 0)[goes_on], steps.actions[:-1][goes_on])


def offline(folder, data, *bindings):
    short = ["Runner.num_iterations = 3", "Evolution.cycle = 2", f"Dataset.path = {str(data)!r}"]
    lerl.run_gin(folder, ["gin_configs/lerl/dqn_cartpole.gin"], [*short, *bindings])
    return Run.read(folder)


@pytest.mark.usefixtures("only_training")
def test_with_a_data_set_an_environment_only_scores(cartpole_run, tmp_path):
    run = offline(tmp_path, cartpole_run / "replay.npz")
    assert not run.metrics["episodes"].any()
    assert run.metrics["eval_return"].max() >= 150
    assert_allclose(run.evolutions[0]["scores"], run.metrics["eval_return"][1], rtol=1e-6)


def test_without_an_environment_the_held_out_loss_scores(tmp_path):
    # One-step episodes with rewards of ±1 at random: the best guess is 0, and its loss is 1.
    random, ones = np.random.default_rng(0), np.ones(4000)
    np.savez(
        tmp_path / "data.npz",
        observations=np.zeros((4000, 4)),
        actions=random.integers(2, size=4000),
        rewards=random.choice([-1, 1], 4000),
        terminals=ones,
    )
    run = offline(tmp_path / "run", tmp_path / "data.npz", "Runner.create_environment_fn = None")
    assert_allclose(run.metrics["held_out_loss"], 1, atol=0.05)
    assert_allclose(run.evolutions[0]["scores"], -run.metrics["held_out_loss"][1], rtol=1e-6)
    assert run.description["champion"] == run.metrics["held_out_loss"][-1].argmin()
    with pytest.raises(lerl.InputError, match="no environment to play in"):
        lerl.evaluate(tmp_path / "run")


def test_held_out_episodes_are_whole_and_never_learned_from():
    numbers = np.arange(100)
    steps = Steps(numbers, numbers, numbers, numbers % 10 == 4, numbers % 10 == 9)
    kept, held_out = steps.split(0.25)
    assert sorted([*kept.actions, *held_out.actions]) == numbers.tolist()
    assert np.unique(held_out.actions // 5, return_counts=True)[1].tolist() == [5] * 5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": None}, "lacks rewards"),
        ({"actions": np.zeros(3)}, "has 4 observations, but actions has the shape"),
        ({"actions": np.full(4, 0.5)}, "not whole numbers"),
        ({"rewards": np.full(4, np.nan)}, "rewards that are not all finite"),
        ({"rewards": np.full(4, None)}, "not an .npz file of plain arrays"),
        ({"actions": np.arange(4)}, "4 actions, but CartPole-v0 has"),
    ],
)
def test_a_bad_data_set_is_refused(tmp_path, change, message):
    ones = np.ones(4)
    arrays = {"observations": np.ones((4, 4)), "actions": ones, "rewards": ones, "terminals": ones}
    np.savez(tmp_path / "data.npz", **{k: v for k, v in (arrays | change).items() if v is not None})
    with pytest.raises(lerl.InputError, match=message):
        offline(tmp_path / "run", tmp_path / "data.npz")
    assert not (tmp_path / "run").exists()
