"""Each agent beside Dopamine's own class, which is given the same weights and the same batch."""

import dataclasses
import functools
import types

import gin
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from numpy.testing import assert_allclose

from lerl.algorithms import Context
from lerl.algorithms import dopamine as agents
from lerl.algorithms.dopamine import Optimizer
from lerl.algorithms.dopamine import imports as theirs
from lerl.algorithms.dopamine.imports import minatar_env, networks
from lerl.common.errors import InputError
from lerl.envs import Spec
from lerl.networks import ClassicControlImplicitQuantileNetwork
from lerl.population import take
from lerl.replay import Batch, Replay

KEY = jax.random.PRNGKey(1)
ACTIONS, BATCH = 3, 4
COMMON = {"gamma": 0.9, "update_horizon": 2, "epsilon_train": 0.3, "epsilon_decay_period": 1}
SMALL_DQN = functools.partial(networks.ClassicControlDQNNetwork, hidden_units=8)
SMALL_C51 = functools.partial(networks.ClassicControlRainbowNetwork, hidden_units=8)
IMAGE = (12, 12)
# Ours, Dopamine's, the network, the observation's shape, and further settings of both.
CASES = {
    "dqn": (agents.DQN, theirs.dqn_agent.JaxDQNAgent, SMALL_DQN, (4,), {"loss_type": "huber"}),
    "c51": (
        agents.Rainbow,
        theirs.rainbow_agent.JaxRainbowAgent,
        SMALL_C51,
        (4,),
        {"replay_scheme": "uniform", "num_atoms": 7, "vmin": -1.0, "vmax": 3.0},
    ),
    "rainbow": (agents.Rainbow, theirs.rainbow_agent.JaxRainbowAgent, SMALL_C51, (4,), {}),
    "iqn": (
        agents.ImplicitQuantile,
        theirs.implicit_quantile_agent.JaxImplicitQuantileAgent,
        networks.ImplicitQuantileNetwork,
        IMAGE,
        {"kappa": 0.5, "num_tau_samples": 3, "num_tau_prime_samples": 5, "double_dqn": True},
    ),
    "quantile": (
        agents.Quantile,
        theirs.quantile_agent.JaxQuantileAgent,
        minatar_env.MinatarQuantileNetwork,
        (4, 4),
        {"kappa": 0.5, "num_atoms": 5},
    ),
    "full_rainbow": (
        agents.FullRainbow,
        theirs.full_rainbow_agent.JaxFullRainbowAgent,
        networks.FullRainbowNetwork,
        IMAGE,
        {"num_atoms": 5},
    ),
}


def learner_for(agent, network, shape, **optimizer):
    spec = Spec("test", "vector", shape, np.dtype(np.float32), Discrete(ACTIONS))
    context = Context(spec, 1, Optimizer(**optimizer), Replay())
    return dataclasses.replace(agent, network=network, stack_size=2).bind(context)


class OneBatchReplay:
    add_count = 10**6

    def __init__(self, batch, probabilities):
        self.batch, self.probabilities, self.priorities = batch, probabilities, None

    def sample(self, with_sample_metadata):
        states, actions, next_states, rewards, terminals, *_ = self.batch
        elements = types.SimpleNamespace(
            state=states,
            action=actions,
            next_state=next_states,
            reward=rewards,
            is_terminal=terminals,
        )
        return elements, types.SimpleNamespace(keys=None, probabilities=self.probabilities)

    def update(self, keys, priorities):
        self.priorities = priorities


@pytest.fixture(autouse=True)
def _forget_gin_bindings():
    yield
    gin.clear_config()


@pytest.mark.parametrize("name", CASES)
def test_an_update_and_actions_equal_dopamines(name, monkeypatch):
    ours, stock_class, network, shape, settings = CASES[name]
    agent = ours(min_replay_history=0, **COMMON, **settings)
    learner = learner_for(agent, network, shape)
    random = np.random.default_rng(0)
    probabilities = np.array([0.01, 0.04, 0.16, 0.04], np.float32)
    batch = Batch(
        states=random.uniform(0, 255 if shape == IMAGE else 1, (BATCH, *shape, 2)).astype("f"),
        actions=np.array([0, 2, 1, 2]),
        next_states=random.uniform(0, 255 if shape == IMAGE else 1, (BATCH, *shape, 2)).astype("f"),
        rewards=np.array([1, -1, 0.5, 0], "f"),
        terminals=np.array([0, 1, 0, 0], "f"),
        weights=np.array([1, 0.5, 0.25, 0.5] if agent.is_prioritised else [1] * 4, "f"),
    )
    members = jax.jit(jax.vmap(learner.init))(jax.random.split(KEY))
    members = members._replace(target=jax.tree.map(lambda leaf: leaf[::-1], members.online))
    updates = jax.jit(jax.vmap(learner.update, in_axes=(0, None, None)))(members, batch, KEY)
    member, (update, losses) = take(members, 1), take(updates, 1)

    def build(stock):
        stock.optimizer = theirs.dqn_agent.create_optimizer()
        stock.online_params, stock.target_network_params = member.online, member.target
        stock.optimizer_state = stock.optimizer.init(member.online)

    replay = OneBatchReplay(batch, probabilities)
    monkeypatch.setattr(stock_class, "_build_replay_buffer", lambda _: replay)
    monkeypatch.setattr(stock_class, "_build_networks_and_optimizer", build)
    common = COMMON | {"observation_shape": shape, "stack_size": 2, "min_replay_history": 0}
    if name == "full_rainbow":
        for parameter, value in common.items():
            gin.bind_parameter(f"JaxDQNAgent.{parameter}", value)
        common = {}
    stock = stock_class(ACTIONS, network=network, **common, **settings)
    # Dopamine 4.1.2 overwrites the scheme with 'uniform'.
    stock._replay_scheme = "prioritized" if agent.is_prioritised else "uniform"
    stock._rng, stock.training_steps = KEY, 4
    stock._train_step()

    def assert_same_step(new, stock_new, old):
        assert abs(stock_new - old).max() > 1e-6
        assert_allclose(new - old, stock_new - old, atol=2e-7)

    jax.tree.map(assert_same_step, update.online, stock.online_params, member.online)
    if agent.is_prioritised:
        assert_allclose(np.sqrt(losses + 1e-10), replay.priorities, rtol=1e-5)

    monkeypatch.setattr(stock_class, "_train_step", lambda _: None)
    member = member._replace(online=stock.online_params, key=stock._rng, steps=jnp.int32(5))
    act = jax.jit(learner.act, static_argnums=2)
    for frame in np.tile(batch.states[..., 0], (5,) + (1,) * len(shape)):
        expected = stock.begin_episode(frame)
        member, (action,), _ = act(member, stock.state.astype("f")[None], False)
        assert action == expected


@pytest.mark.parametrize("name", CASES)
def test_every_agent_has_a_q_value_for_each_action(name):
    ours, _, network, shape, settings = CASES[name]
    learner = learner_for(ours(**settings), network, shape)
    found = jax.eval_shape(learner.q_values, learner.weight_shapes(), learner.blank_observation())
    assert found.shape == (ACTIONS,)


@pytest.mark.parametrize("name", ["dqn", "rainbow"])
def test_the_greedy_action_has_the_highest_q_value(name):
    ours, _, network, shape, settings = CASES[name]
    learner = learner_for(ours(epsilon_eval=0, **settings), network, shape)

    @jax.jit
    @jax.vmap
    def actions(key):
        member, state = (
            learner.init(key),
            jax.random.uniform(key, learner.blank_observation().shape),
        )
        best = learner.q_values(member.online, state).argmax()
        return best, learner.select_action(member, state, True)[1]

    best, chosen = actions(jax.random.split(KEY, 8))
    assert best.tolist() == chosen.tolist()
    assert len(set(best.tolist())) > 1


@pytest.mark.parametrize("name", ["adam", "rmsprop", "sgd"])
def test_a_members_own_learning_rate_equals_that_setting(name):
    states = np.random.default_rng(0).random((2, BATCH, 4, 2), np.float32)
    ones = np.ones(BATCH, np.float32)
    batch = Batch(states[0], np.array([0, 2, 1, 2]), states[1], ones, 0 * ones, ones)

    def learned(rate, factor):
        learner = learner_for(agents.DQN(optimizer=name), SMALL_DQN, (4,), learning_rate=rate)
        member, update = (
            learner.init(KEY)._replace(hyperparameters=factor and {"learning_rate": factor * rate}),
            jax.jit(learner.update),
        )
        for _ in range(3):
            member, _ = update(member, batch, KEY)
        return member.online

    same = functools.partial(assert_allclose, atol=1e-6)
    jax.tree.map(same, learned(0.01, jnp.float32(2.5)), learned(0.025, None))


def test_a_lowest_value_of_zero_counts():
    assert agents.Rainbow(vmin=0, vmax=2, num_atoms=3).support.tolist() == [0, 1, 2]
    assert agents.Rainbow(vmax=2, num_atoms=3).support.tolist() == [-2, 0, 2]


CONVOLUTIONS = {"Conv_0", "Conv_1", "Conv_2"}


@pytest.mark.parametrize(
    ("agent", "network", "shape", "perception"),
    [
        (agents.DQN(), networks.NatureDQNNetwork, IMAGE, CONVOLUTIONS),
        (agents.ImplicitQuantile(), networks.ImplicitQuantileNetwork, IMAGE, CONVOLUTIONS),
        (agents.FullRainbow(), networks.FullRainbowNetwork, IMAGE, CONVOLUTIONS),
        (agents.DQN(), SMALL_DQN, (4,), {"layers_0"}),
        (
            agents.ImplicitQuantile(),
            ClassicControlImplicitQuantileNetwork,
            (4,),
            {"Dense_0"},
        ),
        (agents.DQN(), functools.partial(networks.JaxFourierDQNNetwork, min_vals=0.0), (1,), set()),
    ],
)
def test_the_default_perception(agent, network, shape, perception):
    assert learner_for(agent, network, shape).perception() == perception


def test_a_named_perception():
    learner = learner_for(agents.DQN(), SMALL_DQN, (4,))
    assert learner.perception(["layers_0", "layers_1"]) == {"layers_0", "layers_1"}
    with pytest.raises(InputError, match="layers are final_layer, layers_0, layers_1"):
        learner.perception(["layers"])
    impala = learner_for(agents.DQN(), networks.ImpalaDQNNetwork, IMAGE)
    assert impala.perception(["encoder"]) == impala.perception()
