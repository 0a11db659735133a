"""Limits on bodies, and objectives."""

import dataclasses
import math

import mujoco
import numpy as np
import pytest

import darlei
from darlei import Design, Search, Tournament
from darlei.evolution import Birth, Individual, niches
from darlei.morphology import grow_founders
from darlei.morphology.spaces import UNIMALS, space_of
from darlei.physics.world import world_spec
from tests.darlei.design.robots import ANT


def evolve(design, founders=(), births=30, **settings):
    tournament = Tournament(population_size=6, tournaments_per_generation=3, size=2, **settings)
    search = Search(tournament, founders=founders, design=design)
    for _ in range(births):
        birth = search.ask()
        search.tell(birth, world_spec(birth.genotype).compile().body_mass.sum())
    return search.population


def has_a_light_head(body):
    return body.head_density <= 700


def test_every_founder_and_child_is_within_the_limits_though_mass_is_what_pays():
    design = Design(max_mass=9, max_motors=4, constraints=[has_a_light_head])
    population = evolve(design)
    for one in population:
        model = world_spec(one.genotype).compile()
        assert (one.mass, one.motors) == (pytest.approx(model.body_mass.sum()), model.nu)
        assert (one.mass <= 9, one.motors <= 4, has_a_light_head(one.genotype)) == (True,) * 3
    assert max(one.mass for one in population) > 8.5
    assert len({one.genotype for one in population}) > 25


def mirror_error(body):
    """Throws the body's joints at their limits in the air, and its twins' the mirrored way."""
    model, flip = world_spec(body).compile(), np.array([1, -1, 1])
    model.opt.gravity, data = 0, mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    # A joint's twin is where its mirror image is, and turns about the mirrored axis.
    places, axes = data.xipos[model.jnt_bodyid[1:]], data.xaxis[1:]
    senses = -(axes * flip) @ axes.T
    twins = (np.linalg.norm((places * flip)[:, None] - places, axis=-1) - np.abs(senses)).argmin(1)
    torques, mirrored, ends = np.full(len(axes), 20.0), np.zeros(len(axes)), []
    mirrored[twins] = torques * np.sign(senses[np.arange(len(axes)), twins])
    for applied in (torques, mirrored):
        data = mujoco.MjData(model)
        data.qpos[2], data.qfrc_applied[6:] = 10, applied
        mujoco.mj_step(model, data, nstep=60)
        ends.append(data.qpos[:3])
    return np.abs(ends[0] * flip - ends[1]).max()


def test_a_symmetric_body_moves_as_its_mirror_image_and_others_do_not():
    assert (
        max(mirror_error(one.genotype) for one in evolve(Design(symmetric=True), births=14)) < 1e-3
    )
    free = grow_founders(8, np.random.default_rng(0))
    assert max(map(mirror_error, free)) > 0.01
    assert all(mirror_error(body) < 1e-3 for body in filter(UNIMALS.is_symmetric, free))


def test_a_robots_variants_evolve_within_the_limits_from_the_unchanged_one():
    ant = darlei.read_robot(ANT, symmetric=True)
    population = evolve(Design(max_mass=1.1, symmetric=True), [ant], births=16)
    assert population[0].genotype == ant
    assert 1 < max(one.mass for one in population) <= 1.1
    assert {one.birth.mutation for one in population} == {None, "length", "gear_share"}
    assert mirror_error(population[-1].genotype) < 1e-3
    lopsided = darlei.read_robot(ANT).with_factors({"length of aux_1": 2})
    assert not space_of(lopsided).is_symmetric(lopsided)


def test_an_unchanged_robot_that_is_too_heavy_gives_way_to_its_variants(ant):
    assert max(one.mass for one in evolve(Design(max_mass=0.85), [ant], births=6)) <= 0.85


@pytest.mark.parametrize("selection", ["speciation", "sharing", "novelty", "pareto", "archive"])
def test_every_strategy_breeds_robots(ant, selection):
    search = Search(Tournament(population_size=4, selection=selection), founders=[ant])
    for number in range(7):
        birth = search.ask()
        search.tell(birth, number, distance=20.0 + number, effort=number % 3)
    parent = search.population[birth.parent].genotype
    assert space_of(ant).differences(parent, birth.genotype)


def never(_):
    return False


@pytest.mark.parametrize(
    ("design", "named"),
    [
        (Design(max_mass=4), "50 broke Design.max_mass = 4"),
        (Design(max_motors=1), "50 broke Design.max_motors = 1"),
        (Design(constraints=[never]), "50 broke never of Design.constraints"),
    ],
)
def test_limits_that_no_body_meets_are_refused(design, named, monkeypatch):
    monkeypatch.setattr("darlei.morphology.limits.MOST_REFUSED", 50)
    with pytest.raises(darlei.InputError, match=named):
        Search(Tournament(population_size=4), design=design)


def test_what_does_not_suit_the_design_is_refused(quadruped, ant):
    tournament = Tournament(population_size=4)
    with pytest.raises(darlei.InputError, match=r"founder 0.* breaks Design\.max_motors = 6"):
        Search(tournament, founders=[quadruped], design=Design(max_motors=6))
    with pytest.raises(darlei.InputError, match="those of this robot are length, gear_share"):
        Search(Tournament(mutations=["grow_limb"]), founders=[ant])
    with pytest.raises(darlei.InputError, match="all be UNIMALs"):
        Search(tournament, founders=[ant, quadruped])
    with pytest.raises(darlei.InputError, match="Did you mean cost_of_transport"):
        Tournament(objectives=[("fitness", "max"), ("cost_of_transprt", "min")])


def watts_a_kilogram(one):
    return one.power / one.mass


@pytest.mark.parametrize(
    ("objectives", "ranks"),
    [
        ([("distance", "max"), ("cost_of_transport", "min")], [0, 0, -1, -2]),
        ([("fitness", "max"), ("mass", "min")], [-1, -1, 0, 0]),
        ([("motors", "max"), (watts_a_kilogram, "min")], [0, -2, 0, -1]),
    ],
)
def test_objectives_choose_the_fronts(objectives, ranks, pogo, quadruped):
    rows = [
        (quadruped, 3, 9, 100, 2.0),
        (pogo, 1, 4, 100, 1.0),
        (pogo, 2, 3, 1, 1.5),
        (quadruped, 4, -1, 200, math.inf),
    ]
    population = [
        Individual(Birth(id, body), fitness, distance=metres, power=watts, cost_of_transport=cost)
        for id, (body, fitness, metres, watts, cost) in enumerate(rows)
    ]
    settings = Tournament(
        population_size=4, selection="pareto", objectives=objectives, min_travel=0
    )
    [niche] = niches(population, settings)
    assert [rank for rank, _ in niche.values()] == ranks
    assert not np.isnan([room for _, room in niche.values()]).any()


@pytest.mark.parametrize("other", [("distance", "max"), ("mass", "min")])
def test_a_body_that_only_topples_loses_to_all_that_travel(other, pogo, quadruped):
    rows = [(pogo, 0.8, 0.3), (quadruped, 15, 1.3), (pogo, 2, 4.0), (quadruped, 11, 6.0)]
    population = [
        Individual(Birth(id, body), 1.0, distance=metres, cost_of_transport=cost)
        for id, (body, metres, cost) in enumerate(rows)
    ]
    objectives = [other, ("cost_of_transport", "min")]
    settings = Tournament(population_size=4, selection="pareto", objectives=objectives)
    [niche] = niches(population, settings)
    assert sorted(niche, key=niche.get, reverse=True) == [1, 3, 2, 0]
    [niche] = niches(population, dataclasses.replace(settings, min_travel=100))
    assert sorted(niche, key=niche.get, reverse=True) == [1, 3, 2, 0]
    assert "min_travel" not in settings.unused_fields
    assert "min_travel" in Tournament(selection="pareto").unused_fields


def test_a_search_for_a_low_cost_of_transport_must_be_told_the_distance():
    objectives = [("fitness", "max"), ("cost_of_transport", "min")]
    search = Search(Tournament(population_size=4, selection="pareto", objectives=objectives))
    with pytest.raises(darlei.InputError, match="reads distance"):
        search.tell(search.ask(), 1.0, cost_of_transport=2.0)
