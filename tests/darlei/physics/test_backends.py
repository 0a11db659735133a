import dataclasses
import functools
import sys
from typing import get_args

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from darlei.learning.job import Job
from darlei.learning.lifetime import train_lifetime
from darlei.morphology import Direction, Genotype, Joint, Limb, grow_founders
from darlei.morphology.mutations import OPERATORS, attempt
from darlei.physics import backends, mjx_backend
from darlei.physics.backends import open_backend
from darlei.physics.interface import Body, Creatures
from darlei.physics.mjx_backend import MjxBackend
from darlei.physics.world import heads, world_spec
from darlei.settings import (
    Arena,
    DerlTaskName,
    GameName,
    Lifetime,
    LifetimeConfig,
    Physics,
    Task,
)
from darlei.tasks.building import open_task
from darlei.tasks.environment import is_plausible
from darlei.tasks.push_box import PushBox
from darlei.tasks.terrain import START, VariableTerrain
from lerl.common.errors import InputError

pytestmark = pytest.mark.usefixtures("unoptimised")

step = jax.jit(
    lambda backend, *arguments: backend.step(*arguments),
    compiler_options={"xla_backend_optimization_level": 0},  # Compiling takes most of the time.
)


# The limbs' roots overlap, so this body also tests how each back end excludes a contact.
JOINTS = (Joint("y", (-45, 45), 150),)
TWO_LIMBS = Genotype(
    800, 800, tuple(Limb("head", 0.2, Direction(0, p), JOINTS) for p in (180, 135))
)


def at_rest(model, worlds):
    copies = len(heads(model))
    one = jax.device_get(Body.of(model).at_rest)
    rest = jax.tree.map(lambda x: np.tile(x, (worlds, copies, 1)), one)
    places = np.pad(model.body_pos[heads(model), :2], ((0, 0), (0, rest.qpos.shape[-1] - 2)))
    return jax.device_put(rest._replace(qpos=rest.qpos + places))


def play(name, world, actions, start=None, **physics):
    """The state after each of `actions`, which are shaped (time, world, creature, joint)."""
    worlds, states = actions.shape[1], []
    creatures = start or at_rest(world.compile(), worlds)
    with open_backend(Physics(name, **physics), world, worlds) as backend:
        for action in actions:
            creatures = step(backend, creatures, action, np.ones(worlds, bool))
            states.append(jax.device_get(creatures))
    return jax.tree.map(lambda *parts: np.stack(parts), *states)


def on_all_three(world, actions, start=None):
    """Checks `warp` and `mjx` against MuJoCo, and returns all states."""
    states = {name: play(name, world, actions, start) for name in ("mujoco", "mjx", "warp")}
    for name in ("mjx", "warp"):
        np.testing.assert_allclose(states[name].qpos, states["mujoco"].qpos, atol=0.01)
    return states


def random_actions(steps, worlds, copies=1, strength=1.0):
    size = (steps, worlds, copies, 20)
    return np.random.default_rng(0).uniform(-strength, strength, size).astype(np.float32)


def test_the_world_is_the_papers(pogo):
    model = mujoco.MjModel.from_xml_string(world_spec(pogo).to_xml())
    assert model.opt.timestep == pytest.approx(1 / 120)
    assert model.geom("floor").friction[0] == 1.0
    assert model.geom("limb0").friction.tolist() == [0.7, 0.1, 0.1]


def test_mujoco_matches_a_plain_loop_over_mj_step(quadruped):
    world, actions = world_spec(quadruped), random_actions(30, 2)
    states, model = play("mujoco", world, actions), world.compile()
    data = mujoco.MjData(model)
    for action in actions[:, 1, 0]:
        data.ctrl = action[: model.nu]
        mujoco.mj_step(model, data, nstep=2)
    np.testing.assert_allclose(states.qpos[-1, 1, 0], np.pad(data.qpos, (0, 12)), atol=1e-4)
    np.testing.assert_allclose(states.foot_wrenches[-1, 1, 0, :24], data.sensordata, atol=0.1)


@pytest.mark.usefixtures("quick_warp")
def test_all_back_ends_agree_on_a_landing_and_a_collision_in_an_arena():
    world = world_spec(TWO_LIMBS, homes=[(0, 0), (0, 0.4)])
    start = at_rest(world.compile(), 3)
    start = start._replace(qvel=start.qvel.at[0, 0, 1].set(2.0))
    states = on_all_three(world, random_actions(22, 3, copies=2, strength=0.1), start)

    for ours, reference in ((states[name], states["mujoco"]) for name in ("warp", "mjx")):
        assert np.abs(ours.foot_wrenches[12:16, 1]).max() > 50
        np.testing.assert_allclose(ours.qpos[:, 1:], reference.qpos[:, 1:], atol=1e-3)
        np.testing.assert_allclose(ours.qvel[:, 1:], reference.qvel[:, 1:], atol=2e-2)
        np.testing.assert_allclose(
            ours.foot_wrenches[:, 1:], reference.foot_wrenches[:, 1:], atol=1
        )
    for ours in states.values():
        # The heads are 0.2 m apart and close at 2 m/s, so they meet after six steps.
        assert np.argmax(ours.is_colliding[:, 0], axis=0).tolist() == [6, 6]
        assert not ours.is_colliding[:, 1:].any()
        assert ours.head_position[-1, 0, 1, 1] > 0.55


@pytest.mark.slow
@pytest.mark.usefixtures("quick_warp")
def test_all_back_ends_agree_on_landing_on_terrain_and_on_striking_a_box(pogo):
    world, plan = world_spec(pogo), VariableTerrain()
    plan.furnish(world)
    PushBox().furnish(world)
    start = at_rest(world.compile(), 2)
    top = np.argmax(plan.heights.min(axis=1) == 0.4) + 4  # The middle of a step.
    on_a_step = np.array([START + 0.1 * top, 0.2, 0.4])
    qpos = start.qpos.at[0, 0, :3].add(on_a_step).at[:, 0, 27].set(0.4)
    start = start._replace(qpos=qpos, qvel=start.qvel.at[1, 0, 0].set(1.0))
    for states in on_all_three(world, np.zeros((20, 2, 1, 20), np.float32), start).values():
        standing = float(start.head_position[0, 0, 2]) - 0.2
        assert states.head_position[-1, 0, 0, 2] == pytest.approx(standing, abs=0.02)
        untouched, struck = states.prop_positions[-1, :, 0, 0]
        assert untouched == pytest.approx(0.4, abs=1e-3)
        assert struck > 0.41


@pytest.mark.slow
@pytest.mark.usefixtures("quick_warp")
@pytest.mark.parametrize("name", [*get_args(DerlTaskName), *get_args(GameName)])
def test_each_task_pays_and_senses_alike_on_all_back_ends(name, pogo, small):
    """The creature is thrown at its prop, or at an opponent of another shape."""

    @functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
    def throw(environment):
        episodes = environment.reset(jax.random.key(0), 2)
        own = episodes.creatures
        if name in get_args(GameName):
            target = own.task_state.opponent.head_position[..., :2]
        else:
            target = own.prop_positions[..., :2] if own.prop_positions.size else np.array([3, 0])
        lift = environment.rules.ground(target - own.head_position[..., :2])
        qpos = own.qpos.at[..., :2].set(target - np.array([0.45, 0])).at[..., 2].add(lift)
        own = own._replace(qpos=qpos, qvel=own.qvel.at[..., 0].set(2.0))

        def act(now, _):
            action = jnp.full((2, 1, 20), 0.02)
            now, timestep = environment.step(now, action, jax.random.key(1), np.ones(2, bool))
            touches = timestep.collided | now.creatures.touches.any(axis=-1)
            return now, (timestep.total_reward, touches)

        return jax.lax.scan(act, episodes._replace(creatures=own), length=14)[1]

    played = {}
    for backend in ("mujoco", "mjx", "warp"):
        lifetime = dataclasses.replace(small.lifetime, num_envs=2)
        settings = LifetimeConfig(lifetime=lifetime, task=Task(name), physics=Physics(backend))
        with open_task(pogo, settings, opponent=TWO_LIMBS) as environment:
            played[backend] = jax.device_get(throw(environment))
    returns, touches = played.pop("mujoco")
    assert np.abs(returns[-1]).min() > 0.1
    assert touches.any() == (name in ("push_box_incline", "manipulate_ball", "race", "sumo"))
    for their_returns, their_touches in played.values():
        np.testing.assert_allclose(their_returns[-1], returns[-1], rtol=0.1, atol=0.1)
        np.testing.assert_allclose(their_touches.argmax(axis=0), touches.argmax(axis=0), atol=1)


@pytest.mark.slow
@pytest.mark.usefixtures("quick_warp")
def test_a_whole_lifetime_on_warp_in_an_arena_is_the_one_on_mujoco(small):
    """Warp keeps its buffers through resets, and plays fitness episodes in one world of four."""
    settings = dataclasses.replace(
        small,
        lifetime=Lifetime(num_steps=256, num_envs=8, horizon=16, fitness_episodes=2),
        task=Task(episode_steps=14),
        arena=Arena(radius=0.25, copies=2),
    )
    ours, reference = (
        train_lifetime(Job(0, 0, TWO_LIMBS, dataclasses.replace(settings, physics=Physics(name))))
        for name in ("warp", "mujoco")
    )
    assert (ours.status, ours.steps, ours.blow_ups) == ("ok", 256, 0)
    for row, expected in zip(ours.curve, reference.curve, strict=True):
        assert row["episodes"] == expected["episodes"] >= 8
        assert row["step_reward"] == pytest.approx(expected["step_reward"], abs=0.01)
    np.testing.assert_allclose(ours.walk, reference.walk, atol=0.01)
    assert ours.measures.fitness == pytest.approx(reference.measures.fitness, rel=0.01)


@pytest.mark.usefixtures("quick_warp")
def test_a_blow_up_leaves_nothing_behind_in_warps_buffers():
    world, action, awake = world_spec(TWO_LIMBS), random_actions(1, 2)[0], np.ones(2, bool)
    rest = at_rest(world.compile(), 2)
    rest = rest._replace(qpos=rest.qpos.at[..., 2].add(-0.21))  # On the floor.

    @jax.jit
    def step_from_each(backend, starts):
        backend = backend.with_buffers(2, 1)
        return jax.lax.map(lambda start: backend.step(start, jnp.array(action), awake), starts)

    broken = rest._replace(qvel=rest.qvel.at[0].set(np.nan))
    with open_backend(Physics("warp"), world, 2) as backend:
        after = step_from_each(backend, jax.tree.map(lambda *x: jnp.stack(x), rest, broken, rest))
    assert np.isfinite(after.qpos).all(axis=(2, 3)).tolist() == [[1, 1], [0, 1], [1, 1]]
    assert np.abs(after.foot_wrenches[0]).max() > 1
    jax.tree.map(lambda field: np.testing.assert_array_equal(field[2], field[0]), after)


def test_on_mjx_a_mutation_that_keeps_the_tree_costs_no_new_trace():
    traces = []
    total_mass = jax.jit(lambda backend: traces.append(1) or backend.model.body_mass.sum())
    rng, turned = np.random.default_rng(0), (Joint("x", (-45, 45), 150),)
    families = [
        [
            body,
            *(attempt(OPERATORS[name], body, rng) for name in ("density", "gear", "joint_angle")),
        ]
        for body in grow_founders(3, rng)
    ]
    legs = (
        Limb("head", 0.2, Direction(0, 180), JOINTS),
        Limb("head", 0.4, Direction(0, 135), turned),
    )
    for family in (*families, [Genotype(500, 500, (leg,)) for leg in legs]):
        traces.clear()
        for world in map(world_spec, family):
            found = total_mass(MjxBackend.of(world, 2))
            assert found == pytest.approx(world.compile().body_mass.sum())
        assert len(traces) == 1


def standing_on(pegs):
    """A light table carries that many pegs, of which the first `n` touch the floor in world `n`."""

    def furnish(world):
        table = world.worldbody.add_body(pos=(5, 0, 0))
        table.add_joint(type=mujoco.mjtJoint.mjJNT_SLIDE, axis=(0, 0, 1))
        for peg in range(pegs):
            table.add_geom(size=(0.02, 0, 0), pos=(peg / 10, 0, 0.02 + 0.001 * (peg + 0.5)))

    world = world_spec(TWO_LIMBS, furnish=furnish)
    start = at_rest(world.compile(), pegs + 1)
    return world, start._replace(qpos=start.qpos.at[:, 0, -1].set(-0.001 * np.arange(pegs + 1)))


def test_mjx_solves_every_contact_that_it_has_room_for_and_beyond_that_reports_a_blow_up():
    (world, start), actions = standing_on(34), np.zeros((1, 35, 1, 20), np.float32)
    assert mjx_backend.rooms(MjxBackend.of(world, 1).model) == (8, 32)
    ours, theirs = (
        play(name, world, actions, start, timestep=1 / 60).qvel[0, :, 0, -1]
        for name in ("mjx", "mujoco")
    )
    assert np.diff(theirs).min() > 1e-3, "each contact matters"
    np.testing.assert_allclose(ours[:33], theirs[:33], atol=1e-4)
    assert np.isnan(ours[33:]).all()


@pytest.mark.slow
@pytest.mark.usefixtures("quick_warp")
@pytest.mark.parametrize(("name", "integrator"), [("mjx", "mjINT_RK4"), ("warp", "mjINT_IMPLICIT")])
def test_the_implicit_model_keeps_its_integrator_on_each_device(name, integrator):
    world = world_spec(TWO_LIMBS, physics=Physics(model="implicit"))
    actions = random_actions(22, 1, strength=0.1)
    ours = play(name, world, actions, model="implicit")
    world.option.integrator = getattr(mujoco.mjtIntegrator, integrator)
    theirs = play("mujoco", world, actions)
    np.testing.assert_allclose(ours.qpos, theirs.qpos, atol=1e-3)
    np.testing.assert_allclose(ours.foot_wrenches, theirs.foot_wrenches, atol=1)


def test_mujocos_silent_reset_after_a_blow_up_is_reported(quadruped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    world = world_spec(quadruped)
    start = at_rest(world.compile(), 2)
    exploding = start._replace(qvel=start.qvel.at[0, 0, 7].set(1e12))
    with open_backend(Physics("mujoco"), world, 2) as backend:
        arguments = random_actions(1, 2)[0], np.ones(2, bool)
        after = jax.device_get(step(backend, exploding, *arguments))
        again = jax.device_get(step(backend, start, *arguments))
    assert np.isfinite(after.qpos).all(axis=(1, 2)).tolist() == [False, True]
    assert np.isfinite(again.qpos).all()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("armature", "blows_up"), [(None, False), (0, True)])
def test_full_strength_motors_blow_up_a_head_without_its_armature(armature, blows_up, monkeypatch):
    if armature is not None:
        monkeypatch.setattr("darlei.physics.world.HEAD_ARMATURE", armature)
    actions = np.sign(random_actions(20, 16)).repeat(10, axis=0)

    def stays_plausible(body):
        states = play("mujoco", world_spec(body), actions)
        before, after = (Creatures(*(x[at] for x in states[:4])) for at in (np.s_[:-1], np.s_[1:]))
        return np.asarray(jax.jit(is_plausible)(before, after)).all()

    assert all(map(stays_plausible, grow_founders(12, np.random.default_rng(0)))) != blows_up


def test_creatures_can_share_a_world_and_be_reset_alone(quadruped):
    world, actions = world_spec(quadruped, homes=[(0, 0), (0, 5)]), random_actions(10, 1, copies=2)
    together = play("mujoco", world, actions)
    alone = play("mujoco", world_spec(quadruped), actions.swapaxes(1, 2))
    np.testing.assert_allclose(together.qpos[:, 0, :, 2:], alone.qpos[:, :, 0, 2:], atol=1e-4)

    now, fresh = jax.tree.map(lambda x: x[-1], together), at_rest(world.compile(), 1)
    reset = now.reset(np.array([[False, True]]), fresh)
    np.testing.assert_array_equal(reset.qpos[0], [now.qpos[0, 0], fresh.qpos[0, 1]])


@pytest.mark.parametrize(
    ("asked", "platform", "has_warp", "expected"),
    [
        ("auto", "cpu", True, "mujoco"),
        ("auto", "cuda", True, "warp"),
        ("auto", "cuda", False, "mjx"),
        ("auto", "tpu", True, "mjx"),
        ("warp", "cpu", False, "needs its extra"),
        ("warp", "tpu", True, "cannot run on tpu"),
    ],
)
def test_the_back_end_fits_the_machine(monkeypatch, asked, platform, has_warp, expected):
    if not has_warp:
        monkeypatch.setitem(sys.modules, "warp", None)
    if asked == "auto":
        assert backends.choose_backend(asked, platform) == expected
    else:
        with pytest.raises(InputError, match=expected):
            backends.choose_backend(asked, platform)


@pytest.mark.parametrize(
    ("name", "option", "value", "named"),
    [
        ("mjx", "integrator", mujoco.mjtIntegrator.mjINT_IMPLICIT, "`implicit` integrator"),
        ("mjx", "solver", mujoco.mjtSolver.mjSOL_PGS, "mjSOL_PGS"),
        ("warp", "noslip_iterations", 2, "noslip_iterations"),
    ],
)
def test_an_option_that_a_back_end_lacks_is_refused_by_name(name, option, value, named):
    world = world_spec(TWO_LIMBS, furnish=lambda world: setattr(world.option, option, value))
    with pytest.raises(InputError, match=f"'{name}' cannot simulate this task: .*{named}"):
        open_backend(Physics(name), world, 1)
