"""Trains one body with Brax's own PPO: python brax_ppo.py [BODY.xml]"""

import functools
import sys

from brax.training.agents.ppo import networks
from brax.training.agents.ppo import train as ppo

import darlei

HINGES = darlei.Joint("x", (-30, 30), 150), darlei.Joint("y", (-30, 60), 200)
# Each limb that leaves the middle plane gets a twin, so these two make four legs.
LEGS = tuple(darlei.Limb("head", 0.3, darlei.Direction(way, 135), HINGES) for way in (45, 135))
QUADRUPED = darlei.Genotype(head_density=1000, limb_density=700, children=LEGS)


def train(body=QUADRUPED, steps=200_000):
    """The mean return before learning, and after."""
    returns = []
    ppo.train(
        darlei.brax_env(body),
        num_timesteps=steps,
        episode_length=100,
        num_envs=64,
        num_eval_envs=64,
        unroll_length=16,
        batch_size=32,
        num_minibatches=2,
        num_updates_per_batch=4,
        learning_rate=1e-3,
        discounting=0.97,
        reward_scaling=0.1,
        normalize_observations=True,
        deterministic_eval=True,
        network_factory=functools.partial(
            networks.make_ppo_networks,
            policy_hidden_layer_sizes=(64,),
            value_hidden_layer_sizes=(64,),
        ),
        num_evals=2,
        progress_fn=lambda _, metrics: returns.append(float(metrics["eval/episode_reward"])),
    )
    return returns


if __name__ == "__main__":
    print("Mean return: {:.0f} untrained, {:.0f} trained".format(*train(*sys.argv[1:2])))
