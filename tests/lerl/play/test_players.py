import functools
import types

import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lerl
from lerl.agents.dopamine import dqn_agent, networks
from lerl.envs.compiled import SteppedByHost
from lerl.play import Players, set_up
from lerl.population import take
from lerl.replay.frames import CompressedFrames
from tests.lerl.reference import Step, transition

CARTPOLE = functools.partial(lerl.create_gym_environment, "CartPole")


def found(setup, size):
    return jax.jit(jax.vmap(setup.learner.init))(jax.random.split(jax.random.PRNGKey(0), size))


def two_iterations(create_environment, group_size):
    agent = lerl.Rainbow(
        network=functools.partial(networks.ClassicControlRainbowNetwork, hidden_units=8),
        num_atoms=5,
        stack_size=2,
        update_horizon=2,
        min_replay_history=10,
        update_period=3,
        target_update_period=7,
        epsilon_decay_period=50,
    )
    runner = lerl.Runner(max_steps_per_episode=17)
    experiment = lerl.Experiment(
        create_environment, agent, lerl.Optimizer(1e-3), lerl.Replay(64, 4), runner
    )
    setup = set_up(experiment)
    players, members = Players(setup, group_size), found(setup, 3)
    members, first = players.train(members, np.array([1, 2, 3]), 40)
    members, second = players.train(members, np.array([4, 5, 6]), 40)
    return jax.device_get((members, first, second, players.evaluate(members, np.arange(3), 20)))


@pytest.fixture(scope="module")
def compiled_one_by_one():
    return two_iterations(CARTPOLE, group_size=1)


@pytest.mark.parametrize(
    "create_environment",
    [CARTPOLE, lambda: SteppedByHost(CARTPOLE())],
    ids=["compiled", "host"],
)
def test_drivers_and_groupings_agree(compiled_one_by_one, create_environment):
    _, first, _, evaluation = compiled_one_by_one
    assert len(set(first.steps % 3)) > 1, "members must idle for this test to mean anything"
    assert first.updates.min() > 5
    assert evaluation.steps.min() >= 20
    together = two_iterations(create_environment, group_size=3)
    jax.tree.map(functools.partial(assert_allclose, atol=1e-4), together, compiled_one_by_one)


class Corridor(gymnasium.Env):
    """Deterministic. Episodes take 3, 5, 7, 9, 3, ... steps, and rewards need clipping."""

    observation_space = gymnasium.spaces.Box(-9, 9, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.episode = 0 if seed is not None else self.episode + 1
        self.time = 0
        return np.array([0.1, self.episode % 4]), {}

    def step(self, action):
        self.time += 1
        reward = [3.0, -0.5][(action + self.time) % 2]
        ended = self.time == 3 + 2 * (self.episode % 4)
        return np.array([self.time / 3, action]), reward, ended, False, {}


class SlowReplay:
    """Stores what Dopamine's agent gives it, and draws the times that it is told."""

    _sampling_distribution = None

    def __init__(self, draws):
        self.steps, self.episode, self.draws = [], 0, draws

    @property
    def add_count(self):
        return len(self.steps)

    def sample(self, with_sample_metadata):
        rows = [transition(self.steps, time, 2, 2, 0.9) for time in self.draws.pop(0)]
        columns = map(np.array, zip(*rows, strict=True))
        names = ("state", "action", "reward", "next_state", "is_terminal")
        return types.SimpleNamespace(**dict(zip(names, columns, strict=True))), None


class StockAgent(dqn_agent.JaxDQNAgent):
    def _build_replay_buffer(self):
        return None

    def _store_transition(self, frame, action, reward, terminal, episode_end=False):
        replay = self._replay
        replay.steps.append(Step(frame, action, reward, terminal, replay.episode))
        replay.episode += episode_end


def test_a_member_does_what_one_dopamine_agent_does(monkeypatch):
    settings = {
        "network": functools.partial(networks.ClassicControlDQNNetwork, hidden_units=8),
        "observation_shape": (2,),
        "stack_size": 2,
        "gamma": 0.9,
        "update_horizon": 2,
        "min_replay_history": 9,
        "update_period": 3,
        "target_update_period": 8,
        "epsilon_fn": dqn_agent.identity_epsilon,
        "epsilon_train": 0.0,
    }
    optimizer, runner = lerl.Optimizer(0.01), lerl.Runner(max_steps_per_episode=8)
    setup = set_up(
        lerl.Experiment(Corridor, lerl.DQN(**settings), optimizer, lerl.Replay(99, 4), runner)
    )
    members = found(setup, 1)

    stock, draws = StockAgent(2, **settings), []
    stock._replay, stock.optimizer = SlowReplay(draws), optimizer.create("adam")
    stock.online_params = stock.target_network_params = take(members.online, 0)

    def get(store, places, slots, get=CompressedFrames.get):
        draws.append(slots[0, :, 0, -1].tolist())
        return get(store, places, slots)

    monkeypatch.setattr(CompressedFrames, "get", get)
    players, corridor = Players(setup), Corridor()
    for _ in range(2):
        members, tally = players.train(members, np.array([0]), 30)
        steps, returns = 0, []
        while steps < 30:
            action = stock.begin_episode(corridor.reset(None if returns else 0)[0])
            returns.append(0)
            while True:
                frame, reward, terminal, _, _ = corridor.step(int(action))
                steps, returns[-1] = steps + 1, returns[-1] + reward
                if terminal or corridor.time == 8:
                    break
                action = stock.step(np.clip(reward, -1, 1), frame)
            stock.end_episode(np.clip(reward, -1, 1), terminal)
        assert (tally.steps, tally.episodes, tally.returns) == (steps, len(returns), sum(returns))

    assert draws == []
    assert_array_equal(members.steps, [stock.training_steps])
    same = functools.partial(assert_allclose, atol=1e-5)
    jax.tree.map(same, take(members.online, 0), stock.online_params)
    jax.tree.map(same, take(members.target, 0), stock.target_network_params)


def test_members_cannot_share_one_environment():
    corridor = Corridor()
    with pytest.raises(lerl.InputError, match="returns the same environment each time"):
        set_up(lerl.Experiment(lambda: corridor))
