"""PQN in whole runs, through the same evolution, checkpoints and reports as Dopamine's agents."""

import csv
import json
import pickle
import shutil

import imageio_ffmpeg
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import lerl
from lerl.__main__ import main
from lerl.evolution.crossover import cross
from lerl.records import Run
from tests.lerl.reference import check_evolution
from tests.lerl.shortcuts import without_reports
from tests.lerl.training.recorded import records_of

CARTPOLE, LAPTOP = "gin_configs/lerl/pqn_cartpole.gin", "gin_configs/lerl/atari_laptop.gin"
# The published settings, with a narrower network and a shorter schedule to match.
SHORT = [
    *("PQNDenseNetwork.hidden_units=32", "PQNAgent.learning_rate=2e-3", "Evolution.cycle=2"),
    *("PQNAgent.anneal_steps=120_000", "PQNAgent.epsilon_decay_period=30_000"),
    *("Runner.num_iterations=5", "Runner.training_steps=20_480", "Runner.playoff_episodes=3"),
    *("Evolution.num_general=0", "Evolution.num_crossovers=1", "Evolution.crossover='fitted'"),
    "Evolution.learning_rate_change=0.2",
]


def train(folder, *bindings, file=None):
    flags = [f"--gin_bindings={binding}" for binding in bindings]
    return main(
        ["train", f"--base_dir={folder}", *flags, *([f"--gin_files={file}"] if file else [])]
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pqn") / "run"
    lerl.run_gin(folder, [CARTPOLE], SHORT)
    return Run.read(folder)


@pytest.fixture
def copied(run, tmp_path):
    return shutil.copytree(run.directory.path, tmp_path / "run")


def test_pqn_learns_cartpole_and_is_recorded(run, copied, tmp_path):
    assert run.metrics["train_return"][0].max() < 50
    evaluation = lerl.evaluate(copied, episodes=10, video=tmp_path / "pole.mp4")
    assert evaluation.estimate.value > 200
    frames, _ = imageio_ffmpeg.count_frames_and_secs(str(tmp_path / "pole.mp4"))
    assert frames == evaluation.returns[0]


def test_its_evolutions_follow_the_paper(run):
    settings, lineage = lerl.Evolution(num_general=0, num_crossovers=1), [0.5] * 4
    assert len(run.evolutions) == 2
    for earlier, line in enumerate(run.evolutions):
        assert_allclose(line["scores"], run.metrics["train_return"][line["iteration"]], rtol=1e-6)
        check_evolution(line, lineage, earlier, settings)
        lineage = line["lineage_after"]
    assert sorted(np.round(abs(run.metrics["learning_rate"][2] / 2e-3 - 1), 4)) == [0, 0, 0.2, 0.2]


def test_the_play_off_chooses_the_champion_and_its_steps_count(run, tmp_path, open_page):
    playoff = run.playoff
    assert run.description["champion"] == np.argmax(playoff["returns"])
    # CartPole pays 1 a step.
    assert playoff["steps"] == pytest.approx(3 * sum(playoff["returns"]))
    lerl.compare([run.directory.path], tmp_path)
    (row,) = csv.DictReader((tmp_path / "summary.csv").read_text().splitlines())
    assert int(row["steps"]) == 4 * 5 * 20_480 + playoff["steps"]
    text = open_page(run.directory.path / "report.html").inner_text("body")
    assert "a play-off of 3 episodes each" in text
    assert "Play-off return" in text


@pytest.mark.usefixtures("no_reports")
def test_neither_an_extension_nor_a_play_off_changes_training(run, tmp_path):
    assert train(tmp_path, *SHORT, "Runner.num_iterations=2", file=CARTPOLE) == 0
    assert train(tmp_path, "Runner.num_iterations=5", "Runner.playoff_episodes=0") == 0
    without = Run.read(tmp_path)
    assert without.playoff is None
    assert without.description["champion"] == without.metrics["train_return"][-1].argmax()
    assert train(tmp_path, "Runner.playoff_episodes=3") == 0
    assert records_of(tmp_path) == records_of(run.directory.path)


def test_an_atari_run_is_extended_in_the_middle_of_its_episodes(tmp_path, open_page):
    small = [f"MotionNetwork.{size}=4" for size in ("patch_features", "block_features")]
    small += ["Runner.num_envs=2", "Runner.training_steps=32", "Runner.max_steps_per_episode=25"]
    small += ["PQNAgent.num_steps=8", "PQNAgent.num_minibatches=2", "Runner.playoff_episodes=0"]
    small += ["Evolution.num_elite=2", "MotionNetwork.hidden_units=8"]
    lerl.run_gin(tmp_path / "long", [LAPTOP], [*small, "Runner.num_iterations=4"])
    for iterations in (2, 4):
        with without_reports():
            lerl.run_gin(
                tmp_path / "extended", [LAPTOP], [*small, f"Runner.num_iterations={iterations}"]
            )
    assert records_of(tmp_path / "extended") == records_of(tmp_path / "long")

    run = Run.read(tmp_path / "long")
    assert run.metrics["episodes"][:, 0].tolist() == [0, 2, 0, 2]
    assert np.isfinite(run.latest_returns[:, 0]).tolist() == [False, True, True, True]
    logged = pickle.loads((tmp_path / "long/logs/log_3").read_bytes())
    has_return = [np.isfinite(each["train_episode_returns"]).all() for each in logged.values()]
    assert has_return == [False, True, False, True]
    assert all(len(parents) == 2 for parents in run.evolutions[0]["parents"])
    text = open_page(tmp_path / "long/report.html").inner_text("body")
    assert "the elite become their own mean" in text

    rows = [{"Iteration": n, "Value": -20, "Agent": "DQN"} for n in range(3)]
    (tmp_path / "pong_CNN.json").write_text(json.dumps(rows))
    lerl.compare([tmp_path / "long"], tmp_path / "out", baselines=tmp_path)
    listed = csv.DictReader((tmp_path / "out/conditions.csv").read_text().splitlines())
    assert {row["condition"] for row in listed} == {"long", "Dopamine DQN (JAX)"}


def test_a_crossover_keeps_each_layer_with_its_layer_norm(run):
    first, second = (lerl.load_weights(run.directory.path, member) for member in (0, 1))
    child = cross(first, second, run.description["perception"])["params"]
    for layer, parent in (("dense_0", first), ("dense_1", second)):
        assert len(jax.tree.leaves(child[layer])) == 4
        jax.tree.map(np.testing.assert_array_equal, child[layer], parent["params"][layer])


OWN = "import tests.lerl.training.own_algorithm\ncreate_agent.agent_name="


@pytest.mark.parametrize(
    ("binding", "said"),
    [
        ("PQNAgent.num_minibatches=7", "does not divide a rollout of 2,048 steps"),
        ("PQNAgent.lambda_=1.5", "PQNAgent.lambda_ must be"),
        ("PQNAgent.network=@MotionNetwork", "MotionNetwork() cannot serve a PQN agent"),
        ("Runner.num_envs=0", "Runner.num_envs must be at least 1"),
        ("Runner.num_envs=1e9", "Lower Runner.num_envs"),
        ("Runner.playoff_episodes=-1", "Runner.playoff_episodes must be at least 0"),
        ("Runner.export_replay=True", "Runner.export_replay is for Dopamine's agents"),
        ("Evolution.shared_replay=True", "Evolution.shared_replay is for Dopamine's agents"),
        ("Evolution.average_elite=True", "needs Evolution.crossover = 'mean'"),
        ("Evolution.average_all=True", "average_all needs Evolution.common_founder = True"),
        ("create_agent.agent_name='jax_dqn'\nReplayBuffer.max_capacity=63", "needs 64 slots"),
        (f"{OWN}@Unfinished", "does not implement act, init, train"),
        (f"{OWN}@AlwaysMany", "one action for each observation"),
        (f"{OWN}@PQNDenseNetwork", "must be a subclass of lerl.Algorithm"),
        (f"{OWN}@Bandit\nEvolution.crossover='fitted'", "needs Bandit.q_values"),
        (f"{OWN}@Bandit\nEvolution.learning_rate_spread=2", "and Bandit does not"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(tmp_path, capsys, binding, said):
    assert train(tmp_path / "run", *binding.split("\n"), file=CARTPOLE) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert said in line
    assert list(tmp_path.iterdir()) == []


def test_dopamines_optimiser_is_not_silently_ignored():
    (note,) = lerl.config.load_gin([CARTPOLE], ["create_optimizer.learning_rate=0.1"]).notes
    assert "this run does not use create_optimizer" in note
    with pytest.raises(lerl.InputError, match=r"Experiment\.optimizer is for Dopamine's agents"):
        lerl.Experiment(dict, agent=lerl.PQN(), optimizer=lerl.Optimizer(learning_rate=0.1))
