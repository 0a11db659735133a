"""Soft Q-learning (Haarnoja and others, 2017) for discrete actions, as a `lerl.OffPolicy`."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

import lerl


@dataclasses.dataclass(frozen=True, kw_only=True)
class SoftQ(lerl.OffPolicy):
    learning_rate: float = 2e-3
    temperature: float = 0.05

    @property
    def model(self):
        return lerl.networks.PQNDenseNetwork(self.num_actions, hidden_units=64)

    def q(self, params, observations):
        return jax.vmap(lambda seen: self.model.apply(params, seen).q_values)(observations)

    def init(self, key):
        key, init_key = jax.random.split(key)
        params = self.model.init(init_key, self.blank_observation())
        moments = optax.adam(self.learning_rate).init(params)
        return lerl.MemberState(params, params, moments, key, jnp.int32(0))

    def act(self, state, observations, eval_mode):
        key, action_key = jax.random.split(state.key)
        values = self.q(state.online, observations)
        drawn = jax.random.categorical(action_key, values / self.temperature)
        return state._replace(key=key), values.argmax(axis=1) if eval_mode else drawn, None

    def update(self, state, batch, key):
        later = self.q(state.target, batch.next_states) / self.temperature
        later = self.temperature * jax.nn.logsumexp(later, axis=1)
        targets = batch.rewards + self.cumulative_gamma * (1 - batch.terminals) * later

        def loss(params):
            taken = self.q(params, batch.states)[jnp.arange(len(targets)), batch.actions]
            return optax.huber_loss(taken, targets).mean()

        value, gradient = jax.value_and_grad(loss)(state.online)
        change, moments = optax.adam(self.learning_rate).update(gradient, state.optimizer_state)
        online = optax.apply_updates(state.online, change)
        return state._replace(online=online, optimizer_state=moments), value
