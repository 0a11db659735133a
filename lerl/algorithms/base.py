"""The interface between a learning algorithm and the rest of LERL."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax

from lerl.algorithms.actions import Actions
from lerl.branching import where
from lerl.common.errors import InputError
from lerl.common.settings import Count, Settings, unbind
from lerl.envs import Spec
from lerl.population import MemberState, Params, perception_layers
from lerl.replay import Batch, Replay, ReplayBuffer


class Rollout(NamedTuple):
    """A member's latest steps. Every array begins with the axes [step, environment].

    Attributes:
        observations: What was acted on, with the stack of frames as the last axis.
        actions: What `act` chose.
        rewards: Clipped to [-1, 1] if `Runner.clip_rewards` is set.
        terminated: The step ended its episode, and nothing follows it. With Atari's
            `terminal_on_life_loss`, each life counts as an episode here.
        truncated: A time limit ended the episode at this step.
        next_frames: The frame that the step led to, also where it ended the episode.
        episode_steps: How many steps of the episode came before this one.
        extras: The third result of `act`.
        action_masks: Which actions were legal, or None if the environment does not say.
        next_action_masks: Which are legal in what the step led to.
    """

    observations: jax.Array
    actions: jax.Array
    rewards: jax.Array
    terminated: jax.Array
    truncated: jax.Array
    next_frames: jax.Array
    episode_steps: jax.Array
    extras: Any
    action_masks: jax.Array | None = None
    next_action_masks: jax.Array | None = None

    @property
    def next_observations(self) -> jax.Array:
        """Returns what each step led to. At the end of an episode, that is its last observation."""
        return push_frame(self.observations, self.next_frames)


def push_frame(stack: jax.Array, frame: jax.Array) -> jax.Array:
    """Drops the oldest frame from the last axis of `stack`, and appends `frame`."""
    return jnp.concatenate([stack[..., 1:], frame.reshape(*stack.shape[:-1], 1)], axis=-1)


def cleared(memory: Any, is_new: jax.Array) -> Any:
    """Returns the memory with zeros for each environment whose episode `is_new`."""
    return jax.tree.map(
        lambda rows: jnp.where(jnp.expand_dims(is_new, range(1, rows.ndim)), 0, rows), memory
    )


@dataclasses.dataclass(frozen=True)
class Context:
    """What an algorithm is told of its run. Only those with a replay read the last four."""

    spec: Spec
    num_envs: int
    optimizer: Any
    replay: Replay
    max_truncations: int | None = None  # That a replay can hold at once, if it is known.
    whole_episodes: bool = False  # Whether each iteration ends with an episode.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Algorithm(Settings, abc.ABC):
    """A way of learning: a frozen dataclass of settings, with pure functions of one member.

    Implement `init`, `act`, `train` and `rollout_steps`. LERL compiles them, maps them over the
    population and steps the environments. It calls `act` for `rollout_steps` steps, then `train`,
    and so on. The methods may use `action_space`, `num_actions`, `num_envs` and
    `blank_observation()`.

    Attributes:
        stack_size: The frames in one observation. By default 4 on Atari, and 1 elsewhere.
        hyperparameters: The settings that evolution may change. `act` and `train` must read each
            with `value_of`, and use it only in arithmetic, since it is then a traced number.
        action_spaces: The kinds of Gymnasium space in which it can act, of `Discrete`, `Box` and
            `MultiDiscrete`. Without the last, it sees each combination of parts as one action.
    """

    stack_size: Count | None = None

    hyperparameters: ClassVar[tuple[str, ...]] = ()
    action_spaces: ClassVar[tuple[type[gymnasium.Space], ...]] = (gymnasium.spaces.Discrete,)
    # The fields of `Experiment` that it reads, of `optimizer` and `replay`.
    run_settings: ClassVar[tuple[str, ...]] = ()
    network_lists: ClassVar[tuple[str, ...]] = ()  # Its fields that list further networks.
    loss_tag: ClassVar[str] = "Loss"  # For TensorBoard.
    image_network: ClassVar[str | None] = None  # The one in `lerl.networks` that fits it.

    @abc.abstractmethod
    def init(self, key: jax.Array) -> MemberState:
        """Returns an untrained member, with nested dictionaries as its `online` weights."""

    @abc.abstractmethod
    def act(
        self, state: MemberState, observations: jax.Array, eval_mode: bool
    ) -> tuple[MemberState, jax.Array, Any]:
        """Chooses an action for each of a batch of observations.

        Args:
            state: In `eval_mode`, use only its `online`, `key`, `memory` and `action_masks`.
            observations: [environment, *frame, stack]. In `eval_mode` there is one environment.
            eval_mode: Whether the member is being evaluated, and so should hardly explore.

        Returns:
            The state with its key advanced, an action for each environment, and any
            arrays by environment that `train` should find in `Rollout.extras`, or None.
        """

    @abc.abstractmethod
    def train(self, state: MemberState, rollout: Rollout) -> tuple[MemberState, jax.Array]:
        """Learns from a rollout. Returns the new state and the mean loss, or NaN for no update."""

    @property
    @abc.abstractmethod
    def rollout_steps(self) -> int:
        """Returns the steps that each environment takes between two calls of `train`."""

    @staticmethod
    def inherit(replaced: MemberState, child: MemberState) -> MemberState:
        """Returns the state with which a child starts, in the place of the member that it replaces.

        Evolution has made `child` from its parents' states. By default the place keeps its own
        random stream and step count, so that all members follow one schedule. Memory is cleared.
        """
        memory = jax.tree.map(jnp.zeros_like, child.memory)
        return child._replace(key=replaced.key, steps=replaced.steps, memory=memory)

    def with_weights(self, untrained: MemberState, online: Params) -> MemberState:
        """Returns a founder that starts from given weights, as with `Runner.init_from`."""
        return self.inherit(untrained, untrained._replace(online=online))

    def value_of(self, name: str, state: MemberState) -> Any:
        """Returns the member's own value of a hyperparameter that evolves, or else the setting."""
        if state.hyperparameters and name in state.hyperparameters:
            return state.hyperparameters[name]
        return self.base_learning_rate if name == "learning_rate" else getattr(self, name)

    def at_own_rate(self, changes: Params, state: MemberState) -> Params:
        """Scales an optimiser's changes from the rate in the settings to the member's own."""
        if "learning_rate" not in (state.hyperparameters or ()):
            return changes
        factor = self.value_of("learning_rate", state) / self.base_learning_rate
        return optax.tree.scale(factor, changes)

    def init_replay(self) -> Any:
        """Returns any pytree that `train` needs as `state.replay`. It is saved, never inherited."""
        return None

    def q_values(self, params: Params, observation: jax.Array) -> jax.Array:
        """Returns each action's value in one observation. A fitted crossover needs this."""
        raise NotImplementedError

    def readings(self, state: MemberState, observations: jax.Array) -> dict[str, jax.Array]:
        """Returns any `values` and `probabilities` by environment, for a policy to give."""
        if type(self).q_values is Algorithm.q_values:
            return {}
        values = jax.vmap(self.q_values, in_axes=(None, 0))(state.online, observations)
        masks = state.action_masks
        return {"values": values if masks is None else jnp.where(masks, values, -jnp.inf)}

    def epsilon(self, steps: jax.Array) -> jax.Array | float:
        """Returns the chance of a random action after `steps`, for the records, or else NaN."""
        return jnp.nan

    def epsilon_of(self, state: MemberState) -> jax.Array | float:
        """Returns a member's `epsilon`, for an algorithm whose members may differ in it."""
        return self.epsilon(state.steps)

    @property
    def label(self) -> str:
        """Returns the algorithm's name in logs and reports."""
        return type(self).__name__

    @property
    def action_space(self) -> gymnasium.Space:
        return self.actions.space

    @property
    def num_actions(self) -> int:
        (count,) = self.actions.choices
        return count

    @property
    def num_envs(self) -> int:
        return self.context.num_envs

    def blank_observation(self) -> jax.Array:
        """Returns zeros in the shape of one observation: [*frame, stack]."""
        return jnp.zeros((*self.frame_shape, self.stack_size), self.context.spec.frame_dtype)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.context.spec.frame_shape

    # How the loop drives an algorithm. `OffPolicy` has other answers.

    @property
    def actions(self) -> Actions:
        return Actions(self.context.spec, self.action_spaces)

    def choose(
        self, state: MemberState, observations: jax.Array, masks: jax.Array | None, eval_mode: bool
    ) -> tuple[MemberState, jax.Array, Any]:
        """Calls `act` with the `masks` in the state, and lets no illegal action through."""
        state, actions, extras = self.act(
            state._replace(action_masks=masks), observations, eval_mode
        )
        if masks is not None:
            key, spare = jax.random.split(state.key)
            state, actions = state._replace(key=key), self.actions.made_legal(spare, actions, masks)
        return state._replace(action_masks=None), actions, extras

    def blank_memory(self) -> Any:
        """Returns `MemberState.memory` for one environment, as an episode begins."""
        shapes = self._state_shapes.memory
        return jax.tree.map(lambda like: np.zeros((1, *like.shape[1:]), like.dtype), shapes)

    def observe(
        self, state: MemberState, step: Rollout, is_taken: Any
    ) -> tuple[MemberState, Rollout | None]:
        """Takes in one step of every environment. Returns the state, and what `train` is to get."""
        return state, step

    def train_if(
        self, is_due: Any, state: MemberState, rollout: Rollout
    ) -> tuple[MemberState, jax.Array]:
        """Trains a member that `is_due`, and leaves another as it is."""
        return where(is_due, self.train(state, rollout), (state, jnp.float32(jnp.nan)))

    @property
    def rollout_size(self) -> int:
        """Returns the steps between two calls of `train`, in all of a member's environments."""
        return self.rollout_steps * self.num_envs

    @property
    def has_replay(self) -> bool:
        """Tells whether it learns from LERL's replay, and so has a `buffer` and a `td_loss`."""
        return "replay" in self.run_settings

    @property
    def buffer(self) -> ReplayBuffer:
        raise NotImplementedError

    def td_loss(self, state: MemberState, batch: Batch, key: jax.Array) -> jax.Array:
        """Returns the mean loss on a batch, by which held-out episodes score a member."""
        raise NotImplementedError

    @property
    def has_large_batches(self) -> bool:
        """Tells whether its batches are as large as its layers, which XLA's options must suit."""
        return not self.has_replay

    @property
    def is_prioritised(self) -> bool:
        """Tells whether it draws from its replay by priority."""
        return False

    @property
    def steps_per_update(self) -> float:
        """Returns the steps for each count of the schedule in `create_optimizer`."""
        return 1

    @property
    def steps_before_learning(self) -> int:
        """Returns the steps that a member takes before its first update."""
        return 0

    def without_warm_up(self) -> Self:
        """Returns a copy that starts to learn at once, so that it can be timed."""
        return self

    def without_exploration(self) -> Self:
        """Returns a copy that takes its best action in evaluation."""
        calm: dict[str, Any] = {"epsilon_eval": 0, "sample_in_evaluation": False}
        own = {name: value for name, value in calm.items() if name in vars(self)}
        return dataclasses.replace(self, **own).bind(self.context)

    def fitted_to_returns(self, bound: Callable[[float], float]) -> Self:
        """Returns a copy with the settings that were left to the size of the returns.

        `bound` gives the largest that a return can be expected to be, for a discount.
        """
        return self

    @property
    def value_range(self) -> tuple[float, float] | None:
        """Returns the lowest and highest value that it can learn, if it has such limits."""
        return None

    # How a run borrows from another. Only GAPLS does.

    @property
    def donor(self) -> str | None:
        """Returns the run from whose champion all founders borrow some weights."""
        return None

    def with_donor(self, run: str) -> Self:
        raise InputError("Tasks.reuse_perceptions needs create_agent.agent_name = 'gapls'.")

    def borrow(self, own: Params, donated: Params, source: str) -> Params:
        """Returns a founder's weights with those that it takes from the `source`."""
        return own

    # The rest is how LERL fits an algorithm to a run.

    def with_defaults(self, spec: Spec) -> Self:
        """Returns a copy with the settings that were left to the environment."""
        if misfit := Actions(spec, self.action_spaces).misfit(self.label):
            raise InputError(misfit)
        stack_size = self.stack_size or (4 if spec.kind == "atari" else 1)
        return dataclasses.replace(self, stack_size=stack_size)

    def bind(self, context: Context) -> Self:
        """Returns a copy that knows its run, or raises `InputError` if it cannot work there."""
        bound = self.with_defaults(context.spec)
        object.__setattr__(bound, "_context", context)
        return bound

    @property
    def context(self) -> Context:
        return vars(self)["_context"]

    @property
    def optimizer_name(self) -> str:
        """Names the optimiser in `run.json`, by which a comparison chooses its baseline."""
        if "optimizer" not in self.run_settings:
            return "its own optimiser"
        kind = vars(self)["optimizer"]
        return kind if isinstance(kind, str) else optimizer_label(kind)

    @property
    def image_advice(self) -> str:
        if self.image_network is None:
            return "Give the agent a `network` with convolutions."
        return f"Give the agent the `network` @{self.image_network}, from lerl.networks."

    @property
    def base_learning_rate(self) -> float:
        """Returns the setting that a member's own learning rate replaces."""
        owner = self.context.optimizer if "optimizer" in self.run_settings else self
        return vars(owner)["learning_rate"]

    def weight_shapes(self) -> Params:
        return self._state_shapes.online

    @functools.cached_property
    def _state_shapes(self) -> MemberState:
        return jax.eval_shape(self.init, jax.random.PRNGKey(0))

    def perception(self, names: Sequence[str] | None = None) -> frozenset[str]:
        """Returns the layers that a crossover takes from its first parent."""
        return perception_layers(lambda: self.init(jax.random.PRNGKey(0)).online, names)


def own_optimizer(create: Callable[..., Any], learning_rate: Any) -> optax.GradientTransformation:
    """Makes a user's optimiser. The run gives the rate, so that it can be annealed and evolved."""
    if "learning_rate" in unbind(create)[1]:
        raise InputError(
            f"{optimizer_label(create)}.learning_rate cannot be bound. Bind "
            "create_optimizer.learning_rate for Dopamine's agents, or PQNAgent.learning_rate."
        )
    return create(learning_rate=learning_rate)


def optimizer_label(create: Callable[..., Any]) -> str:
    return getattr(unbind(create)[0], "__name__", "its own optimiser")
