import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from darlei.morphology import Direction, Genotype, Joint, Limb, grow_founders
from darlei.morphology.mjcf import body_spec
from darlei.morphology.mutations import OPERATORS, attempt
from darlei.physics.backends import choose_backend, open_backend
from darlei.physics.interface import Creatures
from darlei.physics.mjx_backend import MjxBackend
from darlei.physics.world import world_spec
from darlei.tasks.environment import is_plausible

step = jax.jit(
    lambda backend, *arguments: backend.step(*arguments),
    compiler_options={"xla_backend_optimization_level": 0},  # Compiling takes most of the time.
)


def at_rest(model, worlds, copies=1):
    qpos = np.zeros((worlds, copies, 27), np.float32)
    qpos[..., : model.nq // copies] = model.qpos0.reshape(copies, -1)
    return Creatures.placed(jnp.asarray(qpos), jnp.zeros((worlds, copies, 26)))


def play(name, world, actions):
    """The state after each of `actions`, which are shaped (time, world, creature, joint)."""
    creatures, states = at_rest(world.compile(), *actions.shape[1:3]), []
    with open_backend(name, world) as backend:
        for action in actions:
            creatures = step(backend, creatures, action, np.ones(len(action), bool))
            states.append(jax.device_get(creatures))
    return jax.tree.map(lambda *parts: np.stack(parts), *states)


def random_actions(steps, worlds, copies=1, strength=1.0):
    size = (steps, worlds, copies, 20)
    return np.random.default_rng(0).uniform(-strength, strength, size).astype(np.float32)


def test_the_world_is_the_papers(pogo):
    model = mujoco.MjModel.from_xml_string(world_spec(pogo).to_xml())
    assert model.opt.timestep == pytest.approx(1 / 120)
    assert model.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICIT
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


def test_mjx_and_mujoco_agree_on_a_short_rollout_with_a_landing():
    # The two limbs' roots overlap, so this also tests how each back end excludes a contact.
    joints = (Joint("y", (-45, 45), 150),)
    limbs = tuple(Limb("head", 0.2, Direction(0, polar), joints) for polar in (180, 135))
    world, actions = world_spec(Genotype(800, 800, limbs)), random_actions(25, 3, strength=0.1)
    on_mjx, as_shipped = play("mjx", world, actions), play("mujoco", world, actions)
    world.option.integrator = mujoco.mjtIntegrator.mjINT_RK4
    same_integrator = play("mujoco", world, actions)

    assert np.abs(on_mjx.foot_wrenches[12:16]).max() > 50
    np.testing.assert_allclose(on_mjx.qpos, same_integrator.qpos, atol=1e-3)
    np.testing.assert_allclose(on_mjx.qvel, same_integrator.qvel, atol=2e-2)
    np.testing.assert_allclose(on_mjx.foot_wrenches, same_integrator.foot_wrenches, atol=1)
    np.testing.assert_allclose(on_mjx.qpos, as_shipped.qpos, atol=0.05)


def test_on_mjx_a_mutation_that_keeps_the_tree_costs_no_new_trace():
    traces = []
    total_mass = jax.jit(lambda backend: traces.append(1) or backend.model.body_mass.sum())
    rng = np.random.default_rng(0)
    for parent in grow_founders(5, rng):
        total_mass(MjxBackend.of(world_spec(parent)))
        traces.clear()
        for name in ("density", "gear", "joint_angle", *["limb_params"] * 5):
            world = world_spec(attempt(OPERATORS[name], parent, rng))
            assert total_mass(MjxBackend.of(world)) == pytest.approx(
                world.compile().body_mass.sum()
            )
        assert traces == []


def test_mujocos_silent_reset_after_a_blow_up_is_reported(quadruped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    world = world_spec(quadruped)
    start = at_rest(world.compile(), 2)
    exploding = start._replace(qvel=start.qvel.at[0, 0, 7].set(1e12))
    with open_backend("mujoco", world) as backend:
        arguments = random_actions(1, 2)[0], np.ones(2, bool)
        after = jax.device_get(step(backend, exploding, *arguments))
        again = jax.device_get(step(backend, start, *arguments))
    assert np.isfinite(after.qpos).all(axis=(1, 2)).tolist() == [False, True]
    assert np.isfinite(again.qpos).all()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("integrator", "blows_up"), [(None, False), ("mjINT_EULER", True)])
def test_full_strength_motors_blow_up_euler_but_not_our_integrator(integrator, blows_up):
    actions, plausible = np.sign(random_actions(20, 16)).repeat(10, axis=0), []
    for body in grow_founders(12, np.random.default_rng(0)):
        world = world_spec(body)
        if integrator:
            world.option.integrator = getattr(mujoco.mjtIntegrator, integrator)
        states = play("mujoco", world, actions)
        before, after = (Creatures(*(x[at] for x in states)) for at in (np.s_[:-1], np.s_[1:]))
        plausible.append(is_plausible(before, after).all())
    assert all(plausible) != blows_up


def test_creatures_can_share_a_world_and_be_reset_alone(quadruped):
    world = world_spec(quadruped)
    world.attach(body_spec(quadruped), "other/", frame=world.worldbody.add_frame(pos=(0, 5, 0)))
    actions = random_actions(10, 1, copies=2)
    together = play("mujoco", world, actions)
    alone = play("mujoco", world_spec(quadruped), actions.swapaxes(1, 2))
    np.testing.assert_allclose(together.qpos[:, 0, :, 2:], alone.qpos[:, :, 0, 2:], atol=1e-4)

    now, fresh = jax.tree.map(lambda x: x[-1], together), at_rest(world.compile(), 1, copies=2)
    reset = now.reset(np.array([[False, True]]), fresh)
    np.testing.assert_array_equal(reset.qpos[0], [now.qpos[0, 0], fresh.qpos[0, 1]])


@pytest.mark.parametrize(("platform", "expected"), [("cpu", "mujoco"), ("gpu", "mjx")])
def test_auto_follows_the_device(monkeypatch, platform, expected):
    monkeypatch.setattr(jax, "default_backend", lambda: platform)
    assert choose_backend("auto") == expected
