"""Stock Dopamine, Stable-Baselines3 and SBX, with the networks and batches that our rows have."""

import importlib
import sys
from functools import partial

import gymnasium

from benchmarks.matrix.clocks import cost_of, cpu_seconds, steady_rate
from benchmarks.matrix.inputs import CAPACITY, MANY, UNITS, WARM_UP, Input
from benchmarks.matrix.rows import RATE
from benchmarks.speed.comparison import Figures

EPISODES, EPISODE_STEPS = 10, 200  # Of an evaluation.


def dopamine(agent: str, given: Input) -> Figures:
    """Times Dopamine's agent in a bare loop, without its runner."""
    from benchmarks.stock_dopamine import stand_in_for_tensorflow

    stand_in_for_tensorflow()
    import gin
    from dopamine.jax import networks
    from dopamine.jax.agents.dqn.dqn_agent import JaxDQNAgent, identity_epsilon
    from dopamine.jax.agents.implicit_quantile.implicit_quantile_agent import (
        JaxImplicitQuantileAgent,
    )
    from dopamine.jax.agents.quantile.quantile_agent import JaxQuantileAgent
    from dopamine.jax.agents.rainbow.rainbow_agent import JaxRainbowAgent

    from lerl.algorithms.dopamine import networks as ours

    dense = {
        "DQN": networks.ClassicControlDQNNetwork,
        "IQN": ours.ClassicControlImplicitQuantileNetwork,
    }.get(agent, networks.ClassicControlRainbowNetwork)
    create = {
        "DQN": JaxDQNAgent,
        "C51": partial(JaxRainbowAgent, replay_scheme="uniform"),
        "Rainbow": partial(JaxRainbowAgent, update_horizon=3),
        "QR-DQN": JaxQuantileAgent,
        "IQN": JaxImplicitQuantileAgent,
    }[agent]
    if given.kind == "vector":
        create = partial(create, network=partial(dense, hidden_units=UNITS))
    elif given.kind == "image" and agent != "IQN":
        create = partial(
            create, network=ours.ImageDQNNetwork if agent == "DQN" else ours.ImageRainbowNetwork
        )
    gin.bind_parameter("ReplayBuffer.max_capacity", CAPACITY)
    gin.bind_parameter("ReplayBuffer.batch_size", given.batch)
    gin.bind_parameter("PrioritizedSamplingDistribution.max_capacity", CAPACITY)
    environment = given.create()
    player = create(
        num_actions=int(environment.action_space.n),
        observation_shape=environment.observation_space.shape,
        observation_dtype=environment.observation_space.dtype,
        stack_size=4 if given.kind == "atari" else 1,
        min_replay_history=WARM_UP,
        epsilon_fn=identity_epsilon,
    )
    action = player.begin_episode(environment.reset(seed=0)[0])

    def advance() -> int:
        nonlocal action
        for _ in range(steps := min(given.steps, 512)):
            observation, reward, terminated, truncated, _ = environment.step(int(action))
            if terminated or truncated:
                player.end_episode(reward, terminated)
                action = player.begin_episode(environment.reset()[0])
            else:
                action = player.step(reward, observation)
        return steps

    return {RATE: steady_rate(advance)}


def baselines(library: str, agent: str, given: Input) -> Figures:
    """Times an agent of Stable-Baselines3 or SBX, with one environment and with many."""
    figures = {}
    for count in (1, MANY):
        learner = _learner(library, agent, given, count)
        steps = given.ppo[0] if agent == "PPO" else min(given.steps, 512)
        figures[f"{RATE} × {count}"] = steady_rate(partial(_learn, learner, steps))
    return figures


def commands(given: Input) -> Figures:
    """Times what `commands.ours` does, in Stable-Baselines3. It is quicker to start than SBX."""
    from stable_baselines3.common.evaluation import evaluate_policy

    from benchmarks.matrix.commands import python

    learner = _learner("stable_baselines3", "DQN", given, 1)
    _learn(learner, 2 * WARM_UP)
    figures = {"start": cpu_seconds()}
    learner.save("agent")
    learner.save_replay_buffer("replay")
    environment = _environments(given, 1, EPISODE_STEPS)
    figures["evaluate"] = cost_of(
        lambda: evaluate_policy(type(learner).load("agent"), environment, EPISODES)
    )
    for name in ("resume", "evaluate"):
        figures[f"{name} command"] = cost_of(partial(python, __name__, name, given.kind))
    observation = environment.reset()[0]
    call = partial(learner.predict, observation, deterministic=True)
    return figures | {"call": 1e6 / steady_rate(lambda: bool(call()), 0.5)}


def _command(name: str, given: Input) -> None:
    from stable_baselines3 import DQN
    from stable_baselines3.common.evaluation import evaluate_policy

    environment = _environments(given, 1, EPISODE_STEPS)
    learner = DQN.load("agent", environment)
    if name == "evaluate":
        evaluate_policy(learner, environment, EPISODES)
    else:
        learner.load_replay_buffer("replay")
        _learn(learner, 4)


def _learn(learner, steps: int) -> int:
    before = learner.num_timesteps
    return learner.learn(steps, reset_num_timesteps=False).num_timesteps - before


def _environments(given: Input, count: int, limit: int = 27_000):
    from stable_baselines3.common.env_util import make_vec_env

    def create() -> gymnasium.Env:
        environment = gymnasium.wrappers.TimeLimit(given.create(), limit)
        if given.kind == "vector":
            return environment
        frames = 4 if given.kind == "atari" else 1
        return gymnasium.wrappers.FrameStackObservation(environment, frames)

    return make_vec_env(create, count, seed=0)


def _learner(library: str, agent: str, given: Input, count: int):
    import torch

    torch.set_num_threads(1)
    if agent == "PPO":
        rollout, batch, epochs = given.ppo
        options = {"n_steps": rollout // count, "batch_size": batch, "n_epochs": epochs}
    else:
        period = 4 if agent == "DQN" else 1
        options = {"buffer_size": CAPACITY, "learning_starts": WARM_UP, "batch_size": given.batch}
        options |= {"train_freq": max(period // count, 1), "gradient_steps": -(-count // period)}
    if agent == "DQN":
        options |= {"exploration_initial_eps": 0.01, "exploration_final_eps": 0.01}
    policy, layers = "MlpPolicy", {"net_arch": [UNITS, UNITS]}
    if given.kind != "vector":
        policy, layers = "CnnPolicy", {"net_arch": []}
        if (agent, given.kind) != ("PPO", "atari"):  # That one's network is the same as it is.
            layers["features_extractor_class"] = _same_layers_as_ours(given.kind)
    create = getattr(importlib.import_module(library), agent)
    return create(policy, _environments(given, count), policy_kwargs=layers, seed=0, **options)


def _same_layers_as_ours(kind: str) -> type:
    """Returns `ImageNetwork`'s layers, or Nature's with the padding that Dopamine gives them."""
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from torch import nn

    if kind == "image":
        shapes, flat, units = [(1, 16, 3, 2, 1), (16, 32, 3, 2, 1), (32, 64, 3, 2, 1)], 4096, 256
    else:
        shapes, flat, units = [(4, 32, 8, 4, 2), (32, 64, 4, 2, 2), (64, 64, 3, 1, 1)], 7744, 512

    class Layers(BaseFeaturesExtractor):
        def __init__(self, space: gymnasium.Space) -> None:
            super().__init__(space, units)
            layers = [layer for shape in shapes for layer in (nn.Conv2d(*shape), nn.ReLU())]
            layers += [nn.Flatten(), nn.Linear(flat, units)]
            self.layers = nn.Sequential(*layers, *[nn.LayerNorm(units)] * (kind == "image"))

        def forward(self, images):
            return self.layers(images).relu()

    return Layers


if __name__ == "__main__":
    from benchmarks.matrix.inputs import ACROBOT, ATARI

    _command(sys.argv[1], ATARI if sys.argv[2] == "atari" else ACROBOT)
