import json
import logging

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lerl
from lerl.__main__ import main
from lerl.algorithms.dopamine.imports import networks
from lerl.config import table
from lerl.records import Run
from tests.lerl.reference import check_evolution

CARTPOLE = "--gin_files=gin_configs/lerl/dqn_cartpole.gin"


def train(folder, file, *bindings):
    flags = [f"--gin_bindings={binding}" for binding in bindings]
    return main(["train", "--base_dir", str(folder), "--gin_files", str(file), *flags])


def test_the_population_learns(cartpole_run):
    returns = Run.read(cartpole_run).metrics["train_return"]
    assert returns[0].max() < 40
    assert returns.max() >= 150


def test_the_files_have_the_documented_form(cartpole_run):
    header = (cartpole_run / "metrics.csv").read_text().splitlines()[0]
    assert header == (
        "iteration,member,steps,episodes,train_return,eval_return,loss,epsilon,lineage,seconds"
    )
    run = Run.read(cartpole_run)
    metrics, description = run.metrics, run.description
    assert_array_equal(metrics["iteration"], np.indices((7, 7))[0])
    assert_array_equal(metrics["member"], np.indices((7, 7))[1])
    assert np.all((metrics["steps"] >= 1000) & (metrics["steps"] < 1200))
    # CartPole pays 1 a step, and ε falls from 1 to 0.01 between steps 500 and 4,500.
    assert_allclose(metrics["train_return"], metrics["steps"] / metrics["episodes"])
    epsilon = np.interp(metrics["steps"].cumsum(axis=0), [500, 4500], [1, 0.01])
    assert_allclose(metrics["epsilon"], epsilon, atol=1e-6)
    assert np.isfinite(metrics["eval_return"]).all()
    expected = {"format": 1, "system": "lerl", "status": "finished", "seed": 3}
    assert description.items() >= expected.items()
    assert description["champion"] == np.argmax(description["playoff"]["returns"])


def test_every_evolution_follows_from_the_paper_and_the_lines_before(cartpole_run):
    run = Run.read(cartpole_run)
    assert [line["iteration"] for line in run.evolutions] == [1, 3, 5]
    settings, lineage = lerl.Evolution(zeta_o=0.4, zeta_m=0.7, zeta_c=0.6), [0.5] * 7
    for earlier, line in enumerate(run.evolutions):
        assert_allclose(line["scores"], run.metrics["train_return"][line["iteration"]], rtol=1e-6)
        check_evolution(line, lineage, earlier, settings)
        lineage = line["lineage_after"]
        assert_array_equal(run.metrics["lineage"][line["iteration"] + 1], lineage)


@pytest.mark.usefixtures("no_reports")
def test_config_gin_repeats_the_run_and_nothing_compiles_after_the_first_evolution(
    cartpole_run, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(
        "lerl.common.reporting.progress.Progress.say", lambda _, line: logging.warning(line)
    )
    jax.config.update("jax_log_compiles", True)
    try:
        # Evaluation draws on streams of its own, so training is the same without it.
        schedule = "create_runner.schedule='continuous_train'"
        assert train(tmp_path, cartpole_run / "config.gin", schedule) == 0
    finally:
        jax.config.update("jax_log_compiles", False)
    before, _, after = caplog.text.partition("Iteration 2:")
    assert "Compiling" in before
    assert "Compiling" not in after[: after.index("Iteration 6:")]

    first, again = Run.read(cartpole_run), Run.read(tmp_path)
    assert again.evolutions == first.evolutions
    assert_array_equal(again.metrics["loss"], first.metrics["loss"])
    assert np.isnan(again.metrics["eval_return"]).all()
    jax.tree.map(assert_array_equal, lerl.load_weights(tmp_path), lerl.load_weights(cartpole_run))


def test_the_champions_weights_play_in_dopamines_own_network(cartpole_run):
    import gymnasium

    network = networks.ClassicControlDQNNetwork(
        num_actions=2,
        hidden_units=64,
        min_vals=table.CONSTANTS["jax_networks.CARTPOLE_MIN_VALS"],
        max_vals=table.CONSTANTS["jax_networks.CARTPOLE_MAX_VALS"],
    )
    weights, q_values = lerl.load_weights(cartpole_run), jax.jit(network.apply)
    game = gymnasium.make("CartPole-v1")
    frame, _ = game.reset(seed=0)
    for _ in range(100):
        frame, _, fell, _, _ = game.step(int(np.argmax(q_values(weights, frame).q_values)))
        assert not fell
    with pytest.raises(lerl.InputError, match="There is no member 7"):
        lerl.load_weights(cartpole_run, member=7)


@pytest.mark.parametrize("score", ["cycle", "evaluation"])
@pytest.mark.usefixtures("only_training")
def test_the_other_scores(tmp_path, score):
    schedule = "create_runner.schedule='continuous_train_and_eval'"
    short = ["Runner.num_iterations=5", "Runner.training_steps=50", "Runner.evaluation_steps=50"]
    bindings = [*short, "Evolution.cycle=2", f"Evolution.score='{score}'"]
    bindings += [schedule] if score == "evaluation" else []
    assert train(tmp_path, "gin_configs/lerl/dqn_cartpole.gin", *bindings) == 0
    run = Run.read(tmp_path)
    by_cycle = run.metrics["steps"][2:4].sum(0) / run.metrics["episodes"][2:4].sum(0)
    expected = by_cycle if score == "cycle" else run.metrics["eval_return"][3]
    assert_allclose(run.evolutions[1]["scores"], expected, rtol=1e-6)


@pytest.mark.slow
def test_rainbow_trains_and_evolves_on_asterix(tmp_path):
    bindings = [
        "Runner.num_iterations=2",
        "Runner.training_steps=12",
        "Runner.max_steps_per_episode=12",
        "JaxRainbowAgent.min_replay_history=4",
        "ReplayBuffer.batch_size=2",
        "ReplayBuffer.max_capacity=100",
        "Evolution.cycle=1",
        "Evolution.num_general=0",
        "Evolution.num_crossovers=1",
    ]
    assert train(tmp_path, "gin_configs/lerl/rainbow_atari.gin", *bindings) == 0
    run = Run.read(tmp_path)
    assert run.evolutions[0]["roles"].count("crossover") == 1
    assert run.description["perception"] == ["Conv_0", "Conv_1", "Conv_2"]
    # An untrained network spreads its belief evenly over the 51 atoms.
    # Priorities are 1 or √log(51), so a batch of two may have one importance weight of 0.71.
    mean_weights = run.metrics["loss"] / np.log(51)
    assert ((mean_weights > 0.85) & (mean_weights < 1.01)).all()


def test_a_run_in_which_all_diverge_fails_with_a_clear_message(tmp_path, capsys):
    bindings = ["JaxDQNAgent.optimizer='sgd'", "create_optimizer.learning_rate=1e20"]
    assert train(tmp_path, "gin_configs/lerl/dqn_cartpole.gin", *bindings) == 1
    assert "every member diverged" in capsys.readouterr().err
    assert json.loads((tmp_path / "run.json").read_text())["status"] == "failed"


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--gin_files=absent.gin"], "absent.gin"),
        ([CARTPOLE, "--gin_bindings=Evolution.cycel=3"], "Did you mean Evolution.cycle?"),
        ([CARTPOLE, "--gin_bindings=Evolution.zeta_m=1.5"], "Evolution.zeta_m must be"),
        ([CARTPOLE, "--gin_bindings=JaxDQNAgent.gamma=-1"], "JaxDQNAgent.gamma must be"),
        ([CARTPOLE, "--gin_bindings=ReplayBuffer.max_capacity=1"], "ReplayBuffer.max_capacity"),
        ([CARTPOLE, "--gin_bindings=Evolution.score='evaluation'"], "continuous_train_and_eval"),
        ([CARTPOLE, "--gin_bindings=Evolution.perception=['eye']"], "'eye'"),
        ([CARTPOLE, "--gin_bindings=JaxDQNAgent.observation_shape=(5,)"], "gives (4,)"),
        ([CARTPOLE, "--gin_bindings=ClassicControlDQNNetwork.hidden_units=0"], "hidden_units"),
        ([CARTPOLE, "--gin_bindings=JaxDQNAgent.network=@RainbowNetwork"], "RainbowNetwork"),
        ([CARTPOLE, "--seed=-1"], "--seed"),
        ([CARTPOLE, "--gin_binding_typo=1"], "--gin_binding_typo"),
        ([], "create_agent.agent_name"),
        (
            [
                "--gin_files=gin_configs/lerl/dqn_atari.gin",
                "--gin_bindings=create_atari_environment.game_name='Asterics'",
            ],
            "'Asterics'",
        ),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(tmp_path, capsys, flags, named):
    assert main(["train", f"--base_dir={tmp_path / 'run'}", *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert named in line
    assert list(tmp_path.iterdir()) == []
