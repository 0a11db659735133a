"""What Dopamine's agents share: the optimiser, ε-greedy acting, and a call of its own update."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax

from lerl import cpu
from lerl.algorithms.actions import masked
from lerl.algorithms.base import own_optimizer
from lerl.algorithms.dopamine.imports import dqn_agent
from lerl.algorithms.off_policy import OffPolicy
from lerl.algorithms.precision import ComputeDtype, for_computing
from lerl.common.errors import InputError
from lerl.common.settings import Count, Fraction, Positive, Range, Settings
from lerl.envs import Spec
from lerl.population import MemberState, Params, take, with_trained
from lerl.replay import Batch

Decay = Annotated[float, Range(at_least=0, below=1)]
ReplayScheme = Literal["uniform", "prioritized"]
OptimizerKind = Literal["adam", "rmsprop", "sgd"] | Callable[..., Any]
Network = Any  # A Flax module, or anything hashable with its `init` and `apply`.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer(Settings):
    """The arguments of Dopamine's `create_optimizer`. The agent's `optimizer` chooses the kind.

    Attributes:
        learning_rate: The step size.
        beta1: Adam's decay of the first moment.
        beta2: The decay of the second moment, for Adam and RMSProp.
        eps: Keeps the division by the second moment stable.
        centered: Whether RMSProp divides by the variance, rather than the mean square.
        anneal_learning_rate: Whether the step size falls linearly to 0.
        anneal_steps: The updates over which it falls, or all those of a much longer run.
    """

    learning_rate: Positive = 6.25e-5
    beta1: Decay = 0.9
    beta2: Decay = 0.999
    eps: Positive = 1.5e-4
    centered: bool = False
    anneal_learning_rate: bool = False
    anneal_steps: Count = 1_000_000

    def create(self, kind: str | Callable[..., Any]) -> optax.GradientTransformation:
        """Makes an optimiser of that `kind`. A user's function is given the learning rate alone."""
        if isinstance(kind, str):
            return dqn_agent.create_optimizer(kind, **dataclasses.asdict(self))
        annealed = optax.linear_schedule(self.learning_rate, 0, self.anneal_steps)
        return own_optimizer(kind, annealed if self.anneal_learning_rate else self.learning_rate)


class Model(NamedTuple):
    network: Network
    optimizer: optax.GradientTransformation


class Update(NamedTuple):
    online: Params
    optimizer_state: Any
    loss: jax.Array  # One for each transition, where they may set priorities.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Agent(OffPolicy):
    """The settings that Dopamine's agents share. Names and defaults are Dopamine's.

    Attributes:
        network: A Flax module class. By default it is Dopamine's for the kind of environment.
        observation_shape: The shape in which the network sees a frame. By default the frame's own.
        epsilon_fn: The schedule of ε, with the arguments of Dopamine's `linearly_decaying_epsilon`.
        epsilon_train: The ε to which exploration falls.
        epsilon_eval: The ε in evaluation.
        epsilon_decay_period: The steps over which ε falls.
        optimizer: `'adam'`, `'rmsprop'`, `'sgd'`, or a function from `learning_rate` to an Optax
            transformation, such as `optax.adamw`.
        exploration_fn: `f(key, q_values, epsilon)` gives an action in training, in place of
            ε-greedy.
        compute_dtype: `'bfloat16'` rounds the operands of the network's products, for a GPU's sake.
    """

    network: Callable[..., Any] | None = None
    observation_shape: tuple[Count, ...] | None = None
    epsilon_fn: Callable[..., Any] = dqn_agent.linearly_decaying_epsilon
    epsilon_train: Fraction = 0.01
    epsilon_eval: Fraction = 0.001
    epsilon_decay_period: Count = 250_000
    optimizer: OptimizerKind = "adam"
    exploration_fn: Callable[..., Any] | None = None
    compute_dtype: ComputeDtype = "float32"

    # By the kind of observation: 'atari', 'minatar', 'image' or 'vector'.
    default_networks: ClassVar[Mapping[str, Callable[..., Any]]]
    # The fields that are passed on to the network, beside `num_actions`.
    network_fields: ClassVar[tuple[str, ...]] = ()
    hyperparameters: ClassVar[tuple[str, ...]] = ("learning_rate", "gamma", "epsilon_train")
    run_settings: ClassVar[tuple[str, ...]] = ("optimizer", "replay")

    def init(self, key: jax.Array) -> MemberState:
        key, init_key = jax.random.split(key)
        online = self.init_params(init_key, self.blank_observation())
        return MemberState(online, online, self.init_optimizer(online), key, jnp.int32(0))

    def act(
        self, state: MemberState, observations: jax.Array, eval_mode: bool
    ) -> tuple[MemberState, jax.Array, None]:
        is_own = self.exploration_fn or "epsilon_train" in (state.hyperparameters or ())

        def select(member: MemberState, key: jax.Array, seen: jax.Array, mask: Any) -> Any:
            member = member._replace(key=key, action_masks=mask)
            if is_own and not eval_mode:
                return self._explore(member, seen)
            return self.select_action(member, seen, eval_mode)

        member = state._replace(target=None, optimizer_state=None, replay=None, action_masks=None)
        each = observations, state.action_masks
        if len(observations) == 1:  # As Dopamine's agent does it, with the same random stream.
            key, action = cpu.fast_products(select)(member, state.key, *take(each, 0))
            return state._replace(key=key), action[None], None
        keys = jax.random.split(state.key, 1 + len(observations))
        select_each = cpu.fast_products(jax.vmap(select, in_axes=(None, 0, 0, 0)))
        return state._replace(key=keys[0]), select_each(member, keys[1:], *each)[1], None

    def update(
        self, state: MemberState, batch: Batch, key: jax.Array
    ) -> tuple[MemberState, jax.Array]:
        """Makes Dopamine's update, at the member's own learning rate."""
        plain = functools.partial(self.gradient_step, self.model)
        step = cpu.fast_products(plain, self.has_large_batches)
        online, optimizer_state, loss = step(state, batch, key)
        if "learning_rate" in (state.hyperparameters or ()):
            # Each of Dopamine's optimisers takes a step that is proportional to its learning rate.
            factor = self.value_of("learning_rate", state) / self.base_learning_rate
            online = optax.incremental_update(online, state.online, factor)
        online = with_trained(state.online, online)
        return state._replace(online=online, optimizer_state=optimizer_state), loss

    def with_weights(self, untrained: MemberState, online: Params) -> MemberState:
        """Starts the optimiser afresh too, since some keep a copy of their first weights."""
        member = super().with_weights(untrained, online)
        return member._replace(optimizer_state=self.init_optimizer(online))

    def epsilon(self, steps: jax.Array) -> jax.Array:
        return self.exploration(
            self.epsilon_decay_period, steps, self.min_replay_history, self.epsilon_train
        )

    def epsilon_of(self, state: MemberState) -> jax.Array:
        if "epsilon_train" not in (state.hyperparameters or ()):
            return self.epsilon(state.steps)
        # Dopamine compiles its schedules for one last ε, in which they are linear.
        given = self.epsilon_decay_period, state.steps, self.min_replay_history
        low, high = (self.exploration(*given, last) for last in (0.0, 1.0))
        return low + self.value_of("epsilon_train", state) * (high - low)

    def _explore(self, member: MemberState, state: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Selects an action by a user's rule or the member's own ε, which Dopamine cannot."""
        key, network_key, choice_key = jax.random.split(member.key, 3)
        q_values = self.sampled_q_values(member.online, state, network_key)
        q_values = masked(q_values, member.action_masks)
        choose = self.exploration_fn or _epsilon_greedy
        return key, choose(choice_key, q_values, self.epsilon_of(member))

    # Fitting the agent to its run.

    def with_defaults(self, spec: Spec) -> Self:
        fitted = super().with_defaults(spec)
        kind = spec.network_kind if spec.network_kind in self.default_networks else spec.kind
        if self.network is None and kind not in self.default_networks:
            advice = self.image_advice if spec.has_plain_images else "Give the agent a `network`."
            raise InputError(f"Dopamine has no {self.label} network for {spec.name}. {advice}")
        shape = self.observation_shape
        if shape is not None and math.prod(shape) != math.prod(spec.frame_shape):
            raise InputError(
                f"The agent's observation_shape is {shape}, but {spec.name} gives "
                f"{spec.frame_shape}."
            )
        network = self.network or self.default_networks[kind]
        return dataclasses.replace(fitted, network=network)

    @functools.cached_property
    def model(self) -> Model:
        return Model(self.build_network(), self.context.optimizer.create(self.optimizer))

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.observation_shape or self.context.spec.frame_shape

    # What differs from one of Dopamine's agents to the next.

    @property
    def exploration(self) -> Callable[..., Any]:
        """Returns the schedule of ε that is in force."""
        return self.epsilon_fn

    def build_network(self) -> Network:
        assert self.network is not None
        given = {name: getattr(self, name) for name in self.network_fields}
        return for_computing(
            self.network(num_actions=self.num_actions, **given), self.compute_dtype
        )

    def init_params(self, key: jax.Array, state: jax.Array) -> Params:
        return self.model.network.init(key, state)

    def init_optimizer(self, params: Params) -> Any:
        return self.model.optimizer.init(params)

    @abc.abstractmethod
    def gradient_step(
        self, model: Model, member: MemberState, batch: Batch, key: jax.Array
    ) -> Update:
        """Calls Dopamine's `train` function for this agent."""

    def q_values(self, params: Params, observation: jax.Array) -> jax.Array:
        """Returns each action's value. A network's own randomness is the same in every call."""
        return self.model.network.apply(params, observation).q_values

    def sampled_q_values(self, params: Params, observation: jax.Array, key: jax.Array) -> jax.Array:
        """Returns the values with the randomness that the network has when it acts in training."""
        return self.q_values(params, observation)

    def select_action(
        self, member: MemberState, state: jax.Array, eval_mode: bool
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the member's next key, and its ε-greedy action."""
        return dqn_agent.select_action(*self._view(member, state), *self._choice(member, eval_mode))

    def _view(self, member: MemberState, state: jax.Array) -> tuple[Any, ...]:
        """Returns the arguments that each of Dopamine's `select_action` functions starts with."""
        network, seen = with_masks(self.model.network, state, member.action_masks)
        return network, member.online, seen, member.key

    def _choice(self, member: MemberState, eval_mode: bool) -> tuple[Any, ...]:
        """Returns the run of arguments that each of Dopamine's `select_action` functions takes."""
        return (
            self.num_actions,
            eval_mode,
            self.epsilon_eval,
            self.epsilon_train,
            self.epsilon_decay_period,
            member.steps,
            self.min_replay_history,
            self.exploration,
        )


def _epsilon_greedy(key: jax.Array, q_values: jax.Array, epsilon: jax.Array) -> jax.Array:
    explore_key, action_key = jax.random.split(key)
    at_random = jax.random.randint(action_key, (), 0, len(q_values))
    return jnp.where(jax.random.uniform(explore_key) < epsilon, at_random, q_values.argmax())


@dataclasses.dataclass(frozen=True)
class _Masking:
    """A network that also takes the pair of a state and its mask, and then shuns illegal actions.

    Dopamine's functions only hand states to the network, so they need no change.
    """

    network: Network

    def apply(self, params: Params, state: Any, *arguments: Any, **options: Any) -> Any:
        state, mask = state if isinstance(state, tuple) else (state, None)
        output = self.network.apply(params, state, *arguments, **options)
        name = "q_values" if hasattr(output, "q_values") else "quantile_values"
        return output._replace(**{name: masked(getattr(output, name), mask)})


def with_masks(network: Network, states: jax.Array, masks: jax.Array | None) -> tuple[Network, Any]:
    """Returns a network and states with which no illegal action has the highest value."""
    return (network, states) if masks is None else (_Masking(network), (states, masks))


def train_arguments(model: Model, member: MemberState, batch: Batch) -> tuple[Any, ...]:
    """Returns the arguments that each of Dopamine's `train` functions starts with."""
    network, next_states = with_masks(model.network, batch.next_states, batch.next_action_masks)
    return (
        network,
        member.online,
        member.target,
        model.optimizer,
        member.optimizer_state,
        batch.states,
        batch.actions,
        next_states,
        batch.rewards,
        batch.terminals,
    )
