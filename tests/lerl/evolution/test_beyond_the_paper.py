import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lerl.common.errors import InputError
from lerl.config import load_gin
from lerl.evolution import Evolution, Probe, Role, found
from lerl.evolution.crossover import cross, fit_thinking
from lerl.population import take
from tests.lerl.evolution.numbered import evolved, numbered_population

KEY = jax.random.PRNGKey(0)


def shipped(method):
    files = [f"gin_configs/lerl/{name}.gin" for name in ("dqn_cartpole", method)]
    return load_gin(files).experiment.evolution


def test_every_method_has_seven_members_and_lerl_is_the_default():
    names = ("no_evolution", "no_lineage", "lerl", "pbt", "lerl_plus")
    methods = [shipped(name) for name in names]
    assert [method.population_size for method in methods] == [7] * 5
    assert len(set(methods)) == 5
    assert shipped("lerl") == Evolution()


def test_without_lineage_the_score_alone_decides():
    population = numbered_population(7)._replace(lineage=jnp.array([0, 0, 0, 0, 1.0, 1, 1]))
    scores = [10, 9.9, 9.8, 9.7, 9.6, 9.5, 0]
    assert evolved(scores, shipped("no_lineage"), population)[1].roles[4] == Role.MUTANT
    assert evolved(scores, shipped("lerl"), population)[1].roles[4] == Role.ELITE


def test_pbt_copies_the_best_over_the_worst_and_perturbs_only_the_copies_rates():
    population = numbered_population(7)
    factors = jnp.array([1.0, 10, 3, 4, 5, 6, 7])
    before = population._replace(
        members=population.members._replace(hyperparameters={"learning_rate": factors})
    )
    settings, seen = shipped("pbt"), set()
    for seed in range(20):
        after, record = evolved([7, 6, 5, 4, 3, 2, 1], settings, before, seed)
        jax.tree.map(assert_array_equal, *(take(p.members, slice(5)) for p in (before, after)))
        for child in (5, 6):
            parent = record.parents[child, 0]
            for leaf in jax.tree.leaves(take(after.members.online, child)):
                assert_array_equal(leaf, parent + 1)
            seen.add(
                (
                    int(parent),
                    round(float(after.members.hyperparameters["learning_rate"][child]), 4),
                )
            )
    assert seen == {(0, 0.8), (0, 1.2), (1, 8), (1, 12)}


def test_founders_rates_are_log_uniform_within_the_spread():
    settings = Evolution(num_general=1995, learning_rate_spread=4)
    founders = found(KEY, numbered_population(2000).members, settings, learning_rate=0.5).members
    factors = founders.hyperparameters["learning_rate"] / 0.5
    assert_allclose(np.quantile(factors, [0, 0.25, 0.5, 0.75, 1]), [0.25, 0.5, 1, 2, 4], rtol=0.1)
    assert found(KEY, numbered_population(7).members, Evolution()).members.hyperparameters is None


def test_kin_share_their_first_weights_but_not_their_random_streams():
    members = numbered_population(7).members
    kin = found(KEY, members, Evolution(common_founder=True)).members
    assert all((leaf == 1).all() for leaf in jax.tree.leaves(kin.online))
    assert_array_equal(kin.key, members.key)


def test_a_mean_crossover_worked_out_by_hand():
    after, record = evolved([9, 8, 0, 1, 2, 7, 3], shipped("lerl_plus"))
    assert record.parents[2:5].tolist() == [[0, 1, 5]] * 3
    child = take(after.members, 6)
    for tree, value in ((child.online, 3), (child.target, 3), (child.optimizer_state[0].mu, 30)):
        for leaf in jax.tree.leaves(tree):
            assert_allclose(leaf, value)  # The mean of 1, 2 and 6.
    assert child.steps == 7
    # The first three ranks normalise to 1, 5/6 and 4/6.
    assert_allclose(after.lineage[6], 0.8 * 5 / 6, atol=1e-6)


def test_a_diverged_member_is_no_part_of_the_mean():
    population = numbered_population(7)
    online = jax.tree.map(lambda leaf: leaf.at[2:].set(jnp.nan), population.members.online)
    population = population._replace(members=population.members._replace(online=online))
    after, record = evolved([2, 1, 9, 9, 9, 9, 9], shipped("lerl_plus"), population)
    assert record.parents[6].tolist() == [0, 1, -1]
    assert_allclose(after.members.online["params"]["eye"]["kernel"][6], 1.5)
    assert_allclose(after.lineage[6], 0.8 * 0.5)


def test_the_mean_of_strangers_is_refused():
    with pytest.raises(InputError, match=r"needs Evolution\.common_founder"):
        Evolution(crossover="mean")


def test_fitting_corrects_a_crossover_of_one_function_with_its_units_in_two_orders():
    network = nn.Sequential([nn.Dense(16), nn.relu, nn.Dense(3)])
    states = jax.random.normal(KEY, (256, 4))
    thinker, probe = network.init(KEY, states[0]), Probe(states, network.apply)
    eye, brain = thinker["params"].values()
    reversed_units = {
        "layers_0": jax.tree.map(lambda leaf: leaf[..., ::-1], eye),
        "layers_2": brain | {"kernel": brain["kernel"][::-1]},
    }
    perceiver, perception = {"params": reversed_units}, frozenset({"layers_0"})

    def error(params):
        return np.mean((probe.q_values(params) - probe.q_values(thinker)) ** 2)

    fit = jax.jit(fit_thinking, static_argnums=3)
    child = fit(KEY, perceiver, thinker, perception, probe)
    assert error(perceiver) < 1e-10
    assert error(child) < 0.05 * error(cross(perceiver, thinker, perception))
    jax.tree.map(assert_array_equal, child["params"]["layers_0"], reversed_units["layers_0"])
    # There is nothing to repair between clones.
    jax.tree.map(assert_array_equal, fit(KEY, thinker, thinker, perception, probe), thinker)


def test_an_averaged_elite_all_become_their_mean_and_keep_their_places():
    counts = {"num_elite": 3, "num_general": 1, "num_mutants": 0, "num_crossovers": 1}
    settings = Evolution(crossover="mean", common_founder=True, average_elite=True, **counts)
    after, record = evolved([9, 7, 1, 3, 8], settings)
    # The elite hold 1, 2 and 5. The general member keeps its 4.
    for weights in (after.members.online, after.members.optimizer_state[0].mu):
        found = weights["params"]["eye"]["bias"][:, 0]
        assert_allclose(found / found[3], np.array([8 / 3, 8 / 3, 8 / 3, 4, 8 / 3]) / 4, rtol=1e-6)
    assert_allclose(after.members.target["params"]["eye"]["bias"][:, 0][1], 8 / 3, rtol=1e-6)
    assert after.members.steps.tolist() == [1, 2, 3, 4, 5]
    assert record.parents.tolist() == [[0, 4, 1]] * 3 + [[-1] * 3, [0, 4, 1]]


def test_averaging_all_keeps_the_losers_weights_and_selects_only_hyperparameters():
    settings = dataclasses.replace(shipped("best"), num_general=2)
    population = numbered_population(4)
    values = {
        "learning_rate": jnp.array([1e-3, 2e-3, 3e-3, 4e-3]),
        "epsilon_train": jnp.full(4, 0.1),
    }
    population = population._replace(members=population.members._replace(hyperparameters=values))
    after, record = evolved([1, 9, 5, np.nan], settings, population)
    # The members hold 1, 2, 3 and 4, and the last has diverged.
    for weights in (after.members.online, after.members.target):
        assert_allclose(weights["params"]["eye"]["kernel"], 2)
    assert_allclose(after.members.optimizer_state[0].nu["params"]["brain"]["bias"], 20)
    assert after.members.steps.tolist() == [1, 2, 3, 4]
    rates = after.members.hyperparameters["learning_rate"]
    assert_array_equal(rates[:3], values["learning_rate"][:3])
    assert 0 < abs(rates[3] - rates[1]) <= 0.1 * 3e-3
    assert record.parents[:, 0].tolist() == [-1, -1, -1, 1]
