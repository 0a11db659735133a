"""Takes the champion of a DARLEI run, and has a population of PPO agents learn to move it.

python darlei_champion.py runs/darlei runs/darlei_champion
"""

import functools
import json
import sys
from pathlib import Path

import darlei
import lerl

source, base_dir = map(Path, sys.argv[1:3])
champion = json.loads((source / "run.json").read_text())["champion"]
body = str(source.absolute() / "bodies" / f"{champion}.xml")

experiment = lerl.Experiment(
    functools.partial(darlei.gymnasium_env, body),
    agent=lerl.PPO(normalise_observations=True, normalise_rewards=True),
    optimizer=lerl.Optimizer(learning_rate=3e-4, eps=1e-5),
    runner=lerl.Runner(schedule="continuous_train", num_iterations=10, training_steps=8_192),
    evolution=lerl.Evolution(
        cycle=2,
        num_general=0,
        num_mutants=2,
        num_crossovers=0,
        hyperparameters={"learning_rate": (1e-4, 1e-3)},
    ),
)
print(lerl.run_experiment(experiment, base_dir))
