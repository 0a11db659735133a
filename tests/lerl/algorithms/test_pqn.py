"""PQN's returns worked out by hand, and its update beside a slow one."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Discrete
from numpy.testing import assert_allclose

import lerl
from lerl.algorithms import Context
from lerl.algorithms.pqn import lambda_returns
from lerl.envs import Spec
from lerl.networks import MotionNetwork, PQNDenseNetwork

KEY = jax.random.PRNGKey(0)
SMALL = functools.partial(PQNDenseNetwork, hidden_units=8, num_layers=1)


def bound(kind="vector", shape=(2,), num_envs=2, **settings):
    spec = Spec("test", kind, shape, np.dtype(np.float32), Discrete(3))
    return lerl.PQN(**settings).bind(Context(spec, num_envs, None, lerl.Replay()))


def test_lambda_returns_by_hand():
    # Three environments: one that goes on, one that terminates at step 1, one truncated there.
    rewards, values = np.tile([[1.0], [2], [4]], 3), np.tile([[8.0], [16], [32]], 3)
    ends = np.array([[0, 0, 0], [0, 1, 2], [0, 0, 0]])
    returns = lambda_returns(rewards, values, ends == 1, ends == 2, gamma=0.5, lambda_=0.25)
    # 4 + 32/2 = 20. Then 2 + (12 + 20/4)/2, or 2, or 2 + 16/2. Then 1 + (6 + that/4)/2.
    assert_allclose(returns, [[5.3125, 4.25, 5.25], [10.5, 2, 10], [20, 20, 20]])


def test_training_equals_a_slow_reference():
    settings = {"gamma": 0.9, "lambda_": 0.6, "reward_scale": 2.0, "max_gradient_norm": 0.5}
    rates = {"learning_rate": 0.01, "anneal_steps": 40}
    pqn = bound(network=SMALL, num_steps=4, num_epochs=8, num_minibatches=1, **settings, **rates)
    chance = np.random.default_rng(0)
    frames = chance.normal(size=(5, 2, 2)).astype("f")
    terminated, truncated = np.zeros((2, 4, 2), bool)
    terminated[1, 0] = truncated[2, 1] = True
    # Where an episode ends, the step leads to a frame that nobody acts on.
    next_frames = np.where((terminated | truncated)[..., None], 5 + frames[1:], frames[1:])
    actions, rewards = chance.integers(3, size=(4, 2)), chance.normal(size=(4, 2)).astype("f")
    state = jax.jit(pqn.init)(KEY)._replace(
        steps=jnp.int32(18), hyperparameters={"learning_rate": 2 * pqn.learning_rate}
    )
    seen = frames[:4, ..., None]
    values = jax.jit(jax.vmap(lambda batch: pqn.act(state, batch, False)[2]))(seen)
    steps = actions, rewards, terminated, truncated, next_frames, 0 * actions
    trained, loss = jax.jit(pqn.train)(state, lerl.Rollout(seen, *steps, values))

    network = SMALL(num_actions=3)
    q_values = jax.jit(lambda params, frame: network.apply(params, frame).q_values)

    def target(step, env):
        future = q_values(state.online, next_frames[step, env]).max()
        if step < 3 and not truncated[step, env]:
            future = 0.4 * future + 0.6 * target(step + 1, env)
        return 2 * rewards[step, env] + 0.9 * future * (not terminated[step, env])

    targets = {place: float(target(*place)) for place in np.ndindex(4, 2)}

    def slow_loss(params):
        errors = [q_values(params, frames[at])[actions[at]] - y for at, y in targets.items()]
        return jnp.mean(jnp.stack(errors) ** 2) / 2

    # The rollout began at step 10 of 40, and the member's factor is 2.
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.radam(0.01 * 0.75 * 2))

    @jax.jit
    def slow_update(params, moments):
        loss, gradients = jax.value_and_grad(slow_loss)(params)
        updates, moments = optimizer.update(gradients, moments)
        return optax.apply_updates(params, updates), moments, loss

    params, moments, losses = state.online, optimizer.init(state.online), np.zeros(8)
    for epoch in range(8):
        params, moments, losses[epoch] = slow_update(params, moments)
    assert losses[-1] < 0.95 * losses[0]
    assert_allclose(loss, losses.mean(), rtol=1e-4)
    jax.tree.map(functools.partial(assert_allclose, atol=1e-5), trained.online, params)


def test_each_environment_explores_by_itself_on_a_schedule_in_steps():
    pqn = bound(network=SMALL, num_envs=4096, epsilon_train=0.2, epsilon_decay_period=100)
    assert_allclose(
        pqn.epsilon_of(lerl.MemberState(*[None] * 4, np.array([0, 50, 100, 900]))),
        [1, 0.6, 0.2, 0.2],
        rtol=1e-6,
    )
    state, seen = jax.jit(pqn.init)(KEY)._replace(steps=jnp.int32(50)), np.ones((4096, 2, 1), "f")
    greedy = jax.jit(pqn.q_values)(state.online, seen[0]).argmax()
    for eval_mode, epsilon in ((False, 0.6), (True, 0.001)):
        _, actions, _ = jax.jit(pqn.act, static_argnums=2)(state, seen, eval_mode)
        assert np.mean(actions != greedy) == pytest.approx(epsilon * 2 / 3, abs=0.02)


@pytest.mark.parametrize(
    ("kind", "shape", "weights", "convolutions"),
    [
        # Kernels, then a bias and LayerNorm's two for each hidden unit, then the output's biases.
        ("vector", (4,), 256 * (4 + 256 + 3) + 3 * 512 + 3, 0),
        ("minatar", (10, 10, 4), 36 * 16 + 128 * (1024 + 3) + 3 * 144 + 3, 1),
        ("atari", (84, 84), 256 * 32 + 64 * (512 + 576) + 512 * (3136 + 3) + 3 * 672 + 3, 3),
    ],
)
def test_the_default_networks_are_the_authors(kind, shape, weights, convolutions):
    pqn = bound(kind, shape)
    assert sum(leaf.size for leaf in jax.tree.leaves(pqn.weight_shapes())) == weights
    # A layer's LayerNorm belongs to the same units, and so follows it through a crossover.
    layers = [f"conv_{n}" for n in range(convolutions)] or ["dense_0"]
    assert {layer.partition("/")[0] for layer in pqn.perception()} == set(layers)
    assert len(pqn.perception()) == 2 * len(layers)


def test_the_motion_network_is_two_convolutions_of_motion_and_contrast():
    network = MotionNetwork(num_actions=3, patch_features=4, block_features=5, hidden_units=6)
    frames = np.random.default_rng(0).integers(256, size=(24, 12, 4), dtype=np.uint8)
    variables = jax.jit(network.init)(KEY, frames)
    params = jax.device_get(variables["params"])

    cells = frames.reshape(12, 2, 6, 2, 4).mean(axis=(1, 3)).reshape(4, 3, 2, 3, 4) / 255
    newest = cells[..., 3:]
    contrast = newest - newest.mean(axis=(1, 3), keepdims=True)
    inputs = np.concatenate([8 * np.diff(cells), 4 * contrast], axis=-1)
    x = np.maximum(np.einsum("yrxck,rckf->yxf", inputs, params["Conv_0"]["kernel"]), 0)
    x = np.einsum("yrxck,rckf->yxf", x.reshape(2, 2, 1, 2, 4), params["Conv_1"]["kernel"])
    x = np.maximum(x, 0).ravel() @ params["Dense_0"]["kernel"]
    expected = np.maximum((x - x.mean()) / x.std(), 0) @ params["Dense_1"]["kernel"]
    assert_allclose(jax.jit(network.apply)(variables, frames).q_values, expected, atol=1e-5)
