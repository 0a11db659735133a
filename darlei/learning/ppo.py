"""PPO (Schulman et al., 2017) as Isaac Gym's trainer, rl_games, does it for the paper.

Brax gives the returns, the running statistics and the adaptive learning rate. Its loss does not
fit, since it has no shared network, value normalisation, bound loss or action mask.
"""

from __future__ import annotations

import contextlib
import functools
import io
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from darlei.learning.agent import ActorCritic, Agent, Gaussian, Statistics
from darlei.morphology.anatomy import Joints
from darlei.settings import PPO
from darlei.tasks.environment import Trajectory

with contextlib.redirect_stdout(io.StringIO()):  # Brax loads MJX, which misses Warp aloud.
    from brax.training.acme import running_statistics
    from brax.training.agents.ppo import losses, optimizer

ACTION_BOUND = 1.1

Metrics = dict[str, jax.Array]


class Learner(NamedTuple):
    """An agent, with the state of the optimiser that trains it."""

    agent: Agent
    optimizer_state: optax.OptState


class Samples(NamedTuple):
    """The steps of a batch along one axis, ready to be learned from.

    `mean` and `value` are as they were when the step was taken. `features`, `value`, `target` and
    `advantage` are normalised.
    """

    features: jax.Array
    action: jax.Array
    log_probability: jax.Array
    mean: jax.Array
    value: jax.Array
    target: jax.Array
    advantage: jax.Array


@functools.partial(jax.jit, static_argnames=("observation_size", "settings"))
def init(
    key: jax.Array, observation_size: int, settings: PPO, joints: Joints | None = None
) -> Learner:
    """Returns a learner with random weights."""
    agent = Agent.create(key, observation_size, settings, joints)
    return Learner(agent, _optimizer(settings).init(agent.params))


def annealed(settings: PPO, age: ArrayLike) -> tuple[Any, Any]:
    """Returns the discount and the target of the KL divergence, after `age` steps of learning."""
    if settings.anneal_after is None or settings.target_kl is None:
        return settings.discount, settings.target_kl
    share = settings.anneal_after / jnp.maximum(age, float(settings.anneal_after))
    highest = max(settings.discount, settings.final_discount)
    return jnp.minimum(1 - share * (1 - settings.discount), highest), share * settings.target_kl


def lambda_returns(
    rewards: jax.Array,
    values: jax.Array,
    last_value: jax.Array,
    ended: jax.Array,
    discount: float,
    gae_lambda: float,
) -> jax.Array:
    """Returns each step's TD(λ) return, with time on the first axis. GAE is that less the value."""
    # Brax's own advantages are V-trace's and not GAE's, and it discards a step that is cut short.
    returns, _ = losses.compute_gae(
        truncation=jnp.zeros_like(rewards),
        termination=ended.astype(rewards.dtype),
        rewards=rewards,
        values=values,
        bootstrap_value=last_value,
        lambda_=gae_lambda,
        discount=discount,
    )
    return returns


def prepare(
    agent: Agent,
    trajectory: Trajectory,
    last_observation: jax.Array,
    has_joint: jax.Array,
    settings: PPO,
    age: ArrayLike = 0,
) -> tuple[Samples, Statistics]:
    """Turns a trajectory into samples, and adds its returns to the statistics of values.

    `age` is the number of steps learned from so far, on which the discount and rewards depend.
    """
    timestep, (discount, _) = trajectory.timestep, annealed(settings, age)
    policy, values = agent.predict(trajectory.observation, settings)
    _, last_value = agent.predict(last_observation, settings)
    reward = timestep.reward
    if settings.phase_in_power and "power" in timestep.terms:
        reward -= jnp.maximum(1 - age / settings.phase_in_power, 0) * timestep.terms["power"]
    # The clock is not observed, so a time-out is worth the value of the state before it.
    rewards = settings.reward_scale * reward + discount * values * timestep.timed_out
    returns = lambda_returns(
        rewards, values, last_value, timestep.ended, discount, settings.gae_lambda
    )
    advantages = returns - values
    statistics = running_statistics.update(agent.values, returns)
    samples = Samples(
        features=agent.features(trajectory.observation, settings),
        action=trajectory.action,
        log_probability=policy.log_probability(trajectory.action, has_joint),
        mean=policy.mean,
        value=running_statistics.normalize(values, statistics, settings.max_normalised_value),
        target=running_statistics.normalize(returns, statistics, settings.max_normalised_value),
        advantage=(advantages - advantages.mean()) / (advantages.std() + 1e-8),
    )
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, values.ndim), samples), statistics


def loss(
    policy: Gaussian, value: jax.Array, samples: Samples, has_joint: jax.Array, settings: PPO
) -> tuple[jax.Array, Metrics]:
    """Returns the loss of the network's outputs on `samples`, and its unweighted terms."""
    clip = settings.clip
    ratio = jnp.exp(policy.log_probability(samples.action, has_joint) - samples.log_probability)
    clipped_ratio = jnp.clip(ratio, 1 - clip, 1 + clip)
    surrogate = jnp.minimum(ratio * samples.advantage, clipped_ratio * samples.advantage)
    clipped_value = samples.value + jnp.clip(value - samples.value, -clip, clip)
    error = jnp.maximum((value - samples.target) ** 2, (clipped_value - samples.target) ** 2)
    excess = jax.nn.relu(jnp.abs(policy.mean) - ACTION_BOUND) * has_joint
    terms = {
        "policy_loss": -surrogate.mean(),
        "value_loss": 0.5 * error.mean(),  # rl_games halves it before applying the coefficient.
        "bound_loss": jnp.sum(excess**2, axis=-1).mean(),
        "entropy": policy.entropy(has_joint),
    }
    total = (
        terms["policy_loss"]
        + settings.value_coefficient * terms["value_loss"]
        + settings.bound_coefficient * terms["bound_loss"]
        - settings.entropy_coefficient * terms["entropy"]
    )
    return total, terms


def minibatches(key: jax.Array, batch_size: int, settings: PPO) -> jax.Array:
    """Returns shuffled indices, shaped (epoch, minibatch, sample).

    A batch that is smaller than `minibatch_size` is one minibatch.
    """
    count = max(batch_size // settings.minibatch_size, 1)
    # One sort of random bits above each index is far quicker than `jax.random.permutation`.
    index_bits = np.uint32(2 ** batch_size.bit_length() - 1)
    noise = jax.random.bits(key, (settings.epochs, batch_size)) & ~index_bits
    shuffled = jnp.sort(noise | jnp.arange(batch_size, dtype=jnp.uint32), stable=False) & index_bits
    return shuffled[:, : batch_size - batch_size % count].reshape(settings.epochs, count, -1)


def adapt_learning_rate(state: optax.OptState, kl: jax.Array, target: float) -> optax.OptState:
    """Divides the rate by 1.5 if `kl` is above twice `target`, and multiplies it if below half."""
    copy = jax.tree.map(lambda leaf: leaf, state)  # Brax writes into the state that it is given.
    adapted, _ = optimizer.adaptive_kl_learning_rate(copy, kl, target, min_learning_rate=1e-6)
    return adapted


def update(
    learner: Learner,
    trajectory: Trajectory,
    last_observation: jax.Array,
    has_joint: jax.Array,
    key: jax.Array,
    settings: PPO,
) -> tuple[Learner, Metrics]:
    """Makes all epochs of gradient steps on a trajectory that `learner` itself played.

    Args:
        trajectory: Shaped (time, creature, ...).
        last_observation: The one that follows the trajectory, shaped (creature, feature).
        has_joint: Which of the 20 padded actions the body has.
        key: Shuffles the minibatches.

    Returns:
        The new learner, and the means of the loss's terms and of the KL divergence.
    """
    agent, batch_size = learner.agent, trajectory.timestep.reward.size
    order = minibatches(key, batch_size, settings)
    # By the optimiser's count, which starts afresh in a child that inherits its policy.
    age = learner.optimizer_state[-1].count * (batch_size / math.prod(order.shape[:2]))
    _, target_kl = annealed(settings, age)
    samples, value_statistics = prepare(
        agent, trajectory, last_observation, has_joint, settings, age
    )
    by_minibatch = settings.adapt_every == "minibatch"

    def objective(params: Any, batch: Samples) -> tuple[jax.Array, tuple[Metrics, Gaussian]]:
        output: Any = ActorCritic(settings).apply(params, batch.features, agent.joints)
        policy, value = output
        total, terms = loss(policy, value, batch, has_joint, settings)
        return total, (terms, policy)

    def adapted(optimizer_state: optax.OptState, kl: jax.Array) -> optax.OptState:
        if target_kl is None:
            return optimizer_state
        return adapt_learning_rate(optimizer_state, kl, target_kl)

    def descend(state: Any, indices: jax.Array) -> tuple[Any, Metrics]:
        params, optimizer_state, last_seen = state
        batch = jax.tree.map(lambda x: x[indices], samples)
        gradient, (metrics, policy) = jax.grad(objective, has_aux=True)(params, batch)
        change, optimizer_state = _optimizer(settings).update(gradient, optimizer_state)
        if by_minibatch:
            before = jax.tree.map(lambda x: x[indices], last_seen)
            last_seen = jax.tree.map(lambda x, new: x.at[indices].set(new), last_seen, policy)
        else:
            before = Gaussian(batch.mean, log_std_before)
        kl = before.kl_to(policy, has_joint).mean()
        optimizer_state = adapted(optimizer_state, kl) if by_minibatch else optimizer_state
        state = optax.apply_updates(params, change), optimizer_state, last_seen
        return state, metrics | {"kl": kl}

    def epoch(state: Any, indices: jax.Array) -> tuple[Any, Metrics]:
        (params, optimizer_state, last_seen), metrics = jax.lax.scan(descend, state, indices)
        if not by_minibatch:
            optimizer_state = adapted(optimizer_state, metrics["kl"].mean())
        return (params, optimizer_state, last_seen), metrics

    log_std_before = agent.params["params"]["log_std"]
    played = Gaussian(samples.mean, jnp.broadcast_to(log_std_before, samples.mean.shape))
    (params, optimizer_state, _), metrics = jax.lax.scan(
        epoch,
        (agent.params, learner.optimizer_state, played if by_minibatch else None),
        order,
    )
    # Only now, so that the update scales observations just as the rollout did.
    observations = running_statistics.update(agent.observations, trajectory.observation)
    learned = Learner(Agent(params, observations, value_statistics, agent.joints), optimizer_state)
    step_size = optimizer_state[-1].hyperparams["learning_rate"]
    return learned, jax.tree.map(jnp.mean, metrics) | {"learning_rate": step_size}


def _optimizer(settings: PPO) -> optax.GradientTransformation:
    norm = settings.max_gradient_norm
    return optax.chain(
        optax.identity() if norm is None else optax.clip_by_global_norm(norm),
        optax.inject_hyperparams(optax.adam)(learning_rate=settings.learning_rate),
    )
