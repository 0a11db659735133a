"""What all of Dopamine's agents share. Field names and defaults are Dopamine's."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import jax
import optax

from lerl.agents.dopamine import dqn_agent
from lerl.experiment.settings import Count, Fraction, Natural, Positive, Range, Settings
from lerl.population import Member, Params
from lerl.replay import Batch

Decay = Annotated[float, Range(at_least=0, below=1)]
ReplayScheme = Literal["uniform", "prioritized"]
Network = Any  # A Flax module, or anything hashable with its `init` and `apply`.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer(Settings):
    """The arguments of Dopamine's `create_optimizer`."""

    learning_rate: Positive = 6.25e-5
    beta1: Decay = 0.9
    beta2: Decay = 0.999
    eps: Positive = 1.5e-4
    centered: bool = False
    anneal_learning_rate: bool = False
    anneal_steps: Count = 1_000_000

    def create(self, name: str) -> optax.GradientTransformation:
        return dqn_agent.create_optimizer(name, **dataclasses.asdict(self))


class Model(NamedTuple):
    network: Network
    optimizer: optax.GradientTransformation


class Update(NamedTuple):
    online: Params
    optimizer_state: Any
    loss: jax.Array
    losses: jax.Array | None = None  # One for each transition, where they set priorities.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Agent(Settings, abc.ABC):
    """An agent's settings, and the calls into Dopamine that are its own.

    Where `network`, `observation_shape` or `stack_size` is None, the environment decides.
    """

    network: Callable[..., Any] | None = None
    observation_shape: tuple[Count, ...] | None = None
    stack_size: Count | None = None
    gamma: Fraction = 0.99
    update_horizon: Count = 1
    min_replay_history: Natural = 20_000
    update_period: Count = 4
    target_update_period: Count = 8_000
    epsilon_fn: Callable[..., Any] = dqn_agent.linearly_decaying_epsilon
    epsilon_train: Fraction = 0.01
    epsilon_eval: Fraction = 0.001
    epsilon_decay_period: Count = 250_000
    optimizer: Literal["adam", "rmsprop", "sgd"] = "adam"

    # By the kind of observation: 'atari', 'minatar' or 'vector'.
    default_networks: ClassVar[Mapping[str, Callable[..., Any]]]
    # The fields that are passed on to the network, beside `num_actions`.
    network_fields: ClassVar[tuple[str, ...]] = ()
    # Dopamine's TensorBoard tag for this agent's loss.
    loss_tag: ClassVar[str]

    @property
    @abc.abstractmethod
    def label(self) -> str:
        """The agent's usual name, such as `C51`."""

    @property
    def is_prioritised(self) -> bool:
        return False

    @property
    def updates_per_period(self) -> int:
        return 1

    @property
    def batches_per_update(self) -> int:
        return 1

    @property
    def perception_names(self) -> Sequence[str] | None:
        """The layers that perceive, where the agent knows better than the network's structure."""
        return None

    @property
    def cumulative_gamma(self) -> float:
        return self.gamma**self.update_horizon

    @property
    def exploration(self) -> Callable[..., Any]:
        """The schedule of ε that is in force."""
        return self.epsilon_fn

    def epsilon(self, steps: jax.Array) -> jax.Array:
        return self.exploration(
            self.epsilon_decay_period, steps, self.min_replay_history, self.epsilon_train
        )

    def build_network(self, num_actions: int, wrap: Callable[[Any], Network]) -> Network:
        """`wrap` is applied to each Flax module that is made."""
        assert self.network is not None
        given = {name: getattr(self, name) for name in self.network_fields}
        return wrap(self.network(num_actions=num_actions, **given))

    def init_params(self, network: Network, key: jax.Array, state: jax.Array) -> Params:
        return network.init(key, state)

    def init_optimizer(self, optimizer: optax.GradientTransformation, params: Params) -> Any:
        return optimizer.init(params)

    @abc.abstractmethod
    def update(self, model: Model, member: Member, batch: Batch, key: jax.Array) -> Update:
        """One gradient step."""

    def td_loss(self, model: Model, member: Member, batch: Batch, key: jax.Array) -> jax.Array:
        """Dopamine gives the loss only with an update. XLA drops the rest of that."""
        return self.update(model, member, batch, key).loss

    def q_values(self, network: Network, params: Params, state: jax.Array) -> jax.Array:
        """The value of each action. A network's own randomness is the same in every call."""
        return network.apply(params, state).q_values

    def select_action(
        self, network: Network, member: Member, state: jax.Array, num_actions: int, eval_mode: bool
    ) -> tuple[jax.Array, jax.Array]:
        """The member's next key, and its ε-greedy action."""
        return dqn_agent.select_action(
            network, member.online, state, member.key, *self._choice(member, num_actions, eval_mode)
        )

    def _choice(self, member: Member, num_actions: int, eval_mode: bool) -> tuple[Any, ...]:
        """The run of arguments that each of Dopamine's `select_action` functions takes."""
        return (
            num_actions,
            eval_mode,
            self.epsilon_eval,
            self.epsilon_train,
            self.epsilon_decay_period,
            member.steps,
            self.min_replay_history,
            self.exploration,
        )


def train_arguments(model: Model, member: Member, batch: Batch) -> tuple[Any, ...]:
    """The arguments that each of Dopamine's `train` functions starts with."""
    return (
        model.network,
        member.online,
        member.target,
        model.optimizer,
        member.optimizer_state,
        batch.states,
        batch.actions,
        batch.next_states,
        batch.rewards,
        batch.terminals,
    )
