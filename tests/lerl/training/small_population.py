"""Seven small members at play. As a program, it plays them on 2, 4 and 8 devices."""

import contextlib
import functools
import pickle
import sys
import types
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import lerl
from lerl import host
from lerl.algorithms.dopamine.imports import networks
from lerl.envs import HostEnvironment
from lerl.training.phases import Phases
from lerl.training.setup import set_up

TRACE = "/jax/core/compile/jaxpr_trace_duration"
COMPILATION = "/jax/core/compile/backend_compile_duration"
CARTPOLE = functools.partial(lerl.create_gym_environment, "CartPole")
NETWORKS = {
    lerl.DQN: networks.ClassicControlDQNNetwork,
    lerl.Rainbow: networks.ClassicControlRainbowNetwork,
}


class SteppedCartPole(HostEnvironment):
    """The same game, stepped by the host. What it compiles and sends is not the loop's."""

    def __init__(self):
        self.spec, self._start, self._restart, self._step = _compiled_cartpole()

    @jax.transfer_guard("allow")
    def reset(self, seed=None):
        self.state, frame = self._restart(self.state) if seed is None else self._start(seed)
        return np.asarray(frame)

    @jax.transfer_guard("allow")
    def send(self, action):
        self.state, timestep = self._step(self.state, np.int32(action))
        self._timestep = jax.device_get(timestep)

    def receive(self):
        return self._timestep


@functools.cache
@jax.transfer_guard("allow")
def _compiled_cartpole():
    game = CARTPOLE()
    start = jax.jit(lambda seed: game.start(jax.random.PRNGKey(seed)))
    restart, step = jax.jit(game.restart), jax.jit(game.step)
    restart(step(start(0)[0], np.int32(0))[0])
    return game.spec, start, restart, step


@contextlib.contextmanager
def counting(kind):
    names = []

    def note(event, seconds, fun_name=None, **_):
        if event == kind:
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def small_setup(create_environment, kind, **placing):
    agent = kind(
        network=functools.partial(NETWORKS[kind], hidden_units=8),
        stack_size=2,
        update_horizon=2,
        min_replay_history=10,
        update_period=3,
        target_update_period=7,
        epsilon_decay_period=50,
    )
    runner = lerl.Runner(
        schedule="continuous_train", training_steps=40, max_steps_per_episode=17, **placing
    )
    optimizer, replay = (
        lerl.Optimizer(learning_rate=1e-3),
        lerl.Replay(max_capacity=64, batch_size=4),
    )
    return set_up(
        lerl.Experiment(
            create_environment, agent=agent, optimizer=optimizer, replay=replay, runner=runner
        )
    )


def found(setup, size):
    return jax.jit(jax.vmap(setup.algorithm.init))(jax.random.split(jax.random.PRNGKey(0), size))


def play_twice(create_environment, **placing):
    """Two phases and an evaluation, in which any transfer that was not asked for is an error.

    Then the members share their replays, and learn from that.
    """
    setup = small_setup(create_environment, lerl.Rainbow, **placing)
    runner, members, seeds = Phases(setup), found(setup, 7), np.arange(7, dtype=np.int32)
    runner.replays = runner.empty_replays(7)
    # Not the context manager, which would miss the threads that play.
    jax.config.update("jax_transfer_guard", "disallow")
    try:
        with counting(COMPILATION) as at_first:
            members, first = runner.train(members, seeds, 40)
        with (
            counting(COMPILATION) as again,
            mock.patch.object(host, "_serve", wraps=host._serve) as calls,
        ):
            members, second = runner.train(members, seeds + 7, 40)
        evaluation = runner.evaluate(members, seeds, 20)
    finally:
        jax.config.update("jax_transfer_guard", None)
    costs = types.SimpleNamespace(
        devices=len(
            set().union(*(one.buffer.actions.devices() for one in runner.replays.values()))
        ),
        compilations=[len(at_first), len(again)],
        calls=calls.call_count,
    )
    runner.share_replays(second.steps)
    members, _ = runner.train(members, seeds + 14, 10)
    return (jax.device_get(members), first, second, evaluation), costs


ON_DEVICES = {
    "emulators": (2, SteppedCartPole, {"replay_frames": "host"}),
    "as on a GPU": (1, SteppedCartPole, {"member_mapping": "vmap"}),
    "separate": (2, SteppedCartPole, {"member_mapping": "separate"}),
    "compiled": (8, CARTPOLE, {}),
}

if __name__ == "__main__":
    results = {}
    for name, (count, create, placing) in ON_DEVICES.items():
        with mock.patch.object(jax, "local_devices", return_value=jax.devices()[:count]):
            results[name] = play_twice(create, **placing)
    Path(sys.argv[1]).write_bytes(pickle.dumps(results))
