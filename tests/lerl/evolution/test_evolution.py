import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lerl.common.errors import InputError
from lerl.common.files import plain
from lerl.evolution import Evolution, Role, selection
from lerl.evolution.mutation import amplitude, mutate
from lerl.population import layer_names, take
from tests.lerl.evolution.numbered import evolved, numbered_population
from tests.lerl.reference import check_evolution


def test_an_evolution_worked_out_by_hand():
    settings = Evolution(num_elite=1, num_general=2, num_mutants=1, num_crossovers=0)
    before = numbered_population(4)._replace(lineage=jnp.array([1.0, 0.0, 0.5, 0.0]))
    after, record = evolved([8, 10, 0, 5], settings, before)

    # ρ = (0.8, 1, 0, 0.5), so member 0's lineage lifts it above the best scorer.
    assert_allclose(record.value, [0.86, 0.7, 0.15, 0.35], atol=1e-6)
    assert record.roles.tolist() == [Role.ELITE, Role.GENERAL, Role.MUTANT, Role.GENERAL]
    # Δφ + φ/2 = (1.25, 1, 0.5, 0.5), which normalises to (1, 2/3, 0, 0). The mutant gets 0.9 × 1.
    assert_allclose(after.lineage, [1, 2 / 3, 0.9, 0], atol=1e-6)
    assert after.evolutions == 1


def test_ties():
    assert_array_equal(selection.ranks(jnp.array([5.0, 9, 5, 1])), [2.5, 1, 2.5, 4])
    _, record = evolved([3] * 7)
    assert_allclose(record.value, 0.5)
    assert record.roles.tolist() == [0, 0, 1, 1, 2, 3, 3]


def test_survivors_are_untouched_and_children_are_made_of_their_parents():
    before = numbered_population(7)
    after, record = evolved([7, 6, 5, 4, 3, 2, 1], Evolution(v_part=1.0), before)
    members = after.members
    jax.tree.map(assert_array_equal, take(members, slice(4)), take(before.members, slice(4)))
    jax.tree.map(
        assert_array_equal, take(members.target, slice(4, 7)), take(members.online, slice(4, 7))
    )
    assert_array_equal(members.steps, before.members.steps)
    assert_array_equal(members.key, before.members.key)

    parent, mutant = record.parents[4, 0] + 1, take(members, 4)
    for leaf in jax.tree.leaves(mutant.online):
        assert np.all((abs(leaf / parent - 1) <= 0.2) & (leaf != parent))
    assert_array_equal(mutant.optimizer_state[0].mu["params"]["eye"]["bias"], 10 * parent)

    assert sorted(record.parents[5:].tolist()) == [[0, 1], [1, 0]]
    for child in (5, 6):
        member = take(members, child)
        for layer, parent in zip(("eye", "brain"), record.parents[child] + 1, strict=True):
            for name in ("kernel", "bias"):
                assert_array_equal(member.online["params"][layer][name], parent)
                assert_array_equal(member.optimizer_state[0].nu["params"][layer][name], 10 * parent)


def test_mutation_takes_whole_layers_at_the_given_rate_and_amplitude():
    params = take(numbered_population(1).members.online, 0)
    keys = jax.random.split(jax.random.PRNGKey(0), 4000)
    layers = jax.vmap(lambda key: mutate(key, params, 0.3, 0.1))(keys)["params"]
    changed = {name: (layer["kernel"] != 1).any((1, 2)) for name, layer in layers.items()}
    assert_array_equal(changed["eye"], (layers["eye"]["bias"] != 1).any(1))
    assert changed["eye"].mean() == pytest.approx(0.3, abs=0.025)
    assert (changed["eye"] & changed["brain"]).mean() == pytest.approx(0.09, abs=0.02)
    factors = layers["eye"]["kernel"][changed["eye"]]
    assert_allclose(np.quantile(factors, [0, 0.25, 0.5, 1]), [0.9, 0.95, 1, 1.1], atol=0.005)


def test_weights_without_a_params_key_mutate_too():
    weights = {"hidden": {"w": jnp.ones(4), "b": jnp.ones(2)}, "table": jnp.ones(3)}
    mutant = mutate(jax.random.PRNGKey(0), weights, 1.0, jnp.float32(0.5))
    assert all((leaf != 1).all() for leaf in jax.tree.leaves(mutant))
    assert layer_names(weights) == ["hidden", "table"]


def test_the_amplitude_decays_to_a_floor():
    assert_allclose(
        amplitude(jnp.array([0, 10, 37, 38]), 0.2, 0.004, 0.05), [0.2, 0.16, 0.052, 0.05], 1e-5
    )


def test_a_member_with_diverged_weights_is_last_whatever_its_score():
    population = numbered_population(7)
    online = jax.tree.map(lambda leaf: leaf.at[0].set(jnp.nan), population.members.online)
    population = population._replace(members=population.members._replace(online=online))
    after, record = evolved([1000, 6, 5, 4, 3, 2, 1], population=population)
    assert record.roles[0] == Role.CROSSOVER
    assert_allclose(record.value[1], 0.85)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(after))


def test_a_users_potential_replaces_lineage():
    settings = Evolution(potential=lambda scores, lineage: -scores)
    after, _ = evolved([6, 5, 4, 3, 2, 1, 0], settings)
    assert_allclose(after.lineage[:4], np.array([0, 1, 2, 3]) / 6, atol=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        Evolution(v_range_decay=0.1),
        Evolution(num_elite=3, num_general=0, num_crossovers=3, zeta_o=0.9, zeta_m=0.3, zeta_c=0.1),
    ],
)
@hypothesis.settings(max_examples=40)
@hypothesis.given(
    history=st.lists(
        st.lists(st.integers(-3, 9) | st.just(np.nan), min_size=7, max_size=7).filter(
            lambda scores: np.isfinite(scores).any()
        ),
        min_size=1,
        max_size=4,
    )
)
def test_any_history_follows_the_paper(settings, history):
    population = numbered_population(7)
    for earlier, scores in enumerate(history):
        lineage = population.lineage.tolist()
        population, record = evolved(scores, settings, population, seed=earlier)
        line = plain(record._asdict())
        line["roles"] = [Role(role).name.lower() for role in line["roles"]]
        line["parents"] = [[parent for parent in pair if parent >= 0] for pair in line["parents"]]
        check_evolution(line, lineage, earlier, settings)


def test_an_evolution_opens_each_positive_multiple_of_the_cycle():
    assert [i for i in range(11) if Evolution(cycle=5).opens(i)] == [5, 10]
    assert not any(Evolution(cycle=None).opens(i) for i in range(11))


def test_crossover_needs_two_elites():
    with pytest.raises(InputError, match="num_elite must be at least 2"):
        Evolution(num_elite=1)
