"""An agent's rate if it only stepped its environment, and did its arithmetic as a large product."""

import os
from unittest import mock

from benchmarks.matrix.clocks import steady_rate


def floor(experiment) -> float:
    from lerl.envs.compiled import CompiledEnvironment
    from lerl.training.setup import set_up

    # The rewrites trade operations for speed, so they would raise the count.
    with mock.patch.dict(os.environ, LERL_CPU_REWRITES="0"):
        setup = set_up(experiment)
        seconds = operations_in_a_step(setup) / product_pace()
    if not isinstance(setup.environment, CompiledEnvironment):
        seconds += 1 / environments_rate(setup.environment)
    return 1 / seconds


def operations_in_a_step(setup) -> float:
    """Returns XLA's count for one action, and for a step's share of the updates."""
    import jax
    import jax.numpy as jnp

    from lerl import PPO, OffPolicy
    from lerl.replay import Batch

    def count(function, *arguments) -> float:
        return jax.jit(function).lower(*arguments).cost_analysis()["flops"]

    agent, key = setup.algorithm, jax.random.PRNGKey(0)
    member, seen = jax.eval_shape(agent.init, key), agent.blank_observation()
    acting = count(lambda state, one: agent.act(state, one[None], True)[1], member, seen)
    if isinstance(agent, OffPolicy):
        size = setup.experiment.replay.batch_size
        states, actions = (jnp.stack([one] * size) for one in (seen, agent.actions.blank))
        batch = Batch(states, actions, states, *[jnp.zeros(size)] * 3)
        return acting + count(agent.update, member, batch, key) / agent.steps_per_update

    def outputs(weights, one):
        found = agent._network.apply(weights, one)
        return found.logits.sum() + found.value if isinstance(agent, PPO) else found.q_values.sum()

    return acting + agent.num_epochs * count(jax.grad(outputs), member.online, seen)


def product_pace() -> float:
    """Returns the operations a second of a large matrix product."""
    import jax
    import jax.numpy as jnp

    matrix, multiply = jnp.ones((1024, 1024)), jax.jit(jnp.matmul)
    return steady_rate(lambda: 2048 * multiply(matrix, matrix).block_until_ready().size, 0.3)


def environments_rate(environment) -> float:
    """Returns the steps a second of an environment that Python steps, under random actions."""
    actions = [environment.spec.action_space.sample() for _ in range(200)]
    environment.reset(0)

    def play() -> int:
        for action in actions:
            environment.send(action)
            if (step := environment.receive()).terminated or step.truncated:
                environment.reset()
        return len(actions)

    return steady_rate(play, 0.2)
