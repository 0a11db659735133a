"""Agents on environments that Python steps: beside Stable-Baselines3 and SBX, and on several cores.

DQN has 2 × 64 units, batches of 64 and an update every four steps. SAC and PPO have the peers' own
defaults. All have one environment for each agent. Each is timed after some steps that fill the
replay and compile.
"""

import importlib
import time
from collections.abc import Callable
from functools import partial

from benchmarks.speed.comparison import Comparison, Figures, Ratio, Side
from benchmarks.speed.lerl_rates import GIN, RATE, ours
from benchmarks.speed.meters import peak_megabytes

PEERS = "/tmp/sb3"
_INSTALL = (
    f"python3 -m venv {PEERS} && {PEERS}/bin/pip install torch==2.13.0 stable-baselines3 sbx-rl "
    "ale-py opencv-python-headless"
)


def peer(library: str, steps: int) -> Figures:
    import torch

    from benchmarks.speed.own_environments import cartpole

    torch.set_num_threads(1)
    agent = importlib.import_module(library).DQN(
        "MlpPolicy",
        cartpole(),
        learning_rate=1e-3,
        buffer_size=50_000,
        learning_starts=500,
        batch_size=64,
        train_freq=4,
        target_update_interval=100,
        exploration_initial_eps=0.01,
        exploration_final_eps=0.01,
        policy_kwargs={"net_arch": [64, 64]},
        seed=0,
    )
    agent.learn(1_000)
    started = time.monotonic()
    agent.learn(steps, reset_num_timesteps=False)
    return {RATE: steps / (time.monotonic() - started), "peak MB": peak_megabytes()}


def peer_on_pendulum(library: str, algorithm: str, warm_up: int, steps: int) -> Figures:
    import torch

    torch.set_num_threads(1)
    agent = getattr(importlib.import_module(library), algorithm)("MlpPolicy", "Pendulum-v1", seed=0)
    agent.learn(warm_up)
    started = time.monotonic()
    agent.learn(steps, reset_num_timesteps=False)
    return {RATE: steps / (time.monotonic() - started), "peak MB": peak_megabytes()}


def beside_baselines(measure: Callable[..., Figures], *arguments: object) -> Side:
    return Side(partial(measure, *arguments), 1, python=f"{PEERS}/bin/python", install=_INSTALL)


def _on_pendulum(algorithm: str, target: float, warm_up: int, steps: int) -> Comparison:
    gin_file = GIN / f"pendulum_{algorithm.lower()}.gin"
    sides = {"lerl": Side(partial(ours, gin_file, []), cores=1)}
    for name, library in (("Stable-Baselines3", "stable_baselines3"), ("SBX", "sbx")):
        sides[name] = beside_baselines(peer_on_pendulum, library, algorithm, warm_up, steps)
    return Comparison(
        f"lerl_pendulum_{algorithm.lower()}",
        f"One {algorithm} agent on Gymnasium's Pendulum, on one core",
        sides,
        [Ratio(RATE, "lerl", peer, at_least=target) for peer in list(sides)[1:]],
    )


_QUICK = partial(ours, GIN / "gymnasium.gin", [])
_SLOW = partial(
    ours,
    GIN / "gymnasium.gin",
    [
        "Runner.create_environment_fn = @own_environments.slow_cartpole",
        "Runner.training_steps = 600",
        "Runner.num_iterations = 6",
    ],
)

COMPARISONS = [
    Comparison(
        "lerl_gymnasium",
        "DQN on Gymnasium's CartPole, on one core",
        {
            "lerl": Side(_QUICK, cores=1),
            "Stable-Baselines3": beside_baselines(peer, "stable_baselines3", 4_000),
            "SBX": beside_baselines(peer, "sbx", 4_000),
            "lerl, all cores": Side(_QUICK),
        },
        [
            Ratio(RATE, "lerl", "Stable-Baselines3", at_least=6),
            Ratio(RATE, "lerl", "SBX", at_least=6),
            Ratio(RATE, "lerl, all cores", "lerl"),
        ],
    ),
    _on_pendulum("PPO", 4, 4_096, 6_144),
    _on_pendulum("SAC", 1.4, 200, 400),
    Comparison(
        "lerl_slow_environment",
        "Seven DQN agents whose environment spends 1 ms in Python on each step",
        {"all": Side(_SLOW), "one": Side(_SLOW, cores=1)},
        [Ratio(RATE, "all", "one", at_least=1.8)],
    ),
]
