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
from lerl.algorithms.dopamine.imports import networks
from lerl.config.setup import set_up
from lerl.envs.compiled import SteppedByHost
from lerl.training.runner import PopulationRunner

TRACE = "/jax/core/compile/jaxpr_trace_duration"
COMPILATION = "/jax/core/compile/backend_compile_duration"
CARTPOLE = functools.partial(lerl.create_gym_environment, "CartPole")
NETWORKS = {
    lerl.DQN: networks.ClassicControlDQNNetwork,
    lerl.Rainbow: networks.ClassicControlRainbowNetwork,
}


class SteppedCartPole(SteppedByHost):
    """The same game for the host's driver. What it compiles and sends is not the driver's."""

    _like = None

    def __init__(self):
        if SteppedCartPole._like is None:
            with jax.transfer_guard("allow"):
                like = SteppedCartPole._like = SteppedByHost(CARTPOLE())
                like.reset(0), like.send(0), like.reset()
        vars(self).update(vars(self._like))

    reset = jax.transfer_guard("allow")(SteppedByHost.reset)
    send = jax.transfer_guard("allow")(SteppedByHost.send)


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
    runner, members, seeds = PopulationRunner(setup), found(setup, 7), np.arange(7, dtype=np.int32)
    runner.replays = runner.empty_replays(7)
    # Not the context manager, which would miss the threads that play.
    jax.config.update("jax_transfer_guard", "disallow")
    try:
        with counting(COMPILATION) as at_first:
            members, first = runner.train(members, seeds, 40)
        with (
            counting(COMPILATION) as again,
            mock.patch.object(jax, "device_put", wraps=jax.device_put) as put,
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
        transfers=put.call_count,
    )
    runner.share_replays(second.steps)
    members, _ = runner.train(members, seeds + 14, 10)
    return (jax.device_get(members), first, second, evaluation), costs


ON_DEVICES = {
    "emulators": (2, SteppedCartPole, {}),
    "mirrored": (4, SteppedCartPole, {"replay_frames": "device"}),
    "as on GPUs": (2, SteppedCartPole, {"replay_frames": "device", "member_mapping": "separate"}),
    "compiled": (8, CARTPOLE, {}),
}

if __name__ == "__main__":
    results = {}
    for name, (count, create, placing) in ON_DEVICES.items():
        with mock.patch.object(jax, "local_devices", return_value=jax.devices()[:count]):
            results[name] = play_twice(create, **placing)
    Path(sys.argv[1]).write_bytes(pickle.dumps(results))
