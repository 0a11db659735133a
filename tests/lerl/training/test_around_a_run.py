"""Callbacks, a target, founders from another run, the best weights, and Weights & Biases."""

import dataclasses
import functools
import json
import shutil
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lerl
from lerl.analysis.compare.curves import Condition, Curves, Window
from lerl.analysis.compare.summaries import condition_row
from lerl.common.reporting.progress import scalars
from lerl.records import Run
from lerl.training.iteration import Trainer
from lerl.training.setup import set_up
from tests.lerl.shortcuts import without_reports
from tests.lerl.training.recorded import records_of
from tests.lerl.training.test_many_envs import AGENTS, CompiledStairs, experiment_of, with_runner

pytestmark = pytest.mark.usefixtures("no_reports")
# Members learn but play at random, so their returns go up and down alike on every machine.
EXPERIMENT = dataclasses.replace(
    experiment_of("pqn", CompiledStairs, iterations=5),
    agent=dataclasses.replace(AGENTS["pqn"], epsilon_train=1),
)


def assert_same(*trees):
    jax.tree.map(assert_array_equal, *trees)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A run, what its callback was given, and every member's weights at each of those times."""
    folder, seen, weights = tmp_path_factory.mktemp("whole"), [], []

    def keep_weights(_):
        weights.append([lerl.load_weights(folder, member) for member in range(2)])

    with without_reports():
        lerl.run_experiment(EXPERIMENT, folder, callbacks=[dict.clear, seen.append, keep_weights])
    return folder, seen, weights


def test_a_callback_gets_each_iterations_metrics(whole):
    folder, seen, _ = whole
    assert [each["iteration"] for each in seen] == [0, 1, 2, 3, 4]
    for name in ("train_return", "loss", "steps"):
        recorded = Run.read(folder).metrics[name]
        np.testing.assert_allclose([each[name] for each in seen], recorded, rtol=1e-6)


def test_the_best_weights_are_those_of_the_highest_return(whole):
    folder, seen, weights = whole
    returns = np.array([each["train_return"] for each in seen])
    iteration, member = np.unravel_index(returns.argmax(), returns.shape)
    assert iteration < 4, "the last weights must differ for this test to mean anything"
    best = json.loads((folder / "run.json").read_text())["best"]
    assert best == {"iteration": iteration, "member": member, "return": returns.max()}
    assert_same(lerl.load_weights(folder, best=True), weights[iteration][member])
    with pytest.raises(lerl.InputError, match="either a member or best"):
        lerl.load_weights(folder, 1, best=True)


def test_a_run_finishes_at_its_target_and_goes_on_exactly_without_it(whole, tmp_path, capsys):
    highest = [each["train_return"].max() for each in whole[1]]
    aimed = with_runner(EXPERIMENT, target_return=max(highest))
    for _ in range(2):
        lerl.run_experiment(aimed, tmp_path)
    assert "already finished. Raise Runner.target_return" in capsys.readouterr().err
    run = Run.read(tmp_path)
    assert (run.num_iterations, run.description["status"]) == (np.argmax(highest) + 1, "finished")

    lerl.run_experiment(EXPERIMENT, tmp_path)
    extended = records_of(tmp_path)
    assert extended["description"].pop("reached_target") is None
    assert extended == records_of(whole[0])


def test_in_a_comparison_a_run_stays_as_it_was_at_its_target():
    def curves(*returns):
        column = np.array(returns, float)[:, None]
        return Curves(column, column, 10 + 0 * column, reached_target=True)

    condition = Condition("game", "name", "lerl", (curves(1, 9), curves(1, 2, 3, 7)), 1)
    row = condition_row(condition)
    assert (row["mean_train_return"], row["frames"]) == (8, 30)
    with pytest.raises(lerl.InputError, match="no common span"):
        condition_row(condition, Window(auc=True))


def test_a_callbacks_error_stops_the_run_and_loses_nothing(tmp_path):
    with pytest.raises(lerl.InputError, match="callbacks must be functions"):
        lerl.run_experiment(EXPERIMENT, tmp_path / "run", callbacks=["print"])
    assert not (tmp_path / "run").exists()
    with pytest.raises(KeyError, match="absent"):
        lerl.run_experiment(EXPERIMENT, tmp_path, callbacks=lambda metrics: metrics["absent"])
    run = Run.read(tmp_path)
    assert (run.num_iterations, run.description["status"]) == (1, "failed")


def founded(source, **network):
    create = functools.partial(EXPERIMENT.agent.network, **network)
    experiment = dataclasses.replace(
        with_runner(EXPERIMENT, init_from=source),
        agent=dataclasses.replace(EXPERIMENT.agent, network=create),
        evolution=dataclasses.replace(EXPERIMENT.evolution, num_elite=3),
    )
    trainer = Trainer(set_up(experiment))
    return jax.device_get(trainer.found().population.members.online), trainer.notes


def test_founders_take_another_runs_members_in_turn_from_its_champion(whole):
    folder, _, weights = whole
    champion = Run.read(folder).description["champion"]
    online, _ = founded(folder)
    turns = [weights[-1][member] for member in (champion, 1 - champion, champion)]
    assert_same(online, jax.tree.map(lambda *rows: np.stack(rows), *turns))


def test_layers_that_do_not_fit_are_named_and_start_untrained(whole):
    (online, (note,)), (untrained, _) = founded(whole[0], num_layers=2), founded(None, num_layers=2)
    assert note.endswith(
        "start untrained: dense_1/Dense_0, which it lacks; dense_1/LayerNorm_0, which it lacks."
    )
    assert_same(online["params"]["dense_1"], untrained["params"]["dense_1"])
    kernel = lerl.load_weights(whole[0])["params"]["output"]["kernel"]
    assert_array_equal(online["params"]["output"]["kernel"][0], kernel)
    with pytest.raises(
        lerl.InputError, match=r"no layer.*output, which is \(8, 2\) there and \(4, 2"
    ):
        founded(whole[0], hidden_units=4)


@pytest.mark.usefixtures("only_training")
def test_a_source_is_needed_only_until_the_run_has_begun(whole, tmp_path):
    def tune(iterations):
        changes = {"init_from": tmp_path / "source", "num_iterations": iterations}
        lerl.run_experiment(with_runner(EXPERIMENT, **changes), tmp_path / "run")

    with pytest.raises(lerl.InputError, match=r"Runner\.init_from: .*source is not a run"):
        tune(1)
    assert not (tmp_path / "run").exists()
    shutil.copytree(whole[0], tmp_path / "source")
    tune(1)
    shutil.rmtree(tmp_path / "source")
    tune(2)
    assert "start from the weights of" in (tmp_path / "run/train.log").read_text()


@pytest.mark.usefixtures("only_training")
def test_weights_and_biases_gets_the_metrics_of_a_run_and_of_its_extension(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    for iterations in (1, 2):
        logged = with_runner(EXPERIMENT, wandb_project="stairs", num_iterations=iterations)
        lerl.run_experiment(logged, tmp_path / "run")
    sys.modules["wandb"].teardown()
    identity = json.loads((tmp_path / "run/run.json").read_text())["wandb_id"]
    logs = list(tmp_path.glob("run/wandb/offline-run-*/*.wandb"))
    assert {path.name for path in logs} == {f"run-{identity}.wandb"}
    written = b"".join(path.read_bytes() for path in logs)
    last_loss = Run.read(tmp_path / "run").metrics["loss"][1].max()
    for text in ("stairs", "PQNAgent.lambda_", "train_return/mean", str(last_loss)[:6]):
        assert text.encode() in written

    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(lerl.InputError, match=r"Runner\.wandb_project needs its extra"):
        lerl.run_experiment(logged, tmp_path / "other")


def test_only_finite_numbers_are_logged():
    metrics = {"a": np.array([1, np.nan, 4]), "b": np.array([np.nan]), "c": 2, "d": None, "e": "ok"}
    assert scalars(metrics) == {"a/mean": 2.5, "a/max": 4, "c": 2}
