"""Munchausen DQN (Vieillard and others, 2020)."""

import dataclasses

import jax
import jax.numpy as jnp

import lerl


@dataclasses.dataclass(frozen=True, kw_only=True)
class MunchausenDQN(lerl.DQN):
    tau: float = 0.03  # The temperature of the softmax policy.
    alpha: float = 0.9  # The weight of its log in the reward.
    lowest_log_policy: float = -1.0

    def targets(self, q, member, batch):
        log_policy = self.tau * jax.nn.log_softmax(q(member.target, batch.states) / self.tau)
        taken = log_policy[jnp.arange(len(batch.actions)), batch.actions]
        rewards = batch.rewards + self.alpha * jnp.clip(taken, self.lowest_log_policy, 0)
        # The softmax policy's value with its entropy comes to this.
        values = self.tau * jax.nn.logsumexp(q(member.target, batch.next_states) / self.tau, axis=1)
        return rewards + self.cumulative_gamma * (1 - batch.terminals) * values
