"""The first population, and one evolution (Algorithm 2)."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from lerl.evolution import selection
from lerl.evolution.crossover import Probe, cross, fit_thinking, mean_of
from lerl.evolution.hyperparameters import first_values, mean_values, mutate_values
from lerl.evolution.mutation import amplitude, first_rate_factors, mutate, perturb
from lerl.evolution.settings import Evolution
from lerl.population import MemberState, Population, found_population, has_finite_weights, take

Inherit = Callable[[MemberState, MemberState], MemberState]

NO_PARENT = -1


class Record(NamedTuple):
    """What happened, by member. A diverged member has the value NaN."""

    scores: jax.Array
    lineage_before: jax.Array
    lineage_after: jax.Array
    value: jax.Array
    roles: jax.Array
    parents: jax.Array  # [member, parent], padded with NO_PARENT
    v_range: jax.Array


@functools.partial(jax.jit, static_argnames=("settings", "perception", "inherit"))
def evolve(
    key: jax.Array,
    population: Population,
    scores: jax.Array,
    settings: Evolution,
    perception: frozenset[str],
    inherit: Inherit,
    probe: Probe | None = None,
) -> tuple[Population, Record]:
    """Replaces the members of least value by children of the elite.

    `perception` names the layers that a crossover takes from its first parent, and `inherit` is
    the algorithm's. A fitted crossover needs a `probe`. At least one member must have a finite
    score and finite weights.
    """
    chex.assert_shape([scores, population.lineage], (settings.population_size,))
    members = population.members
    mutant_key, crossover_key, noise_key = jax.random.split(key, 3)
    fit_key, rate_key = jax.random.split(jax.random.fold_in(key, 3))

    is_finite = jnp.isfinite(scores) & has_finite_weights(members.online)
    finite_scores = jnp.where(is_finite, scores, jnp.nan)
    value = selection.comprehensive_value(
        finite_scores, population.lineage, settings.performance_weight, settings.lineage_weight
    )
    lineage = _updated_lineage(finite_scores, population.lineage, settings)

    order = selection.order_by_value(value)
    children = order[settings.num_survivors :]
    mutants, crossovers = jnp.split(children, [settings.num_mutants])
    elite = jnp.where(is_finite[order], order, NO_PARENT)[: settings.num_elite]
    originals = elite[selection.draw_mutant_parents(mutant_key, _count(elite), len(mutants))]

    v_range = amplitude(
        population.evolutions, settings.v_range, settings.v_range_decay, settings.v_range_min
    )
    if settings.average_all:
        members = _averaged(members, is_finite, inherit)
    copies = take(members, originals)
    mutated = jax.vmap(mutate, in_axes=(0, 0, None, None))(
        jax.random.split(noise_key, len(mutants)), copies.online, settings.v_part, v_range
    )
    crossed, couples = _crossovers(
        (crossover_key, fit_key), members, elite, settings, perception, probe
    )
    members = _replace(members, mutants, copies._replace(online=mutated), inherit)
    members = _replace(members, crossovers, crossed, inherit)
    if settings.average_elite:
        members = _replace(members, order[: settings.num_elite], crossed, inherit)
    if members.hyperparameters is not None:
        values = take(members.hyperparameters, children)
        values |= mutate_values(
            jax.random.fold_in(key, 5),
            values,
            settings.hyperparameters,
            settings.hyperparameter_step,
        )
        if settings.varies_learning_rate:
            change = settings.learning_rate_change
            values["learning_rate"] = perturb(rate_key, values["learning_rate"], change)
        members = members._replace(hyperparameters=_put(members.hyperparameters, children, values))

    of_couples = lineage[couples].mean(axis=1, where=couples != NO_PARENT)
    inherited = lineage.at[mutants].set(settings.zeta_m * lineage[originals])
    inherited = inherited.at[crossovers].set(settings.zeta_c * of_couples)

    roles = jnp.zeros_like(order).at[order].set(selection.roles_in_order(settings))
    parents = jnp.full((len(order), couples.shape[1]), NO_PARENT)
    parents = parents.at[mutants, 0].set(originals).at[crossovers].set(couples)
    if settings.average_elite:
        parents = parents.at[order[: settings.num_elite]].set(elite)
    record = Record(scores, population.lineage, inherited, value, roles, parents, v_range)
    return Population(members, inherited, population.evolutions + 1), record


def _averaged(members: MemberState, counts: jax.Array, inherit: Inherit) -> MemberState:
    """Makes all members the mean of those that `counts` marks. They keep their hyperparameters."""
    mean = mean_of(members, counts)._replace(hyperparameters=members.hyperparameters)
    return _replace(members, jnp.arange(len(counts)), mean, inherit)


def _crossovers(
    keys: tuple[jax.Array, jax.Array],
    members: MemberState,
    elite: jax.Array,
    settings: Evolution,
    perception: frozenset[str],
    probe: Probe | None,
) -> tuple[MemberState, jax.Array]:
    """Returns the children, or one that stands for them all, and the parents of each."""
    count, (key, fit_key) = settings.num_crossovers, keys
    if settings.crossover == "mean":
        parents, counts = take(members, elite), elite != NO_PARENT
        child = mean_of(parents, counts)
        if settings.hyperparameters:
            values = mean_values(parents.hyperparameters or {}, settings.hyperparameters, counts)
            child = child._replace(hyperparameters=(child.hyperparameters or {}) | values)
        return child, jnp.tile(elite, (count, 1))
    couples = elite[selection.draw_crossover_parents(key, _count(elite), count)]
    perceivers, thinkers = take(members, couples[:, 0]), take(members, couples[:, 1])
    children = cross(perceivers, thinkers, perception)
    if settings.crossover == "fitted":
        assert probe is not None
        fit = jax.vmap(functools.partial(fit_thinking, perception=perception, probe=probe))
        children = children._replace(
            online=fit(jax.random.split(fit_key, count), perceivers.online, thinkers.online)
        )
    return children, couples


def _count(elite: jax.Array) -> jax.Array:
    return jnp.sum(elite != NO_PARENT)


def _updated_lineage(scores: jax.Array, lineage: jax.Array, settings: Evolution) -> jax.Array:
    """Applies Equation 4, with the user's potential if there is one. A diverged member gets 0."""
    if settings.potential is None:
        potential = selection.lineage_potential(scores, lineage, settings.zeta_o)
    else:
        potential = settings.potential(scores, lineage)
        chex.assert_equal_shape([potential, lineage])
    return jnp.nan_to_num(selection.normalise(jnp.where(jnp.isnan(scores), jnp.nan, potential)))


def _replace(
    members: MemberState, places: jax.Array, children: MemberState, inherit: Inherit
) -> MemberState:
    replaced, members = take(members, places), _put(members, places, children)
    # Read back, or XLA works the new weights out twice, and may round a target network otherwise.
    return _put(members, places, jax.vmap(inherit)(replaced, take(members, places)))


def _put(tree: Any, places: jax.Array, rows: Any) -> Any:
    return jax.tree.map(lambda old, new: old.at[places].set(new), tree, rows)


def found(
    key: jax.Array, members: MemberState, settings: Evolution, learning_rate: float | None = None
) -> Population:
    """Makes a population of untrained `members`, whose rates may spread around `learning_rate`.

    With a common founder, each keeps only its own random stream.
    """
    size = settings.population_size
    if settings.common_founder:
        members = take(members, jnp.zeros(size, int))._replace(key=members.key)
    values = first_values(jax.random.fold_in(key, 5), settings.hyperparameters, size)
    if settings.varies_learning_rate:
        assert learning_rate is not None
        factors = first_rate_factors(key, size, settings.learning_rate_spread)
        values["learning_rate"] = learning_rate * factors
    return found_population(members._replace(hyperparameters=values or None))
