"""SAC and PPO: beside Dopamine's updates, learning, and in the life of a population."""

import dataclasses
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lerl
from lerl.algorithms import normalising
from lerl.config import load_gin
from lerl.envs.opening import closing_environments
from lerl.records import Run
from lerl.training.iteration import Trainer
from lerl.training.setup import set_up
from tests.lerl.training.recorded import records_of

pytestmark = pytest.mark.usefixtures("only_training")

# Two elite, a mutant and a crossover, on gymnax's Pendulum, whose programs JAX can keep.
FOUR = [
    *("Evolution.num_general=0", "Evolution.num_crossovers=1"),
    "Runner.create_environment_fn=@create_gymnax_environment",
    "create_gymnax_environment.environment_name='Pendulum-v1'",
]
POPULATIONS = {
    "sac": [
        *("Runner.num_iterations=4", "Runner.training_steps=1_200", "Evolution.cycle=3"),
        *("SACAgent.hidden_units=32", "ReplayBuffer.batch_size=32", "Evolution.shared_replay=True"),
        "Evolution.hyperparameters={'learning_rate': (3e-3, 6e-3), 'target_entropy': (-1, 0)}",
    ],
    "ppo": [
        *("Runner.num_iterations=4", "Runner.training_steps=16_000", "Evolution.cycle=3"),
        "Evolution.hyperparameters={'learning_rate': (1e-3, 2e-3), 'lambda_': (0.9, 0.95)}",
    ],
}


def test_one_update_of_each_is_dopamines_with_its_own_networks():
    program = Path(__file__).with_name("beside_dopamine.py")
    printed = subprocess.run([sys.executable, program], check=True, stdout=subprocess.PIPE).stdout
    results = json.loads(printed)
    assert list(results) == ["sac", "ppo", "ppo on Atari"]
    for agent, gaps in results.items():
        for name, (gap, change) in gaps.items():
            assert gap < 1e-4 * change, f"{agent}: {name}"


@pytest.mark.parametrize("name", POPULATIONS)
def test_a_population_learns_pendulum_evolves_and_resumes_exactly(name, tmp_path):
    files, bindings = [f"gin_configs/lerl/{name}_pendulum.gin"], [*FOUR, *POPULATIONS[name]]
    lerl.run_gin(tmp_path / "whole", files, bindings)
    run = Run.read(tmp_path / "whole")
    assert run.metrics["train_return"][0].max() < -800
    assert sorted(run.evolutions[0]["roles"]) == ["crossover", "elite", "elite", "mutant"]
    critics = ["_critic1/Dense_0", "_critic2/Dense_0"]
    others = critics if name == "sac" else ["_critic/Dense_0", "observations"]
    assert run.description["perception"] == ["_actor/Dense_0", *others]

    def stop(columns):
        if columns["iteration"] == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lerl.run_gin(tmp_path / "parts", files, bindings, callbacks=[stop])
    lerl.run_gin(tmp_path / "parts")
    np.testing.assert_equal(records_of(tmp_path / "parts"), records_of(tmp_path / "whole"))

    policy, games = lerl.load_policy(tmp_path / "whole"), gymnasium.make_vec("Pendulum-v1", 20)
    observations, total = games.reset(seed=0)[0], 0
    for _ in range(200):
        observations, rewards, *_ = games.step(policy(observations))
        total += rewards.mean()
    assert total > -400  # Random play earns about -1,200.


def evolved(agent, create, **evolution):
    """Returns a population of four before and after an evolution, in which member 0 does best."""
    evolution = lerl.Evolution(num_general=0, num_crossovers=1, v_part=1, **evolution)
    runner = lerl.Runner(schedule="continuous_train")
    setup = set_up(lerl.Experiment(create, agent=agent, evolution=evolution, runner=runner))
    trainer = Trainer(setup)
    state = trainer.found()
    # Every number then tells which member it came from.
    marks = np.arange(1, 5, dtype=np.float32)
    members = state.population.members
    marked = jax.tree.map(
        lambda x: x + marks.reshape(-1, *[1] * (x.ndim - 1)) if x.dtype == np.float32 else x,
        members,
    )
    state = state._replace(
        population=state.population._replace(members=marked),
        score_sums=-marks,
        score_counts=np.ones(4),
    )
    after, record = trainer.evolve(state)
    return marked, after.population.members, record.parents


PENDULUM = partial(lerl.create_gymnax_environment, "Pendulum-v1")


def test_a_child_inherits_the_temperature_unchanged_and_its_target_is_its_own_weights():
    before, after, parents = evolved(lerl.SAC(hidden_units=4), PENDULUM)
    (original, _), (perceiver, thinker) = parents[2:]
    alphas = before.optimizer_state.log_alpha
    assert_array_equal(after.optimizer_state.log_alpha[2:], alphas[np.array([original, thinker])])
    for part in ("_actor", "_critic1", "_critic2"):
        was, now, target = (each["params"][part] for each in (before.online, *after[:2]))
        assert not np.allclose(now["Dense_1"]["bias"][2], was["Dense_1"]["bias"][original])
        assert_array_equal(now["Dense_0"]["bias"][3], was["Dense_0"]["bias"][perceiver])
        assert_array_equal(now["Dense_1"]["bias"][3], was["Dense_1"]["bias"][thinker])
        assert_array_equal(target["Dense_1"]["bias"][2:], now["Dense_1"]["bias"][2:])


def test_a_child_has_no_memory_and_the_normaliser_of_the_parent_that_perceives():
    agent = lerl.PPO(hidden_units=4, recurrent=True, normalise_observations=True)
    before, after, parents = evolved(agent, PENDULUM)
    assert_array_equal(after.memory[:2], before.memory[:2])
    assert_array_equal(after.memory[2:], 0)
    means = before.online["observations"]["mean"]
    assert_array_equal(after.online["observations"]["mean"][2:], means[parents[2:, 0]])


def remembering(is_recurrent, iterations):
    """MemoryChain shows a bit in its first steps, and pays ±1 for naming it in its sixth."""
    return lerl.Experiment(
        partial(lerl.create_gymnax_environment, "MemoryChain-bsuite"),
        agent=lerl.PPO(hidden_units=16, update_period=256, num_epochs=4, recurrent=is_recurrent),
        optimizer=lerl.Optimizer(learning_rate=5e-3),
        evolution=lerl.Evolution(
            cycle=None, num_elite=1, num_general=0, num_mutants=0, num_crossovers=0
        ),
        # Iterations end in the middle of episodes, so a checkpoint must hold the memory.
        runner=lerl.Runner(
            schedule="continuous_train", num_envs=8, training_steps=5_120, num_iterations=iterations
        ),
    )


def test_memory_solves_what_cannot_be_solved_without_and_is_kept_across_a_resume(tmp_path):
    for name, is_recurrent, iterations in [("none", False, 3), ("whole", True, 3)]:
        lerl.run_experiment(remembering(is_recurrent, iterations), tmp_path / name)
    assert abs(Run.read(tmp_path / "none").metrics["train_return"]).max() < 0.15
    assert lerl.evaluate(tmp_path / "whole", episodes=10).returns == (1,) * 10
    for iterations in (1, 3):
        lerl.run_experiment(remembering(True, iterations), tmp_path / "parts")
    np.testing.assert_equal(records_of(tmp_path / "parts"), records_of(tmp_path / "whole"))

    policy, game = lerl.load_policy(tmp_path / "whole"), remembering(True, 1).create_environment()
    step = jax.jit(game.step)
    for seed in range(6):
        policy.reset()
        state, frame = game.start(jax.random.PRNGKey(seed))
        for _ in range(6):
            state, timestep = step(state, policy(frame))
            frame = timestep.frame
        assert (timestep.terminated, timestep.reward) == (True, 1)


def test_running_moments_are_those_of_all_the_batches():
    batches = np.random.default_rng(0).normal(1000, 5, (6, 10, 3)).astype(np.float32)
    moments = normalising.first_moments((3,))
    for batch in batches:
        moments = normalising.updated(moments, batch)
    assert_allclose(moments["mean"], batches.mean(axis=(0, 1)), rtol=1e-5)
    assert_allclose(moments["variance"], batches.var(axis=(0, 1)), rtol=1e-3)


@pytest.mark.parametrize(
    ("returns", "unit"), [([0, 100], 50), ([1000, 1100], 105), ([-1000, -1000], 100)]
)
def test_rewards_are_scaled_by_their_deviation_unless_their_mean_would_be_far_out(returns, unit):
    moments = normalising.updated(normalising.first_moments(()), np.float32(returns))
    assert normalising.unit(moments) == pytest.approx(unit)


def test_a_replay_on_gymnasiums_own_task_is_hardly_larger_than_its_steps():
    with closing_environments():
        setup = set_up(load_gin(["gin_configs/lerl/sac_mujoco.gin"]).experiment)
    arrays = jax.tree.leaves(jax.eval_shape(setup.algorithm.init_replay))
    step = 4 * (17 + 6 + 1) + 1  # An observation, an action, a reward and whether it was terminal.
    assert sum(array.size * array.dtype.itemsize for array in arrays) < 1.2 * 1_000_000 * step


def test_sac_learns_from_its_own_exported_replay_by_priority(tmp_path):
    few = ["Runner.num_iterations=1", "Runner.training_steps=600", "Evolution.single_agent=True"]
    files = ["gin_configs/lerl/sac_pendulum.gin"]
    lerl.run_gin(tmp_path / "source", files, [*FOUR, *few, "Runner.export_replay=True"])
    path = tmp_path / "source/replay.npz"
    actions = np.load(path)["actions"]
    assert actions.shape == (2_400, 1)
    assert -2 <= actions.min() < -1.9 < 1.9 < actions.max() <= 2
    offline = [f"Dataset.path='{path}'", "Runner.create_environment_fn=None"]
    offline += ["SACAgent.replay_scheme='prioritized'", "Runner.num_iterations=3"]
    lerl.run_gin(tmp_path / "offline", files, [*FOUR, *few, *offline, "Runner.training_steps=100"])
    assert np.isfinite(Run.read(tmp_path / "offline").metrics["held_out_loss"]).all()
    # A step costs nothing upright, and π² when it hangs.
    upright, hanging = lerl.load_policy(tmp_path / "offline").values([[1, 0, 0], [-1, 0, 0]])
    assert hanging < upright - np.pi**2


CONTINUOUS = """
import dopamine.continuous_domains.run_experiment
import dopamine.jax.continuous_networks
create_gym_environment.environment_name = 'Hopper'
create_gym_environment.version = 'v2'
create_continuous_runner.schedule = 'continuous_train'
ContinuousRunner.num_iterations = 2
ContinuousRunner.training_steps = 64
ContinuousRunner.log_every_n = 1
"""


def test_dopamines_names_for_sac():
    loaded = load_gin(
        [],
        [
            CONTINUOUS,
            "create_continuous_agent.agent_name = 'sac'",
            "SACAgent.network = @continuous_networks.ActorCriticNetwork",
            "SACAgent.observation_dtype = %sac_agent.STATE_DTYPE",
            *("SACAgent.seed = None", "SACAgent.target_entropy = None"),
            *("ContinuousRunner.max_steps_per_episode = 50", "ReplayBuffer.batch_size = 256"),
        ],
    )
    runner = loaded.experiment.runner
    assert (runner.schedule, runner.training_steps) == ("continuous_train", 64)
    assert (runner.max_steps_per_episode, loaded.experiment.agent.target_entropy) == (50, -1.5)
    assert "Gymnasium has retired Hopper-v2, so this run uses Hopper-v4." in loaded.notes


def test_dopamines_names_for_ppo_train_on_mujoco_and_its_wrappers_are_stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bindings = [
        CONTINUOUS,
        "create_continuous_agent.agent_name = 'ppo'",
        "ContinuousTrainRunner.create_environment_fn = @gym_lib.create_gym_environment",
        "PPOAgent.network = @continuous_networks.PPOActorCriticNetwork",
        *("PPOAgent.update_period = 64", "PPOAgent.epsilon = 0.1", "ReplayBuffer.batch_size = 64"),
        "create_gym_environment.use_legacy_gym = True",
        "create_gym_environment.use_ppo_preprocessing = True",
        *("ContinuousRunner.max_steps_per_episode = None", "Evolution.single_agent = True"),
    ]
    lerl.run_gin("run", [], bindings)
    assert np.load("run/weights.npz")["normalisers/1/count"] > 2 * 7 * 64
    assert Run.read("run").infos["x_position"].shape == (2, 1)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]  # And no log of MuJoCo's.


def test_dopamines_names_for_ppo_on_atari():
    bindings = [
        "create_agent.agent_name = 'ppo'",
        "PPOAgent.network = @networks.PPODiscreteActorCriticNetwork",
        "atari_lib.create_atari_environment.game_name = 'Pong'",
        "atari_lib.create_atari_environment.use_ppo_preprocessing = True",
    ]
    with closing_environments():
        setup = set_up(load_gin([], bindings).experiment)
    assert setup.spec.preprocessing.changes == {"terminal_on_life_loss": True, "max_noops": 30}
    assert setup.perception == {f"_shared_network/Conv_{number}" for number in range(3)}
    assert setup.algorithm.sample_in_evaluation


@pytest.mark.parametrize(
    ("agent", "said"),
    [
        ({"batch_size": 100}, "update_period is 2,048, .* of 100: PPOAgent.batch_size"),
        ({"recurrent": True, "sequence_length": 10}, "batch_size is 64, .* multiple of 10"),
        ({"update_period": 64, "recurrent": True}, "multiple of 128: Runner.num_envs ×"),
    ],
)
def test_sizes_that_do_not_divide_are_refused(agent, said):
    with pytest.raises(lerl.InputError, match=said):
        set_up(dataclasses.replace(remembering(False, 1), agent=lerl.PPO(**agent)))
