"""Double DQN (van Hasselt and others, 2016). In Gin: `agent_name = @double_dqn.DoubleDQN`."""

import jax.numpy as jnp

import lerl


class DoubleDQN(lerl.DQN):
    def targets(self, q, member, batch):
        """The online network chooses the next action, and the target network values it."""
        chosen = q(member.online, batch.next_states).argmax(axis=1)
        values = q(member.target, batch.next_states)[jnp.arange(len(chosen)), chosen]
        return batch.rewards + self.cumulative_gamma * (1 - batch.terminals) * values
