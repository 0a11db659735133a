"""A plain jitted PQN for one agent on MinAtar, with the published settings: the peer for ours.

It shares no code with `lerl`. XLA's convolution is slow inside a loop on a CPU, so it can also do
what a careful user would, and multiply patches by a matrix.
"""

import time

import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import optax

ENVS, STEPS, EPOCHS, MINIBATCHES = 128, 32, 2, 32
GAMMA, LAMBDA, EPSILON = 0.99, 0.65, 0.05


class Network(nn.Module):
    num_actions: int
    by_patches: bool

    @nn.compact
    def __call__(self, x):
        if self.by_patches:
            strips = jnp.concatenate([x[:, :, at : at + 8] for at in range(3)], axis=-1)
            x = nn.Dense(16)(jnp.concatenate([strips[:, at : at + 8] for at in range(3)], axis=-1))
        else:
            x = nn.Conv(16, (3, 3), padding="VALID")(x)
        x = nn.relu(nn.LayerNorm()(x)).reshape(len(x), -1)
        return nn.Dense(self.num_actions)(nn.relu(nn.LayerNorm()(nn.Dense(128)(x))))


def steps_a_second(by_patches, rollouts, name="Breakout"):
    game, params = gymnax.make(f"{name}-MinAtar", use_minimal_action_set=False)
    network = Network(game.num_actions, by_patches)
    optimizer = optax.chain(optax.clip_by_global_norm(10), optax.radam(5e-4))

    def one_rollout(carry, key):
        weights, moments, seen, states = carry

        def step(carry, key):
            seen, states = carry
            explore, choose, move = jax.random.split(key, 3)
            q_values = network.apply(weights, seen)
            chance = jax.random.randint(choose, (ENVS,), 0, game.num_actions)
            explores = jax.random.uniform(explore, (ENVS,)) < EPSILON
            actions = jnp.where(explores, chance, q_values.argmax(1))
            following, states, rewards, terminated, truncated, _ = jax.vmap(
                game.step, (0, 0, 0, None)
            )(jax.random.split(move, ENVS), states, actions, params)
            ended = terminated | truncated
            return (following, states), (seen, actions, rewards, ended, q_values.max(1))

        def look_back(carry, now):
            (later, next_value), (reward, ended, value) = carry, now
            total = reward + GAMMA * ~ended * ((1 - LAMBDA) * next_value + LAMBDA * later)
            return (total, value), total

        def loss(weights, seen, actions, targets):
            chosen = jnp.take_along_axis(network.apply(weights, seen), actions[:, None], 1)
            return optax.l2_loss(chosen[:, 0], targets).mean()

        def update(carry, minibatch):
            updates, moments = optimizer.update(jax.grad(loss)(carry[0], *minibatch), carry[1])
            return (optax.apply_updates(carry[0], updates), moments), None

        def epoch(carry, key):
            order = jax.random.permutation(key, ENVS * STEPS).reshape(MINIBATCHES, -1)
            minibatches = [x.reshape(-1, *x.shape[2:])[order] for x in (frames, actions, targets)]
            return jax.lax.scan(update, carry, minibatches)[0], None

        keys = jax.random.split(key, STEPS + EPOCHS)
        (seen, states), (frames, actions, *rest) = jax.lax.scan(step, (seen, states), keys[:STEPS])
        last = network.apply(weights, seen).max(1)
        targets = jax.lax.scan(look_back, (last, last), rest, reverse=True)[1]
        return (*jax.lax.scan(epoch, (weights, moments), keys[STEPS:])[0], seen, states), None

    key = jax.random.PRNGKey(0)
    seen, states = jax.vmap(game.reset, (0, None))(jax.random.split(key, ENVS), params)
    weights = network.init(key, seen)
    arguments = (weights, optimizer.init(weights), seen, states), jax.random.split(key, rollouts)
    train = jax.jit(lambda *given: jax.lax.scan(one_rollout, *given)[0]).lower(*arguments).compile()
    started = time.monotonic()
    jax.block_until_ready(train(*arguments))
    return rollouts * ENVS * STEPS / (time.monotonic() - started)
