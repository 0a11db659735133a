"""PPO for discrete actions (Schulman and others, 2017), as a whole `lerl.Algorithm`."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import lerl


class ActorCritic(nn.Module):
    num_actions: int

    @nn.compact
    def __call__(self, observations):
        x = observations.reshape(len(observations), -1).astype(jnp.float32)
        actor, critic = (nn.tanh(nn.Dense(64)(nn.tanh(nn.Dense(64)(x)))) for _ in range(2))
        logits = nn.Dense(self.num_actions, kernel_init=nn.initializers.zeros)(actor)
        return nn.log_softmax(logits), nn.Dense(1)(critic)[:, 0]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiscretePPO(lerl.Algorithm):
    learning_rate: float = 2e-3
    gamma: float = 0.99
    gae_lambda: float = 0.95
    clip: float = 0.2
    entropy_weight: float = 0.01
    epochs: int = 8
    num_steps: int = 32

    hyperparameters = ("learning_rate", "gamma", "entropy_weight")

    @property
    def rollout_steps(self):
        return self.num_steps

    def predict(self, params, observations):
        return ActorCritic(self.num_actions).apply(params, observations)

    def init(self, key):
        key, init_key = jax.random.split(key)
        params = ActorCritic(self.num_actions).init(init_key, self.blank_observation()[None])
        return lerl.MemberState(params, None, optax.scale_by_adam().init(params), key, jnp.int32(0))

    def act(self, state, observations, eval_mode):
        key, action_key = jax.random.split(state.key)
        log_policy, _ = self.predict(state.online, observations)
        drawn = jax.random.categorical(action_key, log_policy)
        return state._replace(key=key), log_policy.argmax(axis=1) if eval_mode else drawn, None

    def train(self, state, rollout):
        gamma, rate = self.value_of("gamma", state), self.value_of("learning_rate", state)

        def predict(params, observations):
            log_policy, values = jax.vmap(self.predict, (None, 0))(params, observations)
            taken = jnp.take_along_axis(log_policy, rollout.actions[..., None], axis=-1)[..., 0]
            return taken, values, -jnp.sum(jnp.exp(log_policy) * log_policy, axis=-1)

        def advantage(later, step):
            error, goes_on = step
            return (error + gamma * self.gae_lambda * goes_on * later,) * 2

        taken_before, values, _ = predict(state.online, rollout.observations)
        next_values = predict(state.online, rollout.next_observations)[1] * ~rollout.terminated
        errors = rollout.rewards + gamma * next_values - values
        steps = errors, ~(rollout.terminated | rollout.truncated)
        advantages = jax.lax.scan(advantage, jnp.zeros(self.num_envs), steps, reverse=True)[1]
        returns, advantages = values + advantages, jax.nn.standardize(advantages, axis=(0, 1))

        def loss(params):
            taken, values, entropy = predict(params, rollout.observations)
            ratio = jnp.exp(taken - taken_before)
            clipped = jnp.clip(ratio, 1 - self.clip, 1 + self.clip)
            gain = jnp.minimum(ratio * advantages, clipped * advantages)
            bonus = self.value_of("entropy_weight", state) * entropy
            return jnp.mean(optax.l2_loss(values, returns) - gain - bonus)

        def epoch(state, _):
            value, gradient = jax.value_and_grad(loss)(state.online)
            change, moments = optax.scale_by_adam().update(gradient, state.optimizer_state)
            online = jax.tree.map(lambda weight, step: weight - rate * step, state.online, change)
            return state._replace(online=online, optimizer_state=moments), value

        state, losses = jax.lax.scan(epoch, state, length=self.epochs)
        return state, losses.mean()
