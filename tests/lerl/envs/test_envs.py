import dataclasses
import functools
import subprocess
import sys

import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lerl
from lerl.common.errors import InputError
from lerl.envs.opening import open_environment
from lerl.training.setup import set_up

DOPAMINES_ATARI = """
import sys, numpy as np
try:
    import cv2
except ImportError:
    sys.exit(77)
from lerl.algorithms.dopamine.imports import atari_lib
game = atari_lib.create_atari_environment('Asterix', sticky_actions=False)
frames, rewards, ended = [game.reset()], [], False
while not ended:
    frame, reward, ended, _ = game.step(len(rewards) // 7 % 9)
    frames.append(frame)
    rewards.append(reward)
np.savez(sys.argv[1], frames=np.array(frames)[..., 0], rewards=rewards)
"""


def play(game, first_frame, limit):
    frames, rewards = [first_frame], []
    while len(rewards) < limit:
        game.send(len(rewards) // 7 % 9)
        timestep = game.receive()
        frames.append(timestep.frame)
        rewards.append(timestep.reward)
        if timestep.terminated:
            break
    return np.array(frames), rewards


def test_an_atari_episode_is_dopamines_bit_for_bit(tmp_path):
    stock = subprocess.run([sys.executable, "-c", DOPAMINES_ATARI, tmp_path / "stock.npz"])
    if stock.returncode == 77:
        pytest.skip("Dopamine's preprocessing needs OpenCV, and so libGL")
    expected = np.load(tmp_path / "stock.npz")
    game = lerl.create_atari_environment("Asterix", sticky_actions=False)
    frames, rewards = play(game, game.reset(seed=0), limit=5000)
    assert rewards == expected["rewards"].tolist()
    assert max(rewards) > 1
    # The last frame follows the end of the game, and is never stored.
    assert_array_equal(frames[:-1], expected["frames"][:-1])


def test_a_second_atari_episode_starts_as_the_first_did():
    game = lerl.create_atari_environment("Asterix", sticky_actions=False)
    first, _ = play(game, game.reset(seed=0), limit=5000)
    second, _ = play(game, game.reset(), limit=5000)
    assert_array_equal(first, second)


def test_an_atari_seed_decides_all_that_follows():
    game = lerl.create_atari_environment("ALE/asterix-v5")
    first, other, again = (play(game, game.reset(seed), 150)[0] for seed in (1, 2, 1))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("name", ["CartPole-v0", "Acrobot-v1", "MountainCar-v0"])
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_a_compiled_twin_steps_as_gymnasium_does_and_has_no_time_limit(name):
    ours = lerl.create_gym_environment(*name.split("-"))
    stock = gymnasium.make(name).unwrapped
    step, random = jax.jit(ours.step), np.random.default_rng(0)
    env_state, _ = ours.start(jax.random.PRNGKey(0))
    for _ in range(600):
        fields = {key: value for key, value in vars(env_state.state).items() if key != "time"}
        stock.reset()
        stock.state = np.array(list(fields.values()), float)
        action = int(random.integers(ours.spec.num_actions))
        frame, reward, terminal, _, _ = stock.step(action)
        env_state, timestep = step(env_state, action)
        assert_allclose(timestep.frame, frame, atol=1e-4)
        assert (timestep.reward, timestep.terminated, timestep.truncated) == (
            reward,
            terminal,
            False,
        )
        if terminal:
            env_state, _ = ours.restart(env_state)


def random_episodes(game, count, limit):
    def episode(seed):
        def step(env_state, action):
            env_state, timestep = game.step(env_state, action)
            return env_state, (
                timestep.reward,
                timestep.terminated | timestep.truncated,
                env_state.last_action,
            )

        actions = jax.random.randint(jax.random.PRNGKey(seed + count), (limit,), 0, 6)
        return actions, *jax.lax.scan(step, game.start(jax.random.PRNGKey(seed))[0], actions)[1]

    return jax.device_get(jax.jit(jax.vmap(episode))(jnp.arange(count)))


def test_minatar_plays_as_the_minatar_package_does():
    import minatar

    game = lerl.create_minatar_env("Breakout")
    assert (game.spec.num_actions, game.spec.frame_shape) == (6, (10, 10, 4))
    asked, rewards, ends, taken = random_episodes(game, 3000, 100)
    # A repeat shows unless the new action is the same, as one in six is.
    assert (asked != taken).mean() == pytest.approx(0.1 * 5 / 6, abs=0.003)
    ours = np.sum(rewards * (np.cumsum(ends, axis=1) - ends == 0), axis=1).mean()

    stock, random, total = minatar.Environment("breakout"), np.random.default_rng(0), 0
    stock.seed(0)
    for _ in range(3000):
        stock.reset()
        terminal = False
        while not terminal:
            reward, terminal = stock.act(random.integers(6))
            total += reward
    assert ours == pytest.approx(total / 3000, abs=0.06)


def test_asterix_keeps_its_entities_and_its_pace_late_in_the_game():
    from minatar.environments.asterix import Env

    game, stock = lerl.create_minatar_env("asterix"), Env()
    stock.random = np.random.RandomState(0)
    step, (env_state, _), crowded = jax.jit(game.step), game.start(jax.random.PRNGKey(0)), 0
    for _ in range(1500):
        rows = [[*entity, 1] if entity else [0] * 5 for entity in stock.entities]
        crowded += all(stock.entities)
        env_state = env_state._replace(
            state=env_state.state.replace(entities=np.array(rows, np.int32))
        )
        env_state, timestep = step(env_state, 0)
        assert (timestep.reward, timestep.terminated) == stock.act(0)
        stock.terminal = False
        state = jax.device_get(env_state.state)
        assert state.entities[:, 4].sum() == sum(map(bool, stock.entities))
        assert (state.move_speed, state.spawn_speed) == (stock.move_speed, stock.spawn_speed)
    assert crowded > 20


def test_only_freeway_has_a_clock():
    for name, terminal in [("freeway", [False, True]), ("breakout", [False, False])]:
        game = lerl.create_minatar_env(name)
        env_state, _ = jax.jit(game.start)(jax.random.PRNGKey(0))
        env_state = env_state._replace(state=env_state.state.replace(time=jnp.int32(2499)))
        _, timesteps = jax.lax.scan(game.step, env_state, jnp.zeros(2, jnp.int32))
        assert (timesteps.terminated.tolist(), timesteps.truncated.tolist()) == (
            terminal,
            [False, False],
        )


def test_a_gymnasium_environment_with_a_numbered_state_and_its_own_limit():
    game = open_environment(lambda: gymnasium.make("FrozenLake-v1", max_episode_steps=1))
    assert game.reset(0).tolist() == [1] + [0] * 15
    game.send(0)
    timestep = game.receive()
    assert (timestep.terminated, timestep.truncated) == (False, True)


def test_a_missing_box2d_is_asked_for_by_name(monkeypatch):
    for module in [name for name in sys.modules if name.startswith("gymnasium.envs.box2d")]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, "Box2D", None)
    with pytest.raises(InputError, match=r"LunarLander-v3 needs Box2D.*pip install box2d"):
        lerl.create_gym_environment("LunarLander", "v2")


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (functools.partial(lerl.create_atari_environment, "Asterics"), "Asteroids or Asterix"),
        (functools.partial(lerl.create_atari_environment, "Joust"), "'Joust', which is not known"),
        (functools.partial(lerl.create_minatar_env, "pong"), "Choose from asterix, breakout"),
        (functools.partial(lerl.create_gym_environment, "CartPol"), "Did you mean CartPole-v0"),
        (functools.partial(lerl.create_gym_environment, "Pendulum", "v1"), "continuous.*'sac'"),
        (functools.partial(gymnax.make, "Pendulum-v1"), "continuous.*'sac'"),
        (functools.partial(lerl.create_gym_environment, "ALE/Pong", "v5"), "create_atari_env"),
        (dict, "must return a Gymnasium or gymnax environment, not dict"),
    ],
)
def test_an_environment_that_cannot_be_played_is_named(create, message):
    with pytest.raises(InputError, match=message):
        set_up(lerl.Experiment(create))


def test_breakout_keeps_in_step_with_minatar_under_good_play():
    from minatar.environments.breakout import Env

    game = dataclasses.replace(lerl.create_minatar_env("breakout"), repeat_probability=0.0)
    start, step, stock = jax.jit(game.start), jax.jit(game.step), Env()
    random, total = np.random.default_rng(0), 0
    for seed in range(30):
        env_state, frame = start(jax.random.PRNGKey(seed))
        stock.reset()
        while not np.array_equal(frame, stock.state()):  # The ball starts on either side.
            stock.reset()
        for _ in range(500):
            toward_ball = [1, 0, 3][np.sign(stock.ball_x - stock.pos) + 1]
            action = toward_ball if random.random() < 0.95 else int(random.integers(6))
            env_state, timestep = step(env_state, action)
            assert (timestep.reward, timestep.terminated) == stock.act(action)
            assert_array_equal(timestep.frame, stock.state())
            total += timestep.reward
            if timestep.terminated:
                break
    assert total > 100


@pytest.mark.parametrize(
    ("first", "share"), [(2, 1 - 0.9 * 0.6), (0, 0.1)], ids=["a move", "the no-op"]
)
def test_dopamines_sticky_actions_come_on_top_of_minatars(first, share):
    game = lerl.create_minatar_env("freeway", sticky_actions=True, action_repeat_probability=0.4)

    def second_action(seed):
        env_state = game.step(game.start(jax.random.PRNGKey(seed))[0], np.int32(first))[0]
        env_state = env_state._replace(last_action=np.int32(first))
        return game.step(env_state, np.int32(4))[0].last_action

    repeated = jax.jit(jax.vmap(second_action))(np.arange(4000)) == first
    assert repeated.mean() == pytest.approx(share, abs=0.025)
