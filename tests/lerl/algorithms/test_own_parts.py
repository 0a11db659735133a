"""A loss, targets, an optimiser and exploration of one's own, on a table of Q-values."""

import dataclasses
import functools
import runpy

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Discrete
from numpy.testing import assert_allclose

import lerl
from lerl.algorithms import Context, Rollout
from lerl.algorithms.dopamine.agent import Update
from lerl.envs import Spec
from lerl.replay import Batch
from tests.lerl.algorithms.test_agents import CASES, learner_for
from tests.processes import REPOSITORY

KEY = jax.random.PRNGKey(0)
ONLINE, TARGET = np.float32([[1, 0], [2, 5]]), np.float32([[3, 3], [4, 1]])
# From state 0 to state 1, by each action. The second step ends its episode.
STATES = np.float32([[1, 0], [1, 0]])[..., None]
BATCH = Batch(STATES, np.array([0, 1]), 1 - STATES, np.float32([1, 2]), np.float32([0, 1]), None)


class Table(nn.Module):
    num_actions: int

    @nn.compact
    def __call__(self, state):
        table = self.param("table", nn.initializers.zeros, (2, 2))
        return lerl.networks.DQNNetworkType(state.reshape(-1) @ table)


def example(module, name):
    return runpy.run_path(str(REPOSITORY / f"examples/lerl/{module}.py"))[name]


def bound(agent, num_envs=1):
    spec = Spec("table", "vector", (2,), np.dtype(np.float32), Discrete(2))
    context = Context(spec, num_envs, lerl.Optimizer(learning_rate=0.1), lerl.Replay())
    agent = dataclasses.replace(agent, network=Table, gamma=0.5).bind(context)
    online, target = ({"params": {"table": jnp.array(table)}} for table in (ONLINE, TARGET))
    return agent, agent.init(KEY)._replace(online=online, target=target)


def update(agent):
    agent, member = bound(agent)
    state, loss = jax.jit(agent.update)(member, BATCH, KEY)
    return Update(state.online, state.optimizer_state, loss)


def test_the_examples_targets():
    def targets(agent):
        agent, member = bound(agent)
        q = lambda params, states: states[..., 0] @ params["params"]["table"]  # noqa: E731
        return agent.targets(q, member, BATCH)

    assert_allclose(targets(lerl.DQN()), [1 + 0.5 * 4, 2])
    assert_allclose(targets(example("double_dqn", "DoubleDQN")()), [1 + 0.5 * 1, 2])
    munchausen = example("munchausen_dqn", "MunchausenDQN")(tau=1.0, alpha=0.9)
    chances, bonus = jax.nn.softmax(TARGET[1]), 0.9 * np.log(0.5)
    soft_value = np.sum(chances * (TARGET[1] - np.log(chances)))
    assert_allclose(targets(munchausen), [1 + bonus + 0.5 * soft_value, 2 + bonus], rtol=1e-5)


class Unchanged(lerl.DQN):
    def targets(self, q, member, batch):
        return super().targets(q, member, batch)


@pytest.mark.parametrize("loss_type", ["mse", "huber"])
def test_with_dqns_own_targets_the_update_is_dopamines(loss_type):
    ours, theirs = (
        update(kind(loss_type=loss_type, optimizer="sgd")) for kind in (Unchanged, lerl.DQN)
    )
    jax.tree.map(assert_allclose, ours, theirs)


def test_a_loss_and_an_optimiser_of_ones_own():
    """The predictions 1 and 0 are both 2 short of their targets."""
    optimizer = functools.partial(optax.sgd, momentum=0.5, nesterov=True)
    result = update(lerl.DQN(loss_type=lambda ours, aim: 3 * (aim - ours), optimizer=optimizer))
    assert result.loss == 6
    assert_allclose(result.online["params"]["table"] - ONLINE, [[0.225, 0.225], [0, 0]], atol=1e-6)
    with pytest.raises(lerl.InputError, match=r"sgd\.learning_rate cannot be bound"):
        update(lerl.DQN(optimizer=functools.partial(optax.sgd, learning_rate=1)))


def test_pqn_takes_an_optimiser_at_its_own_learning_rate():
    sizes = {"num_steps": 1, "num_epochs": 1, "num_minibatches": 1}
    agent, member = bound(lerl.PQN(optimizer=optax.sgd, learning_rate=0.25, **sizes))
    ends, state = np.ones((1, 1), bool), STATES[None, :1]
    rollout = Rollout(state, 0 * ends, 3.0 * ends, ends, ~ends, state[..., 0], 0 * ends, 0.0 * ends)
    table = jax.jit(agent.train)(member, rollout)[0].online["params"]["table"]
    assert_allclose(table - ONLINE, [[0.25 * (3 - 1), 0], [0, 0]], atol=1e-6)


@pytest.mark.parametrize("kind", [lerl.DQN, lerl.PQN])
def test_exploration_of_ones_own_chooses_in_training_only(kind):
    def worst_while_exploring(key, q_values, epsilon):
        return jnp.where(epsilon > 0.5, q_values.argmin(), q_values.argmax())

    agent, member = bound(kind(exploration_fn=worst_while_exploring, epsilon_eval=0), num_envs=2)
    act, both = jax.jit(agent.act, static_argnums=2), np.eye(2, dtype=np.float32)[..., None]
    assert act(member, both, False)[1].tolist() == [1, 0]
    assert act(member._replace(steps=jnp.int32(10**8)), both, False)[1].tolist() == [0, 1]
    assert act(member, both[:1], True)[1].tolist() == [0]


def test_pqns_optimiser_is_built_at_its_real_rate_and_from_the_founders_real_weights():
    def clipped(learning_rate):
        keeps_weights = optax.GradientTransformation(lambda p: p, lambda step, p, _: (step, p))
        return optax.chain(keeps_weights, optax.sgd(learning_rate), optax.clip(0.5))

    agent, member = bound(lerl.PQN(optimizer=clipped, learning_rate=0.25))
    member = agent.with_weights(member, member.online)
    assert_allclose(jax.tree.leaves(member.optimizer_state), [ONLINE])
    direction = agent._optimizer.update(member.online, member.optimizer_state, member.online)[0]
    assert_allclose(0.25 * direction["params"]["table"], [[0.25, 0], [0.5, 0.5]])


@pytest.mark.parametrize("name", ["full_rainbow", "iqn"])
def test_exploration_of_ones_own_sees_the_networks_own_randomness(name):
    kind, _, network, shape, settings = CASES[name]
    agent = kind(exploration_fn=lambda key, q_values, epsilon: q_values[0], **settings)
    agent, states = learner_for(agent, network, shape), np.full((2, *shape, 2), 99, "f")
    first, second = jax.jit(lambda key: agent.act(agent.init(key), states, False)[1])(KEY)
    assert first != second


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss_type": lambda error: error}, "DQN, with your loss_type, cannot train"),
        ({"exploration_fn": lambda key, q, epsilon: epsilon}, "an action must be an integer"),
        ({"optimizer": functools.partial(optax.noisy_sgd, key=0)}, "cannot be saved"),
    ],
)
def test_a_part_that_cannot_work_is_named_before_anything_is_written(settings, message, tmp_path):
    create = functools.partial(lerl.create_gym_environment, "CartPole")
    with pytest.raises(lerl.InputError, match=message):
        lerl.run_experiment(lerl.Experiment(create, agent=lerl.DQN(**settings)), tmp_path / "run")
    assert not (tmp_path / "run").exists()
