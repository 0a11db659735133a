import functools
import itertools
import os
import pickle
import subprocess
import sys
import threading
import types
from pathlib import Path
from unittest import mock

import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lerl
from lerl.algorithms.dopamine.imports import dqn_agent, networks
from lerl.population import take
from lerl.replay.frames import CompressedFrames
from lerl.training import phases
from lerl.training.iteration import Trainer
from lerl.training.phases import Phases
from lerl.training.setup import set_up
from tests.lerl.reference import Step, transition
from tests.lerl.training.small_population import (
    CARTPOLE,
    ON_DEVICES,
    TRACE,
    SteppedCartPole,
    counting,
    found,
    play_twice,
    small_setup,
)


@pytest.fixture(scope="module")
def one_by_one():
    return play_on_threads(CARTPOLE, 1)


def play_on_threads(create_environment, threads):
    with mock.patch.object(phases, "available_cores", return_value=threads):
        return play_twice(create_environment)[0]


def assert_same_play(played, expected):
    jax.tree.map(functools.partial(assert_allclose, atol=1e-4), played, expected)


def test_the_drivers_agree(one_by_one):
    _, first, _, evaluation = one_by_one
    assert len(set(first.steps % 3)) > 1, "members must idle for this test to mean anything"
    assert first.updates.min() > 5
    assert evaluation.steps.min() >= 20
    assert_same_play(play_on_threads(SteppedCartPole, 2), one_by_one)


def test_members_that_play_at_once_end_as_they_do_one_by_one(one_by_one):
    jax.tree.map(assert_array_equal, play_on_threads(CARTPOLE, 3), one_by_one)


@pytest.fixture(scope="module")
def on_devices(tmp_path_factory):
    """In a process of its own, since JAX counts the devices once."""
    found = tmp_path_factory.mktemp("devices") / "found.pickle"
    command = [sys.executable, "-m", "tests.lerl.training.small_population", found]
    flags = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
    subprocess.run(command, cwd=Path(__file__).parents[3], env=os.environ | flags, check=True)
    return pickle.loads(found.read_bytes())


@pytest.mark.parametrize("name", ON_DEVICES)
def test_seven_members_on_several_devices_play_as_on_one(one_by_one, on_devices, name):
    played, costs = on_devices[name]
    assert_same_play(played, one_by_one)
    assert costs.devices == ON_DEVICES[name][0]
    assert costs.compilations[1] == 0


def test_under_vmap_each_function_is_compiled_once_for_all_devices(on_devices):
    assert [on_devices[name][1].compilations[0] for name in ("emulators", "compiled")] == [2, 2]


def test_a_step_of_the_whole_population_is_one_call_of_the_host(on_devices):
    (_, _, second, _), costs = on_devices["as on a GPU"]
    # The slowest member sets the pace. Its first round may be short, and its last is played out.
    assert second.steps.max() < costs.calls <= second.steps.max() + 1 + 2 * 3


def test_a_host_that_gets_copies_as_on_a_gpu_gives_the_same(monkeypatch):
    def played():
        setup = small_setup(Corridor, lerl.Rainbow, member_mapping="vmap", replay_frames="host")
        return Phases(setup).train(found(setup, 3), np.arange(3, dtype=np.int32), 40)

    expected = played()
    monkeypatch.setattr("lerl.host.hands_over_memory", lambda: False)
    assert expected[1].updates.min() > 5
    jax.tree.map(assert_array_equal, played(), expected)


def test_nothing_is_traced_again_after_an_evolution():
    trainer = Trainer(small_setup(CARTPOLE, lerl.DQN))
    state = trainer.iterate(trainer.found(), lambda steps: None)[0]
    with counting(TRACE) as first_evolution:
        state = trainer.evolve(state)[0]
    with counting(TRACE) as afterwards:
        for _ in range(2):
            state = trainer.evolve(trainer.iterate(state, lambda steps: None)[0])[0]
    assert first_evolution, "the count must see a trace for this test to mean anything"
    assert afterwards == []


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

    def __init__(self, samples):
        self.steps, self.episode, self.samples = [], 0, samples

    @property
    def add_count(self):
        return len(self.steps)

    def sample(self, with_sample_metadata):
        rows = [transition(self.steps, time, 2, 2, 0.9) for time in self.samples.pop(0)]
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
    optimizer = lerl.Optimizer(learning_rate=0.01)
    runner = lerl.Runner(max_steps_per_episode=8, replay_frames="host", clip_rewards=True)
    setup = set_up(
        lerl.Experiment(
            Corridor,
            agent=lerl.DQN(**settings),
            optimizer=optimizer,
            replay=lerl.Replay(max_capacity=99, batch_size=4),
            runner=runner,
        )
    )
    members = founders = found(setup, 1)
    untouched = jax.tree.map(np.array, founders)

    stock, samples = StockAgent(2, **settings), []
    stock._replay, stock.optimizer = SlowReplay(samples), optimizer.create("adam")
    stock.online_params = stock.target_network_params = take(members.online, 0)

    def get(store, places, slots, out, get=CompressedFrames.get):
        samples.append(slots[:, 0, -1].tolist())
        return get(store, places, slots, out)

    monkeypatch.setattr(CompressedFrames, "get", get)
    population, corridor = Phases(setup), Corridor()
    for _ in range(2):
        members, metrics = population.train(members, np.array([0]), 30)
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
            if not terminal:
                stock._replay.steps[-1] = stock._replay.steps[-1]._replace(last_frame=frame)
        assert (metrics.steps, metrics.episodes, metrics.returns) == (
            steps,
            len(returns),
            sum(returns),
        )

    assert samples == []
    jax.tree.map(assert_array_equal, founders, untouched)
    assert_array_equal(members.steps, [stock.training_steps])
    same = functools.partial(assert_allclose, atol=1e-5)
    jax.tree.map(same, take(members.online, 0), stock.online_params)
    jax.tree.map(same, take(members.target, 0), stock.target_network_params)


def test_members_cannot_share_one_environment():
    corridor = Corridor()
    with pytest.raises(lerl.InputError, match="returns the same environment each time"):
        set_up(lerl.Experiment(lambda: corridor))


def test_more_tasks_than_cores_advance_together(monkeypatch):
    monkeypatch.setattr(phases, "available_cores", lambda: 1)
    noted = []
    last = phases.round_robin(
        [iter("ab"), iter("cde"), iter("f")], lambda *turn: noted.append(turn), threading.Event()
    )
    assert last == ["b", "e", "f"]
    assert noted[:3] == [(0, "a"), (1, "c"), (2, "f")]
    assert len(noted) == 6


def test_an_error_ends_the_other_tasks():
    tasks, cancelled = [itertools.count(), (1 / n for n in (1, 0))], threading.Event()
    with pytest.raises(ZeroDivisionError):
        phases.round_robin(tasks, lambda *turn: None, cancelled)
    assert cancelled.is_set()
