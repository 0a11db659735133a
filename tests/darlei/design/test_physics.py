"""Torques and power against MuJoCo's own, a robot on each back end, and `Changes`."""

import dataclasses

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import darlei
from darlei.learning.fitness import measure_gait
from darlei.learning.job import Job
from darlei.physics.interface import Body, Creatures
from darlei.physics.mjx_backend import MjxBackend
from darlei.physics.world import changed, substeps, world_spec
from darlei.settings import Changes, Lifetime, LifetimeConfig, Physics, Task
from darlei.settings.lifetime import Variant
from darlei.tasks.building import build_world, open_task
from tests.darlei.design.robots import HUMANOID
from tests.darlei.physics.test_backends import TWO_LIMBS
from tests.darlei.tasks.written_down import creature, step

pytestmark = pytest.mark.usefixtures("unoptimised")


def state_of(data):
    qpos, qvel = (np.pad(x, (0, size - len(x))) for x, size in ((data.qpos, 27), (data.qvel, 26)))
    return Creatures(qpos, qvel, None, None)


def test_torques_are_mujocos_for_motors_servos_and_tendons(rover):
    model, rng = world_spec(rover).compile(), np.random.default_rng(0)
    body, data = jax.device_get(Body.of(model)), mujoco.MjData(model)
    # The tendon's motor finds the knee's row taken, and has the tail's.
    assert body.motors.rows[:4].tolist() == [3, 4, 0, 1]
    np.testing.assert_allclose(body.gear[:5], [9, 6, 0, 5, 2])
    np.testing.assert_allclose(body.controls(np.zeros(20))[:2], [0.2, 0], atol=1e-6)
    np.testing.assert_allclose(body.controls(-np.ones(20))[:2], [-0.8, -0.5], atol=1e-6)
    for _ in range(5):
        data.qpos[7:], data.qvel[6:], action = *rng.normal(0, 0.2, (2, 5)), rng.uniform(-1, 1, 20)
        data.ctrl = np.asarray(body.controls(action))[body.motors.rows[:4]]
        mujoco.mj_forward(model, data)
        now = state_of(data)
        np.testing.assert_allclose(body.torques(now, action)[:5], data.qfrc_actuator[6:], atol=1e-4)
        watts = np.abs(data.actuator_force * data.actuator_velocity).sum()
        assert body.power(now, now, action) == pytest.approx(watts, rel=1e-4)


def test_power_is_near_the_work_that_is_summed_over_a_fine_timestep(quadruped):
    model = changed(world_spec(quadruped), Variant(refinement=8)).compile()
    body, data, work, ours = Body.of(model), mujoco.MjData(model), 0, 0
    power = jax.jit(body.power)
    for number in range(120):
        action, before = 0.3 * np.sin(number / 3 + np.arange(20)), state_of(data)
        data.ctrl = action[:8]
        for _ in range(substeps(model)):
            mujoco.mj_step(model, data)
            work += np.abs(data.actuator_force * data.actuator_velocity).sum() * model.opt.timestep
        ours += power(before, state_of(data), action) / 60
    assert ours == pytest.approx(work, rel=0.05)


def strain(body, before, after, action):
    return -jnp.sum(jnp.abs(body.torques(after, action)) / jnp.maximum(body.gear, 1), axis=-1)


def test_rewards_for_power_and_torque_by_hand():
    task = Task(power_cost=0.1, rewards=[strain])
    _, timestep = step(creature(speeds=(4, 10)), action=(0.5, -1), task=task)
    watts, kilograms = (75 * 4 + 200 * 10) / 2, 4.18879 + 2.48709  # It starts from rest.
    assert (timestep.power, timestep.peak_torque) == pytest.approx((watts, 200))
    assert timestep.terms["power"] == pytest.approx(-0.1 * watts / (9.81 * kilograms), rel=1e-4)
    assert timestep.terms["strain"] == pytest.approx(-1.5)


def test_time_in_the_air_and_the_deepest_contact_by_hand(pogo):
    walk = np.tile(np.pad([0.0, 0, 0, 1], (0, 23)), (4, 1))
    walk[:, 2] = 1, 0.8, 0.69, 0.67  # Its foot ends 0.7 m below its head.
    gait = measure_gait(Job(0, 0, pogo, LifetimeConfig()), walk)
    assert (gait["air_time"], gait["deepest_contact"]) == pytest.approx((0.5, 0.03))


def test_a_snake_that_lies_still_has_not_fallen_and_one_on_its_back_has(tmp_path):
    link = '<body pos="-.4 0 0"><joint axis="0 1 0" range="-40 40"/><geom/>'
    (tmp_path / "snake.xml").write_text(
        f"""<mujoco><default><geom type="capsule" fromto="0 0 0 -.4 0 0" size=".03"/></default>
        <worldbody><body><freejoint/><geom/>{link.replace("axis", 'name="neck" axis')}{link}
        </body></body></body></worldbody><actuator><motor joint="neck"/></actuator></mujoco>"""
    )
    body = Body.of(world_spec(darlei.read_robot(tmp_path / "snake.xml")).compile())
    assert body.start_height > 0.2
    lying = (creature(at=(0, 0, 0.03), turn=(0, 0, roll)) for roll in (80, 100))
    assert [darlei.Rules().has_fallen(body, each).item() for each in lying] == [False, True]


def test_a_change_scales_the_creature_and_the_friction_and_no_prop(rover):
    world = build_world(rover, Task("push_box"), darlei.Arena())
    old, new = world.compile(), changed(world, Variant(4, 1.5, 0.5)).compile()
    np.testing.assert_allclose(new.body_mass, old.body_mass * [0, *[1.5] * 6, 1])
    np.testing.assert_allclose(new.body_inertia[1:7], 1.5 * old.body_inertia[1:7])
    assert (new.geom("floor").friction[0], new.pair_friction[0, 0]) == (0.4, 0.15)
    assert (new.opt.timestep, substeps(new)) == (0.001, 16)


@jax.jit
def push(environment):
    """Drives the first motor of 24 creatures for 12 steps, in episodes of 6."""

    def act(now, key):
        action = jnp.zeros((24, 1, 20)).at[..., 0].set(0.1 * (now.length + 1))
        following, timestep = environment.step(now, action, key, np.ones(24, bool))
        return following, (now.drawn, timestep.peak_torque, following.creatures.qvel)

    start = environment.reset(jax.random.key(0), 24)
    low = start.creatures.qpos.at[..., 2].add(-0.2)
    start = start._replace(creatures=start.creatures._replace(qpos=low))
    return jax.lax.scan(act, start, jax.random.split(jax.random.key(1), 12))[1]


def pushed(backend, changes, body=TWO_LIMBS):
    lifetime, task = Lifetime(num_envs=24), Task(episode_steps=6)
    settings = LifetimeConfig(
        lifetime=lifetime, task=task, physics=Physics(backend), changes=changes
    )
    with open_task(body, settings) as environment:
        return jax.tree.map(lambda x: np.asarray(x)[:, :, 0], push(environment))


VARIED = Changes(delays=(0, 2), masses=(1, 3), refinements=(1, 2))


def test_each_episode_draws_its_delay_and_its_world_and_keeps_them():
    drawn, torques, velocities = pushed("mujoco", VARIED)
    for values in (drawn.delay, drawn.variant):
        assert (values[:6] == values[0]).all()
        assert (values[6:] == values[6]).all()
        assert (values[0] != values[6]).any()
    for delay, expected in ((0, [15, 30, 45, 60, 75, 90]), (2, [0, 0, 15, 30, 45, 60])):
        for first in (0, 6):
            own = torques[first : first + 6, drawn.delay[first] == delay].T
            np.testing.assert_allclose(own, np.tile(expected, (len(own), 1)), atol=1e-3)
    for number, (refinement, mass, _) in enumerate(VARIED.variants):
        alone = dataclasses.replace(VARIED, masses=(mass,), refinements=(refinement,))
        is_alike = np.isclose(pushed("mujoco", alone)[2][4], velocities[4], atol=1e-5).all(axis=-1)
        assert is_alike.any()
        assert is_alike.tolist() == (drawn.variant[0] == number).tolist()


@pytest.mark.slow
@pytest.mark.usefixtures("quick_warp")
@pytest.mark.parametrize("backend", ["mjx", "warp"])
def test_changes_are_the_same_on_a_device(backend):
    np.testing.assert_allclose(pushed(backend, VARIED)[2], pushed("mujoco", VARIED)[2], atol=0.02)


@pytest.mark.slow
@pytest.mark.usefixtures("quick_warp")
@pytest.mark.parametrize("backend", ["mjx", "warp"])
@pytest.mark.parametrize("name", ["gymnasium:ant.xml", HUMANOID])
def test_a_robot_lands_on_a_device_as_on_mujoco(backend, name):
    robot, played = darlei.read_robot(name), {}
    for each in ("mujoco", backend):
        env = darlei.gymnasium_env(robot, physics=Physics(each))
        env.reset(seed=0)
        played[each] = [env.step(np.full(env.action_space.shape, 0.05))[0][0] for _ in range(15)]
    np.testing.assert_allclose(played[backend], played["mujoco"], atol=0.01)


def test_on_mjx_all_variants_of_a_robot_share_one_program(ant):
    other = ant.with_factors({name: 2 if "aux" in name else 0.6 for name in ant.factors})
    one, two = (jax.tree.structure(MjxBackend.of(world_spec(body), 2)) for body in (ant, other))
    assert one == two


@pytest.mark.parametrize(
    ("binding", "named"),
    [
        ("Changes.masses = []", "at least one value"),
        ("Changes.delays = [-1]", "Changes.delays must be"),
        ("Changes.frictions = [0.5, 1]", "Arena.radius must be None"),
        ("Design.parameters = [('mass', 'torso', 0.5, 2)]", "needs Design.robot"),
    ],
)
def test_settings_that_cannot_work_are_refused(binding, named):
    with pytest.raises(darlei.InputError, match=named):
        darlei.from_gin("gin_configs/darlei/paper.gin", binding)
