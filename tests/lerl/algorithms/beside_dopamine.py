"""Makes one update of our SAC and PPO, and one of Dopamine's with its own networks.

It runs as a program, since tensorflow-probability must be patched and imported before we are. It
prints the largest difference of each result, and the size of the change that was expected.
"""

import json
import sys
from unittest import mock

import jax
import jax.interpreters.xla
import numpy as np

jax.interpreters.xla.pytype_aval_mappings = {np.ndarray: None}  # Gone from JAX, and never read.
import tensorflow_probability.substrates.jax.distributions  # noqa: E402, F401

import lerl  # noqa: E402
from lerl.algorithms import Context  # noqa: E402
from lerl.algorithms.dopamine.imports import networks  # noqa: E402
from lerl.algorithms.ppo import Examples  # noqa: E402
from lerl.envs import Spec  # noqa: E402
from lerl.replay import Batch  # noqa: E402

UNUSED = ("tensorflow", "dopamine.jax.replay_memory", "flax.metrics", "dopamine.metrics")
sys.modules.update({name: mock.MagicMock(__spec__=sys.__spec__) for name in UNUSED})
import gymnasium  # noqa: E402
import optax  # noqa: E402
from dopamine.jax import continuous_networks  # noqa: E402
from dopamine.jax.agents.ppo import ppo_agent  # noqa: E402
from dopamine.jax.agents.sac import sac_agent  # noqa: E402

SIZE, RATE, KEY = 8, 0.05, jax.random.PRNGKey(1)
RNG = np.random.default_rng(0)
BOX = gymnasium.spaces.Box(-1, 1, (2,))


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def bound(agent, actions, kind="vector", frame=(3,), dtype=np.float32):
    spec = Spec("test", kind, frame, np.dtype(dtype), actions)
    return agent.bind(Context(spec, 1, lerl.Optimizer(learning_rate=RATE), lerl.Replay()))


def member_of(agent, spread=0.1):
    """Returns one whose weights are not those of a start, where many are 0."""
    shapes = agent.weight_shapes()
    online, target = (jax.tree.map(lambda x: spread * normal(*x.shape), shapes) for _ in range(2))
    return agent.with_weights(lerl.MemberState(None, None, None, KEY, 0), online), target


def gap(ours, theirs):
    return max(jax.tree.leaves(jax.tree.map(lambda a, b: float(abs(a - b).max()), ours, theirs)))


def sac():
    # Plain descent shows the gradients' sizes, which Adam's first step would hide.
    agent = bound(lerl.SAC(hidden_units=8, reward_scale_factor=0.3, optimizer="sgd"), BOX)
    member, target = member_of(agent, 0.4)
    learning = member.optimizer_state._replace(log_alpha=np.float32(-0.7))
    member = member._replace(target=target, optimizer_state=learning)
    terminals = np.float32(np.arange(SIZE) % 3 == 0)
    states, actions, next_states = normal(SIZE, 3, 1), np.tanh(normal(SIZE, 2)), normal(SIZE, 3, 1)
    batch = Batch(states, actions, next_states, normal(SIZE), terminals, np.ones(SIZE, np.float32))
    ours, losses = jax.jit(agent.update)(member, batch, KEY)

    network = continuous_networks.ActorCriticNetwork((2,), 2, 8, ((-1.0, -1.0), (1.0, 1.0)))
    sgd, log_alpha = optax.sgd(RATE), np.float32([-0.7])
    theirs = sac_agent.train(
        *(network, sgd, sgd, sgd.init(member.online), sgd.init(log_alpha)),
        *(member.online, target, log_alpha, KEY, *batch[:5], 0.99, -1.0, 0.3),
    )
    moved = jax.tree.map(lambda new, old: 0.005 * new + 0.995 * old, ours.online, target)
    return {
        "weights": (gap(ours.online, theirs["network_params"]), gap(ours.online, member.online)),
        "target": (gap(ours.target, moved), gap(ours.target, target)),
        "alpha": (
            gap(ours.optimizer_state.log_alpha, theirs["log_alpha"]),
            gap(log_alpha, theirs["log_alpha"]),
        ),
        "loss": (gap(losses.mean(), theirs["Losses/Critic"]), float(losses.mean())),
    }


def ppo(agent, network, states, actions, typical, spread):
    member, _ = member_of(agent, spread)
    likelihoods, values, returns = typical + 0.3 * normal(SIZE), 0.3 * normal(SIZE), normal(SIZE)
    columns = states, None, np.zeros(SIZE, bool), None, actions.reshape(SIZE, -1)
    examples = Examples(*columns, likelihoods, values, returns)
    ours, loss = jax.jit(agent.update)(member, jax.tree.map(lambda x: x[:, None], examples))

    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.sgd(RATE))
    weights, _, losses = ppo_agent.train_minibatch(
        *(network, member.online, optimizer, optimizer.init(member.online), states, actions),
        *(returns, returns - values, likelihoods, values, 0.2, 0.5, 0.03, True),
    )
    return {
        "weights": (gap(ours.online, weights), gap(ours.online, member.online)),
        "loss": (gap(loss, losses["combined_loss"]), float(abs(loss))),
    }


if __name__ == "__main__":
    settings = {"entropy_coefficient": 0.03, "optimizer": "sgd"}
    continuous = ppo(
        bound(lerl.PPO(hidden_units=8, **settings), BOX),
        continuous_networks.PPOActorCriticNetwork((2,), hidden_units=8),
        *(normal(SIZE, 3, 1), normal(SIZE, 2), -2.5, 0.2),
    )
    discrete = ppo(
        bound(lerl.PPO(**settings), gymnasium.spaces.Discrete(3), "atari", (36, 36), np.uint8),
        networks.PPODiscreteActorCriticNetwork((3,)),
        *(
            RNG.integers(256, size=(SIZE, 36, 36, 4), dtype=np.uint8),
            np.arange(SIZE) % 3,
            -1.1,
            0.05,
        ),
    )
    print(json.dumps({"sac": sac(), "ppo": continuous, "ppo on Atari": discrete}))
