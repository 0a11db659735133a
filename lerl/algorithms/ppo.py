"""PPO: Schulman and others, "Proximal Policy Optimization Algorithms" (2017)."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax

from lerl import cpu
from lerl.algorithms import normalising
from lerl.algorithms.actions import ILLEGAL, Bounds, by_part, masked
from lerl.algorithms.actor_critics import (
    Activation,
    ImagePPONetwork,
    PPOActorCriticNetwork,
    PPODiscreteActorCriticNetwork,
    PPONetworkType,
)
from lerl.algorithms.base import Algorithm, Context, Rollout, cleared
from lerl.algorithms.distributions import Categorical, Gaussian
from lerl.algorithms.dopamine.agent import OptimizerKind
from lerl.algorithms.precision import ComputeDtype, for_computing
from lerl.algorithms.returns import lambda_returns, next_values
from lerl.common.errors import InputError
from lerl.common.settings import Count, Fraction, NonNegative, Positive, Range, unbind
from lerl.envs import Spec
from lerl.population import MemberState, Params, take, with_trained

_DEFAULT_NETWORKS = {
    "vector": PPOActorCriticNetwork,
    "image": ImagePPONetwork,
    "minatar": ImagePPONetwork,
    "atari": PPODiscreteActorCriticNetwork,
}
# The normalisers' places among the weights.
_OBSERVATIONS, _RETURNS = "observations", "returns"


class Acted(NamedTuple):
    """What `act` keeps of a step. Its action is flat, and a `Box`'s is in units of its bounds."""

    normalised: jax.Array | None  # The observation, if the network saw it otherwise.
    action: jax.Array
    log_probability: jax.Array
    value: jax.Array
    memory: Any
    next_memory: Any


class Examples(NamedTuple):
    """Sequences to learn from, as [sequence, step]. Without memory, each is one step long."""

    observations: jax.Array
    action_masks: jax.Array | None
    is_first: jax.Array
    memory: Any
    actions: jax.Array
    log_probabilities: jax.Array
    values: jax.Array
    returns: jax.Array


class Learning(NamedTuple):
    moments: Any
    discounted_rewards: jax.Array  # Of each environment's episode so far, for their normaliser.


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPO(Algorithm):
    """Proximal policy optimisation, for any kind of action: Dopamine's `PPOAgent`.

    It draws a continuous action around 0, scales [-1, 1] to the environment's bounds, and clips it.

    Attributes:
        network: A Flax module that returns a `PPONetworkType`. By default it fits the observations.
        num_layers: The hidden layers of `PPOActorCriticNetwork`'s actor, and of its critic.
        hidden_units: The units in each, and in their memories.
        activation: Theirs, which is `'tanh'` or `'relu'`.
        plain_log_scales: Whether that network has one weight for each deviation of a continuous
            action. Dopamine's has a layer for them, so they move `hidden_units` times as fast.
        update_period: The steps of one rollout, in all of a member's environments.
        num_epochs: The passes over each rollout.
        batch_size: The steps in one update. It must divide `update_period`.
        gamma: The discount.
        lambda_: The λ of generalised advantage estimation.
        epsilon: The ratio of probabilities is clipped to 1 ± this.
        vf_coefficient: The weight of the critic's loss.
        entropy_coefficient: The weight of the bonus for entropy.
        clip_critic_loss: Whether a value's change is clipped to ± `epsilon` too.
        optimizer: `'adam'`, `'rmsprop'`, `'sgd'`, or a function from `learning_rate` to an Optax
            transformation.
        max_gradient_norm: Gradients are clipped to this global norm.
        recurrent: Whether the network has a GRU, whose memory lasts for an episode.
        sequence_length: With memory, gradients pass back through this many steps at most. It must
            divide `batch_size`, and each environment's steps in a rollout.
        normalise_observations: Whether the network sees them standardised by running moments, which
            are among its weights. Images of bytes are not.
        normalise_rewards: Whether they are divided by the deviation of their discounted sums, or by
            a tenth of those sums' mean if that is more. They are never clipped.
        sample_in_evaluation: Whether evaluation draws its actions, or takes the likeliest. By
            default it draws on Atari and MinAtar.
        compute_dtype: `'bfloat16'` rounds the operands of the network's products, for a GPU's sake.
    """

    network: Callable[..., Any] | None = None
    num_layers: Count = 2
    hidden_units: Count = 64
    activation: Activation = "tanh"
    plain_log_scales: bool = False
    update_period: Count = 2048
    num_epochs: Annotated[Count, Range(at_most=1_000)] = 10
    batch_size: Annotated[Count, Range(at_least=2)] = 64
    gamma: Fraction = 0.99
    lambda_: Fraction = 0.95
    epsilon: Positive = 0.2  # type: ignore[assignment]  # Dopamine's name. PPO has no other ε.
    vf_coefficient: NonNegative = 0.5
    entropy_coefficient: NonNegative = 0.0
    clip_critic_loss: bool = True
    optimizer: OptimizerKind = "adam"
    max_gradient_norm: Positive = 0.5
    recurrent: bool = False
    sequence_length: Count = 16
    normalise_observations: bool = False
    normalise_rewards: bool = False
    sample_in_evaluation: bool | None = None
    compute_dtype: ComputeDtype = "float32"

    action_spaces: ClassVar = (
        gymnasium.spaces.Box,
        gymnasium.spaces.Discrete,
        gymnasium.spaces.MultiDiscrete,
    )
    run_settings: ClassVar[tuple[str, ...]] = ("optimizer",)
    loss_tag: ClassVar[str] = "Losses/Combined"
    image_network: ClassVar[str | None] = "ImagePPONetwork"
    hyperparameters: ClassVar[tuple[str, ...]] = (
        "learning_rate",
        "gamma",
        "lambda_",
        "entropy_coefficient",
    )

    def init(self, key: jax.Array) -> MemberState:
        (key, init_key), blank = jax.random.split(key), self.blank_observation()
        online = dict(self._network.init(init_key, blank))
        like = jax.eval_shape(self._network.apply, online, blank).memory
        memory = jax.tree.map(lambda x: jnp.zeros((self.num_envs, *x.shape), x.dtype), like)
        is_picture = blank.dtype == np.uint8 and self.context.spec.network_kind != "vector"
        if self.normalise_observations and not is_picture:
            online[_OBSERVATIONS] = normalising.first_moments(blank.shape)
        if self.normalise_rewards:
            online[_RETURNS] = normalising.first_moments(())
        untrained = MemberState(None, None, None, key, jnp.int32(0), memory=memory)
        return self.with_weights(untrained, online)

    def with_weights(self, untrained: MemberState, online: Params) -> MemberState:
        learning = Learning(self._optimizer.init(_trained(online)), jnp.zeros(self.num_envs))
        return untrained._replace(online=online, optimizer_state=learning)

    def act(
        self, state: MemberState, observations: jax.Array, eval_mode: bool
    ) -> tuple[MemberState, jax.Array, Acted]:
        (key, action_key), online = jax.random.split(state.key), state.online
        if _OBSERVATIONS in online and not eval_mode:
            online = online | {
                _OBSERVATIONS: normalising.updated(online[_OBSERVATIONS], observations)
            }
        seen = _normalised(online, observations)
        outputs = self._fast_outputs(online, seen, state.memory)
        policy = self._policy(outputs, state.action_masks)
        is_greedy = eval_mode and not self.sample_in_evaluation
        chosen = policy.mode if is_greedy else policy.sample(action_key)
        kept = seen if _OBSERVATIONS in online else None
        likelihood = policy.log_probability(chosen)
        acted = Acted(kept, chosen, likelihood, outputs.value, state.memory, outputs.memory)
        actions = chosen.reshape(len(chosen), *self.actions.blank.shape)
        if self.continuous:
            actions = Bounds.of(self.action_space).scaled(actions)
        return state._replace(online=online, key=key, memory=outputs.memory), actions, acted

    def train(self, state: MemberState, rollout: Rollout) -> tuple[MemberState, jax.Array]:
        state, rewards = self._scaled_rewards(state, rollout)
        examples = self._examples(state, rollout._replace(rewards=rewards))
        keys, count = jax.random.split(state.key, 1 + self.num_epochs), len(examples.returns)
        orders = jax.vmap(lambda key: jax.random.permutation(key, count))(keys[1:])
        state, losses = jax.lax.scan(
            lambda state, chosen: self.update(state, take(examples, chosen)),
            state._replace(key=keys[0]),
            orders.reshape(-1, self.batch_size // self._sequence_length),
        )
        return state, losses.mean()

    def update(self, state: MemberState, examples: Examples) -> tuple[MemberState, jax.Array]:
        """Makes Dopamine's update from one minibatch."""
        params, learning = _trained(state.online), state.optimizer_state
        gradient = cpu.fast_products(jax.value_and_grad(self._loss), large_batch=True)
        loss, gradients = gradient(params, state, examples)
        changes, moments = self._optimizer.update(gradients, learning.moments, params)
        params = optax.apply_updates(params, self.at_own_rate(changes, state))
        online, learning = with_trained(state.online, params), learning._replace(moments=moments)
        return state._replace(online=online, optimizer_state=learning), loss

    def _loss(self, params: Params, state: MemberState, examples: Examples) -> jax.Array:
        outputs = self._unrolled(with_trained(state.online, params), examples)
        policy = self._policy(outputs, examples.action_masks)
        advantages = examples.returns - examples.values
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        ratios = jnp.exp(policy.log_probability(examples.actions) - examples.log_probabilities)
        clipped = jnp.clip(ratios, 1 - self.epsilon, 1 + self.epsilon)
        gains = jnp.minimum(ratios * advantages, clipped * advantages)

        errors = (outputs.value - examples.returns) ** 2
        if self.clip_critic_loss:
            change = jnp.clip(outputs.value - examples.values, -self.epsilon, self.epsilon)
            errors = jnp.maximum(errors, (examples.values + change - examples.returns) ** 2)
        bonus = self.value_of("entropy_coefficient", state) * policy.entropy
        return jnp.mean(self.vf_coefficient * errors / 2 - gains - bonus)

    def _scaled_rewards(
        self, state: MemberState, rollout: Rollout
    ) -> tuple[MemberState, jax.Array]:
        if not self.normalise_rewards:
            return state, rollout.rewards

        def add(total: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            reward, episode_steps = step
            total = reward + jnp.where(episode_steps > 0, self.value_of("gamma", state) * total, 0)
            return total, total

        learning, steps = state.optimizer_state, (rollout.rewards, rollout.episode_steps)
        last, totals = jax.lax.scan(add, learning.discounted_rewards, steps)
        moments = normalising.updated(state.online[_RETURNS], totals)
        state = state._replace(
            online=state.online | {_RETURNS: moments},
            optimizer_state=learning._replace(discounted_rewards=last),
        )
        return state, rollout.rewards / normalising.unit(moments)

    def _examples(self, state: MemberState, rollout: Rollout) -> Examples:
        """Works out the returns, and cuts each environment's steps into sequences."""

        def value_after(step: Rollout) -> jax.Array:
            seen = _normalised(state.online, step.next_observations)
            return self._fast_outputs(state.online, seen, step.extras.next_memory).value

        def in_sequences(steps: jax.Array) -> jax.Array:
            return steps.swapaxes(0, 1).reshape(-1, self._sequence_length, *steps.shape[2:])

        acted: Acted = rollout.extras
        # A value plus its generalised advantage is the λ-return.
        returns = lambda_returns(
            rollout.rewards,
            next_values(rollout, acted.value, value_after),
            rollout.terminated,
            rollout.truncated,
            self.value_of("gamma", state),
            self.value_of("lambda_", state),
        )
        seen = rollout.observations if acted.normalised is None else acted.normalised
        examples = Examples(
            seen,
            rollout.action_masks,
            rollout.episode_steps == 0,
            acted.memory,
            acted.action,
            acted.log_probability,
            acted.value,
            returns,
        )
        return jax.tree.map(in_sequences, examples)

    def _unrolled(self, params: Params, examples: Examples) -> PPONetworkType:
        """Applies the network along each sequence, from the memory that it had at the start."""
        if not self.recurrent:
            outputs = self._outputs(params, examples.observations[:, 0], None)
            return take(outputs, np.s_[:, None])

        def step(memory: Any, now: tuple[jax.Array, jax.Array]) -> tuple[Any, PPONetworkType]:
            outputs = self._outputs(params, now[0], cleared(memory, now[1]))
            return outputs.memory, outputs._replace(memory=None)

        steps = examples.observations.swapaxes(0, 1), examples.is_first.T
        _, outputs = jax.lax.scan(step, take(examples.memory, np.s_[:, 0]), steps)
        return jax.tree.map(lambda each: each.swapaxes(0, 1), outputs)

    def _outputs(self, params: Params, seen: jax.Array, memory: Any) -> PPONetworkType:
        given = (seen, memory) if self.recurrent else (seen,)
        outputs = jax.vmap(functools.partial(self._network.apply, params))(*given)
        return outputs._replace(value=outputs.value.reshape(len(seen)))

    def _fast_outputs(self, params: Params, seen: jax.Array, memory: Any) -> PPONetworkType:
        return cpu.fast_products(self._outputs, len(seen) > 1)(params, seen, memory)

    def _policy(self, outputs: PPONetworkType, masks: jax.Array | None) -> Categorical | Gaussian:
        if self.continuous:
            assert outputs.log_scales is not None, "a continuous action needs log_scales."
            return Gaussian(outputs.logits, outputs.log_scales)
        logits = by_part(masked(outputs.logits, masks), self.actions.choices, ILLEGAL)
        return Categorical(jax.nn.log_softmax(logits))

    def q_values(self, params: Params, observation: jax.Array) -> jax.Array:
        """Returns the logits and the value, for a crossover to be fitted to."""
        outputs = self._network.apply(params, _normalised(params, observation))
        return jnp.append(outputs.logits, outputs.value)

    def readings(self, state: MemberState, observations: jax.Array) -> dict[str, jax.Array]:
        online = state.online
        outputs = self._outputs(online, _normalised(online, observations), state.memory)
        unit = normalising.unit(online[_RETURNS]) if _RETURNS in online else 1
        readings = {"values": unit * outputs.value}
        if not self.continuous:
            ends = np.cumsum(self.actions.choices)[:-1]
            parts = jnp.split(masked(outputs.logits, state.action_masks), ends, axis=1)
            readings["probabilities"] = jnp.hstack([jax.nn.softmax(part) for part in parts])
        return readings

    def epsilon_of(self, state: MemberState) -> float:
        return math.nan

    # Fitting the algorithm to its run.

    @property
    def rollout_steps(self) -> int:
        return self.update_period // self.num_envs

    @property
    def steps_per_update(self) -> float:
        return self.batch_size / self.num_epochs

    @property
    def continuous(self) -> bool:
        return not self.actions.choices

    @property
    def network_fields(self) -> tuple[str, ...]:
        """Lists what the agent passes to its network, beside `num_actions`."""
        of_towers = "num_layers", "hidden_units", "activation", "plain_log_scales"
        return "continuous", "recurrent", *(of_towers if self._has_towers else ())

    def with_defaults(self, spec: Spec) -> Self:
        samples = self.sample_in_evaluation
        return dataclasses.replace(
            super().with_defaults(spec),
            network=self.network or _DEFAULT_NETWORKS[spec.network_kind],
            sample_in_evaluation=spec.kind != "vector" if samples is None else samples,
        )

    def bind(self, context: Context) -> Self:
        length = " × PPOAgent.sequence_length" if self.recurrent else ""
        for name, divisor, what in (
            ("update_period", self.batch_size, "PPOAgent.batch_size"),
            ("batch_size", self._sequence_length, "PPOAgent.sequence_length"),
            ("update_period", context.num_envs * self._sequence_length, f"Runner.num_envs{length}"),
        ):
            if (size := getattr(self, name)) % divisor:
                raise InputError(
                    f"PPOAgent.{name} is {size:,}, and must be a multiple of {divisor:,}: {what}."
                )
        return super().bind(context)

    def perception(self, names: Sequence[str] | None = None) -> frozenset[str]:
        """Names the layers that perceive, which the normaliser of observations goes with.

        In `PPOActorCriticNetwork`, they are the actor's first and the critic's first.
        """
        if names is None and self._has_towers:
            names = ["_actor/Dense_0", "_critic/Dense_0"]
        layers = super().perception(names)
        return layers | ({_OBSERVATIONS} & self.weight_shapes().keys() if layers else set())

    @property
    def _has_towers(self) -> bool:
        return self.network is not None and unbind(self.network)[0] is PPOActorCriticNetwork

    @property
    def _sequence_length(self) -> int:
        return self.sequence_length if self.recurrent else 1

    @functools.cached_property
    def _network(self) -> Any:
        assert self.network is not None
        # Switches that are off are left out, so that a plain network need not take them.
        given = {name: value for name in self.network_fields if (value := getattr(self, name))}
        outputs = sum(self.actions.choices) or self.actions.blank.size
        return for_computing(self.network(num_actions=outputs, **given), self.compute_dtype)

    @functools.cached_property
    def _optimizer(self) -> optax.GradientTransformation:
        clipping = optax.clip_by_global_norm(self.max_gradient_norm)
        return optax.chain(clipping, self.context.optimizer.create(self.optimizer))


def _trained(online: Params) -> Params:
    return {"params": online["params"]}


def _normalised(online: Params, observations: jax.Array) -> jax.Array:
    if _OBSERVATIONS not in online:
        return observations
    return normalising.standardised(online[_OBSERVATIONS], observations)
