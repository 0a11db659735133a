"""The methods beyond the paper, in real runs."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lerl
from lerl.analysis.report import member_curves
from lerl.config import load_gin
from lerl.evolution.crossover import cross
from lerl.population import take
from lerl.records import Run
from lerl.replay import Steps
from lerl.training.iteration import Trainer
from lerl.training.setup import set_up
from tests.lerl.training.recorded import records_of

FILES = ["gin_configs/lerl/dqn_cartpole.gin", "gin_configs/lerl/lerl_plus.gin"]
TINY = [
    *("Runner.training_steps=100", "Runner.num_iterations=3", "Runner.export_replay=True"),
    *("Evolution.learning_rate_spread=2", "Evolution.learning_rate_change=0.5"),
    "create_optimizer.learning_rate=1e-3",
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plus")
    lerl.run_gin(folder, FILES, TINY)
    return Run.read(folder)


def test_the_champion_has_stored_every_members_steps(run):
    replay = Steps.read(run.directory.path / "replay.npz")
    assert len(replay.actions) == run.metrics["steps"].sum()
    assert replay.episodes()[-1] + 1 == run.metrics["episodes"].sum()
    assert len(np.unique(replay.observations, axis=0)) == len(replay.actions)


def test_rates_are_inherited_and_reported(run, open_page):
    rates = run.metrics["learning_rate"]
    assert len(set(rates[0])) == 7
    assert np.all((rates[0] >= 5e-4) & (rates[0] <= 2e-3))
    for line, before, after in zip(run.evolutions, rates[:-1], rates[1:], strict=True):
        elite = [member for member, role in enumerate(line["roles"]) if role == "elite"]
        assert_array_equal(after[elite], before[elite])
        for child in set(range(7)) - set(elite):
            assert sorted(line["parents"][child]) == elite
            assert_allclose(abs(after[child] / before[elite].mean() - 1), 0.5, rtol=1e-5)
    page = open_page(run.directory.path / "report.html")
    assert page.eval_on_selector("img[alt='Learning rates']", "image => image.naturalWidth") > 0
    assert "the mean of all the elite" in page.inner_text("body")


def test_the_rates_axis_is_labelled_with_plain_numbers(run):
    figure, _ = member_curves(run, "learning_rate", "Learning rate")
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels(which="both")]
    assert 1e-3 in [float(text.replace("−", "-")) for text in labels if text]


def test_an_extended_run_ends_as_the_unbroken_one(run, tmp_path, no_reports):
    lerl.run_gin(tmp_path, FILES, [*TINY, "Runner.num_iterations=2"])
    lerl.run_gin(tmp_path, FILES, TINY)
    assert "Continuing from iteration 2." in (tmp_path / "train.log").read_text()
    assert records_of(tmp_path) == records_of(run.directory.path)


def test_a_fitted_crossover_draws_its_states_from_the_replay_and_comes_near_its_parents():
    bindings = ["Evolution.crossover='fitted'", "Runner.training_steps=100"]
    trainer = Trainer(set_up(load_gin(FILES[:1], bindings).experiment))
    before, _ = trainer.iterate(trainer.found(), lambda steps: None)
    after, record = trainer.evolve(before)
    probe = trainer.probe(before, 2, jax.random.PRNGKey(0))
    stored = trainer.phases.replay_of(2).observations
    assert {*map(tuple, probe.states.reshape(-1, 4).tolist())} <= {*map(tuple, stored.tolist())}

    child = int(np.argmax(record.roles))
    parents = [take(before.population.members.online, i) for i in record.parents[child]]
    goal = np.mean([probe.q_values(parent) for parent in parents], axis=0)
    children = take(after.population.members.online, child), cross(*parents, {"layers_0"})
    fitted, papers = (np.mean((probe.q_values(each) - goal) ** 2) for each in children)
    assert fitted < 0.1 * papers


@pytest.mark.parametrize(
    ("binding", "said"),
    [
        ("ReplayBuffer.max_capacity=699", "takes in 700 steps an iteration"),
        ("Runner.num_iterations=2e6", "× the members must be at most"),
        ("Evolution.learning_rate_change=1", "below 1"),
        ("Evolution.crossover='means'", "Did you mean mean"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, binding, said):
    with pytest.raises(lerl.InputError, match=said):
        lerl.run_gin(tmp_path, FILES, [*TINY, binding])
    assert list(tmp_path.iterdir()) == []
