"""The agent of GAPLS (Algorithm 1, lines 22 to 27): perceptions, and a DQN that thinks on them.

Any Flax module can be a perception. It takes `num_actions`, maps a state to a vector of features
when called, and has a method `loss(state, action, next_state)`. Layers named `head` serve only the
loss.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from lerl.algorithms.dopamine.agent import Model, Network, Update
from lerl.algorithms.dopamine.dqn import DQN
from lerl.algorithms.dopamine.imports import networks
from lerl.algorithms.precision import for_computing
from lerl.common.errors import InputError
from lerl.common.files import absolute_path
from lerl.common.settings import Natural, Range
from lerl.population import MemberState, Params, layer_of, take
from lerl.replay import Batch

THINKING = "thinking"


class _Encoder(nn.Module):
    num_actions: int
    features: int = 32
    hidden_units: int = 64
    scale: float | tuple[float, ...] = 1.0  # What the flattened state is divided by.

    def setup(self) -> None:
        self.hidden = nn.Dense(self.hidden_units)
        self.output = nn.Dense(self.features)

    def __call__(self, state: jax.Array) -> jax.Array:
        # Bounded, so that the thinking part meets inputs of one size while these weights move.
        return jnp.tanh(self.output(nn.relu(self.hidden(self.scaled(state)))))

    def scaled(self, state: jax.Array) -> jax.Array:
        return state.reshape(-1).astype(jnp.float32) / jnp.array(self.scale)


class Reconstruction(_Encoder):
    """Features from which the observation can be rebuilt."""

    @nn.compact
    def loss(self, state: jax.Array, action: jax.Array, next_state: jax.Array) -> jax.Array:
        rebuilt = nn.Dense(math.prod(state.shape), name="head")(self(state))
        return optax.squared_error(rebuilt, self.scaled(state)).sum()


class InverseDynamics(_Encoder):
    """Features from which, at two steps in a row, the action between them can be told."""

    @nn.compact
    def loss(self, state: jax.Array, action: jax.Array, next_state: jax.Array) -> jax.Array:
        features = jnp.concatenate([self(state), self(next_state)])
        logits = nn.Dense(self.num_actions, name="head")(features)
        return optax.softmax_cross_entropy_with_integer_labels(logits, action)


@dataclasses.dataclass(frozen=True)
class GaplsNetwork:
    """The whole network. Its parameters lie under `perception_0`, ..., and `thinking`."""

    perceptions: tuple[Any, ...]
    thinking: Any

    def init(self, key: jax.Array, state: jax.Array) -> Params:
        key, *keys = jax.random.split(key, 1 + len(self.perceptions))
        parts = {}
        for place, perception in enumerate(self.perceptions):
            variables = perception.init(keys[place], state, jnp.int32(0), state, method="loss")
            parts[_perception(place)] = variables["params"]
        features = self.perceive({"params": parts}, state)
        return {"params": parts | {THINKING: self.thinking.init(key, features)["params"]}}

    def perceive(self, params: Params, state: jax.Array) -> jax.Array:
        return jnp.concatenate(
            [
                perception.apply({"params": params["params"][_perception(place)]}, state)
                for place, perception in enumerate(self.perceptions)
            ]
        )

    def apply(self, params: Params, state: jax.Array) -> Any:
        features = self.perceive(params, state)
        return self.thinking.apply({"params": params["params"][THINKING]}, features)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Gapls(DQN):
    """The agent of GAPLS: a DQN on the features of perceptions with objectives of their own.

    It takes `DQN`'s settings too. Its `network` is the thinking part, and `update_horizon` is 1.

    Attributes:
        perceptions: Flax module classes, each with a `loss(state, action, next_state)` method.
        perception_updates: I_p, their updates for each of the thinking part's. 0 freezes them.
        perceptions_from: A run directory. All members start from its champion's perceptions.
    """

    perceptions: tuple[Callable[..., Any], ...] = (Reconstruction, InverseDynamics)
    perception_updates: Annotated[Natural, Range(at_most=1_000)] = 1
    perceptions_from: str | None = None

    network_lists: ClassVar = ("perceptions",)
    default_networks: ClassVar = dict.fromkeys(
        DQN.default_networks, networks.ClassicControlDQNNetwork
    )

    def check(self) -> None:
        if self.perceptions_from is not None:
            object.__setattr__(self, "perceptions_from", absolute_path(self.perceptions_from))
        if not self.perceptions:
            self.refuse("perceptions", "must list at least one perception.")
        if self.update_horizon != 1:
            self.refuse("update_horizon", "must be 1, since perceptions see two steps in a row.")

    @property
    def image_advice(self) -> str:
        return "Give the agent `perceptions` with convolutions."

    @property
    def label(self) -> str:
        return "GAPLS"

    @property
    def batches_per_update(self) -> int:
        return self.perception_updates + 1

    @property
    def perception_names(self) -> Sequence[str]:
        return [_perception(place) for place in range(len(self.perceptions))]

    def perception(self, names: Sequence[str] | None = None) -> frozenset[str]:
        return super().perception(self.perception_names if names is None else names)

    @property
    def donor(self) -> str | None:
        return self.perceptions_from

    def with_donor(self, run: str) -> Self:
        return dataclasses.replace(self, perceptions_from=run)

    def borrow(self, own: Params, donated: Params, source: str) -> Params:
        """Takes the donated perceptions, but not a head that does not fit this task."""
        given = dict(jax.tree.leaves_with_path(donated))

        def choose(path: jax.tree_util.KeyPath, leaf: Any) -> Any:
            part, *layers = (layer_of(path) or THINKING).split("/")
            fits = path in given and given[path].shape == leaf.shape
            if part != THINKING and not fits and "head" not in layers:
                found = given[path].shape if path in given else "no such layer"
                raise InputError(
                    f"The perceptions of {source} cannot be reused: {layer_of(path)} needs the "
                    f"shape {leaf.shape}, but there it has {found}."
                )
            return given[path] if part != THINKING and fits else leaf

        return jax.tree.map_with_path(choose, own)

    def build_network(self) -> Network:
        modules = (create(num_actions=self.num_actions) for create in self.perceptions)
        perceptions = tuple(for_computing(module, self.compute_dtype) for module in modules)
        return GaplsNetwork(perceptions, super().build_network())

    def init_optimizer(self, params: Params) -> Any:
        """Returns one state for each part, so that no momentum moves a part while it is frozen."""
        return {name: self.model.optimizer.init(_part(params, name)) for name in params["params"]}

    def gradient_step(
        self, model: Model, member: MemberState, batch: Batch, key: jax.Array
    ) -> Update:
        batches = jax.tree.map(
            lambda x: x.reshape(self.batches_per_update, -1, *x.shape[1:]), batch
        )
        parts, states = dict(member.online["params"]), dict(member.optimizer_state)
        for name, perception in zip(self.perception_names, model.network.perceptions, strict=True):
            trained, states[name] = _train_perception(
                name, perception, model.optimizer, member, take(batches, slice(1, None))
            )
            parts |= trained["params"]

        member = member._replace(online={"params": parts})
        thought = self._think(model, member, take(batches, 0), key)
        online = {"params": parts | thought.online["params"]}
        return Update(online, states | {THINKING: thought.optimizer_state}, thought.loss)

    def td_loss(self, state: MemberState, batch: Batch, key: jax.Array) -> jax.Array:
        return self._think(self.model, state, batch, key).loss

    def _think(self, model: Model, member: MemberState, batch: Batch, key: jax.Array) -> Update:
        """Makes Dopamine's DQN update on the features. No gradient passes through those."""
        perceive = jax.vmap(model.network.perceive, in_axes=(None, 0))
        features = batch._replace(
            states=perceive(member.online, batch.states),
            next_states=perceive(member.target, batch.next_states),
        )
        thinker = member._replace(
            online=_part(member.online, THINKING),
            target=_part(member.target, THINKING),
            optimizer_state=member.optimizer_state[THINKING],
        )
        thinking = model._replace(network=_Thinking(model.network.thinking))
        return super().gradient_step(thinking, thinker, features, key)


@dataclasses.dataclass(frozen=True)
class _Thinking:
    """The thinking network, over parameters that keep their place in the whole."""

    network: Any

    def apply(self, params: Params, features: jax.Array) -> Any:
        return self.network.apply({"params": params["params"][THINKING]}, features)


def _train_perception(
    name: str,
    perception: Any,
    optimizer: optax.GradientTransformation,
    member: MemberState,
    batches: Batch,
) -> tuple[Params, Any]:
    def loss(params: Params, batch: Batch) -> jax.Array:
        def one(*transition: jax.Array) -> jax.Array:
            return perception.apply({"params": params["params"][name]}, *transition, method="loss")

        # A terminal step has no next state to learn from.
        losses = jax.vmap(one)(batch.states, batch.actions, batch.next_states)
        return jnp.mean(losses * (1 - batch.terminals))

    def step(carry: tuple[Params, Any], batch: Batch) -> tuple[tuple[Params, Any], None]:
        params, state = carry
        updates, state = optimizer.update(jax.grad(loss)(params, batch), state, params)
        return (optax.apply_updates(params, updates), state), None

    return jax.lax.scan(step, (_part(member.online, name), member.optimizer_state[name]), batches)[
        0
    ]


def _perception(place: int) -> str:
    return f"perception_{place}"


def _part(params: Params, name: str) -> Params:
    return {"params": {name: params["params"][name]}}
