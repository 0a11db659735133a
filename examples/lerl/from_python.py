"""A population on a Gymnasium environment, with no Gin file: python from_python.py DIR"""

import sys
from functools import partial

import gymnasium

import lerl
from lerl.networks import ClassicControlDQNNetwork

experiment = lerl.Experiment(
    partial(gymnasium.make, "FrozenLake-v1", is_slippery=False),
    agent=lerl.DQN(
        network=partial(ClassicControlDQNNetwork, hidden_units=32),
        gamma=0.9,
        min_replay_history=200,
        target_update_period=50,
        epsilon_decay_period=2_000,
    ),
    optimizer=lerl.Optimizer(learning_rate=3e-3),
    replay=lerl.Replay(max_capacity=10_000),
    runner=lerl.Runner(schedule="continuous_train", num_iterations=6, training_steps=500),
    evolution=lerl.Evolution(cycle=4),
)
print(lerl.run_experiment(experiment, sys.argv[1]))
print(lerl.evaluate(sys.argv[1], episodes=10).estimate)
