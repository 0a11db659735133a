"""What the loops share."""

import abc
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from lerl.algorithms.dopamine import Agent
from lerl.config.setup import Setup
from lerl.envs import TimeStep
from lerl.population import MemberState
from lerl.replay import ReplayState
from lerl.replay.frames import CompressedFrames
from lerl.training.devices import mirrors_frames
from lerl.training.loops.mirrored_frames import MirroredFrames
from lerl.training.placement import Placement

# A loop pauses about this often, for progress, signals and other groups' time slices. Results do
# not depend on it.
SECONDS_PER_SLICE = 0.25


class Metrics(NamedTuple):
    """Sums over a phase: JAX arrays during it, and NumPy arrays by member afterwards."""

    steps: Any
    rewards: Any  # Of all those steps, whether or not their episodes ended.
    episodes: Any  # Those that ended.
    returns: Any
    lengths: Any
    updates: Any
    losses: Any
    # The first step, from 1, at which the environment gave a number that is not finite. Or else 0.
    bad_reward_step: Any
    bad_frame_step: Any

    @classmethod
    def zeros(cls) -> "Metrics":
        count, total = jnp.zeros((), jnp.int32), jnp.zeros((), jnp.float32)
        return cls(count, total, count, total, count, count, total, count, count)

    def with_steps(self, is_taken: jax.Array, timestep: TimeStep) -> "Metrics":
        """`is_taken` is a flag, or one for each environment."""
        steps = self.steps + is_taken.sum()

        def first_fault(so_far: jax.Array, values: jax.Array) -> jax.Array:
            if not jnp.issubdtype(values.dtype, jnp.floating):
                return so_far
            is_fault = is_taken.any() & ~jnp.isfinite(values).all()
            return jnp.where(is_fault & (so_far == 0), steps, so_far)

        return self._replace(
            steps=steps,
            rewards=self.rewards + jnp.sum(jnp.where(is_taken, timestep.reward, 0)),
            bad_reward_step=first_fault(self.bad_reward_step, timestep.reward),
            bad_frame_step=first_fault(self.bad_frame_step, timestep.frame),
        )

    def with_episodes(self, ended: jax.Array, returns: jax.Array, lengths: jax.Array) -> "Metrics":
        return self._replace(
            episodes=self.episodes + jnp.sum(ended),
            returns=self.returns + jnp.sum(jnp.where(ended, returns, 0)),
            lengths=self.lengths + jnp.sum(jnp.where(ended, lengths, 0)),
        )

    def with_loss(self, loss: jax.Array, updates: Any) -> "Metrics":
        """`updates` is a flag or a count, and `loss` their sum."""
        losses = self.losses + jnp.where(updates, loss, 0)
        return self._replace(updates=self.updates + updates, losses=losses)


class Group(NamedTuple):
    """The members that run together, with what stays in their places from phase to phase.

    Arrays have a member axis. Rows after the last member's may follow, to fill up the devices.
    """

    members: MemberState
    replay: Any = None
    envs: Any = None  # Where episodes span iterations.


class Pause(NamedTuple):
    """A loop's progress. The last pause of a phase has its result."""

    metrics: Metrics  # As the placement holds them, like the result's members.
    result: Group | None = None
    steps: int | None = None  # Each member's so far, if the host knows them without a transfer.


class Loop(abc.ABC):
    def __init__(self, setup: Setup, placement: Placement) -> None:
        self.setup, self.placement = setup, placement

    def empty_replay(self, size: int) -> Any:
        """The replays with which a group of `size` members starts."""
        return stacked(self.setup.algorithm.init_replay, size)

    def blank_envs(self, size: int) -> Any:
        """`Group.envs` in its shapes, for a checkpoint to fill."""
        return None

    @abc.abstractmethod
    def run(self, group: Group, seeds: np.ndarray, num_steps: int) -> Iterator[Pause]:
        """At least `num_steps` for each member, in environments that start from `seeds`.

        It uses up `group`. Each pause holds until the next is asked for.
        """


class TimeSlice:
    """How many rounds of a compiled loop fill a time slice, estimated from those so far."""

    def __init__(self, rounds: int) -> None:
        self.rounds = rounds

    def update(self, rounds: int, started: float) -> None:
        growth = SECONDS_PER_SLICE / max(time.monotonic() - started, 1e-6)
        self.rounds = max(1, int(rounds * min(growth, 4)))


def rows_like(by_member: jax.Array) -> jax.Array:
    """In a compiled function, each member's row in its device's frame store."""
    return jnp.arange(by_member.size).reshape(by_member.shape)


def stacked(create: Callable[[], Any], size: int) -> Any:
    """A copy of the tree that `create` makes, for each of `size` members."""
    return jax.jit(jax.vmap(create, axis_size=size))()


def compressed_replay(setup: Setup, placement: Placement, size: int) -> ReplayState:
    """The empty replays of `size` members whose environments run on the host."""
    buffer, spec = cast(Agent, setup.algorithm).buffer, setup.spec
    threads = placement.cores_per_group(setup.evolution.population_size)
    layout = size, buffer.num_frames, spec.frame_shape, spec.frame_dtype, threads
    store = (
        MirroredFrames(placement, *layout) if mirrors_frames(setup) else CompressedFrames(*layout)
    )
    return ReplayState(stacked(buffer.empty, size), store)
