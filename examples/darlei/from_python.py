"""A task, a reward, a fitness and a mutation, with no Gin file: python from_python.py RUN_FOLDER"""

import functools
import sys

import my_creatures

import darlei

if __name__ == "__main__":
    experiment = darlei.Experiment(
        task=darlei.Task(
            name=functools.partial(my_creatures.Fetch, place=(3.0, 4.0)),
            rewards=[my_creatures.steady_head],
        ),
        lifetime=darlei.Lifetime(
            num_steps=4096, num_envs=64, horizon=32, fitness=my_creatures.return_per_limb
        ),
        tournament=darlei.Tournament(
            population_size=2,
            tournaments_per_generation=1,
            num_generations=1,
            size=2,
            mutations=[my_creatures.lengthen],
        ),
        ppo=darlei.PPO(hidden_sizes=(64, 64), minibatch_size=512),
        workers=darlei.Workers(count=1),
        run=darlei.Run(seed=1),
    )
    print(darlei.run_experiment(experiment, sys.argv[1]))
