import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import lerl
from lerl.analysis.report import write_report
from lerl.config import load_gin, to_gin
from lerl.evolution.hyperparameters import first_values, mutate_values
from lerl.records import Run
from lerl.replay import Batch
from lerl.training.iteration import Trainer
from lerl.training.setup import set_up
from tests.lerl.algorithms.test_agents import CASES, KEY, learner_for
from tests.lerl.evolution.numbered import evolved, numbered_population
from tests.lerl.training.recorded import records_of
from tests.lerl.training.small_population import TRACE, counting
from tests.lerl.training.test_many_envs import AGENTS, CompiledStairs, experiment_of

RANGES = {"gamma": (0.5, 1.0), "learning_rate": (1e-5, 1e-1)}


def test_founders_cover_a_narrow_range_evenly_and_a_wide_one_by_its_logarithm():
    values = first_values(KEY, RANGES, 4)
    assert sorted((values["gamma"] - 0.5) // 0.125) == [0, 1, 2, 3]
    assert sorted(np.floor(np.log10(values["learning_rate"]))) == [-5, -4, -3, -2]


def test_a_value_moves_by_a_share_of_its_range_and_stops_at_the_end():
    values = {"gamma": jnp.full(2000, 0.95), "learning_rate": jnp.full(2000, 1e-3)}
    moved = mutate_values(KEY, values, RANGES, 0.25)
    ends = {name: (array.min(), array.max()) for name, array in moved.items()}
    assert_allclose(ends["gamma"], (0.825, 1), rtol=1e-3)
    assert_allclose(ends["learning_rate"], (1e-4, 1e-2), rtol=0.02)


def test_survivors_keep_their_values_and_a_child_starts_from_its_thinking_parents():
    population, own = numbered_population(7), {"gamma": jnp.arange(7) / 10}
    population = population._replace(members=population.members._replace(hyperparameters=own))
    settings = lerl.Evolution(hyperparameters={"gamma": (0, 1)}, hyperparameter_step=0.01)
    after, record = evolved([1, 2, 3, 4, 5, 6, 7], settings, population)
    values = np.asarray(after.members.hyperparameters["gamma"])
    sources = [parents[parents >= 0][-1] for parents in np.asarray(record.parents)[:3]]
    assert values[3:].tolist() == own["gamma"][3:].tolist()
    assert np.all(values[:3] != own["gamma"][np.array(sources)])
    assert_allclose(values[:3], np.array(sources) / 10, atol=0.0101)


def test_a_child_that_is_a_mean_takes_a_wide_range_by_its_logarithm():
    own = {"gamma": jnp.array([0.5, 1, 0.6]), "learning_rate": jnp.array([1e-5, 1e-1, 1e-3])}
    population = numbered_population(3)
    population = population._replace(members=population.members._replace(hyperparameters=own))
    counts = {"num_general": 0, "num_mutants": 0, "num_crossovers": 1}
    settings = lerl.Evolution(
        hyperparameters=RANGES,
        hyperparameter_step=0,
        crossover="mean",
        common_founder=True,
        **counts,
    )
    values = evolved([1, 2, 3], settings, population)[0].members.hyperparameters
    assert_allclose([values["gamma"][0], values["learning_rate"][0]], [0.8, 1e-2], rtol=1e-5)


@pytest.mark.parametrize("name", ["dqn", "c51", "iqn", "quantile", "full_rainbow"])
def test_each_agents_loss_takes_another_discount_through_the_terminal_flag(name):
    kind, _, network, shape, settings = CASES[name]
    states = np.random.default_rng(0).uniform(0, 9, (2, 2, *shape, 2)).astype("f")

    def loss(gamma, terminals):
        agent = learner_for(kind(gamma=gamma, **settings), network, shape)
        batch = Batch(states[0], np.arange(2), states[1], np.ones(2), terminals, np.ones(2))
        return jax.jit(lambda key: agent.td_loss(agent.init(key), batch, key))(KEY)

    assert_allclose(loss(0.4, np.float32([1 - 0.9 / 0.4, 1])), loss(0.9, np.float32([0, 1])), 1e-5)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("pqn", {"gamma": 0.5, "lambda_": 0.2, "epsilon_train": 0.9, "learning_rate": 0.003}),
        ("rainbow", {"gamma": 0.5}),
    ],
)
def test_a_member_learns_with_its_own_values_as_with_those_settings(name, values):
    def trained(experiment):
        trainer = Trainer(set_up(experiment))
        state, iteration = trainer.iterate(trainer.found(), lambda steps: None)
        return state.population.members.online, iteration.loss, iteration.epsilon

    ranges = {setting: (value, value * (1 + 1e-7)) for setting, value in values.items()}
    agent = dataclasses.replace(AGENTS[name], **values)
    expected = trained(dataclasses.replace(experiment_of(name, CompiledStairs), agent=agent))
    found = trained(experiment_of(name, CompiledStairs, hyperparameters=ranges))
    jax.tree.map(functools.partial(assert_allclose, atol=1e-4), found, expected)


def test_dopamines_agents_explore_at_their_own_epsilon():
    kind, _, network, shape, _ = CASES["dqn"]
    agent = learner_for(kind(min_replay_history=0, epsilon_decay_period=100), network, shape)
    member = agent.init(KEY)._replace(steps=50, hyperparameters={"epsilon_train": 0.2})
    assert agent.epsilon_of(member) == pytest.approx(0.6)
    actions = jax.jit(agent.act, static_argnums=2)(member, np.ones((3000, 4, 2), "f"), False)[1]
    assert_allclose(np.sort(np.bincount(actions)) / 3000, [0.2, 0.2, 0.6], atol=0.03)


@pytest.mark.usefixtures("only_training")
def test_a_run_records_and_resumes_them_and_compiles_nothing_for_a_new_value(tmp_path):
    def experiment(iterations):
        evolution = {"cycle": 1, "num_mutants": 2, "hyperparameters": RANGES}
        return experiment_of("pqn", CompiledStairs, iterations, **evolution)

    counts = []
    with counting(TRACE) as traces:
        lerl.run_experiment(
            experiment(5), tmp_path / "whole", callbacks=lambda _: counts.append(len(traces))
        )
    assert 0 < counts[1] == counts[-1]
    for iterations in (2, 5):
        lerl.run_experiment(experiment(iterations), tmp_path / "resumed")
    assert records_of(tmp_path / "resumed") == records_of(tmp_path / "whole")

    run = Run.read(tmp_path / "whole")
    assert len(np.unique(run.metrics["learning_rate"])) > 6
    write_report(tmp_path / "whole")
    drawn = np.genfromtxt(tmp_path / "whole/figures/hyperparameters.csv", delimiter=",", names=True)
    assert_allclose(drawn["gamma"], run.metrics["gamma"][range(5), run.champions_ancestors], 1e-5)


def test_the_champions_ancestry_goes_back_through_each_thinking_parent():
    births = {0: [[], [], [0, 1]], 2: [[2], [], []], 3: [[1], [], []]}  # The last has not trained.
    evolutions = [{"iteration": at, "parents": parents} for at, parents in births.items()]
    run = Run(None, {"champion": 0}, {"steps": np.zeros((4, 3))}, evolutions)
    assert run.champions_ancestors.tolist() == [1, 2, 2, 0]


def from_gin(ranges, *bindings):
    given = [f"Evolution.hyperparameters = {ranges}", *bindings]
    return load_gin(["gin_configs/lerl/dqn_cartpole.gin"], given).experiment


def test_gin_stores_the_ranges_in_one_order():
    written = to_gin(from_gin("{'learning_rate': [1e-5, 0.1], 'gamma': (0.5, 1)}"))
    assert "hyperparameters = {'gamma': (0.5, 1.0), 'learning_rate': (1e-05, 0.1)}" in written


@pytest.mark.parametrize(
    ("ranges", "bindings", "message"),
    [
        ("['gamma']", [], "must be a dictionary"),
        ("{'gamma': 0.9}", [], r"must give 'gamma' \(low, high\), not 0.9"),
        ("{'gamma': (1, 0.9)}", [], r"must give 'gamma' \(low, high\)"),
        ("{'gamma': (0.9, 1.1)}", [], "gamma must be at least 0 and at most 1, not 1.1"),
        ("{'learning_rate': (0, 1)}", [], "learning_rate must be above 0"),
        ("{'lambda_': (0, 1)}", [], "DQN can evolve only: learning_rate, gamma, epsilon_train"),
        ("{'gamma': (0, 1)}", ["JaxDQNAgent.gamma = 0"], "itself must be above 0"),
        ("{'learning_rate': (1, 2)}", ["Evolution.learning_rate_change = 0.2"], "leave out"),
    ],
)
def test_ranges_that_cannot_work_are_refused(ranges, bindings, message):
    with pytest.raises(lerl.InputError, match=message):
        from_gin(ranges, *bindings)
