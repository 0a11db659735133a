import runpy
import warnings
from pathlib import Path
from xml.etree import ElementTree

import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import darlei
from darlei.config import to_gin
from darlei.morphology.importing import read_founder
from darlei.physics.world import world_spec

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.mark.parametrize(("task", "size"), [("flat", 132), ("push_box", 138)])
def test_the_gymnasium_environment_passes_its_checker(task, size, quadruped, tmp_path):
    (tmp_path / "body.xml").write_text(world_spec(quadruped).to_xml())
    env = darlei.gymnasium_env(tmp_path / "body.xml", darlei.Task(task))
    assert (env.observation_space.shape, env.action_space.shape) == ((size,), (8,))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*infinity")  # As with Gymnasium's own MuJoCo tasks.
        check_env(env, skip_render_check=True)


def test_a_fall_terminates_with_its_own_observation_and_the_clock_truncates(quadruped):
    def last_step(env):
        env.reset(seed=0)
        env.action_space.seed(0)
        for length in range(1, 1000):
            observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            if terminated or truncated:
                return length, observation[0], reward, terminated, truncated

    length, height, *rest = last_step(darlei.gymnasium_env(quadruped))
    assert (height < 0.3, *rest) == (True, -2, True, False)
    brief = darlei.gymnasium_env(quadruped, darlei.Task(episode_steps=5))
    length, _, reward, *ends = last_step(brief)
    assert (length, reward > -2, ends) == (5, True, [False, True])
    with pytest.raises(ValueError, match=r"\(8,\)"):
        brief.step(np.zeros(20))


@pytest.mark.parametrize("backend", ["mujoco", pytest.param("mjx", marks=pytest.mark.slow)])
def test_the_brax_environment_gives_under_vmap_what_it_gives_alone(quadruped, backend):
    env = darlei.brax_env(quadruped, physics=darlei.Physics(backend))
    keys = jax.random.split(jax.random.key(0), 3)
    assert (env.observation_size, env.action_size, env.backend) == (132, 8, backend)

    def two_steps(key):
        action = jax.random.normal(key, (8,))
        return env.step(env.step(env.reset(key), action), action)

    together, alone = jax.jit(jax.vmap(two_steps))(keys), jax.jit(two_steps)(keys[2])
    np.testing.assert_allclose(together.obs[2], alone.obs, atol=1e-4)
    assert sum(alone.metrics.values()) == pytest.approx(alone.reward)


@pytest.mark.slow
def test_braxs_own_ppo_learns_the_task():
    example = runpy.run_path(Path(__file__).parents[2] / "examples/darlei/brax_ppo.py")
    untrained, trained = example["train"]()
    assert trained > 1.5 * untrained > 0


def test_render_shows_the_creature_and_follows_it(quadruped):
    env = darlei.gymnasium_env(quadruped)
    env.reset(seed=0)
    first = env.render()
    for _ in range(10):
        env.step(np.ones(8))
    for picture in (first, env.render()):
        red, _, blue = picture.astype(int).T
        assert (picture.shape, picture.dtype) == ((360, 640, 3), np.uint8)
        assert (blue - red > 60).sum() > 1000
    assert (first != env.render()).any(axis=-1).sum() > 1000


def test_a_first_render_high_on_a_slope_shows_the_creature(quadruped):
    env = darlei.gymnasium_env(quadruped, darlei.Task("incline")).unwrapped
    env.reset(seed=0)
    uphill = env._episode.creatures.qpos + np.pad([20, 0, 20 * np.tan(np.radians(10))], (0, 24))
    env._episode = env._episode._replace(creatures=env._episode.creatures._replace(qpos=uphill))
    red, _, blue = env.render().astype(int).T
    assert (blue - red > 60).sum() > 500


def test_a_body_is_written_drawn_and_given_as_a_founder(quadruped, pogo, tmp_path):
    darlei.write_body(quadruped, tmp_path / "new" / "body.xml")
    assert darlei.read_body(tmp_path / "new" / "body.xml") == quadruped
    picture = ElementTree.fromstring(darlei.draw_body(quadruped)._repr_svg_())
    # A shadow, an outline and a fill for the head and for each limb.
    assert (picture.tag, len(picture)) == ("{http://www.w3.org/2000/svg}svg", 15)
    founders = darlei.Founders([pogo, tmp_path / "new" / "body.xml"])
    stored = darlei.from_gin([], to_gin(darlei.Experiment(founders=founders)).splitlines())
    assert list(map(read_founder, stored.founders.files)) == [pogo, quadruped]
    with pytest.raises(darlei.InputError, match="0 limbs"):
        darlei.write_body(darlei.Genotype(500, 500), tmp_path / "head.xml")
